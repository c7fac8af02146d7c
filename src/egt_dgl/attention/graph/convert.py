"""The graphs that callers pass, checked and turned into an `Adjacency`."""

import sys
import weakref
from typing import Any, TypeGuard

import torch
from torch import Tensor

from egt_dgl.attention.graph.adjacency import CSR, Adjacency
from egt_dgl.attention.graph.cache import Indexed, recall, remember
from egt_dgl.attention.graph.indexing import check_edges, check_edges_in_onnx, checked_copy
from egt_dgl.attention.graph.kept_copy import KeptCopy
from egt_dgl.errors import import_dgl
from egt_dgl.native import dispatch

DGLGraph = Any  # DGL is optional, and has no type hints
Graph = Tensor | Adjacency | DGLGraph
"""A `[2, edges]` integer tensor, an `Adjacency`, a DGL graph with one edge type, or a sparse CSR tensor with a row for
each destination, whose values are not read."""


_dgl_twins: "weakref.WeakKeyDictionary[Adjacency, DGLGraph]" = weakref.WeakKeyDictionary()


def is_dgl_graph(graph: object) -> bool:
    """Return whether `graph` is a DGL graph, without importing DGL."""
    if isinstance(graph, Tensor | Adjacency):
        return False
    dgl = sys.modules.get("dgl")
    return dgl is not None and isinstance(graph, dgl.DGLGraph)


def as_adjacency(graph: Graph, num_src: int, num_dst: int, device: torch.device | None = None) -> Adjacency:
    """Return the graph's indices, checked against the row counts of its source and destination features.

    Every function that takes a graph takes the result too, and then has nothing to compare or look up.

    Args:
        graph: A `[2, edges]` tensor of sources and destinations, a DGL graph with one edge type, or a sparse CSR
            tensor with a row for each destination.
        num_src: The number of source nodes.
        num_dst: The number of destination nodes.
        device: The device of the features, to which a graph on the CPU is moved.
    """
    if _is_edge_list(graph):
        return _from_tensor(graph, num_src, num_dst, _destination(graph.device, device))
    graph = _with_own_counts(graph, device)
    if not torch.jit.is_tracing() and (graph.num_src != num_src or graph.num_dst != num_dst):
        raise ValueError(
            f"graph has {graph.num_src} source and {graph.num_dst} destination nodes, "
            f"but the features have {num_src} and {num_dst} rows"
        )
    return graph


def count_destinations(graph: Graph, of_edge_list: int) -> int:
    """Return the number of destination nodes, which every kind of graph knows but for a `[2, edges]` tensor."""
    if _is_edge_list(graph):
        return of_edge_list
    of_dgl: DGLGraph = graph
    if is_dgl_graph(graph) and len(of_dgl.canonical_etypes) == 1:
        return of_dgl.num_dst_nodes(of_dgl.canonical_etypes[0][2])
    return _with_own_counts(graph, None).num_dst


def as_destinations(graph: Graph, num_dst: int | None, device: torch.device) -> Adjacency:
    """Index a graph whose nodes no features count. The result only promises which edges share a destination."""
    if not _is_edge_list(graph):
        return _with_own_counts(graph, device)
    _check_edge_list(graph)
    device = _destination(graph.device, device)
    if _may_remember(graph):
        known = recall(graph)
        if known is not None and num_dst in (None, known.adjacency.num_dst):
            counts = known.adjacency.num_src, known.adjacency.num_dst
            if _still_holds(known, *counts, graph):
                return _moved(known.adjacency, device)
        num_src, highest = (graph.amax(1).clamp(min=-1) + 1).tolist() if graph.shape[1] else (0, 0)
        return _from_tensor(graph, num_src, highest if num_dst is None else num_dst, device)
    dst = graph[1].long()
    if num_dst is None:  # a trace cannot read the ids, so each gives way to its place among them all
        dst, num_dst = torch.searchsorted(dst.sort().values, dst.contiguous()), graph.shape[1]
    return _from_tensor(torch.stack([torch.zeros_like(dst), dst]), 1, num_dst, device)


def to_dgl(graph: Adjacency) -> DGLGraph:
    """Return a DGL graph of our own, so that the caller's is never written to; a block if the two sides differ."""
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(to_dgl)(graph)
    if graph not in _dgl_twins:
        dgl, ends = import_dgl(), (graph.src.contiguous(), graph.dst.contiguous())
        if graph.num_src == graph.num_dst:
            _dgl_twins[graph] = dgl.graph(ends, num_nodes=graph.num_src)
        else:
            _dgl_twins[graph] = dgl.create_block(ends, num_src_nodes=graph.num_src, num_dst_nodes=graph.num_dst)
    return _dgl_twins[graph]


def _is_edge_list(graph: Graph) -> TypeGuard[Tensor]:
    return isinstance(graph, Tensor) and graph.layout != torch.sparse_csr


def _with_own_counts(graph: Graph, device: torch.device | None) -> Adjacency:
    if isinstance(graph, Adjacency):
        return graph if device is None else _moved(graph, device)
    if isinstance(graph, Tensor):
        return dispatch.uncompiled(_from_csr)(graph, _destination(graph.device, device))
    if is_dgl_graph(graph):
        return dispatch.uncompiled(_from_dgl)(graph, device)
    raise TypeError(f"graph must be a DGL graph or a [2, edges] tensor, not {type(graph).__name__}")


def _destination(of_graph: torch.device, of_features: torch.device | None) -> torch.device:
    if of_features is None:
        return of_graph
    if of_graph.type != "cpu" and of_graph != of_features:
        raise ValueError(f"graph is on {of_graph}, but the features are on {of_features}")
    return of_features


def _checked(edges: Tensor, num_src: int, num_dst: int, device: torch.device) -> Adjacency:
    src, dst = check_edges(edges, num_src, num_dst)
    return Adjacency(src.to(device), dst.to(device), num_src, num_dst)


def _indexed(edges: Tensor, num_src: int, num_dst: int) -> Indexed:
    """Check and index the edges in eager mode, on their own device."""
    copy, by_dst, by_src, longest_row = checked_copy(edges, num_src, num_dst)
    src, dst = copy.unbind()
    rows: dict[str, Any] = {"by_dst": by_dst and CSR(*by_dst), "by_src": by_src and CSR(*by_src)}
    return Indexed(Adjacency(src, dst, num_src, num_dst, longest_row=longest_row, **rows), (KeptCopy(copy, edges),))


def _with_longest_row(graph: Adjacency) -> Adjacency:
    """Find the largest degree of a graph that is bound for a GPU, which then launches less if there is no hub."""
    if graph.longest_row is None and graph.num_edges and _may_remember(graph.src):
        graph.longest_row = int(torch.cat([graph.in_degrees, graph.out_degrees]).max())
    return graph


def _from_dgl(graph: DGLGraph, device: torch.device | None) -> Adjacency:
    if len(graph.canonical_etypes) != 1:
        raise ValueError(
            f"graph has {len(graph.canonical_etypes)} edge types; pass one relation, "
            "or wrap the layer in dgl.nn.HeteroGraphConv"
        )
    device = _destination(graph.device, device)
    # DGL never edits a graph's index object: add_edges and its kin put a new one in its place.
    index = graph._graph
    known = recall(index)
    if known is not None and known.adjacency.src.device == device:
        return known.adjacency
    src_type, _, dst_type = graph.canonical_etypes[0]
    with torch.inference_mode(False):
        if "coo" in graph.formats()["created"]:
            edges = torch.stack(graph.edges())
        else:  # CSC and CSR cannot list the edges by id, but they can list them with their ids
            *ends, ids = graph.edges(form="all", order=None)
            edges = ids.new_empty(2, len(ids)).index_copy_(1, ids.long(), torch.stack(ends))
        counts = graph.num_src_nodes(src_type), graph.num_dst_nodes(dst_type)
        if _may_remember(edges):
            adjacency = _indexed(edges, *counts).adjacency
            adjacency = adjacency if edges.device == device else _with_longest_row(adjacency).to(device)
        else:
            adjacency = _checked(edges, *counts, device)
    return remember(index, Indexed(adjacency))


def _from_csr(matrix: Tensor, device: torch.device) -> Adjacency:
    """Index a sparse matrix, whose entries are the edges in their order, and so need no sorting."""
    if matrix.crow_indices().dim() != 1:
        raise ValueError(f"graph must be one sparse matrix, not a batch of shape {list(matrix.shape)}")
    (num_dst, num_src), indptr, src = matrix.shape[:2], matrix.crow_indices(), matrix.col_indices()
    known = recall(matrix)
    if known is not None and _still_holds(known, num_src, num_dst, indptr, src):
        return _moved(known.adjacency, device)
    with torch.inference_mode(False):
        starts, degrees = indptr.to(torch.int64, copy=True), indptr.diff()
        if len(degrees) != num_dst or starts[0] != 0 or starts[-1] != len(src) or (degrees < 0).any():
            raise ValueError(f"graph's row offsets do not describe {num_dst} rows and {len(src)} edges")
        ends = check_edges(torch.stack([src, torch.repeat_interleave(degrees, output_size=len(src))]), num_src, num_dst)
        rows = CSR(starts, ends[0].int(), torch.arange(len(src), dtype=torch.int32, device=src.device))
        graph = Adjacency(*ends, num_src, num_dst, by_dst=rows)
        copies = KeptCopy(starts, indptr), KeptCopy(graph.src, src)
        return _moved(remember(matrix, Indexed(graph if src.is_cpu else _with_longest_row(graph), copies)), device)


def _check_edge_list(edges: Tensor) -> None:
    if edges.dtype not in (torch.int32, torch.int64) or edges.layout != torch.strided:
        raise TypeError(f"graph must be a dense int32 or int64 tensor, not {edges.dtype} ({edges.layout})")
    if not torch.jit.is_tracing() and (edges.dim() != 2 or edges.shape[0] != 2):
        raise ValueError(f"graph must have shape [2, edges] (sources, then destinations), not {list(edges.shape)}")


def _may_remember(edges: Tensor) -> bool:
    """Return False for a trace or a CUDA graph, which must record the indexing, as it may meet other edges."""
    return dispatch.is_eager() and not (dispatch.is_watched() or edges.is_meta or dispatch.is_capturing(edges))


def _from_tensor(edges: Tensor, num_src: int, num_dst: int, device: torch.device) -> Adjacency:
    _check_edge_list(edges)
    if dispatch.is_exporting_to_onnx():
        src, dst = check_edges_in_onnx(edges, num_src, num_dst)
        return Adjacency(src.to(device), dst.to(device), num_src, num_dst)
    if not _may_remember(edges):
        return _checked(edges, num_src, num_dst, device)

    known = recall(edges)
    if known is None or not _still_holds(known, num_src, num_dst, edges):
        with torch.inference_mode(False):  # so that a later backward pass may save the indices
            known = _indexed(edges, num_src, num_dst)
        remember(edges, known)
    return _moved(known.adjacency, device)


def _still_holds(known: Indexed, num_src: int, num_dst: int, *tensors: Tensor) -> bool:
    """Return whether the indices are those of a graph of these sizes and tensors."""
    if (known.adjacency.num_src, known.adjacency.num_dst, len(known.copies)) != (num_src, num_dst, len(tensors)):
        return False
    return all(map(KeptCopy.matches, known.copies, tensors))


def _moved(adjacency: Adjacency, device: torch.device) -> Adjacency:
    """Return the graph on the features' device. A copy is kept while the original lives."""
    if adjacency.src.device == device:
        return adjacency
    if not dispatch.is_eager():
        return adjacency.to(device)
    known = recall(adjacency)
    if known is not None and known.adjacency.src.device == device:
        return known.adjacency
    with torch.inference_mode(False):
        return remember(adjacency, Indexed(_with_longest_row(adjacency).to(device)))
