"""These functions read the graphs that PyG's layers are given, and add the self-loops of GAT."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, Size, SparseTensor
from torch_geometric.utils import add_self_loops

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import as_adjacency
from egt_dgl.interop.derived import derived
from egt_dgl.native import dispatch
from egt_dgl.pyg.base import DropIn, PairOrTensor, is_matrix, sides

_listed = WeakIdKeyDictionary()  # the edges of each sparse matrix


class Edges(NamedTuple):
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
    # A graph's indices are kept while its list of edges lives, so that is kept while the matrix lives.
    edges, listed = torch.stack([src, dst]), _listed.get(adj_t)
    if dispatch.is_capturing(edges):
        listed = edges
    elif listed is None or not torch.equal(listed, edges):
        listed = _listed[adj_t] = edges
    return Edges(as_adjacency(listed, num_src, num_dst, device), values)


def _fits(edge_index: EdgeIndex, num_src: int, num_dst: int) -> bool:
    return edge_index.num_rows in (None, num_src) and edge_index.num_cols in (None, num_dst)


def with_loops(conv: MessagePassing, graph: Adjacency, edge_attr: Tensor | None) -> tuple[Adjacency, Tensor | None]:
    """Remove the self-loops and append one for each node that is on both sides, as PyG's GAT layers do."""
    loops = min(graph.num_src, graph.num_dst)

    def build() -> tuple[Adjacency, Tensor, Tensor]:
        kept = (graph.src != graph.dst).nonzero()[:, 0]
        edges = torch.stack([graph.src.index_select(0, kept), graph.dst.index_select(0, kept)])
        return _append_loops(edges, loops, graph.num_src, graph.num_dst), edges, kept

    looped, edges, kept = derived(graph, "self-loops", build)
    if edge_attr is not None:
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
    return _append_loops(edges, loops, graph.num_src, spare + 1), edge_attr


def _append_loops(edges: Tensor, loops: int, num_src: int, num_dst: int) -> Adjacency:
    nodes = torch.arange(loops, device=edges.device)
    return Adjacency(torch.cat([edges[0], nodes]), torch.cat([edges[1], nodes]), num_src, num_dst)
