"""PyG's `TransformerConv` on the fused kernels."""

import torch
import torch_geometric.nn
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptTensor

from egt_dgl.attention.family import attend
from egt_dgl.attention.graph.convert import as_adjacency
from egt_dgl.attention.spec import WIDEST_EDGE_ATTR, Operands
from egt_dgl.pyg.parts import DropIn, OptInt, Output, PairOrTensor, can_fuse, sides, weight_by_head


class TransformerConv(DropIn, torch_geometric.nn.TransformerConv):
    """Takes the arguments and state dicts of PyG's layer. `activation` may also be "sigmoid" or "tanh"."""

    # See `parts.py` for these two lines.
    # propagate_type: (query: Tensor, key: Tensor, value: Tensor, edge_attr: OptTensor)
    propagate = MessagePassing.propagate

    def forward(
        self,
        x: PairOrTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> Output:
        usual = return_attention_weights is None and (edge_attr is None) == (self.lin_edge is None)
        if not (usual and can_fuse(self, TransformerConv, x, edge_index)):
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        src, dst = sides(x)
        out = self._join_heads(self._attend(src, dst, edge_index, edge_attr))
        if not self.root_weight:
            return out
        root = self.lin_skip(dst)
        if self.lin_beta is None:
            return out + root
        gate = self.lin_beta(torch.cat([out, root, out - root], 1)).sigmoid()
        return out + gate * (root - out)

    def _attend(self, src: Tensor, dst: Tensor, edge_index: Tensor, edge_attr: OptTensor) -> Tensor:
        graph = as_adjacency(edge_index, src.shape[0], dst.shape[0], src.device)
        q, k, v = (self._split_heads(y) for y in (self.lin_query(dst), self.lin_key(src), self.lin_value(src)))
        operands = Operands(q=q, k=k, v=v)
        variant = self._variant("dot", scale=self.out_channels**-0.5)
        if edge_attr is None:
            return attend(graph, operands, variant).out
        weight = weight_by_head(self.lin_edge, edge_attr, self.heads)
        if edge_attr.shape[1] > WIDEST_EDGE_ATTR:
            return attend(graph, operands._replace(edge_feat=self._split_heads(self.lin_edge(edge_attr))), variant).out
        operands = operands._replace(edge_attr=edge_attr, q_edge=torch.einsum("nhd,hdf->nhf", q, weight))
        out, edge_out, _ = attend(graph, operands, variant)
        return out + torch.einsum("nhf,hdf->nhd", edge_out, weight)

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
        if self.activation == "softmax":
            return super().message(query_i, key_j, value_j, edge_attr, index, ptr, size_i)
        if self.lin_edge is not None:
            edge_attr = self.lin_edge(edge_attr).view_as(key_j)
            key_j = key_j + edge_attr
        self._alpha = self._weights((query_i * key_j).sum(2) * self.out_channels**-0.5)
        return self._drop(self._alpha)[..., None] * (value_j if edge_attr is None else value_j + edge_attr)
