"""PyG's `GATConv` and `GATv2Conv` on the fused kernels."""

import torch_geometric.nn
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptTensor

from egt_dgl.attention.family import attend
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import as_adjacency
from egt_dgl.attention.spec import Operands
from egt_dgl.nn.parts import project_edges
from egt_dgl.pyg.parts import (
    DropIn,
    OptInt,
    Output,
    PairOrTensor,
    as_matrix,
    can_fuse,
    graph_with_loops,
    sides,
    weight_by_head,
)  # fmt: skip


class GATConv(DropIn, torch_geometric.nn.GATConv):
    """Takes the arguments and state dicts of PyG's layer. `activation` may also be "sigmoid" or "tanh"."""

    # See `parts.py` for these three lines.
    # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
    # propagate_type: (x: OptPairTensor, alpha: Tensor)
    propagate, edge_updater = MessagePassing.propagate, MessagePassing.edge_updater

    def forward(
        self,
        x: PairOrTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Output:
        src, dst = sides(x)
        fuses = return_attention_weights is None and can_fuse(self, GATConv, x, edge_index)
        if not fuses or (size is not None and tuple(size) != (src.shape[0], dst.shape[0])):
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        graph, edge_attr = _graph(self, src, dst, edge_index, None if self.lin_edge is None else edge_attr)
        of_src, of_dst = (self.lin_src, self.lin_dst) if self.lin is None else (self.lin, self.lin)
        v = self._split_heads(of_src(src))
        own = v if dst is src and of_dst is of_src else self._split_heads(of_dst(dst))
        bias = None if edge_attr is None else self._edge_scores(edge_attr)
        operands = Operands(q=(own * self.att_dst).sum(2), k=(v * self.att_src).sum(2), v=v, bias=bias)
        return _attend(self, graph, operands, "gat", dst)

    def _edge_scores(self, edge_attr: Tensor) -> Tensor:
        """att · (W a) = (Wᵀ att) · a, so no edge is projected to the heads' whole width."""
        weight = weight_by_head(self.lin_edge, edge_attr, self.heads)
        return F.linear(edge_attr, (self.att_edge[0, :, :, None] * weight).sum(1))

    def edge_update(
        self, alpha_j: Tensor, alpha_i: OptTensor, edge_attr: OptTensor, index: Tensor, ptr: OptTensor, dim_size: OptInt
    ) -> Tensor:
        if self.activation == "softmax":
            return super().edge_update(alpha_j, alpha_i, edge_attr, index, ptr, dim_size)
        score = alpha_j if alpha_i is None else alpha_j + alpha_i
        if edge_attr is not None and self.lin_edge is not None:
            score = score + self._edge_scores(as_matrix(edge_attr))
        return self._drop(self._weights(F.leaky_relu(score, self.negative_slope)))


class GATv2Conv(DropIn, torch_geometric.nn.GATv2Conv):
    """Takes the arguments and state dicts of PyG's layer. `activation` may also be "sigmoid" or "tanh"."""

    # See `parts.py` for these three lines.
    # edge_updater_type: (x: PairTensor, edge_attr: OptTensor)
    # propagate_type: (x: PairTensor, alpha: Tensor)
    propagate, edge_updater = MessagePassing.propagate, MessagePassing.edge_updater

    def forward(
        self,
        x: PairOrTensor,
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: bool | None = None,
    ) -> Output:
        usual = return_attention_weights is None and (edge_attr is None or self.lin_edge is not None)
        if not (usual and can_fuse(self, GATv2Conv, x, edge_index)):
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        src, dst = sides(x)
        graph, edge_attr = _graph(self, src, dst, edge_index, edge_attr)
        k = self._split_heads(self.lin_l(src))
        q = k if dst is src and self.share_weights else self._split_heads(self.lin_r(dst))
        edge_feat = None
        if edge_attr is not None:
            weight = weight_by_head(self.lin_edge, edge_attr, self.heads).flatten(0, 1)
            edge_feat = self._split_heads(project_edges(edge_attr, weight))
        return _attend(self, graph, Operands(q=q, k=k, v=k, att=self.att[0], edge_feat=edge_feat), "gatv2", dst)

    def edge_update(
        self, x_j: Tensor, x_i: Tensor, edge_attr: OptTensor, index: Tensor, ptr: OptTensor, dim_size: OptInt
    ) -> Tensor:
        if self.activation == "softmax":
            return super().edge_update(x_j, x_i, edge_attr, index, ptr, dim_size)
        hidden = x_i + x_j
        if edge_attr is not None:
            hidden = hidden + self._split_heads(self.lin_edge(as_matrix(edge_attr)))
        return self._drop(self._weights((F.leaky_relu(hidden, self.negative_slope) * self.att).sum(2)))


def _graph(
    conv: DropIn, src: Tensor, dst: Tensor, edge_index: Tensor, edge_attr: OptTensor
) -> tuple[Adjacency, Tensor | None]:
    if conv.add_self_loops:
        graph, edge_attr = graph_with_loops(edge_index, edge_attr, conv.fill_value, src, dst)
    else:
        graph = as_adjacency(edge_index, src.shape[0], dst.shape[0], src.device)
    return graph, None if edge_attr is None else as_matrix(edge_attr)


def _attend(conv: DropIn, graph: Adjacency, operands: Operands, score: str, dst: Tensor) -> Tensor:
    variant = conv._variant(score, negative_slope=float(conv.negative_slope))
    out = conv._join_heads(attend(graph, operands, variant).out)
    if conv.res is not None:
        out = out + conv.res(dst)
    return out if conv.bias is None else out + conv.bias
