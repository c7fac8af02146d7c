"""DGL's `GATConv`, `GATv2Conv` and `DotGatConv` run on the fused kernels here."""

from typing import Any

import dgl.nn
from torch import Tensor, nn

from egt_dgl.attention.activations import Activation
from egt_dgl.attention.family import Attended
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import DGLGraph
from egt_dgl.attention.scores import DOT, GAT, GATV2, Score
from egt_dgl.attention.spec import Operands
from egt_dgl.dgl.inputs import Features, adjacency_for, has_one_side, of_destinations
from egt_dgl.interop.replacement import AttentionReplacement, Weighting, attend_as, set_weighting, weighting_of
from egt_dgl.nn.parts import call_linear, head_scores
from egt_dgl.nn.stock import is_plain

Output = Tensor | tuple[Tensor, Tensor]  # with `get_attention`, also the weights


class _Attention(AttentionReplacement):
    """Add `attn_activation` in place of softmax, since DGL's `activation` is a function of the output."""

    def __init__(
        self,
        *arguments: Any,
        attn_activation: Activation = "softmax",
        clamp: float | None = None,
        degree_power: float | None = None,
        **options: Any,
    ) -> None:
        super(AttentionReplacement, self).__init__(*arguments, **options)
        set_weighting(self, Weighting(attn_activation, clamp, degree_power))


class _GAT(_Attention):
    def egt_why_slow(self) -> str | None:
        for name, kind in (("leaky_relu", nn.LeakyReLU), ("attn_drop", nn.Dropout)):
            if not is_plain(getattr(self, name), kind):
                return f"its {name} is replaced or has hooks"
        return super().egt_why_slow()


class GATConv(_GAT, dgl.nn.GATConv, skips=()):
    """Apply DGL's `GATConv` on a fused kernel, with the same arguments, call and state dict.

    It also takes a graph on the CPU with features on a GPU, and autocast on the CPU.

    Args:
        attn_activation: "softmax", or another name, a function or a module, as for `edge_attention`. A module is
            saved with the layer, under `egt_weighting.activation`.
        clamp: Limits the scores to [-clamp, clamp] before the activation.
        degree_power: Divides a node's weights, returned ones too, by this power of its in-degree.
            It lies from 0 to 1, and is by default 0.9, or 0 for an activation that is normalised.
    """

    def forward(
        self, graph: DGLGraph, feat: Features, edge_weight: Tensor | None = None, get_attention: bool = False
    ) -> Output:
        """Return what the original layer does, from the fused kernel where it can take the call."""
        adjacency = None if self.egt_why_slow() else adjacency_for(self, graph, feat, more_dims=edge_weight is None)
        if adjacency is None or (edge_weight is not None and edge_weight.shape != (adjacency.num_edges,)):
            return _if_softmax(self, super().forward(graph, feat, edge_weight, get_attention))
        if isinstance(feat, tuple):
            src, dst = self.feat_drop(feat[0]), self.feat_drop(feat[1])
            fc_src, fc_dst = (self.fc_src, self.fc_dst) if hasattr(self, "fc_src") else (self.fc, self.fc)
            v, own = _split_heads(self, fc_src(src), feat[0]), _split_heads(self, fc_dst(dst), feat[1])
            (q,), (k,) = head_scores(own, self.attn_r), head_scores(v, self.attn_l)
        else:
            src = self.feat_drop(feat)
            v = _split_heads(self, call_linear(self.fc, src), feat)
            q, k = head_scores(v, self.attn_r, self.attn_l)
            dst, q = of_destinations(adjacency, src), of_destinations(adjacency, q)
        # Any further dimensions count as more heads.
        operands = Operands(q=q.flatten(1), k=k.flatten(1), v=v.flatten(1, -2), edge_weight=edge_weight)
        out, _, weights = _attend(self, adjacency, operands, GAT, get_attention)
        if v.dim() > 3:
            out, weights = out.unflatten(1, v.shape[1:-1]), _unflatten(weights, v.shape[1:-1])
        return _finish(self, out, dst, self.bias if self.has_explicit_bias else None, weights)


class GATv2Conv(_GAT, dgl.nn.GATv2Conv, skips=()):
    """Apply DGL's `GATv2Conv` on a fused kernel, with the same arguments, call and state dict.

    It also takes a graph on the CPU with features on a GPU, and autocast on the CPU.

    Args:
        attn_activation: "softmax", or another name, a function or a module, as for `edge_attention`. A module is
            saved with the layer, under `egt_weighting.activation`.
        clamp: Limits the scores to [-clamp, clamp] before the activation.
        degree_power: Divides a node's weights, returned ones too, by this power of its in-degree.
            It lies from 0 to 1, and is by default 0.9, or 0 for an activation that is normalised.
    """

    def forward(self, graph: DGLGraph, feat: Features, get_attention: bool = False) -> Output:
        """Return what the original layer does, from the fused kernel where it can take the call."""
        adjacency = None if self.egt_why_slow() else adjacency_for(self, graph, feat)
        if adjacency is None:
            return _if_softmax(self, super().forward(graph, feat, get_attention))
        if isinstance(feat, tuple):
            src, dst = self.feat_drop(feat[0]), self.feat_drop(feat[1])
            k, q = _split_heads(self, self.fc_src(src), feat[0]), _split_heads(self, self.fc_dst(dst), feat[1])
        else:
            src = self.feat_drop(feat)
            k = _split_heads(self, self.fc_src(src), feat)
            q = k if self.share_weights else _split_heads(self, self.fc_dst(src), feat)
            dst, q = of_destinations(adjacency, src), of_destinations(adjacency, q)
        out, _, weights = _attend(self, adjacency, Operands(q=q, k=k, v=k, att=self.attn[0]), GATV2, get_attention)
        return _finish(self, out, dst, None, weights)


class DotGatConv(_Attention, dgl.nn.DotGatConv, skips=()):
    """Apply DGL's `DotGatConv` on a fused kernel, with the same arguments, call and state dict.

    It also takes a graph on the CPU with features on a GPU, and autocast on the CPU.

    Args:
        attn_activation: "softmax", or another name, a function or a module, as for `edge_attention`. A module is
            saved with the layer, under `egt_weighting.activation`.
        clamp: Limits the scores to [-clamp, clamp] before the activation.
        degree_power: Divides a node's weights, returned ones too, by this power of its in-degree.
            It lies from 0 to 1, and is by default 0.9, or 0 for an activation that is normalised.
    """

    def forward(self, graph: DGLGraph, feat: Features, get_attention: bool = False) -> Output:
        """Return what the original layer does, from the fused kernel where it can take the call."""
        adjacency = None if self.egt_why_slow() else adjacency_for(self, graph, feat)
        if adjacency is None:
            return _if_softmax(self, super().forward(graph, feat, get_attention))
        if isinstance(feat, tuple):
            k, q = _split_heads(self, self.fc_src(feat[0]), feat[0]), _split_heads(self, self.fc_dst(feat[1]), feat[1])
            k = q if has_one_side(graph) else k
        else:
            k = _split_heads(self, self.fc(feat), feat)
            q = of_destinations(adjacency, k)
        operands = Operands(q=q, k=k, v=k)
        out, _, weights = attend_as(self, adjacency, operands, DOT, get_attention, scale=self._out_feats**-0.5)
        return out if weights is None else (out, weights)


def _if_softmax(layer: Any, output: Output) -> Output:
    """Return what DGL's code gave, unless the layer is meant to have another activation."""
    if weighting_of(layer) is None:
        return output
    reason = layer.egt_why_slow() or "the graph, feat or edge_weight has an unusual shape or type"
    raise ValueError(f"this {type(layer).__name__} must run DGL's own code, which knows only softmax: {reason}")


def _split_heads(layer: Any, projected: Tensor, feat: Tensor) -> Tensor:
    return projected.view(*feat.shape[:-1], layer._num_heads, layer._out_feats)


def _unflatten(weights: Tensor | None, heads: tuple[int, ...]) -> Tensor | None:
    return None if weights is None else weights.unflatten(1, heads)


def _attend(layer: Any, graph: Adjacency, operands: Operands, score: Score, get_attention: bool) -> Attended:
    slope, dropout = float(layer.leaky_relu.negative_slope), float(layer.attn_drop.p * layer.attn_drop.training)
    return attend_as(layer, graph, operands, score, get_attention, negative_slope=slope, dropout=dropout)


def _finish(layer: Any, out: Tensor, dst: Tensor, bias: Tensor | None, weights: Tensor | None) -> Output:
    if layer.res_fc is not None:
        out = out + layer.res_fc(dst).unflatten(-1, (-1, layer._out_feats))
    if bias is not None:
        out = out + bias.view(layer._num_heads, layer._out_feats)
    if layer.activation:
        out = layer.activation(out)
    return out if weights is None else (out, weights)
