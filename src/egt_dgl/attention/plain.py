"""The `torch` backend: gather and scatter. It runs anywhere, and can be differentiated any number of times."""

import torch
from torch import Tensor

from egt_dgl.attention.adjacency import Adjacency


def weights(
    graph: Adjacency, q: Tensor, k: Tensor, edge_weight: Tensor | None, activation: str, scale: float
) -> Tensor:
    """`[edges, heads]`, in edge-id order."""
    score = (q.index_select(0, graph.dst) * k.index_select(0, graph.src)).sum(-1) * scale
    if activation == "softmax":
        zeros = score.new_zeros(q.shape[:2])
        index = graph.dst[:, None].expand_as(score)
        peak = zeros.scatter_reduce(0, index, score.detach(), "amax", include_self=False)
        weight = (score - peak[graph.dst]).exp()
        weight = weight / zeros.index_add(0, graph.dst, weight).index_select(0, graph.dst)
    else:
        weight = getattr(torch, activation)(score)
    return weight if edge_weight is None else weight * edge_weight


def attend(
    graph: Adjacency,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    edge_weight: Tensor | None,
    activation: str,
    scale: float,
) -> Tensor:
    weight = weights(graph, q, k, edge_weight, activation, scale).to(v.dtype)
    return v.new_zeros(q.shape).index_add(0, graph.dst, weight[..., None] * v.index_select(0, graph.src))
