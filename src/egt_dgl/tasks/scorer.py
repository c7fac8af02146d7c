"""A scorer gives the scores of pairs of nodes, for a network or a baseline. Scores add up like logits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

AddRows = Callable[[Tensor, np.ndarray, float], object]
"""Such a function adds the rows of some sources, times a weight, to a `[sources, targets]` tensor on the CPU."""


class Scorer(NamedTuple):
    """A scorer asks one model for its scores of links, by pairs or by rows. Each result is a new tensor."""

    pairs: Callable[[np.ndarray], Tensor]  # takes `[2, pairs]` queries and targets, and gives `[pairs]`
    rows: Callable[[np.ndarray], Tensor]  # takes queries, and gives `[queries, targets]` for all targets
    add_rows: AddRows | None = None  # for a model that can do this faster than `rows` and a sum

    @classmethod
    def adding(cls, pairs: Callable[[np.ndarray], Tensor], add_rows: AddRows, num_targets: int) -> "Scorer":
        """Build a scorer whose rows are what `add_rows` adds to zeros."""

        def rows(sources: np.ndarray) -> Tensor:
            add_rows(total := torch.zeros(len(sources), num_targets), sources, 1)
            return total

        return cls(pairs, rows, add_rows)


def weighted_sum(scorers: Sequence[Scorer], weights: Sequence[float], shift: float = 0) -> Scorer:
    """Combine the scorers into one, which gives their weighted sum plus `shift` on the CPU."""
    members = sorted(zip(scorers, weights, strict=True), key=lambda x: x[0].add_rows is not None)

    def pairs(pairs: np.ndarray) -> Tensor:
        return sum((weight * scorer.pairs(pairs).cpu() for scorer, weight in members), torch.tensor(float(shift)))

    def rows(sources: np.ndarray) -> Tensor:
        total = members[0][0].rows(sources).float().cpu().mul_(members[0][1])
        for scorer, weight in members[1:]:
            if scorer.add_rows:
                scorer.add_rows(total, sources, weight)
            else:
                total.add_(scorer.rows(sources).cpu(), alpha=weight)
        return total.add_(shift) if shift else total

    return Scorer(pairs, rows)


def by_source(usual: Scorer, other: Scorer, takes_other: Callable[[np.ndarray], np.ndarray]) -> Scorer:
    """Combine two scorers into one, which asks the `other` about the sources for which `takes_other` is true."""

    def pairs(pairs: np.ndarray) -> Tensor:
        scores, chosen = usual.pairs(pairs), np.flatnonzero(takes_other(pairs[0]))
        return scores.index_put_((torch.from_numpy(chosen),), other.pairs(pairs[:, chosen])) if len(chosen) else scores

    def rows(sources: np.ndarray) -> Tensor:
        scores, chosen = usual.rows(sources), np.flatnonzero(takes_other(sources))
        return scores.index_copy_(0, torch.from_numpy(chosen), other.rows(sources[chosen])) if len(chosen) else scores

    return Scorer(pairs, rows)
