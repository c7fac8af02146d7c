"""Which calls of DGL's layers the kernels take. All others run DGL's own code, which also raises its own errors."""

import torch
from torch import Tensor, nn

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import DGLGraph, as_adjacency, is_dgl_graph

Features = Tensor | tuple[Tensor, Tensor]
"""Those of all nodes, or those of the sources and those of the destinations."""


def adjacency_for(layer: nn.Module, graph: DGLGraph, feat: Features, more_dims: bool = False) -> Adjacency | None:
    """The graph's indices, if it has one relation and the features fit it.

    These are `[nodes, width]`, or with `more_dims` `[nodes, ..., width]`.
    """
    src, dst = feat if isinstance(feat, tuple) and len(feat) == 2 else (feat, feat)
    if not (isinstance(src, Tensor) and isinstance(dst, Tensor) and _has_one_relation(graph)):
        return None
    if not (_is_dense(src, more_dims) and _is_dense(dst, more_dims) and src.shape[1:-1] == dst.shape[1:-1]):
        return None
    num_src, num_dst = graph.num_src_nodes(), graph.num_dst_nodes()
    dst_rows = dst[:num_dst].shape[0] if feat is dst and graph.is_block else dst.shape[0]
    if (src.shape[0], dst_rows) != (num_src, num_dst):
        return None
    adjacency = as_adjacency(graph, num_src, num_dst, src.device)
    is_allowed = getattr(layer, "_allow_zero_in_degree", True) or adjacency.in_degrees.all()
    return adjacency if is_allowed else None


def of_destinations(graph: DGLGraph, x: Tensor) -> Tensor:
    """A block's destinations are its first sources."""
    return x[: graph.num_dst_nodes()] if graph.is_block else x


def has_one_side(graph: DGLGraph) -> bool:
    """Whether `srcdata` is `dstdata`. Where a layer of DGL's stores both under one name, the destinations' wins."""
    return len(graph.ntypes) == 1


def _has_one_relation(graph: DGLGraph) -> bool:
    if not is_dgl_graph(graph) or len(graph.canonical_etypes) != 1:
        return False
    return has_one_side(graph) or (len(graph.ntypes) == 2 and graph.is_unibipartite)


def _is_dense(x: Tensor, more_dims: bool) -> bool:
    has_dims = x.dim() == 2 or (more_dims and x.dim() > 2)
    return has_dims and x.layout == torch.strided and x.is_floating_point() and 0 not in x.shape[1:]
