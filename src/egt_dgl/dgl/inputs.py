"""Decide which calls the kernels take. All others run DGL's code, which raises its own errors."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.cache import Indexed, recall, remember
from egt_dgl.attention.graph.convert import DGLGraph, as_adjacency, is_dgl_graph
from egt_dgl.interop.derived import derived
from egt_dgl.native import dispatch

Features = Tensor | tuple[Tensor, Tensor]
"""Those of all nodes, or those of the sources and those of the destinations."""

_seen = WeakIdKeyDictionary()  # for each edge frame: DGL's index of it, and whether ours is cached under the frame


def adjacency_for(layer: nn.Module, graph: DGLGraph, feat: Features, more_dims: bool = False) -> Adjacency | None:
    """Return the graph's indices if it has one relation and the features fit it, and else None.

    These are `[nodes, width]`, or with `more_dims` `[nodes, ..., width]`.
    """
    return dispatch.uncompiled(_adjacency_for)(layer, graph, feat, more_dims)


def of_destinations(graph: Adjacency, x: Tensor) -> Tensor:
    """Return the destinations' rows, which in a block are the first of the sources'."""
    return x if x.shape[0] == graph.num_dst else x[: graph.num_dst]


def has_one_side(graph: DGLGraph) -> bool:
    """Return whether `srcdata` is `dstdata`. If DGL's layer stores both under one name, the destinations' wins."""
    return len(graph.ntypes) == 1


def _adjacency_for(layer: nn.Module, graph: DGLGraph, feat: Features, more_dims: bool) -> Adjacency | None:
    src, dst = feat if isinstance(feat, tuple) and len(feat) == 2 else (feat, feat)
    if not (isinstance(src, Tensor) and isinstance(dst, Tensor) and has_one_relation(graph)):
        return None
    if not (_is_dense(src, more_dims) and _is_dense(dst, more_dims) and src.shape[1:-1] == dst.shape[1:-1]):
        return None
    num_src, num_dst = graph.num_src_nodes(), graph.num_dst_nodes()
    dst_rows = min(num_dst, num_src) if feat is dst and graph.is_block else dst.shape[0]
    if (src.shape[0], dst_rows) != (num_src, num_dst):
        return None
    adjacency = indexed(graph, num_src, num_dst, src.device)
    if getattr(layer, "_allow_zero_in_degree", True):
        return adjacency
    # Reading this waits for a GPU, so it is read once for a graph.
    return adjacency if derived(adjacency, "all have in-edges", lambda: bool(adjacency.in_degrees.all())) else None


def indexed(graph: DGLGraph, num_src: int, num_dst: int, device: torch.device) -> Adjacency:
    """Return the graph's indices, which serve all the views of one relation that `HeteroGraphConv` makes."""
    frame, index = graph._edge_frames[0], graph._graph
    first, is_kept = _seen.get(frame, (index, False))
    is_view = first is not index and _share_edges(first, index)
    if is_kept and (is_view or first is index) and (known := recall(frame)):
        return as_adjacency(known.adjacency, num_src, num_dst, device)
    adjacency = as_adjacency(graph, num_src, num_dst, device)
    # A view's index object dies with the view, so from the second view on the frame owns what we build.
    _seen[frame] = index, is_view and dispatch.may_keep(adjacency.src)
    return remember(frame, Indexed(adjacency)) if is_view else adjacency


def _share_edges(first: Any, second: Any) -> bool:
    """Return whether two of DGL's indices, which never change, have the same nodes and share their edges' memory."""
    if len({tuple(map(index.num_nodes, range(index.number_of_ntypes()))) for index in (first, second)}) > 1:
        return False
    pairs = zip(first.edges(0)[:2], second.edges(0)[:2], strict=True)
    return all(a.data_ptr() == b.data_ptr() and a.shape == b.shape for a, b in pairs)


def has_one_relation(graph: DGLGraph) -> bool:
    """Return whether it is a DGL graph with one edge type, and no node types but those at its ends."""
    if not is_dgl_graph(graph) or len(graph.canonical_etypes) != 1:
        return False
    return has_one_side(graph) or (len(graph.ntypes) == 2 and graph.is_unibipartite)


def _is_dense(x: Tensor, more_dims: bool) -> bool:
    has_dims = x.dim() == 2 or (more_dims and x.dim() > 2)
    return has_dims and x.layout == torch.strided and x.is_floating_point() and 0 not in x.shape[1:]
