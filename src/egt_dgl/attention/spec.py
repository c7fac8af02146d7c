"""The family of operations that every layer is built on, as data.

For each destination u and head, every member computes

    out[u] = Σ over edges e = (v → u) of  weight[e] · message[e]
    weight[e] = activation(score[e]) · edge_weight[e] · dropout[e]

and they differ in the score and the message. Absent operands count as zero, or as one where they multiply.

    score    score[e]                                                                      message[e]
    "dot"    scale · (q[u] · (k[v] + edge_feat[e]) + q_edge[u] · edge_attr[e]) + bias[e]   v[v] + edge_feat[e]
    "gat"    LeakyReLU(q[u] + k[v] + bias[e])                                              v[v]
    "gatv2"  att · LeakyReLU(q[u] + k[v] + edge_feat[e]) + bias[e]                         v[v]
    "none"   (no score and no activation)                                                  v[v]
    "none"   with edge_feat                                                                ReLU(v[v] + edge_feat[e])

`edge_attr` holds edge features before their projection W. Since q · (W a) = (Wᵀ q) · a and Σ w (W a) = W Σ w a, a layer
passes `q_edge` = Wᵀ q, gets a second result `edge_out[u] = Σ weight[e] · edge_attr[e]`, and projects nothing per edge.
"""

from typing import NamedTuple

from torch import Tensor

from egt_dgl.attention.graph.adjacency import CSR

# The kernels number both in this order.
SCORES = ("dot", "gat", "gatv2", "none")
ACTIVATIONS = ("sigmoid", "tanh", "softmax")

WIDEST_EDGE_ATTR = 64
"""Layers project edge features per edge, into `edge_feat`, only when they have more columns than this."""


class Operands(NamedTuple):
    """The tensors that can have gradients. Per-edge tensors are in the order of the edge ids."""

    v: Tensor  # [sources, heads, width]
    q: Tensor | None = None  # [destinations, heads, width], or for "gat" [destinations, heads]
    k: Tensor | None = None  # [sources, heads, width], or for "gat" [sources, heads]
    att: Tensor | None = None  # [heads, width]
    edge_feat: Tensor | None = None  # [edges, heads, width]
    edge_attr: Tensor | None = None  # [edges, features]
    q_edge: Tensor | None = None  # [destinations, heads, features]
    bias: Tensor | None = None  # [edges, heads]
    edge_weight: Tensor | None = None  # [edges, heads], or [edges, 1] for all heads


class Variant(NamedTuple):
    """Which member of the family, and its constants."""

    score: str
    activation: str = "sigmoid"
    scale: float = 1.0
    negative_slope: float = 0.2
    dropout: float = 0.0

    @property
    def is_softmax(self) -> bool:
        return self.activation == "softmax" and self.score != "none"


class Problem(NamedTuple):
    """All that a fused kernel reads."""

    operands: Operands
    variant: Variant
    seed: Tensor | None  # an int64 scalar on the operands' device, if there is dropout
    by_dst: CSR
    by_src: CSR | None  # going backward only
    longest_row: int  # no row of either kind has more edges than this


class Results(NamedTuple):
    """What a fused kernel writes going forward. A part that the variant lacks has no elements."""

    out: Tensor  # [destinations, heads, width]
    edge_out: Tensor  # [destinations, heads, features]
    softmax_stats: Tensor  # [destinations, heads, 2]: the peak score, and Σ exp(score - peak)


def expected_shapes(operands: Operands, score: str, num_dst: int, num_edges: int) -> dict[str, tuple[int, ...]]:
    """The shape of each operand that goes with this score, as `v` and `edge_attr` imply it."""
    num_src, heads, width = operands.v.shape
    shared_weight = operands.edge_weight is not None and operands.edge_weight.shape[-1] == 1
    shapes: dict[str, tuple[int, ...]] = {
        "v": (num_src, heads, width),
        "edge_weight": (num_edges, 1 if shared_weight else heads),
    }
    if score != "none":
        per_node = (heads,) if score == "gat" else (heads, width)
        shapes.update(q=(num_dst, *per_node), k=(num_src, *per_node), bias=(num_edges, heads))
    if score != "gat":
        shapes["edge_feat"] = (num_edges, heads, width)
    if score == "gatv2":
        shapes["att"] = (heads, width)
    if score == "dot" and operands.edge_attr is not None:
        features = operands.edge_attr.shape[-1]
        shapes.update(edge_attr=(num_edges, features), q_edge=(num_dst, heads, features))
    return shapes


def check_operands(operands: Operands, score: str, num_dst: int, num_edges: int) -> None:
    """Raise unless the operands fit the score, the graph and each other."""
    if operands.v.dim() != 3 or 0 in operands.v.shape[1:]:
        raise ValueError(f"v must have shape [nodes, heads, head width], not {list(operands.v.shape)}")
    shapes, device = expected_shapes(operands, score, num_dst, num_edges), operands.v.device
    for name, x in zip(Operands._fields, operands, strict=True):
        if x is None:
            if name in shapes and name in ("q", "k", "att", "q_edge"):
                raise ValueError(f"score {score!r} needs {name}")
        elif name not in shapes:
            raise ValueError(f"score {score!r} does not take {name} here")
        elif x.shape != shapes[name]:
            raise ValueError(f"{name} must have shape {list(shapes[name])}, not {list(x.shape)}")
        elif x.device != device:
            raise ValueError(f"{name} is on {x.device}, but the node features are on {device}")
