"""PyG's `GATConv` and `GATv2Conv` on the fused kernels."""

import weakref

import torch
import torch_geometric.nn
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptTensor
from torch_geometric.utils import add_self_loops, remove_self_loops

from egt_dgl.attention.family import attend
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import as_adjacency
from egt_dgl.attention.spec import Operands
from egt_dgl.native import dispatch
from egt_dgl.nn.parts import project_edges
from egt_dgl.pyg.parts import DropIn, OptInt, Output, PairOrTensor, as_matrix, can_fuse, sides, weight_by_head

_with_loops: "weakref.WeakKeyDictionary[Adjacency, Adjacency]" = weakref.WeakKeyDictionary()


class _GAT(DropIn):
    def _graph(self, src: Tensor, dst: Tensor, edge_index: Tensor, edge_attr: OptTensor) -> tuple[Adjacency, OptTensor]:
        """With `add_self_loops` it has exactly one at each node, as in PyG, and is kept for the next call."""
        sizes = src.shape[0], dst.shape[0]
        given = as_adjacency(edge_index, *sizes, src.device)
        if not self.add_self_loops:
            return given, edge_attr
        keeps = dispatch.is_eager() and dispatch.may_keep(given.src)
        graph = _with_loops.get(given) if keeps else None
        if graph is not None and edge_attr is None:
            return graph, None
        edges, edge_attr = remove_self_loops(torch.stack([given.src, given.dst]), edge_attr)
        edges, edge_attr = add_self_loops(edges, edge_attr, fill_value=self.fill_value, num_nodes=min(*sizes))
        if graph is None:
            graph = Adjacency(edges[0], edges[1], *sizes)
            if keeps and not edges.is_inference():
                _with_loops[given] = graph
        return graph, edge_attr

    def _attend(self, graph: Adjacency, operands: Operands, score: str, dst: Tensor) -> Tensor:
        variant = self._variant(score, negative_slope=float(self.negative_slope))
        out = self._join_heads(attend(graph, operands, variant).out)
        if self.res is not None:
            out = out + self.res(dst)
        return out if self.bias is None else out + self.bias


class GATConv(_GAT, torch_geometric.nn.GATConv):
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
        graph, edge_attr = self._graph(src, dst, edge_index, None if self.lin_edge is None else edge_attr)
        of_src, of_dst = (self.lin_src, self.lin_dst) if self.lin is None else (self.lin, self.lin)
        v = self._split_heads(of_src(src))
        own = v if dst is src and of_dst is of_src else self._split_heads(of_dst(dst))
        bias = None if edge_attr is None else self._edge_scores(as_matrix(edge_attr))
        operands = Operands(q=(own * self.att_dst).sum(2), k=(v * self.att_src).sum(2), v=v, bias=bias)
        return self._attend(graph, operands, "gat", dst)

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


class GATv2Conv(_GAT, torch_geometric.nn.GATv2Conv):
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
        graph, edge_attr = self._graph(src, dst, edge_index, edge_attr)
        k = self._split_heads(self.lin_l(src))
        q = k if dst is src and self.share_weights else self._split_heads(self.lin_r(dst))
        edge_feat = None
        if edge_attr is not None:
            edge_attr = as_matrix(edge_attr)
            weight = weight_by_head(self.lin_edge, edge_attr, self.heads).flatten(0, 1)
            edge_feat = self._split_heads(project_edges(edge_attr, weight))
        return self._attend(graph, Operands(q=q, k=k, v=k, att=self.att[0], edge_feat=edge_feat), "gatv2", dst)

    def edge_update(
        self, x_j: Tensor, x_i: Tensor, edge_attr: OptTensor, index: Tensor, ptr: OptTensor, dim_size: OptInt
    ) -> Tensor:
        if self.activation == "softmax":
            return super().edge_update(x_j, x_i, edge_attr, index, ptr, dim_size)
        hidden = x_i + x_j
        if edge_attr is not None:
            hidden = hidden + self._split_heads(self.lin_edge(as_matrix(edge_attr)))
        return self._drop(self._weights((F.leaky_relu(hidden, self.negative_slope) * self.att).sum(2)))
