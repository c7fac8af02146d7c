"""`edge_attention` checks its arguments and hands them to a named or a generated kernel."""

from typing import Any, Literal, overload

import torch
from torch import Tensor

from egt_dgl.attention.activations import Activation
from egt_dgl.attention.backends.choice import check_options
from egt_dgl.attention.codegen import REDUCTIONS
from egt_dgl.attention.codegen.attention import MessageFunction, ScoreFunction, WrittenAttention
from egt_dgl.attention.family import as_matrix, attend
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import Graph, as_adjacency, is_dgl_graph
from egt_dgl.attention.scores import DOT
from egt_dgl.attention.spec import Operands, Variant, as_type, sum_type

_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


@overload
def edge_attention(
    graph: Graph, q: Tensor, k: Tensor, v: Tensor, *, get_attention: Literal[True], **options: Any
) -> tuple[Tensor, ...]: ...
@overload
def edge_attention(
    graph: Graph, q: Tensor, k: Tensor, v: Tensor, *, get_scores: Literal[True], **options: Any
) -> tuple[Tensor, ...]: ...
@overload
def edge_attention(graph: Graph, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor: ...
def edge_attention(  # type: ignore[misc]
    graph: Graph,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    score: ScoreFunction | None = None,
    message: MessageFunction | None = None,
    activation: Activation = "sigmoid",
    reduce: str = "sum",
    backend: str = "auto",
    scale: float | None = None,
    clamp: float | None = None,
    edge_weight: Tensor | None = None,
    edge_feat: Tensor | None = None,
    edge_bias: Tensor | None = None,
    dropout: float = 0.0,
    get_attention: bool = False,
    get_scores: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """Sum `activation(score) * message` over each node's in-edges, for each head.

    For an edge j → i the score is `scale * q[i] · k[j]` and the message is `v[j]`, unless you write your own. Such
    functions are plain PyTorch. Elementwise operations, and sums or norms over the width, are compiled into one
    kernel at the first call; anything else runs unfused, with one warning. Tensors that the functions close over, and
    a module's parameters, get gradients.

    A repeated edge counts each time, and a node without in-edges gets zero. Half precision is summed in float32.

    Args:
        graph: a `[2, edges]` tensor of sources, then destinations; a DGL graph, batch or block with one edge type; a
            sparse CSR tensor with a row for each destination, whose values are not read; or the result of
            `as_adjacency`. It may stay on the CPU when the features are on a GPU.
        q: the queries, `[destinations, heads, width]`.
        k: the keys, `[sources, heads, width]`. With fewer heads, each serves a group of neighbouring query heads.
        v: the values, `[sources, heads, width]`, of any width. They may have fewer heads, as the keys may.
        score: `score(q, k, e)` takes the rows of some edges, `[..., heads, width]`, and returns a number for each
            head, `[..., heads]`, or for each column, `[..., heads, width]`. `e` is None without `edge_feat`.
        message: `message(v, e)` returns what is weighted, `[..., heads, width]`.
        activation: "sigmoid", "tanh", "relu", "squared_relu", "softplus" or "identity"; "softmax" over each node's
            in-edges, or "softmax_plus_one", which adds one to the denominator so that a node may attend to nothing;
            or a function or module from scores to weights of the same shape. That is also given the graph if it has
            a parameter called `graph`, and gets float32 scores under autocast.
        reduce: "sum", "mean", "max" or "min". Edges that tie for a maximum share its gradient equally.
        backend: "cpu" or "triton" (fused), "dgl" (the reference), "torch" (gather and scatter), or "auto" for the
            fastest that fits. With functions of your own, "dgl" means "torch".
        scale: multiplies the scores. The default is 1 / sqrt(width) for the dot product, and one for your own score.
        clamp: limits each score to [-clamp, clamp] before the activation.
        edge_weight: multiplies each weight after the activation; `[edges]`, `[edges, 1]` or `[edges, heads]`.
        edge_feat: `[edges, heads, width]`, which is added to the edge's key and to its value. With `score` or
            `message` it is added to nothing: the functions get it as `e`, and it may have any shape `[edges, ...]`.
        edge_bias: `[edges, heads]`, which is added to the scores after `scale`.
        dropout: the share of weights to set to zero, with the rest scaled up to match. Pass 0 when evaluating.
        get_attention: whether to return the weights too, times `edge_weight` and dropout.
        get_scores: whether to return the scores too, as the activation gets them.

    Returns:
        The result, `[destinations, heads, width of the messages]`. If more is asked for, a tuple: the result, then
        the weights, `[edges, heads, 1]` as in DGL, then the scores, `[edges, heads]`. With a score for each column,
        both are `[edges, heads, width]`. They are in the order of the edges, and have gradients.
    """
    is_identity = isinstance(activation, str) and activation == "identity"
    check_options("sigmoid" if is_identity else activation, backend, scale, clamp)
    check_dropout("dropout", dropout)
    is_written = score is not None or message is not None
    if is_written or reduce != "sum":
        _check_functions(score, message, reduce)
    if isinstance(graph, Tensor) and graph.is_floating_point() and graph.dim() == 3 and is_graph(v):
        raise TypeError("the graph comes first: call edge_attention(graph, q, k, v)")
    has_one_width = True
    if not torch.jit.is_tracing():
        _check_grouped_features(q, k, v, any_key_width=score is not None)
        has_one_width = v.shape[2] == q.shape[2]
    k, v = _for_each_head(k, q), _for_each_head(v, q)
    adjacency = as_adjacency(graph, k.shape[0], q.shape[0], q.device)
    if edge_bias is not None:
        _check_edge_tensor("edge_bias", edge_bias, [adjacency.num_edges, q.shape[1]])
    if edge_feat is not None and not is_written:
        _check_edge_tensor("edge_feat", edge_feat, [adjacency.num_edges, *q.shape[1:]])
        if not has_one_width:
            raise ValueError("edge_feat is added to keys and values, whose widths differ; pass `score` or `message`")
    if scale is None and score is None:
        scale = int(q.shape[2]) ** -0.5

    if is_written or reduce != "sum" or not has_one_width or get_scores or is_identity:
        written = WrittenAttention(
            adjacency, score, message, activation, reduce, scale, clamp, dropout, get_attention, get_scores
        )
        results = written(q, k, v, _edge_tensors(adjacency, q, edge_feat, edge_bias, edge_weight), backend)
        return results if len(results) > 1 else results[0]
    assert scale is not None
    result = attend(
        adjacency,
        Operands(q=q, k=k, v=v, edge_feat=edge_feat, bias=edge_bias, edge_weight=edge_weight),
        Variant(DOT, activation, scale=float(scale), dropout=float(dropout), clamp=clamp),
        backend=backend,
        get_attention=get_attention,
    )
    return result.out if result.weights is None else (result.out, result.weights)


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    """Repeat the heads of keys or values that several query heads share."""
    group = int(q.shape[1]) // int(x.shape[1])
    return x if group == 1 else x.repeat_interleave(group, dim=1)


def _edge_tensors(
    graph: Adjacency, q: Tensor, feat: Tensor | None, bias: Tensor | None, weight: Tensor | None
) -> dict[str, Tensor]:
    edge = {}
    if feat is not None:
        if not isinstance(feat, Tensor):
            raise TypeError(f"edge_feat must be a tensor, not {type(feat).__name__}")
        edge["edge_feat"] = feat
    if bias is not None:
        edge["edge_bias"] = as_type(bias, sum_type(q.dtype))
    if weight is not None:
        edge["edge_weight"] = as_type(as_matrix("edge_weight", weight, graph, q.shape[1]), sum_type(q.dtype))
    return edge


def _check_functions(score: object, message: object, reduce: str) -> None:
    for name, function, form in (("score", score, "score(q, k, e)"), ("message", message, "message(v, e)")):
        if function is not None and (isinstance(function, type) or not callable(function)):
            raise TypeError(f"{name} must be a function or a module that is called as {form}, not {function!r}")
    if reduce not in REDUCTIONS:
        raise ValueError(f"unknown reduce {reduce!r}; choose from: {', '.join(REDUCTIONS)}")


def _check_edge_tensor(name: str, x: Tensor, shape: list[int]) -> None:
    check_dense(name, x)
    if not torch.jit.is_tracing() and list(x.shape) != shape:
        raise ValueError(f"{name} must have shape {shape}, not {list(x.shape)}")


def is_graph(x: object) -> bool:
    """Say whether an argument looks like a graph, to tell a caller who has swapped two."""
    if isinstance(x, Tensor):
        return x.dtype in (torch.int32, torch.int64) and x.dim() == 2 and x.shape[0] == 2
    return is_dgl_graph(x)


def check_dropout(name: str, rate: float) -> None:
    """Raise unless the argument of this name is a rate of dropout."""
    if not (isinstance(rate, int | float) and 0 <= rate <= 1):
        raise ValueError(f"{name} must lie between 0 and 1, not {rate!r}")


def check_dense(name: str, x: object) -> None:
    """Raise unless the argument of this name is a dense tensor of floating-point numbers."""
    if not isinstance(x, Tensor) or x.layout != torch.strided or x.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not {getattr(x, 'layout', type(x).__name__)}")
    if x.dtype not in _DTYPES:
        raise TypeError(f"{name} must be float32, float64, bfloat16 or float16, not {x.dtype}")


def check_features(q: Tensor, k: Tensor, v: Tensor) -> None:
    """Raise unless the queries, keys and values have the same heads and width."""
    _check_each(q, k, v)
    if k.shape != v.shape or q.shape[1:] != k.shape[1:]:
        raise ValueError(
            "k and v must have one shape, and q the same heads and width, "
            f"not q {list(q.shape)}, k {list(k.shape)}, v {list(v.shape)}"
        )


def _check_each(q: Tensor, k: Tensor, v: Tensor) -> None:
    for name, x in (("q", q), ("k", k), ("v", v)):
        check_dense(name, x)
        if x.dim() != 3 or 0 in x.shape[1:]:
            raise ValueError(f"{name} must have shape [nodes, heads, head width], not {list(x.shape)}")
        if x.dtype != q.dtype:
            raise TypeError(f"q is {q.dtype}, but {name} is {x.dtype}")
        if x.device != q.device:
            raise ValueError(f"q is on {q.device}, but {name} is on {x.device}")


def _check_grouped_features(q: Tensor, k: Tensor, v: Tensor, *, any_key_width: bool) -> None:
    _check_each(q, k, v)
    (_, heads, width), (sources, key_heads, key_width), (rows, value_heads, _) = q.shape, k.shape, v.shape
    if sources != rows or heads % key_heads or heads % value_heads or (width != key_width and not any_key_width):
        raise ValueError(
            "k and v must have the same nodes, and heads that divide those of q, and k the width of q, "
            f"not q {list(q.shape)}, k {list(k.shape)}, v {list(v.shape)}"
        )
