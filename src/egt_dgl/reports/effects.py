"""Paired effects, their intervals and their verdicts. `docs/analysis.md` lays the rules down."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats


class Verdict(StrEnum):
    """The weakest comes first."""

    CONTRADICTED = "contradicted"
    UNDECIDED = "undecided"
    LEVEL = "no practical difference"
    SUPPORTED = "supported"


@dataclass(frozen=True)
class Sample:
    """Scores on one data set, by seed and fold. Subtracting one from another pairs the runs that both have."""

    values: Mapping[tuple[int, int], float]
    test_per_train: float  # test items for each training item
    planned: int  # runs

    def __len__(self) -> int:
        return len(self.values)

    @property
    def estimate(self) -> "Estimate | None":
        return estimate([self]) if len(self) > 1 else None

    def __sub__(self, other: "Sample | float") -> "Sample":
        if not isinstance(other, Sample):
            return replace(self, values={run: value - other for run, value in self.values.items()})
        shared = [run for run in self.values if run in other.values]
        return replace(self, values={run: self.values[run] - other.values[run] for run in shared})


class Samples(dict[str, Sample]):
    """By data set. They subtract set by set."""

    def __sub__(self, other: Mapping[str, Sample | float]) -> "Samples":
        return Samples({name: sample - other[name] for name, sample in self.items()})


class Estimate(NamedTuple):
    mean: float
    error: float
    freedom: float

    def interval(self, comparisons: int = 1) -> tuple[float, float]:
        """95%, for so many comparisons together (Bonferroni)."""
        half = stats.t.ppf(1 - 0.025 / comparisons, self.freedom) * self.error
        return self.mean - half, self.mean + half

    def __str__(self) -> str:
        low, high = self.interval()
        return f"{self.mean:+.2f} ({low:+.2f} to {high:+.2f})"


def estimate(samples: Sequence[Sample], weights: Sequence[float] = (1,)) -> Estimate:
    """The weighted sum of the samples' means. Each needs two runs.

    A mean's variance allows for overlapping splits (Nadeau & Bengio 2003), and the degrees of freedom are Welch and
    Satterthwaite's.
    """
    values = [np.array(list(sample.values.values())) for sample in samples]
    counts, overlaps = np.array([(len(sample), sample.test_per_train) for sample in samples]).T
    shares = np.square(weights) * [x.var(ddof=1) for x in values] * (1 / counts + overlaps)
    freedom = shares.sum() ** 2 / (shares**2 / (counts - 1)).sum() if shares.any() else math.inf
    return Estimate(sum(w * x.mean() for w, x in zip(weights, values, strict=True)), math.sqrt(shares.sum()), freedom)


@dataclass(frozen=True)
class Comparison:
    """One effect, averaged over data sets. Its claim says that the average lies above `bound`."""

    name: str
    sets: Mapping[str, Sample]
    margin: float  # an effect within so many points of zero is of no practical size
    bound: float = 0
    less: Mapping[str, Sample] = field(default_factory=dict)  # further sets, whose average is subtracted

    @property
    def samples(self) -> dict[str, Sample]:
        return {**self.sets, **self.less}

    @property
    def missing(self) -> list[str]:
        return [name for name, sample in self.samples.items() if len(sample) < 2]

    @cached_property
    def pooled(self) -> Estimate | None:
        if self.missing:
            return None
        weights = [1 / len(self.sets) for _ in self.sets] + [-1 / len(self.less) for _ in self.less]
        return estimate(list(self.samples.values()), weights)

    def verdict(self, comparisons: int = 1) -> Verdict:
        if self.pooled is None:
            return Verdict.UNDECIDED
        low, high = self.pooled.interval(comparisons)
        if self.bound == 0 and -self.margin < low and high < self.margin:
            return Verdict.LEVEL
        if low > self.bound:
            return Verdict.SUPPORTED
        return Verdict.CONTRADICTED if high < self.bound else Verdict.UNDECIDED


@dataclass(frozen=True)
class Claim:
    label: str
    statement: str  # what is tested
    effect: str  # what is subtracted from what
    comparisons: Sequence[Comparison]

    @property
    def verdict(self) -> Verdict:
        return min(map(self._counted, self.comparisons), key=list(Verdict).index)

    def _counted(self, comparison: Comparison) -> Verdict:
        """Any one comparison can contradict the claim, so it must do so with an interval widened for their number."""
        verdict = comparison.verdict()
        if verdict == Verdict.CONTRADICTED and comparison.verdict(len(self.comparisons)) != verdict:
            return Verdict.UNDECIDED
        return verdict

    @property
    def samples(self) -> list[Sample]:
        return [sample for comparison in self.comparisons for sample in comparison.samples.values()]

    @property
    def missing(self) -> list[str]:
        return list(dict.fromkeys(name for comparison in self.comparisons for name in comparison.missing))

    @property
    def has_runs(self) -> bool:
        return any(len(sample) > 1 for sample in self.samples)
