"""Read the graphs that PyG's layers are given, and add the self-loops of GAT."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, Size, SparseTensor
from torch_geometric.utils import add_self_loops

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.cache import Indexed, recall, remember
from egt_dgl.attention.graph.convert import as_adjacency
from egt_dgl.attention.graph.kept_copy import KeptCopy
from egt_dgl.interop.derived import can_keep, derived
from egt_dgl.native import dispatch
from egt_dgl.pyg.base import DropIn, PairOrTensor, is_matrix, sides


class Edges(NamedTuple):
    """An indexed graph, with the values of the sparse matrix that it came from."""

    graph: Adjacency
    values: Tensor | None = None  # those of a sparse matrix


def fusable_edges(conv: DropIn, x: PairOrTensor, edge_index: Adj, size: Size = None) -> Edges | None:
    """Return the indexed graph, or None if this call is for PyG's code, which also raises PyG's errors."""
    src, dst = sides(x)
    if not (is_matrix(src) and (dst is src or is_matrix(dst))) or conv.egt_why_slow():
        return None
    sizes = src.shape[0], dst.shape[0]
    return read_edges(edge_index, *sizes, src.device) if size is None or tuple(size) == sizes else None


def read_edges(edge_index: Adj, num_src: int, num_dst: int, device: torch.device) -> Edges | None:
    """Index a list of edges or a sparse `adj_t`, or return None for other kinds and for a graph without edges."""
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        return _read_matrix(edge_index, num_src, num_dst, device) if dispatch.is_eager() else None
    if edge_index.dim() != 2 or edge_index.dtype not in (torch.int32, torch.int64):
        return None
    if not torch.jit.is_tracing() and (edge_index.shape[0] != 2 or edge_index.shape[1] == 0):
        return None
    if isinstance(edge_index, EdgeIndex) and not _fits(edge_index, num_src, num_dst):
        return None
    return Edges(as_adjacency(edge_index, num_src, num_dst, device))


def _read_matrix(adj_t: Adj, num_src: int, num_dst: int, device: torch.device) -> Edges | None:
    if isinstance(adj_t, SparseTensor) and tuple(adj_t.sizes()) == (num_dst, num_src) and adj_t.nnz():
        dst, src, values = adj_t.coo()
    elif not isinstance(adj_t, Tensor) or adj_t.shape != (num_dst, num_src) or adj_t.requires_grad:
        return None
    elif adj_t.layout == torch.sparse_csr and adj_t._nnz():
        return Edges(as_adjacency(adj_t, num_src, num_dst, device), adj_t.values())
    elif adj_t.is_sparse and adj_t.is_coalesced() and adj_t._nnz():
        (dst, src), values = adj_t.indices(), adj_t.values()
    else:
        return None
    if values is not None and values.dim() != 1:  # which PyG takes as edge features
        return None
    known = recall(adj_t) if dispatch.may_keep(src) and not dispatch.is_watched() else None
    graph = known.adjacency if known and all(map(KeptCopy.matches, known.copies, (src, dst))) else None
    if graph is None or (graph.num_src, graph.num_dst) != (num_src, num_dst):
        graph = as_adjacency(torch.stack([src, dst]), num_src, num_dst)
        if can_keep(graph):
            remember(adj_t, Indexed(graph, (KeptCopy(graph.src, src), KeptCopy(graph.dst, dst))))
    return Edges(as_adjacency(graph, num_src, num_dst, device), values)


def _fits(edge_index: EdgeIndex, num_src: int, num_dst: int) -> bool:
    return edge_index.num_rows in (None, num_src) and edge_index.num_cols in (None, num_dst)


def with_loops(conv: MessagePassing, graph: Adjacency, edge_attr: Tensor | None) -> tuple[Adjacency, Tensor | None]:
    """Remove the self-loops and append one for each node that is on both sides, as PyG's GAT layers do."""
    loops = min(graph.num_src, graph.num_dst)

    def build() -> tuple[Adjacency, Tensor]:
        kept = (graph.src != graph.dst).nonzero()[:, 0]
        ends = graph.src.index_select(0, kept), graph.dst.index_select(0, kept)
        return _append_loops(ends, loops, graph.num_src, graph.num_dst, row_bound_with_loops(graph)), kept

    looped, kept = derived(graph, "self-loops", build)
    if edge_attr is not None:
        edges = torch.stack([looped.src, looped.dst])[:, : kept.shape[0]]
        _, edge_attr = add_self_loops(edges, edge_attr.index_select(0, kept), conv.fill_value, loops)
    return looped, edge_attr


def with_loops_of_fixed_size(
    conv: MessagePassing, graph: Adjacency, edge_attr: Tensor | None
) -> tuple[Adjacency, Tensor | None]:
    """Do what `with_loops` does in a CUDA graph or under a compiler, where no size may depend on the edges.

    The old self-loops stay, but lead to one more destination, whose row of the result is to be dropped.
    """
    loops, spare = min(graph.num_src, graph.num_dst), graph.num_dst
    edges = torch.stack([graph.src, graph.dst.masked_fill(graph.src == graph.dst, spare)])
    if edge_attr is not None:
        edge_attr = add_self_loops(edges, edge_attr, conv.fill_value, spare + 1)[1][: graph.num_edges + loops]
    return _append_loops(edges.unbind(), loops, graph.num_src, spare + 1), edge_attr


def row_bound_with_loops(graph: Adjacency) -> int | None:
    """Return the `longest_row` of the graph after each node has been given a self-loop."""
    return None if graph.longest_row is None else graph.longest_row + 1


def _append_loops(
    ends: Iterable[Tensor], loops: int, num_src: int, num_dst: int, longest_row: int | None = None
) -> Adjacency:
    src, dst = ends
    nodes = torch.arange(loops, device=src.device)
    return Adjacency(torch.cat([src, nodes]), torch.cat([dst, nodes]), num_src, num_dst, longest_row=longest_row)
