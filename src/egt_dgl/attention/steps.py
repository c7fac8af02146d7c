"""Attention in three steps, each one kernel: scores, their softmax, and the weighted sum.

What lies between them is `[edges, heads]`, in the order of the caller's edges. Each step is a member of the family
in `spec.py`, so each runs on every backend.
"""

import torch
from torch import Tensor

from egt_dgl.attention.backends.choice import check_backend, check_options
from egt_dgl.attention.family import as_matrix, attend, without_columns
from egt_dgl.attention.functional import check_dense
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import Graph, as_adjacency, as_destinations, count_destinations
from egt_dgl.attention.scores import DOT, GAT, GATV2, GIVEN, NO_SCORE
from egt_dgl.attention.spec import Operands, Variant, as_type, sum_type

_SCORES = {score.name: score for score in (DOT, GAT, GATV2)}


def edge_scores(
    graph: Graph,
    q: Tensor,
    k: Tensor,
    *,
    score: str = "dot",
    scale: float | None = None,
    att: Tensor | None = None,
    negative_slope: float = 0.2,
    edge_feat: Tensor | None = None,
    edge_bias: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """Compute the score of each edge v → u and head.

        "dot"    scale · q[u] · (k[v] + edge_feat) + edge_bias
        "gat"    LeakyReLU(q[u] + k[v] + edge_bias)
        "gatv2"  att · LeakyReLU(q[u] + k[v] + edge_feat) + edge_bias

    Args:
        graph: The graph, in any form that `edge_attention` takes.
        q: The queries, `[destinations, heads, width]`, or for "gat" `[destinations, heads]`.
        k: The keys, `[sources, heads, width]`, or for "gat" `[sources, heads]`.
        score: One of the three names above.
        scale: The factor of "dot"; by default 1 / sqrt(head width).
        att: The vector of "gatv2" for each head, `[heads, width]`.
        negative_slope: The slope of the LeakyReLU below zero.
        edge_feat: A term of each edge's key, `[edges, heads, width]`.
        edge_bias: A term of each edge's score, `[edges, heads]`.
        backend: As for `edge_attention`.

    Returns:
        The scores, `[edges, heads]`, in the order of the edges.
    """
    check_options("sigmoid", backend, scale)
    if score not in _SCORES:
        raise ValueError(f"unknown score {score!r}; choose from: {', '.join(_SCORES)}")
    if scale is not None and score != "dot":
        raise ValueError(f"score {score!r} takes no scale")
    for name, x in (("q", q), ("k", k), ("att", att), ("edge_feat", edge_feat), ("edge_bias", edge_bias)):
        if x is not None or name in ("q", "k"):
            check_dense(name, x)
    if q.dtype != k.dtype:
        raise TypeError(f"q is {q.dtype}, but k is {k.dtype}")
    sizes = ["nodes", "heads"] if _SCORES[score].is_scalar else ["nodes", "heads", "head width"]
    for name, x in (("q", q), ("k", k)):
        _check_sizes(name, x, sizes)
    if score == "dot" and scale is None:
        scale = int(q.shape[2]) ** -0.5
    variant = Variant(_SCORES[score], "identity", 1.0 if scale is None else scale, negative_slope, gives="weights")
    operands = Operands(without_columns(q, k.shape[0]), q, k, att, edge_feat, bias=edge_bias)
    return _weights(as_adjacency(graph, k.shape[0], q.shape[0], q.device), operands, variant, backend).squeeze(2)


def edge_softmax(graph: Graph, scores: Tensor, *, num_dst: int | None = None, backend: str = "auto") -> Tensor:
    """Take the softmax of the scores over each node's in-edges. A score of -inf gets zero.

    Args:
        graph: The graph, in any form that `edge_attention` takes.
        scores: The scores, `[edges, ...]`.
        num_dst: For an edge tensor, the number of destination nodes. Without it, a compiled or captured call has to
            sort the edges once more.
        backend: As for `edge_attention`.

    Returns:
        The weights, in the shape of `scores`.
    """
    check_backend(backend)
    check_dense("scores", scores)
    adjacency = as_destinations(graph, num_dst, scores.device)
    if not torch.jit.is_tracing() and (scores.shape[:1] != (adjacency.num_edges,) or 0 in scores.shape[1:]):
        raise ValueError(f"scores must have shape [{adjacency.num_edges}, heads], not {list(scores.shape)}")
    matrix = scores[:, None] if scores.dim() == 1 else scores.flatten(1)
    operands = Operands(without_columns(matrix, adjacency.num_src), bias=matrix)
    return _weights(adjacency, operands, Variant(GIVEN, "softmax", gives="weights"), backend).view_as(scores)


def aggregate(
    graph: Graph,
    weights: Tensor | None,
    v: Tensor,
    *,
    reduce: str = "sum",
    num_dst: int | None = None,
    backend: str = "auto",
) -> Tensor:
    """Sum or average `weights * v[j]` over the edges j → i of each node i. A node without in-edges gets zero.

    Args:
        graph: The graph, in any form that `edge_attention` takes.
        weights: The weights, `[edges]`, `[edges, heads]` or `[edges, heads, 1]`, or None for all ones.
        v: The values, `[sources, heads, width]`, or `[sources, width]` for one head.
        reduce: "sum" or "mean".
        num_dst: For an edge tensor, the number of destination nodes, if it is not that of the sources.
        backend: As for `edge_attention`.

    Returns:
        A tensor like `v`, with a row for each destination.
    """
    check_backend(backend)
    if reduce not in ("sum", "mean"):
        raise ValueError(f"unknown reduce {reduce!r}; choose from: sum, mean")
    check_dense("v", v)
    if v.dim() == 2:
        return aggregate(graph, weights, v[:, None], reduce=reduce, num_dst=num_dst, backend=backend).squeeze(1)
    _check_sizes("v", v, ["nodes", "heads", "head width"])
    num_dst = count_destinations(graph, v.shape[0]) if num_dst is None else num_dst
    adjacency = as_adjacency(graph, v.shape[0], num_dst, v.device)
    if weights is not None:
        weights = as_matrix("weights", weights, adjacency, v.shape[1])
    if weights is not None and not torch.jit.is_tracing() and weights.shape[1] == v.shape[1]:
        operands, variant = Operands(v, bias=weights), Variant(GIVEN, "identity")  # the quicker gradient
    else:
        operands, variant = Operands(v, edge_weight=weights), Variant(NO_SCORE)
    if reduce == "sum":
        return attend(adjacency, operands, variant, backend=backend).out
    # A long row's sum may overflow float16 where its mean would not.
    total = attend(adjacency, operands._replace(v=as_type(v, sum_type(v.dtype))), variant, backend=backend).out
    return as_type(total / adjacency.in_degrees.clamp(min=1)[:, None, None], v.dtype)


def _weights(graph: Adjacency, operands: Operands, variant: Variant, backend: str) -> Tensor:
    weights = attend(graph, operands, variant, backend=backend).weights
    assert weights is not None
    return weights


def _check_sizes(name: str, x: Tensor, sizes: list[str]) -> None:
    if x.dim() != len(sizes) or (not torch.jit.is_tracing() and 0 in x.shape[1:]):
        raise ValueError(f"{name} must have shape [{', '.join(sizes)}], not {list(x.shape)}")
