"""`gated_sum`."""

import torch
from torch import Tensor

from egt_dgl.attention.graph.convert import Graph, as_adjacency
from egt_dgl.attention.spec import sum_type


def gated_sum(
    graph: Graph,
    a: Tensor,
    b: Tensor,
    v: Tensor,
    *,
    edge_feat: Tensor | None = None,
    edge_value: Tensor | None = None,
    normalise: bool = False,
    eps: float = 1e-6,
    get_edges: bool = False,
    backend: str = "auto",
) -> Tensor | tuple[Tensor, Tensor]:
    """For each node i, the sum over edges j → i of `sigmoid(a[i] + b[j] + edge_feat) * (v[j] + edge_value)`."""
    graph, dtype = as_adjacency(graph, len(v), len(a), v.device), sum_type(v.dtype)
    score = a.to(dtype).index_select(0, graph.dst) + b.to(dtype).index_select(0, graph.src)
    score = score if edge_feat is None else score + edge_feat.to(dtype)
    gate, value = score.sigmoid(), v.to(dtype).index_select(0, graph.src)
    value = value if edge_value is None else value + edge_value.to(dtype)
    zeros = torch.zeros_like(a, dtype=dtype)
    out = zeros.index_add(0, graph.dst, gate * value)
    out = out / (zeros.index_add(0, graph.dst, gate) + eps) if normalise else out
    return (out.to(v.dtype), score.to(v.dtype)) if get_edges else out.to(v.dtype)
