"""PyG's `GCNConv`, `SAGEConv`, `GINConv` and `GINEConv`, which have no attention, run on the fused kernels here."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch_geometric
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric import EdgeIndex
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.typing import Adj, OptTensor, Size
from torch_geometric.utils import is_sparse

from egt_dgl.attention.family import neighbour_sum
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.kept_copy import KeptCopy
from egt_dgl.attention.spec import as_type
from egt_dgl.interop.derived import can_keep, derived
from egt_dgl.interop.fusing import is_worth_fusing
from egt_dgl.interop.sums import sum_of_neighbours
from egt_dgl.native import dispatch
from egt_dgl.nn.parts import call_linear, call_on_edges
from egt_dgl.nn.stock import plain_weight
from egt_dgl.pyg.base import MEANS, STEPS, SUMS, DropIn, PairOrTensor, common_type, is_matrix, sides
from egt_dgl.pyg.edges import Edges, fusable_edges, read_edges, row_bound_with_loops


class SumDropIn(DropIn):
    """The first base class of a replacement without attention, which leaves small graphs to PyG's code."""

    egt_least_work = 400_000  # for `is_small`; where a training step on new graphs broke even on one CPU core

    @classmethod
    def egt_why_leave(cls, layer: nn.Module) -> str | None:
        """Return why this instance of the original should not be replaced, or None if it should."""
        return None if str(layer.aggr) in cls.egt_aggregations else f"it aggregates by {layer.aggr}"


def is_small(conv: SumDropIn, x: PairOrTensor, edge_index: Adj, width: int | None = None) -> bool:
    """Return whether the per-edge numbers that a kernel saves would not pay for its call. `width` is a message's."""
    src, dst = sides(x)
    is_list = isinstance(edge_index, Tensor) and edge_index.layout == torch.strided and edge_index.dim() == 2
    if not (is_list and is_matrix(src) and isinstance(dst, Tensor)) or dispatch.is_traced():  # a trace takes any size
        return False
    sizes = edge_index.shape[1], dst.shape[0], src.shape[1] if width is None else width
    return not is_worth_fusing(conv.egt_least_work, *sizes, src.is_cpu)


class GCNConv(SumDropIn, torch_geometric.nn.GCNConv, skips=STEPS):
    """Apply PyG's `GCNConv` on a fused kernel, with the same arguments, call and state dict.

    A graph so small that PyG is quicker runs PyG's code. The normalisation is kept for the next layer
    and call.
    """

    egt_least_work = 250_000

    def forward(self, x: Tensor, edge_index: Adj, edge_weight: OptTensor = None) -> Tensor:
        """Return what the original layer does, from the fused kernel where it can take the call."""
        usual = is_matrix(x) and not is_small(self, x, edge_index, self.out_channels) and not self.egt_why_slow()
        edges = _weighted_edges(self, x, edge_index, edge_weight) if usual else None
        if edges is None:
            return super().forward(x, edge_index, edge_weight)
        out = _sum(edges, call_linear(self.lin, x))
        return out if self.bias is None else out + self.bias


class SAGEConv(SumDropIn, torch_geometric.nn.SAGEConv, skips=STEPS):
    """Apply PyG's `SAGEConv` on a fused kernel, with the same arguments, call and state dict.

    A graph so small that PyG is quicker runs PyG's code.
    """

    egt_aggregations = SUMS | MEANS

    def forward(self, x: PairOrTensor, edge_index: Adj, size: Size = None) -> Tensor:
        """Return what the original layer does, from the fused kernel where it can take the call."""
        edges = _summed_edges(self, x, edge_index, size)
        if edges is None:
            return super().forward(x, edge_index, size)
        src, dst = sides(x)
        if self.project and hasattr(self, "lin"):
            src = self.lin(src).relu()
        # A projection that narrows the rows, and has no more of them, is cheaper before the sum.
        narrows = not torch.jit.is_tracing() and 2 * self.out_channels <= src.shape[1] and _no_longer(src, dst)
        weight = plain_weight(self.lin_l) if narrows else None
        out = _sum(edges, src if weight is None else F.linear(src, weight))
        if self.aggr in MEANS:
            out = as_type(out / _counts(edges.graph, torch.promote_types(out.dtype, torch.float32)), out.dtype)
        if weight is None:
            out = call_linear(self.lin_l, out)
        elif self.lin_l.bias is not None:
            out = out + as_type(self.lin_l.bias, out.dtype)
        if self.root_weight:
            out = out + call_linear(self.lin_r, dst)
        return F.normalize(out, dim=-1) if self.normalize else out


class GINConv(SumDropIn, torch_geometric.nn.GINConv, skips=STEPS):
    """Apply PyG's `GINConv` on a fused kernel, with the same arguments, call and state dict.

    A graph so small that PyG is quicker runs PyG's code.
    """

    def forward(self, x: PairOrTensor, edge_index: Adj, size: Size = None) -> Tensor:
        """Return what the original layer does, from the fused kernel where it can take the call."""
        edges = _summed_edges(self, x, edge_index, size)
        if edges is None:
            return super().forward(x, edge_index, size)
        src, dst = sides(x)
        return self.nn(torch.addcmul(_sum(edges, src), dst, 1 + self.eps))


class GINEConv(SumDropIn, torch_geometric.nn.GINEConv, skips=STEPS):
    """Apply PyG's `GINEConv` on a fused kernel, with the same arguments, call and state dict.

    A graph so small that PyG is quicker runs PyG's code.
    """

    def forward(self, x: PairOrTensor, edge_index: Adj, edge_attr: OptTensor = None, size: Size = None) -> Tensor:
        """Return what the original layer does, from the fused kernel where it can take the call."""
        src, dst = sides(x)
        whole_vectors = src.shape[1] // 8 * 8 if is_matrix(src) else None  # as this kernel pads narrower rows
        edges = None if is_small(self, x, edge_index, whole_vectors) else fusable_edges(self, x, edge_index, size)
        if not (
            edges is not None
            and is_matrix(edge_attr, edges.graph.num_edges)
            and (self.lin is not None or edge_attr.shape[1] == src.shape[1])
        ):
            return super().forward(x, edge_index, edge_attr, size)
        edge_feat = edge_attr if self.lin is None else call_on_edges(self.lin, edge_attr)
        if edge_feat.shape[1] != src.shape[1]:  # one column stands for all
            width = max(edge_feat.shape[1], src.shape[1])
            src, edge_feat = src.expand(-1, width), edge_feat.expand(-1, width)
        total = neighbour_sum(edges.graph, as_type(src, common_type(src, edge_feat)), edge_feat=edge_feat)
        return self.nn(torch.addcmul(total, dst, 1 + self.eps))


def _sum(edges: Edges, x: Tensor) -> Tensor:
    return sum_of_neighbours(edges.graph, as_type(x, common_type(x, edges.values)), edges.values)


def _no_longer(src: Tensor, dst: Tensor) -> bool:
    """Return whether there are no more sources than destinations, without making a compiler assume so."""
    return src is dst or (not torch.compiler.is_compiling() and src.shape[0] <= dst.shape[0])


def _counts(graph: Adjacency, dtype: torch.dtype) -> Tensor:
    return derived(graph, ("counts", dtype), lambda: graph.in_degrees.clamp(min=1).to(dtype)[:, None])


def _multiplies_alike(conv: DropIn, edges: Edges, edge_index: Adj, x: Tensor) -> bool:
    """Return whether, given a sparse matrix, PyG would simply multiply `x` by it."""
    same_type = edges.values is None or edges.values.dtype == x.dtype
    return not is_sparse(edge_index) or (conv.fuse and same_type and not dispatch.autocast_enabled(x))


def _summed_edges(conv: SumDropIn, x: PairOrTensor, edge_index: Adj, size: Size) -> Edges | None:
    """Return the edges with the values that SAGE and GIN multiply by: a PyTorch matrix's, but not torch_sparse's."""
    edges = None if is_small(conv, x, edge_index) else fusable_edges(conv, x, edge_index, size)
    if edges is None or not _multiplies_alike(conv, edges, edge_index, sides(x)[0]):
        return None
    return edges if isinstance(edge_index, Tensor) else Edges(edges.graph)


def _weighted_edges(conv: GCNConv, x: Tensor, edge_index: Adj, edge_weight: OptTensor) -> Edges | None:
    """Return the graph that GCN sums over, with its weights as the values, or None if this call is for PyG's code."""
    nodes, is_tensor = x.shape[0], isinstance(edge_index, Tensor)

    def read(edge_index: Adj, edge_weight: OptTensor = None) -> Edges | None:
        edges = read_edges(edge_index, nodes, nodes, x.device)
        if edges is None or not _multiplies_alike(conv, edges, edge_index, x):
            return None
        if edge_weight is None:
            return edges
        fits = not is_sparse(edge_index) and edge_weight.shape == (edges.graph.num_edges,)
        return Edges(edges.graph, edge_weight) if fits else None

    cache = conv._cached_edge_index if is_tensor else conv._cached_adj_t
    if conv.normalize and cache is not None:
        return read(*cache) if is_tensor else read(cache)
    if conv.normalize and conv.cached:  # PyG's code fills the cache
        return None
    given = read(edge_index, edge_weight)
    if given is None or not conv.normalize:
        return given

    def normalise() -> Any:
        return gcn_norm(edge_index, edge_weight, nodes, conv.improved, conv.add_self_loops, conv.flow, x.dtype)

    def normalised() -> Edges | None:
        return read(*normalise()) if is_tensor else read(normalise())

    graph, weights = given
    if not can_keep(graph):
        return normalised()
    if not is_sparse(edge_index):
        normalised = partial(_normalised_list, graph, normalise, conv.add_self_loops)
    if weights is not None and weights.requires_grad:
        return normalised()
    # The last result for this graph serves every layer with these settings, while the weights stay the same.
    settings = conv.improved, conv.add_self_loops, x.dtype, None if weights is None else weights.dtype
    last: dict[str, Any] = derived(graph, ("gcn_norm", *settings), dict)
    if not last or (weights is not None and not last["weights"].matches(weights)):
        with torch.inference_mode(False):  # so that a later backward pass may save the tensors
            edges, kept = normalised(), None if weights is None else KeptCopy(weights.clone(), weights)
        if edges is None:
            return None
        # Without new loops it is the given graph, which would keep itself alive.
        last.update(weights=kept, graph=None if edges.graph is graph else edges.graph, values=edges.values)
    return Edges(last["graph"] or graph, last["values"])


def _normalised_list(graph: Adjacency, normalise: Callable[[], tuple[Tensor, Tensor]], adds_loops: bool) -> Edges:
    """Return PyG's weights on its edges, which follow from the checked ones whatever the weights are."""
    edges, weights = normalise()
    if not adds_loops:
        return Edges(graph, weights)

    def looped() -> Adjacency:
        src, dst = (edges.as_tensor() if isinstance(edges, EdgeIndex) else edges).to(graph.src.device, copy=True)
        return Adjacency(src, dst, graph.num_src, graph.num_dst, longest_row=row_bound_with_loops(graph))

    return Edges(derived(graph, "remaining self-loops", looped), weights)
