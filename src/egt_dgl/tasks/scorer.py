"""Scores for pairs of nodes, as a network or a baseline gives them. They add up like logits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor


class Scorer(NamedTuple):
    """Two ways to ask one model for its scores of links."""

    pairs: Callable[[np.ndarray], Tensor]  # `[2, pairs]` nodes → `[pairs]`
    rows: Callable[[np.ndarray], Tensor]  # sources → `[sources, targets]`, for all targets


def weighted_sum(scorers: Sequence[Scorer], weights: Sequence[float], shift: float = 0) -> Scorer:
    """Combine the scorers into one, which gives their weighted sum plus `shift` on the CPU."""

    def total(functions: Sequence[Callable[[np.ndarray], Tensor]], asked: np.ndarray) -> Tensor:
        first, *others = (weight * score(asked).cpu() for score, weight in zip(functions, weights, strict=True))
        return sum(others, first + shift)

    return Scorer(
        lambda pairs: total([x.pairs for x in scorers], pairs), lambda rows: total([x.rows for x in scorers], rows)
    )
