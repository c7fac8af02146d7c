"""The graphs that callers pass: checking them, and remembering their indices while they live."""

import sys
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.indexing import check_edges
from egt_dgl.errors import import_dgl
from egt_dgl.native import dispatch

DGLGraph = Any  # DGL is optional, and has no type hints
Graph = Tensor | Adjacency | DGLGraph
"""A `[2, edges]` integer tensor, an `Adjacency`, or a DGL graph with one edge type."""


class _Known(NamedTuple):
    adjacency: Adjacency
    edges: Tensor | None = None  # if it was built from a tensor, a copy of that, whose rows it uses


_known: dict[int, _Known] = {}  # by the id of an edge tensor, a DGL graph's index object, or a moved Adjacency
_dgl_twins: "weakref.WeakKeyDictionary[Adjacency, DGLGraph]" = weakref.WeakKeyDictionary()


def is_dgl_graph(graph: object) -> bool:
    if isinstance(graph, Tensor | Adjacency):
        return False
    dgl = sys.modules.get("dgl")
    return dgl is not None and isinstance(graph, dgl.DGLGraph)


def as_adjacency(graph: Graph, num_src: int, num_dst: int, device: torch.device | None = None) -> Adjacency:
    """The graph's indices, checked against the row counts of its source and destination features.

    With `device`, where the features are, a graph on the CPU is moved there.
    """
    if isinstance(graph, Tensor):
        return _from_tensor(graph, num_src, num_dst, _destination(graph.device, device))
    if isinstance(graph, Adjacency):
        graph = graph if device is None else _moved(graph, device)
    elif is_dgl_graph(graph):
        graph = dispatch.uncompiled(_from_dgl)(graph, device)
    else:
        raise TypeError(f"graph must be a DGL graph or a [2, edges] tensor, not {type(graph).__name__}")
    if not torch.jit.is_tracing() and (graph.num_src != num_src or graph.num_dst != num_dst):
        raise ValueError(
            f"graph has {graph.num_src} source and {graph.num_dst} destination nodes, "
            f"but the features have {num_src} and {num_dst} rows"
        )
    return graph


def to_dgl(graph: Adjacency) -> DGLGraph:
    """A DGL graph of our own, so that the caller's is never written to; a block if the two sides differ."""
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(to_dgl)(graph)
    if graph not in _dgl_twins:
        dgl, ends = import_dgl(), (graph.src.contiguous(), graph.dst.contiguous())
        if graph.num_src == graph.num_dst:
            _dgl_twins[graph] = dgl.graph(ends, num_nodes=graph.num_src)
        else:
            _dgl_twins[graph] = dgl.create_block(ends, num_src_nodes=graph.num_src, num_dst_nodes=graph.num_dst)
    return _dgl_twins[graph]


def _destination(of_graph: torch.device, of_features: torch.device | None) -> torch.device:
    if of_features is None:
        return of_graph
    if of_graph.type != "cpu" and of_graph != of_features:
        raise ValueError(f"graph is on {of_graph}, but the features are on {of_features}")
    return of_features


def _checked(edges: Tensor, num_src: int, num_dst: int, device: torch.device) -> Adjacency:
    src, dst = check_edges(edges, num_src, num_dst)
    return Adjacency(src.to(device), dst.to(device), num_src, num_dst)


def _remember(owner: object, known: _Known) -> Adjacency:
    if dispatch.may_keep(known.adjacency.src):
        if id(owner) not in _known:
            weakref.finalize(owner, _known.pop, id(owner), None)
        _known[id(owner)] = known
    return known.adjacency


def _from_dgl(graph: DGLGraph, device: torch.device | None) -> Adjacency:
    if len(graph.canonical_etypes) != 1:
        raise ValueError(
            f"graph has {len(graph.canonical_etypes)} edge types; pass one relation, "
            "or wrap the layer in dgl.nn.HeteroGraphConv"
        )
    device = _destination(graph.device, device)
    # DGL never edits a graph's index object: add_edges and its kin put a new one in its place.
    index = graph._graph
    known = _known.get(id(index))
    if known is not None and known.adjacency.src.device == device:
        return known.adjacency
    src_type, _, dst_type = graph.canonical_etypes[0]
    with torch.inference_mode(False):
        # A graph restricted to CSC or CSR cannot list its edges by id, but every format can list them with their ids.
        *ends, ids = graph.edges(form="all", order=None)
        edges = ids.new_empty(2, len(ids)).index_copy_(1, ids.long(), torch.stack(ends))
        adjacency = _checked(edges, graph.num_src_nodes(src_type), graph.num_dst_nodes(dst_type), device)
    return _remember(index, _Known(adjacency))


def _from_tensor(edges: Tensor, num_src: int, num_dst: int, device: torch.device) -> Adjacency:
    if edges.dtype not in (torch.int32, torch.int64) or edges.layout != torch.strided:
        raise TypeError(f"graph must be a dense int32 or int64 tensor, not {edges.dtype} ({edges.layout})")
    if not torch.jit.is_tracing() and (edges.dim() != 2 or edges.shape[0] != 2):
        raise ValueError(f"graph must have shape [2, edges] (sources, then destinations), not {list(edges.shape)}")
    if dispatch.is_exporting_to_onnx():  # which has no way to raise an error of ours
        return Adjacency(edges[0].to(device), edges[1].to(device), num_src, num_dst)
    # A trace or a CUDA graph must record the indexing itself, as it may be replayed on other edges.
    if not dispatch.is_eager() or dispatch.is_watched() or edges.is_meta or dispatch.is_capturing(edges):
        return _checked(edges, num_src, num_dst, device)

    known = _known.get(id(edges))
    if known is None or not _still_holds(known, edges, num_src, num_dst):
        with torch.inference_mode(False):  # so that a later backward pass may save the indices
            copy = torch.stack(check_edges(edges, num_src, num_dst))
            known = _Known(Adjacency(copy[0], copy[1], num_src, num_dst), copy)
        _remember(edges, known)
    return _moved(known.adjacency, device)


def _still_holds(known: _Known, edges: Tensor, num_src: int, num_dst: int) -> bool:
    """By the contents: a tensor's version shows no write through `.data`, NumPy, or the replay of a CUDA graph."""
    seen = known.adjacency
    same_kind = (seen.num_src, seen.num_dst, seen.src.device) == (num_src, num_dst, edges.device)
    return same_kind and known.edges is not None and torch.equal(edges, known.edges)


def _moved(adjacency: Adjacency, device: torch.device) -> Adjacency:
    """The graph on the features' device. A copy is kept while the original lives."""
    if adjacency.src.device == device:
        return adjacency
    if not dispatch.is_eager():
        return adjacency.to(device)
    known = _known.get(id(adjacency))
    if known is not None and known.adjacency.src.device == device:
        return known.adjacency
    with torch.inference_mode(False):
        return _remember(adjacency, _Known(adjacency.to(device)))
