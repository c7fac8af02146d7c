"""The family of operations that every layer is built on, as data.

For each destination u and head, every member computes

    out[u] = Σ over edges e = (v → u) of  weight[e] · message[e]
    weight[e] = activation(clamp(score[e])) · edge_weight[e] · dropout[e]

and they differ in the score and the message. Absent operands count as zero, or as one where they multiply.

    score    score[e]                                                                      message[e]
    "dot"    scale · (q[u] · (k[v] + edge_feat[e]) + q_edge[u] · edge_attr[e]) + bias[e]   v[v] + edge_feat[e]
    "gat"    LeakyReLU(q[u] + k[v] + bias[e])                                              v[v]
    "gatv2"  att · LeakyReLU(q[u] + k[v] + edge_feat[e]) + bias[e]                         v[v]
    "given"  bias[e]                                                                       v[v] + edge_feat[e]
    "none"   (no score and no activation)                                                  v[v]
    "none"   with edge_feat                                                                ReLU(v[v] + edge_feat[e])

`edge_attr` holds edge features before their projection W. Since q · (W a) = (Wᵀ q) · a and Σ w (W a) = W Σ w a, a layer
passes `q_edge` = Wᵀ q, gets a second result `edge_out[u] = Σ weight[e] · edge_attr[e]`, and projects nothing per edge.

A member may give its weights too, or those alone. With the activation "identity", which changes nothing, that makes
the steps of `steps.py` members as well: scores are weights, and given weights are scores.
"""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.activations import ACTIVATIONS, SOFTMAXES, Activation
from egt_dgl.attention.scores import Score

NAMED = (*ACTIVATIONS, "identity")
"""The activations that every backend has, in the order of csrc/attention/call.h."""

WIDEST_EDGE_ATTR = 64
"""Layers project edge features per edge, into `edge_feat`, only when they have more columns than this."""


class Operands(NamedTuple):
    """The tensors that can have gradients. Per-edge tensors are in the order of the edge ids."""

    v: Tensor  # [sources, heads, width]; without columns where only the weights are computed
    q: Tensor | None = None  # [destinations, heads, width], or for "gat" [destinations, heads]
    k: Tensor | None = None  # [sources, heads, width], or for "gat" [sources, heads]
    att: Tensor | None = None  # [heads, width]
    edge_feat: Tensor | None = None  # [edges, heads, width]
    edge_attr: Tensor | None = None  # [edges, features]
    q_edge: Tensor | None = None  # [destinations, heads, features]
    bias: Tensor | None = None  # [edges, heads]
    edge_weight: Tensor | None = None  # [edges, heads], or [edges, 1] for all heads

    @property
    def width(self) -> int:
        """The width of a head, which is that of v, or else of the queries, or else one."""
        return self.v.shape[2] or (self.q.shape[2] if self.q is not None and self.q.dim() == 3 else 1)


class Attended(NamedTuple):
    """The results, or their gradients."""

    out: Tensor  # [destinations, heads, width of v]
    edge_out: Tensor | None  # [destinations, heads, features], if there is edge_attr
    weights: Tensor | None  # [edges, heads, 1], if they were asked for


class Variant(NamedTuple):
    """One member of the family, with its constants."""

    score: Score
    activation: Activation = "sigmoid"
    scale: float = 1.0
    negative_slope: float = 0.2
    dropout: float = 0.0
    clamp: float | None = None  # scores are limited to [-clamp, clamp] before the activation
    gives: Literal["sums", "weights", "both"] = "sums"  # the sums are `out` and `edge_out`

    @property
    def gives_sums(self) -> bool:
        """Whether the weighted sums are returned."""
        return self.gives != "weights"

    @property
    def gives_weights(self) -> bool:
        """Whether each edge's weights are returned."""
        return self.gives != "sums"

    @property
    def is_softmax(self) -> bool:
        """Whether the weights are normalised over each destination's in-edges."""
        return isinstance(self.activation, str) and self.activation in SOFTMAXES and self.score.formula is not None


class Shapes(NamedTuple):
    """The shape that each of the `Operands` must have."""

    v: tuple[int, ...]
    q: tuple[int, ...]
    k: tuple[int, ...]
    att: tuple[int, ...]
    edge_feat: tuple[int, ...]
    edge_attr: tuple[int, ...]
    q_edge: tuple[int, ...]
    bias: tuple[int, ...]
    edge_weight: tuple[int, ...]


def operand_shapes(
    score: Score, num_src: int, num_dst: int, edges: int, heads: int, width: int, features: int
) -> Shapes:
    """Return the operands' shapes, where `features` is the width of `edge_attr`."""
    scored = (heads,) if score.is_scalar else (heads, width)
    return Shapes(
        (num_src, heads, width),
        (num_dst, *scored),
        (num_src, *scored),
        (heads, width),
        (edges, heads, width),
        (edges, features),
        (num_dst, heads, features),
        (edges, heads),
        (edges, heads),
    )


def check_operands(operands: Operands, variant: Variant, num_dst: int, num_edges: int) -> None:
    """Raise unless the operands fit the variant, the graph and each other."""
    v, attr, score, device = operands.v, operands.edge_attr, variant.score, operands.v.device
    shape = v.shape
    if len(shape) != 3 or not shape[1] or bool(shape[2]) != variant.gives_sums or not (width := operands.width):
        raise ValueError(f"v must have shape [nodes, heads, head width], not {list(shape)}")
    if isinstance(variant.activation, str) and variant.activation not in NAMED:
        raise ValueError(f"attention has no activation {variant.activation!r}; choose from: {', '.join(NAMED)}")
    if (attr is None) != (operands.q_edge is None) and "q_edge" in score.takes:
        raise ValueError("edge_attr and q_edge go together")
    shapes = operand_shapes(score, shape[0], num_dst, num_edges, shape[1], width, 0 if attr is None else attr.shape[-1])
    for name, x, expected in zip(Operands._fields[1:], operands[1:], shapes[1:], strict=True):
        if x is None:
            if name in score.needs:
                raise ValueError(f"score {score.name!r} needs {name}")
        elif name not in score.needs and name not in score.takes and name != "edge_weight":
            raise ValueError(f"score {score.name!r} does not take {name}")
        elif x.shape != expected and not (name == "edge_weight" and x.shape == (num_edges, 1)):
            raise ValueError(f"{name} must have shape {list(expected)}, not {list(x.shape)}")
        elif x.device != device:
            raise ValueError(f"{name} is on {x.device}, but the node features are on {device}")


def cast(operands: Operands, score: Score, large: torch.dtype, small: torch.dtype) -> Operands:
    """Convert the operands that have a head's whole width for each node or edge to `large`, and the rest to `small`."""
    if large == small and all([x.dtype == large for x in operands if x is not None]):  # noqa: C419 (quicker)
        return operands
    wide = ("v", "edge_feat") if score.is_scalar else ("v", "q", "k", "edge_feat")
    named = zip(Operands._fields, operands, strict=True)
    return Operands(**{name: as_type(x, large if name in wide else small) for name, x in named if x is not None})


def as_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `x` in the given type."""
    return x if x.dtype == dtype else x.to(dtype)  # quicker than letting `to` find that out


def sum_type(dtype: torch.dtype) -> torch.dtype:
    """Return the type in which values are summed, which for half precision is float32."""
    return torch.float64 if dtype == torch.float64 else torch.float32
