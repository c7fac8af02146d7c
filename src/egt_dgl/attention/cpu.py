"""The `cpu` backend: launchers for the kernel in `native/csrc/attention.h`."""

import torch
from torch import Tensor

from egt_dgl import native
from egt_dgl.attention.adjacency import Adjacency
from egt_dgl.attention.fused import CODES


def _operands(
    graph: Adjacency,
    activation: str,
    scale: float,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    edge_weight: Tensor | None,
    stats: Tensor | None,
    out: Tensor | None,
) -> tuple[Tensor | float | None, ...]:
    weight_heads = 0 if edge_weight is None else edge_weight.shape[1]
    return (
        *(q.dtype == torch.float64, CODES[activation], *q.shape[1:], scale),
        *(q, k, v, edge_weight, weight_heads, stats, out),
        *(graph.num_dst, *graph.rows("dst", edge_ids=edge_weight is not None)),
    )


def forward(
    graph: Adjacency,
    activation: str,
    scale: float,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    edge_weight: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    out = torch.empty_like(q)
    stats = q.new_empty(len(q), 3, q.shape[1]) if activation == "softmax" else None
    operands = _operands(graph, activation, scale, q, k, v, edge_weight, stats, out)
    native.call("attention", *operands, 0, *(None,) * 8)
    return out, stats


def backward(
    graph: Adjacency,
    activation: str,
    scale: float,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    edge_weight: Tensor | None,
    stats: Tensor | None,
    out: Tensor | None,
    grad: Tensor,
    d_weight: Tensor | None,
) -> list[Tensor]:
    grads = [torch.empty_like(x) for x in (q, k, v)]
    operands = _operands(graph, activation, scale, q, k, v, edge_weight, stats, out)
    by_src = graph.rows("src", edge_ids=edge_weight is not None)
    native.call("attention", *operands, graph.num_src, *by_src, grad, *grads, d_weight)
    return grads
