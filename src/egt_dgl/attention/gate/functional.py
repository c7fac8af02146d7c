"""`gated_sum`."""

from typing import Any, Literal, overload

import torch
from torch import Tensor

from egt_dgl.attention.backends.operator import backend_for
from egt_dgl.attention.functional import check_dense
from egt_dgl.attention.gate.call import INPUTS, Call, check_inputs, formula, gate
from egt_dgl.attention.graph.convert import Graph, as_adjacency
from egt_dgl.attention.spec import as_type, sum_type
from egt_dgl.native import dispatch


@overload
def gated_sum(
    graph: Graph, a: Tensor, b: Tensor, v: Tensor, *, get_edges: Literal[True], **options: Any
) -> tuple[Tensor, Tensor]: ...
@overload
def gated_sum(graph: Graph, a: Tensor, b: Tensor, v: Tensor, **options: Any) -> Tensor: ...
def gated_sum(  # type: ignore[misc]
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
    """Sum `sigmoid(a[i] + b[j]) * v[j]` over the edges j → i of each node i, with a gate for each column.

    A repeated edge counts each time, and a node without in-edges gets zero. The results have the type of `v`.

    Args:
        graph: The graph, in any form that `edge_attention` takes.
        a: The destinations' part of the gate, `[destinations, width]`.
        b: The sources' part of the gate, `[sources, width]`.
        v: The values, `[sources, width]`.
        edge_feat: A term inside the sigmoid, `[edges, width]`.
        edge_value: A term that is added to `v[j]`, `[edges, width]`.
        normalise: Whether to divide by the sum of the node's gates plus `eps`, as GatedGCN does.
        eps: The term in that division. One below 1e-19, or 1e-154 in float64, counts as that.
        get_edges: Whether to return `a[i] + b[j] + edge_feat` too, from which GatedGCN updates its edges.
        backend: "cpu" or "triton" (fused), "torch" (gather and scatter), or "auto" for the fastest that fits.

    Returns:
        The sums, `[destinations, width]`, and with `get_edges` also `[edges, width]` in the order of the edges.
    """
    inputs = a, b, v, edge_feat, edge_value
    for name, x in zip(INPUTS, inputs, strict=True):
        if x is not None or name in INPUTS[:3]:
            check_dense(name, x)
    if not (isinstance(eps, int | float) and eps > 0):
        raise ValueError(f"eps must be a positive number, not {eps!r}")
    if a.dim() != 2 or v.dim() != 2:
        raise ValueError(f"a and v must have shape [nodes, width], not {list(a.shape)} and {list(v.shape)}")
    adjacency, chosen = as_adjacency(graph, v.shape[0], a.shape[0], v.device), backend_for(backend, v)
    if not torch.jit.is_tracing():
        check_inputs(inputs, adjacency.num_dst, adjacency.num_edges)
    dtype = v.dtype if chosen == "triton" else sum_type(v.dtype)  # Triton reads half precision itself
    cast = [x if x is None else as_type(x, dtype) for x in inputs]
    eps = max(eps, torch.finfo(sum_type(v.dtype)).tiny ** 0.5)  # else it may round to zero, or a gradient overflow
    if chosen == "torch":
        out, scores, *_ = formula(adjacency, eps if normalise else None, *cast)
    else:
        # A trace may later be run with or without gradients, so it must not depend on them.
        learns = dispatch.needs_gradients(inputs)
        by_src = adjacency.rows("src") if chosen == "triton" and learns and not torch.jit.is_tracing() else [None] * 3
        constants = bool(normalise), float(eps), bool(get_edges), adjacency.row_bound
        route = backend if chosen == "triton" else chosen
        out, scores = gate(Call._make([*cast, *adjacency.rows("dst"), *by_src, *constants, route]))
    assert out is not None
    return (
        (as_type(out, v.dtype), as_type(scores, v.dtype)) if get_edges and scores is not None else as_type(out, v.dtype)
    )
