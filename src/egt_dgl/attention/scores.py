"""The named scores of `spec.py`: for each its operands, its formula in plain PyTorch, and its place in the kernels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from egt_dgl.attention.graph.adjacency import Adjacency

Formula = Callable[[Any, Any], Tensor]
"""A function from the `Operands`, with a row for each edge, and the `Variant` to the scores, `[edges, heads]`."""


@dataclass(frozen=True, eq=False)
class Score:
    """A rule that gives each edge and head a number. The backends ask it what they need, and keep no list of scores."""

    name: str
    formula: Formula | None  # None for a plain sum, which has no activation either
    needs: tuple[str, ...]  # the operands beside `v` and `edge_weight`
    takes: tuple[str, ...]  # those that it may have too
    is_scalar: bool = False  # whether q and k have one number for each head, and not its whole width
    adds_to_message: bool = True  # whether `edge_feat` is part of the message
    kernel: int | None = None  # its number in csrc/attention/call.h, if the C++ and Triton kernels have it

    def on_graph(self, graph: Adjacency, x: Any, variant: Any) -> Tensor:
        """Gather the nodes' rows, and apply the formula."""
        assert self.formula is not None
        q, q_edge = (y if y is None else y.index_select(0, graph.dst) for y in (x.q, x.q_edge))
        k = x.k if x.k is None else x.k.index_select(0, graph.src)
        return self.formula(x._replace(q=q, k=k, q_edge=q_edge), variant)

    def __reduce__(self) -> tuple[Callable[[str], "Score"], tuple[str]]:
        return find_score, (self.name,)


def _plus(x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else x + other


def _dot(x: Any, variant: Any) -> Tensor:
    score = (x.q * _plus(x.k, x.edge_feat)).sum(-1)
    if x.q_edge is not None:
        score = score + (x.q_edge * x.edge_attr[:, None]).sum(-1)
    return _plus(score * variant.scale, x.bias)


def _gat(x: Any, variant: Any) -> Tensor:
    return F.leaky_relu(_plus(x.q + x.k, x.bias), variant.negative_slope)


def _gatv2(x: Any, variant: Any) -> Tensor:
    return _plus((F.leaky_relu(x.q + _plus(x.k, x.edge_feat), variant.negative_slope) * x.att).sum(-1), x.bias)


def _given(x: Any, variant: Any) -> Tensor:
    return x.bias


DOT = Score("dot", _dot, ("q", "k"), ("bias", "edge_feat", "edge_attr", "q_edge"), kernel=0)
GAT = Score("gat", _gat, ("q", "k"), ("bias",), is_scalar=True, kernel=1)
GATV2 = Score("gatv2", _gatv2, ("q", "k", "att"), ("bias", "edge_feat"), adds_to_message=False, kernel=2)
GIVEN = Score("given", _given, ("bias",), ("edge_feat", "edge_attr"), is_scalar=True, kernel=3)
NO_SCORE = Score("none", None, (), ("edge_feat",), kernel=4)

SCORES = {score.name: score for score in (DOT, GAT, GATV2, GIVEN, NO_SCORE)}


def find_score(name: str) -> Score:
    """Return the score of this name."""
    if name not in SCORES:
        raise ValueError(f"attention has no score {name!r}; choose from: {', '.join(SCORES)}")
    return SCORES[name]
