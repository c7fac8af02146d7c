"""PyG's `TransformerConv` runs on the fused kernels here."""

import torch
import torch_geometric
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.typing import Adj, OptTensor

from egt_dgl.attention.scores import DOT
from egt_dgl.attention.spec import WIDEST_EDGE_ATTR, Operands
from egt_dgl.interop.replacement import attend_as, weighting_of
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
from egt_dgl.pyg.base import STEPS, PairOrTensor, is_matrix, sides
from egt_dgl.pyg.edges import fusable_edges


class TransformerConv(AttentionDropIn, torch_geometric.nn.TransformerConv, skips=STEPS):
    """Apply PyG's `TransformerConv` on a fused kernel, with the same arguments, call and state dict.

    No tensor `[edges, heads, width]` is kept, unless there are more than 64 edge features or `lin_edge` has hooks.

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
        usual = (edge_attr is None) == (self.lin_edge is None) and not is_tiny(self, edge_index)
        edges = fusable_edges(self, x, edge_index) if usual else None
        if edges is None or (edge_attr is not None and not is_matrix(edge_attr, edges.graph.num_edges)):
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        (src, dst), graph, scale = sides(x), edges.graph, self.out_channels**-0.5
        q, k, v = (split_heads(self, y) for y in (self.lin_query(dst), self.lin_key(src), self.lin_value(src)))
        operands, by_head = Operands(q=q, k=k, v=v), None
        if edge_attr is not None:
            by_head = edge_weight_by_head(self) if edge_attr.shape[1] <= WIDEST_EDGE_ATTR else None
            if by_head is None:
                operands = operands._replace(edge_feat=split_heads(self, self.lin_edge(edge_attr)))
            else:
                operands = operands._replace(edge_attr=edge_attr, q_edge=torch.einsum("nhd,hdf->nhf", q, by_head))

        operands, asked, weights = in_pygs_type(operands), return_attention_weights, None
        if isinstance(asked, bool):  # PyG returns the weights for False too
            out, edge_out, weights, _ = attend_and_weigh(self, graph, operands, DOT, asked, scale=scale)
        else:
            out, edge_out, _ = attend_as(self, graph, operands, DOT, scale=scale, dropout=dropout_rate(self))
        out = join_heads(self, out if edge_out is None else out + torch.einsum("nhf,hdf->nhd", edge_out, by_head))

        if self.root_weight:
            root = self.lin_skip(dst)
            if self.lin_beta is None:
                out = out + root
            else:
                gate = self.lin_beta(torch.cat([out, root, out - root], 1)).sigmoid()
                out = gate * root + (1 - gate) * out
        if weights is None:
            return out
        is_tensor = isinstance(edge_index, Tensor)
        return out, (edge_index, weights) if is_tensor else edge_index.set_value(weights, layout="coo")

    def message(
        self,
        query_i: Tensor,
        key_j: Tensor,
        value_j: Tensor,
        edge_attr: OptTensor,
        index: Tensor,
        ptr: OptTensor,
        size_i: OptInt,
    ) -> Tensor:
        """Return each edge's message under the layer's activation, for calls that run PyG's message passing."""
        weighting = weighting_of(self)
        if weighting is None:
            return super().message(query_i, key_j, value_j, edge_attr, index, ptr, size_i)
        if self.lin_edge is not None:
            edge_attr = split_heads(self, self.lin_edge(edge_attr))
            key_j = key_j + edge_attr
        self._alpha = weigh(self, weighting, (query_i * key_j).sum(2) * self.out_channels**-0.5, index, size_i)
        values = value_j if edge_attr is None else value_j + edge_attr
        return F.dropout(self._alpha, dropout_rate(self))[..., None] * values
