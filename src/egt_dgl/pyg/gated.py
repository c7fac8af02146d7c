"""PyG's `ResGatedGraphConv` runs here on the kernel with a gate for each column."""

import torch
import torch_geometric
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.typing import Adj, OptTensor

from egt_dgl.attention.gate import gated_sum
from egt_dgl.nn.parts import project_edges
from egt_dgl.nn.stock import is_plain, plain_weight
from egt_dgl.pyg.base import STEPS, PairOrTensor, is_matrix, sides
from egt_dgl.pyg.edges import fusable_edges
from egt_dgl.pyg.sums import SumDropIn, is_small


class ResGatedGraphConv(SumDropIn, torch_geometric.nn.ResGatedGraphConv, skips=STEPS):
    """Apply PyG's `ResGatedGraphConv` on a fused kernel, with the same arguments, call and state dict.

    Without edge features, a graph so small that PyG is quicker runs PyG's code.
    """

    egt_least_work = 100_000

    def egt_why_slow(self) -> str | None:
        """Return why every call must run the original's code at present, or None if it need not."""
        if self.act is not torch.sigmoid and not is_plain(self.act, nn.Sigmoid):
            return "its act is not a plain sigmoid"
        linears = self.lin_key, self.lin_query, self.lin_value
        if self.edge_dim is not None and any(plain_weight(linear) is None for linear in linears):
            return "its projections of each edge are replaced or have hooks"
        return super().egt_why_slow()

    def forward(self, x: PairOrTensor, edge_index: Adj, edge_attr: OptTensor = None) -> Tensor:
        """Return what the original layer does, from the fused kernel where it can take the call."""
        # With edge features PyG projects every edge three times, so the kernel pays on small graphs too.
        usual = (edge_attr is None) == (self.edge_dim is None)
        usual = usual and (edge_attr is not None or not is_small(self, x, edge_index, self.out_channels))
        edges = fusable_edges(self, x, edge_index) if usual else None
        if edges is None or (edge_attr is not None and not is_matrix(edge_attr, edges.graph.num_edges)):
            return super().forward(x, edge_index, edge_attr)
        src, dst = sides(x)
        if edge_attr is None:
            out = gated_sum(edges.graph, self.lin_key(dst), self.lin_query(src), self.lin_value(src))
        else:
            k, key_weight = _project_nodes(self.lin_key, dst)
            q, query_weight = _project_nodes(self.lin_query, src)
            v, value_weight = _project_nodes(self.lin_value, src)
            to_gate, to_value = (project_edges(edge_attr, w) for w in (key_weight + query_weight, value_weight))
            out = gated_sum(edges.graph, k, q, v, edge_feat=to_gate, edge_value=to_value)
        out = out + self.lin_skip(dst) if self.root_weight else out
        return out if self.bias is None else out + self.bias


def _project_nodes(linear: nn.Linear, x: Tensor) -> tuple[Tensor, Tensor]:
    """Split PyG's joint projection of a node and an edge into the node's result and the weight for the edge."""
    width = x.shape[1]
    return F.linear(x, linear.weight[:, :width], linear.bias), linear.weight[:, width:]
