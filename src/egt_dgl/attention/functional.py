"""`edge_attention`, the public form of the dot-product member of the family."""

from typing import Any, Literal, overload

import torch
from torch import Tensor

from egt_dgl.attention.activations import Activation
from egt_dgl.attention.backends.choice import check_options
from egt_dgl.attention.family import attend
from egt_dgl.attention.graph.convert import Graph, as_adjacency, is_dgl_graph
from egt_dgl.attention.spec import Operands, Variant

_DTYPES = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


@overload
def edge_attention(
    graph: Graph, q: Tensor, k: Tensor, v: Tensor, *, get_attention: Literal[True], **options: Any
) -> tuple[Tensor, Tensor]: ...
@overload
def edge_attention(graph: Graph, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor: ...
def edge_attention(  # type: ignore[misc]
    graph: Graph,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    activation: Activation = "sigmoid",
    backend: str = "auto",
    scale: float | None = None,
    clamp: float | None = None,
    edge_weight: Tensor | None = None,
    edge_feat: Tensor | None = None,
    edge_bias: Tensor | None = None,
    dropout: float = 0.0,
    get_attention: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """For each node u and head, the sum over edges v → u of `act(scale * q[u] · k[v]) * v[v]`.

    A repeated edge counts each time, and a node without in-edges gets zero.

    Args:
        graph: a DGL graph or block with one edge type, or a `[2, edges]` tensor of sources, then
            destinations. It may stay on the CPU when the features are on a GPU.
        activation: "sigmoid", "tanh", "relu", "squared_relu" or "softplus"; "softmax" or "softmax_plus_one" over
            each node's in-edges; or a function or module from scores `[edges, heads]` to weights of that shape,
            which is also given the graph if it has a parameter called `graph`.
        backend: "cpu" or "triton" (fused), "dgl" (the reference), "torch" (gather and scatter),
            or "auto" for the fastest that fits.
        scale: multiplies the dot products; by default 1 / sqrt(head width).
        clamp: limits each score to [-clamp, clamp] before the activation.
        edge_weight: multiplies each edge's weight after the activation.
        edge_feat: is added to the edge's key and to its value.
        edge_bias: is added to the edge's score, after `scale`.
        dropout: the share of weights to set to zero, with the rest scaled up to match. Pass 0 when evaluating.
        get_attention: also return the weights, times `edge_weight` and dropout, in edge-id order.

    Shapes:
        q `[destinations, heads, width]`; k, v `[sources, heads, width]`; edge_weight `[edges]`,
        `[edges, 1]` or `[edges, heads]`; edge_feat `[edges, heads, width]`; edge_bias `[edges, heads]`;
        result as q; weights `[edges, heads, 1]`, as in DGL.
    """
    check_options(activation, backend, scale, clamp)
    check_dropout("dropout", dropout)
    if isinstance(graph, Tensor) and graph.is_floating_point() and graph.dim() == 3 and is_graph(v):
        raise TypeError("the graph comes first: call edge_attention(graph, q, k, v)")
    if not torch.jit.is_tracing():
        check_features(q, k, v)
    for name, x in (("edge_feat", edge_feat), ("edge_bias", edge_bias)):
        if x is not None:
            check_dense(name, x)
    adjacency = as_adjacency(graph, k.shape[0], q.shape[0], q.device)
    if edge_bias is not None and not torch.jit.is_tracing() and edge_bias.shape != (adjacency.num_edges, q.shape[1]):
        raise ValueError(
            f"edge_bias must have shape [{adjacency.num_edges}, {q.shape[1]}], not {list(edge_bias.shape)}"
        )
    scale = int(q.shape[2]) ** -0.5 if scale is None else float(scale)
    result = attend(
        adjacency,
        Operands(q=q, k=k, v=v, edge_feat=edge_feat, bias=edge_bias, edge_weight=edge_weight),
        Variant("dot", activation, scale=scale, dropout=float(dropout), clamp=clamp),
        backend=backend,
        get_attention=get_attention,
    )
    return result.out if result.weights is None else (result.out, result.weights)


def is_graph(x: object) -> bool:
    """Whether an argument looks like a graph, to tell a caller who has swapped two."""
    if isinstance(x, Tensor):
        return x.dtype in (torch.int32, torch.int64) and x.dim() == 2 and x.shape[0] == 2
    return is_dgl_graph(x)


def check_dropout(name: str, rate: float) -> None:
    if not (isinstance(rate, int | float) and 0 <= rate <= 1):
        raise ValueError(f"{name} must lie between 0 and 1, not {rate!r}")


def check_dense(name: str, x: object) -> None:
    if not isinstance(x, Tensor) or x.layout != torch.strided or x.is_nested:
        raise TypeError(f"{name} must be a dense tensor, not {getattr(x, 'layout', type(x).__name__)}")
    if x.dtype not in _DTYPES:
        raise TypeError(f"{name} must be float32, float64, bfloat16 or float16, not {x.dtype}")


def check_features(q: Tensor, k: Tensor, v: Tensor) -> None:
    for name, x in (("q", q), ("k", k), ("v", v)):
        check_dense(name, x)
        if x.dim() != 3 or 0 in x.shape[1:]:
            raise ValueError(f"{name} must have shape [nodes, heads, head width], not {list(x.shape)}")
        if x.dtype != q.dtype:
            raise TypeError(f"q is {q.dtype}, but {name} is {x.dtype}")
        if x.device != q.device:
            raise ValueError(f"q is on {q.device}, but {name} is on {x.device}")
    if k.shape != v.shape or q.shape[1:] != k.shape[1:]:
        raise ValueError(
            "k and v must have one shape, and q the same heads and width, "
            f"not q {list(q.shape)}, k {list(k.shape)}, v {list(v.shape)}"
        )
