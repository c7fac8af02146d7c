"""PyG's `GATConv` and `GATv2Conv` run on the fused kernels here."""

import torch
import torch_geometric
from packaging.version import Version
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.typing import Adj, OptTensor, Size
from torch_geometric.utils import is_sparse

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.scores import GAT, GATV2, Score
from egt_dgl.attention.spec import Operands
from egt_dgl.interop.replacement import attend_as, weighting_of
from egt_dgl.native import dispatch
from egt_dgl.nn.parts import call_linear, head_scores, project_edges
from egt_dgl.nn.stock import plain_weight
from egt_dgl.pyg.attention import (
    AttentionDropIn,
    OptInt,
    Output,
    attend_and_weigh,
    dropout_rate,
    edge_weight_by_head,
    in_pygs_type,
    is_tiny,
    join_heads,
    split_heads,
    weigh,
)
from egt_dgl.pyg.base import STEPS, PairOrTensor, as_matrix, is_matrix, sides
from egt_dgl.pyg.edges import fusable_edges, with_loops, with_loops_of_fixed_size

_FALSE_ASKS_FOR_WEIGHTS = Version(torch_geometric.__version__).release < (2, 8)


class GATConv(AttentionDropIn, torch_geometric.nn.GATConv, skips=STEPS):
    """Apply PyG's `GATConv` on a fused kernel, with the same arguments, call and state dict.

    A sparse `adj_t` together with edge features or returned weights runs PyG's code.

    Args:
        activation: "softmax", or another name, a function or a module, as for `edge_attention`. A module is
            saved with the layer, under `egt_weighting.activation`.
        clamp: Limits the scores to [-clamp, clamp] before the activation.
        degree_power: Divides a node's weights, returned ones too, by this power of its in-degree, self-loops included.
            It lies from 0 to 1, and is by default 0.9, or 0 for an activation that is normalised.
    """

    def forward(
        self,
        x: PairOrTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
    ) -> Output:
        """Return what the original layer does, from the fused kernel where it can take the call."""
        prepared = _prepare(self, x, edge_index, edge_attr, size, return_attention_weights)
        if prepared is None:
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        (src, dst), (graph, edge_attr) = sides(x), prepared
        residual = None if self.res is None else self.res(dst)
        of_src, of_dst = (self.lin_src, self.lin_dst) if self.lin is None else (self.lin, self.lin)
        v = split_heads(self, call_linear(of_src, src))
        if _scores_from_input(of_src, src):
            q = _projected_scores(self, of_dst, self.att_dst, dst)
            k = _projected_scores(self, of_src, self.att_src, src)
        elif isinstance(x, Tensor) and self.lin is not None:
            q, k = head_scores(v, self.att_dst, self.att_src)
        else:
            q, (k,) = _projected_scores(self, of_dst, self.att_dst, dst), head_scores(v, self.att_src)
        operands = Operands(q=q, k=k, v=v, bias=_edge_scores(self, edge_attr))
        return _finish(self, graph, edge_index, operands, GAT, residual, return_attention_weights)

    def edge_update(
        self, alpha_j: Tensor, alpha_i: OptTensor, edge_attr: OptTensor, index: Tensor, ptr: OptTensor, dim_size: OptInt
    ) -> Tensor:
        """Return each edge's weights under the layer's activation, for calls that run PyG's message passing."""
        weighting = weighting_of(self)
        if weighting is None or index.numel() == 0:
            return super().edge_update(alpha_j, alpha_i, edge_attr, index, ptr, dim_size)
        scores = alpha_j + sum(part for part in (alpha_i, _edge_scores(self, edge_attr)) if part is not None)
        weights = weigh(self, weighting, F.leaky_relu(scores, self.negative_slope), index, dim_size)
        return F.dropout(weights, dropout_rate(self))


class GATv2Conv(AttentionDropIn, torch_geometric.nn.GATv2Conv, skips=STEPS):
    """Apply PyG's `GATv2Conv` on a fused kernel, with the same arguments, call and state dict.

    A sparse `adj_t` together with edge features or returned weights runs PyG's code. With edge features, one tensor
    `[edges, heads, width]` is kept.

    Args:
        activation: "softmax", or another name, a function or a module, as for `edge_attention`. A module is
            saved with the layer, under `egt_weighting.activation`.
        clamp: Limits the scores to [-clamp, clamp] before the activation.
        degree_power: Divides a node's weights, returned ones too, by this power of its in-degree, self-loops included.
            It lies from 0 to 1, and is by default 0.9, or 0 for an activation that is normalised.
    """

    def forward(
        self,
        x: PairOrTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> Output:
        """Return what the original layer does, from the fused kernel where it can take the call."""
        usual = edge_attr is None or self.lin_edge is not None
        prepared = _prepare(self, x, edge_index, edge_attr, None, return_attention_weights) if usual else None
        if prepared is None:
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        (src, dst), (graph, edge_attr) = sides(x), prepared
        residual = None if self.res is None else self.res(dst)
        k = split_heads(self, call_linear(self.lin_l, src))
        is_shared = isinstance(x, Tensor) and self.share_weights
        q = k if is_shared else split_heads(self, call_linear(self.lin_r, dst))
        operands = Operands(q=q, k=k, v=k, att=self.att[0], edge_feat=_edge_features(self, edge_attr))
        return _finish(self, graph, edge_index, operands, GATV2, residual, return_attention_weights)

    def edge_update(
        self, x_j: Tensor, x_i: Tensor, edge_attr: OptTensor, index: Tensor, ptr: OptTensor, dim_size: OptInt
    ) -> Tensor:
        """Return each edge's weights under the layer's activation, for calls that run PyG's message passing."""
        weighting = weighting_of(self)
        if weighting is None:
            return super().edge_update(x_j, x_i, edge_attr, index, ptr, dim_size)
        hidden = x_i + x_j if edge_attr is None else x_i + x_j + _edge_features(self, edge_attr)
        scores = (F.leaky_relu(hidden, self.negative_slope) * self.att).sum(2)
        return F.dropout(weigh(self, weighting, scores, index, dim_size), dropout_rate(self))


def _returns_weights(asked: bool | None) -> bool:
    return isinstance(asked, bool) if _FALSE_ASKS_FOR_WEIGHTS else bool(asked)


def _prepare(
    conv: AttentionDropIn, x: PairOrTensor, edge_index: Adj, edge_attr: OptTensor, size: Size, asked: bool | None
) -> tuple[Adjacency, OptTensor] | None:
    """Return the graph and the edge features after `add_self_loops`, or None if this call is for PyG's code."""
    edges = None if is_tiny(conv, edge_index) else fusable_edges(conv, x, edge_index, size)
    if edges is None or (is_sparse(edge_index) and (_returns_weights(asked) or conv.edge_dim is not None)):
        return None
    if edge_attr is not None and not is_matrix(as_matrix(edge_attr), edges.graph.num_edges):
        return None
    edge_attr = None if conv.lin_edge is None else edge_attr
    if not conv.add_self_loops:
        return edges.graph, edge_attr
    if torch.compiler.is_compiling() or dispatch.is_capturing(edges.graph.src):
        # Nobody may see the edges that this leaves in.
        weighting = weighting_of(conv)
        unseen = not _returns_weights(asked) and (weighting is None or isinstance(weighting.activation, str))
        if unseen and (edge_attr is None or edge_weight_by_head(conv) is not None):
            return with_loops_of_fixed_size(conv, edges.graph, edge_attr)
    return with_loops(conv, edges.graph, edge_attr)


def _scores_from_input(linear: nn.Module, x: Tensor) -> bool:
    """Return whether the scores are best taken from the input, as it is narrower than its projection."""
    weight = plain_weight(linear, bias=False) if dispatch.is_eager() and not dispatch.autocast_enabled(x) else None
    return weight is not None and weight.shape[1] < weight.shape[0]


def _edge_features(conv: AttentionDropIn, edge_attr: OptTensor) -> OptTensor:
    if edge_attr is None:
        return None
    weight, edge_attr = edge_weight_by_head(conv), as_matrix(edge_attr)
    projected = conv.lin_edge(edge_attr) if weight is None else project_edges(edge_attr, weight.flatten(0, 1))
    return split_heads(conv, projected)


def _edge_scores(conv: AttentionDropIn, edge_attr: OptTensor) -> OptTensor:
    if edge_attr is None or conv.lin_edge is None:
        return None
    return _projected_scores(conv, conv.lin_edge, conv.att_edge, as_matrix(edge_attr))


def _projected_scores(conv: AttentionDropIn, linear: nn.Module, att: Tensor, x: Tensor) -> Tensor:
    """Return `att · linear(x)` for each row and head."""
    weight = plain_weight(linear, bias=False)
    if weight is None:
        return (split_heads(conv, linear(x)) * att).sum(2)
    # att · (W x) = (Wᵀ att) · x, so no row is projected to the heads' whole width.
    return F.linear(x, (att[0, :, :, None] * weight.unflatten(0, (conv.heads, -1))).sum(1))


def _finish(
    conv: AttentionDropIn,
    graph: Adjacency,
    edge_index: Tensor,
    operands: Operands,
    score: Score,
    residual: OptTensor,
    asked: bool | None,
) -> Output:
    operands, slope, weights = in_pygs_type(operands), float(conv.negative_slope), None
    q = operands.q
    assert q is not None
    if _returns_weights(asked):
        out, _, _, weights = attend_and_weigh(conv, graph, operands, score, bool(asked), negative_slope=slope)
    elif torch.jit.is_tracing() or graph.num_dst == q.shape[0]:
        out = attend_as(conv, graph, operands, score, negative_slope=slope, dropout=dropout_rate(conv)).out
    else:  # the spare destination of `with_loops_of_fixed_size`
        operands = operands._replace(q=torch.cat([q, torch.zeros_like(q[:1])]))
        out = attend_as(conv, graph, operands, score, negative_slope=slope, dropout=dropout_rate(conv)).out[:-1]
    out = join_heads(conv, out)
    out = out if residual is None else out + residual
    out = out if conv.bias is None else out + conv.bias
    if weights is None:
        return out
    return out, (torch.stack([graph.src, graph.dst]) if conv.add_self_loops else edge_index, weights)
