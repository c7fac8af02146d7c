"""DGL's `GraphConv` and `SAGEConv` run on the fused kernels here."""

from functools import partial

import dgl.nn
from dgl.utils import check_eq_shape
from torch import Tensor, nn

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import DGLGraph, as_adjacency, is_dgl_graph
from egt_dgl.dgl.inputs import Features, adjacency_for, has_one_side, of_destinations
from egt_dgl.interop.derived import degree_column
from egt_dgl.interop.replacement import Replacement
from egt_dgl.interop.sums import sum_of_neighbours
from egt_dgl.native.dispatch import autocast_enabled
from egt_dgl.nn.parts import call_linear, degree_scale
from egt_dgl.nn.stock import plain_weight

_COST_OF_SUMMING = 4  # a column along an edge, in multiplications of a dense product


class _Sum(Replacement):
    """The first base class of a replacement without attention, which leaves small graphs to DGL's own kernel."""

    egt_least_work = 300_000  # edges times width; where a step on a new graph broke even on one CPU core

    def egt_is_small(self, graph: DGLGraph, feat: Features, edge_weight: Tensor | None, width: int) -> bool:
        """Return whether indexing the graph would cost more than it saves, in a call that DGL's code takes too."""
        x = feat[0] if isinstance(feat, tuple) and feat else feat
        is_usual = isinstance(x, Tensor) and x.is_cpu and edge_weight is None and not autocast_enabled(x)
        return is_usual and is_dgl_graph(graph) and graph.num_edges() * width < self.egt_least_work


class GraphConv(_Sum, dgl.nn.GraphConv, skips=()):
    """Apply DGL's `GraphConv` on a fused kernel, with the same arguments, call and state dict."""

    def forward(
        self, graph: DGLGraph, feat: Features, weight: Tensor | None = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Return what the original layer does, from the fused kernel where it can take the call."""
        is_left = self.egt_is_small(graph, feat, edge_weight, self._in_feats) or self.egt_why_slow()
        adjacency = None if is_left else adjacency_for(self, graph, feat, more_dims=True)
        if adjacency is None or not _is_one_per_edge(edge_weight, adjacency):
            return super().forward(graph, feat, weight, edge_weight)
        x, dst = feat if isinstance(feat, tuple) else (feat, feat)
        given, weight = weight, self.weight
        # DGL refuses two weights. With none, autocast leaves the result's type to DGL's own sum.
        if (given is not None and weight is not None) or (given is None and weight is None and autocast_enabled(x)):
            return super().forward(graph, feat, given, edge_weight)
        weight = weight if given is None else given
        power = 0.5 if self._norm == "both" else 1
        is_first = _is_cheaper_to_project_first(adjacency, self._in_feats, self._out_feats)
        if weight is not None and is_first:
            x = x @ weight
        if self._norm in ("left", "both"):
            x = x * degree_column(adjacency, power, x, of_sources=True)
        x = _sum(adjacency, x, edge_weight)
        if weight is not None and not is_first:
            x = x @ weight
        if self._norm in ("right", "both"):
            x = x * degree_column(adjacency, power, dst)
        if self.bias is not None:
            x = x + self.bias
        return x if self._activation is None else self._activation(x)


class SAGEConv(_Sum, dgl.nn.SAGEConv, skips=()):
    """Apply DGL's `SAGEConv` on a fused kernel, with the same arguments, call and state dict.

    The aggregators "pool" and "lstm" run DGL's code.
    """

    @classmethod
    def egt_why_leave(cls, layer: nn.Module) -> str | None:
        """Return why this instance of the original should not be replaced, or None if it should."""
        return None if layer._aggre_type in ("mean", "gcn") else f"its aggregator is {layer._aggre_type}"

    def egt_why_slow(self) -> str | None:
        """Return why every call must run the original's code at present, or None if it need not."""
        return self.egt_why_leave(self) or super().egt_why_slow()

    def forward(self, graph: DGLGraph, feat: Features, edge_weight: Tensor | None = None) -> Tensor:
        """Return what the original layer does, from the fused kernel where it can take the call."""
        is_mean = self._aggre_type == "mean"
        is_left = self.egt_is_small(graph, feat, edge_weight, self._in_src_feats) or self.egt_why_slow()
        adjacency = None if is_left else adjacency_for(self, graph, feat, more_dims=is_mean)
        if adjacency is None or not _is_one_per_edge(edge_weight, adjacency):
            return super().forward(graph, feat, edge_weight)
        if isinstance(feat, tuple):
            src, dst = self.feat_drop(feat[0]), self.feat_drop(feat[1])
        else:
            src = self.feat_drop(feat)
            dst = of_destinations(adjacency, src)
        is_first = self._in_src_feats > self._out_feats  # DGL's order, which only a linear map lets us change
        if is_mean and plain_weight(self.fc_neigh, bias=False) is not None:
            is_first = _is_cheaper_to_project_first(adjacency, self._in_src_feats, self._out_feats)
        project = partial(call_linear, self.fc_neigh)
        before, after = (project, _unchanged) if is_first else (_unchanged, project)
        if is_mean:
            total = _sum(adjacency, before(src), edge_weight)
            out = after(total * degree_column(adjacency, 1, total)) + call_linear(self.fc_self, dst)
        else:
            check_eq_shape(feat)
            src = before(src)
            own = before(dst) if isinstance(feat, tuple) else of_destinations(adjacency, src)
            total = _sum(adjacency, own if has_one_side(graph) else src, edge_weight) + own
            out = after(total * degree_scale(adjacency.in_degrees + 1, 1, dst.dtype)[:, None])
            out = out if self.bias is None else out + self.bias
        if self.activation is not None:
            out = self.activation(out)
        return out if self.norm is None else self.norm(out)


def _is_cheaper_to_project_first(graph: Adjacency, in_feats: int, out_feats: int) -> bool:
    """Return whether to project before summing, given that a block has far fewer destinations than sources."""
    saved = _COST_OF_SUMMING * graph.num_edges * (in_feats - out_feats)
    return saved > (graph.num_src - graph.num_dst) * in_feats * out_feats


def _unchanged(x: Tensor) -> Tensor:
    return x


def _is_one_per_edge(weight: Tensor | None, graph: Adjacency) -> bool:
    return weight is None or weight.shape in ((graph.num_edges,), (graph.num_edges, 1))


def _sum(graph: Adjacency, x: Tensor, edge_weight: Tensor | None) -> Tensor:
    graph = as_adjacency(graph, x.shape[0], graph.num_dst)  # as a submodule may have returned any number of rows
    total = sum_of_neighbours(graph, x.flatten(1), edge_weight)
    return total if x.dim() == 2 else total.unflatten(1, x.shape[1:])
