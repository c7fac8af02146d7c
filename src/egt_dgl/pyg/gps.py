"""PyG's `GPSConv` attends here over all pairs of a graph's nodes without padding."""

from typing import Any

import torch
import torch_geometric
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.typing import Adj, OptTensor

from egt_dgl.attention.all_pairs import all_pairs_attention
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.scores import DOT
from egt_dgl.attention.spec import Operands
from egt_dgl.interop.replacement import AttentionReplacement, attend_as, weighting_of
from egt_dgl.native import dispatch
from egt_dgl.nn.parts import degree_scale
from egt_dgl.nn.stock import is_plain
from egt_dgl.pyg.attention import with_weighting
from egt_dgl.pyg.base import is_matrix


class GPSConv(AttentionReplacement, torch_geometric.nn.GPSConv, skips=()):
    """Apply PyG's `GPSConv` with fused global attention, and with the same arguments, call and state dict.

    The three further arguments are for the global attention, in which a node's degree is the size of its graph. The
    local `conv` is a layer of its own. For a function, a module or `clamp`, all pairs are listed as edges, which is
    several times slower. With softmax, PyG's code runs for a single graph, a traced or compiled call, or an `attn`
    that is not a plain `MultiheadAttention`. With another activation, a single graph and `torch.compile` work, and
    the rest raise an error.

    Args:
        activation: "softmax", or another name, a function or a module, as for `edge_attention`. A module is
            saved with the layer, under `egt_weighting.activation`.
        clamp: Limits the scores to [-clamp, clamp] before the activation.
        degree_power: Divides a node's weights, returned ones too, by this power of its in-degree, self-loops included.
            It lies from 0 to 1, and is by default 0.9, or 0 for an activation that is normalised.
    """

    @classmethod
    def egt_why_leave(cls, layer: nn.Module) -> str | None:
        """Return why this instance of the original should not be replaced, or None if it should."""
        attn = layer.attn
        if not isinstance(attn, nn.MultiheadAttention):
            return f"its attention is a {type(attn).__name__}"
        if attn.in_proj_weight is None or attn.bias_k is not None or attn.add_zero_attn or not attn.batch_first:
            return "its attention has keys or a layout of its own"
        return None

    def egt_why_slow(self) -> str | None:
        """Return why every call must run the original's code at present, or None if it need not."""
        replaced = None if is_plain(self.attn, nn.MultiheadAttention) else "its attn is replaced or has hooks"
        return self.egt_why_leave(self) or replaced or super().egt_why_slow()

    def reset_parameters(self) -> None:
        """Initialise the parameters again."""
        super().reset_parameters()
        if (weighting := weighting_of(self)) is not None:
            weighting.reset_parameters()

    def __repr__(self) -> str:
        return with_weighting(super().__repr__(), self)

    def forward(self, x: Tensor, edge_index: Adj, batch: OptTensor = None, **kwargs: Any) -> Tensor:
        """Return what the original layer does, from the fused kernel where it can take the call."""
        if weighting_of(self) is None:
            # One graph needs no padding, and PyTorch's own kernel is as quick.
            if batch is None or not dispatch.is_eager() or self.egt_why_slow() or _why_pad(x, batch):
                return super().forward(x, edge_index, batch, **kwargs)
        elif obstacle := self.egt_why_slow() or _why_pad(x, batch):
            raise ValueError(f"GPSConv can only run PyG's softmax here, as {obstacle}")

        def add_and_norm(update: Tensor, norm: nn.Module | None) -> Tensor:
            return normed(F.dropout(update, self.dropout, self.training) + x, norm)

        def normed(h: Tensor, norm: nn.Module | None) -> Tensor:
            return h if norm is None else norm(h, batch=batch) if self.norm_with_batch else norm(h)

        local = None if self.conv is None else add_and_norm(self.conv(x, edge_index, **kwargs), self.norm1)
        out = add_and_norm(dispatch.uncompiled(_attend)(self, x, batch), self.norm2)
        out = out if local is None else local + out
        return normed(out + self.mlp(out), self.norm3)


def _why_pad(x: Tensor, batch: OptTensor) -> str | None:
    if torch.jit.is_tracing() or dispatch.is_exporting_to_onnx():
        return "it is being traced"
    if not is_matrix(x):
        return "x is not a matrix"
    if batch is not None and (batch.shape != x.shape[:1] or bool((batch[1:] < batch[:-1]).any())):
        return "batch does not number the nodes' graphs in ascending order"
    return None


def _attend(conv: GPSConv, x: Tensor, batch: OptTensor) -> Tensor:
    """Compute `nn.MultiheadAttention` within each graph. That too reads its projections and does not call them."""
    attn, weighting = conv.attn, weighting_of(conv)
    batch = x.new_zeros(len(x), dtype=torch.int64) if batch is None else batch
    sizes, dropout = batch.bincount(), float(attn.dropout) if attn.training else 0.0
    ptr = F.pad(sizes.cumsum(0), (1, 0))
    q, k, v = F.linear(x, attn.in_proj_weight, attn.in_proj_bias).unflatten(1, (3, attn.num_heads, -1)).unbind(1)
    if weighting is None:
        out = all_pairs_attention(ptr, q, k, v, activation="softmax", dropout=dropout)
    elif isinstance(weighting.activation, str) and weighting.clamp is None:
        out = all_pairs_attention(ptr, q, k, v, activation=weighting.activation, dropout=dropout)
        out = out * degree_scale(sizes[batch], weighting.degree_power, out.dtype)[:, None, None]
    else:  # which that kernel does not know, so the pairs are listed as edges
        dst = torch.repeat_interleave(sizes[batch])
        first_edge = sizes[batch].cumsum(0) - sizes[batch]
        src = torch.arange(len(dst), device=x.device) + (ptr[batch] - first_edge)[dst]
        graph, operands = Adjacency(src, dst, len(x), len(x)), Operands(q=q, k=k, v=v)
        out = attend_as(conv, graph, operands, DOT, scale=attn.head_dim**-0.5, dropout=dropout).out
    return F.linear(out.flatten(1), attn.out_proj.weight, attn.out_proj.bias)
