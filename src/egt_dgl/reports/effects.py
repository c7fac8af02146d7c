"""This module computes paired effects, their intervals and their verdicts, by the rules of `docs/analysis.md`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats


class Verdict(StrEnum):
    """A verdict says what the runs show about a claim. The weakest comes first."""

    CONTRADICTED = "contradicted"
    UNDECIDED = "undecided"
    EQUIVALENT = "no practical difference"
    SUPPORTED = "supported"


@dataclass(frozen=True)
class Sample:
    """A sample holds the scores on one data set, by seed and fold.

    Subtraction pairs the runs that two samples share.
    """

    values: Mapping[tuple[int, int], float]
    test_per_train: float  # test items for each training item
    planned: int  # runs

    def __len__(self) -> int:
        return len(self.values)

    @property
    def estimate(self) -> "Estimate | None":
        """The estimate of the mean difference, or None with fewer than two pairs of runs."""
        return estimate([self]) if len(self) > 1 else None

    def __sub__(self, other: "Sample | float") -> "Sample":
        if not isinstance(other, Sample):
            return replace(self, values={run: value - other for run, value in self.values.items()})
        shared = [run for run in self.values if run in other.values]
        return replace(self, values={run: self.values[run] - other.values[run] for run in shared})


class Samples(dict[str, Sample]):
    """This mapping holds a sample for each data set, and subtracts data set by data set."""

    def __sub__(self, other: Mapping[str, Sample | float]) -> "Samples":
        return Samples({name: sample - other[name] for name, sample in self.items()})


class Estimate(NamedTuple):
    """An estimate is a mean with its standard error and the degrees of freedom of its t distribution."""

    mean: float
    error: float
    degrees_of_freedom: float

    def interval(self, comparisons: int = 1) -> tuple[float, float]:
        """Return the 95% interval, with Bonferroni's correction for this many comparisons."""
        half = stats.t.ppf(1 - 0.025 / comparisons, self.degrees_of_freedom) * self.error
        return self.mean - half, self.mean + half

    def __str__(self) -> str:
        low, high = self.interval()
        return f"{self.mean:+.2f} ({low:+.2f} to {high:+.2f})"


def estimate(samples: Sequence[Sample], weights: Sequence[float] = (1,)) -> Estimate:
    """Estimate the weighted sum of the samples' means, each of which needs two runs.

    A mean's variance allows for overlapping splits (Nadeau & Bengio 2003), and the degrees of freedom are Welch and
    Satterthwaite's.
    """
    values = [np.array(list(sample.values.values())) for sample in samples]
    counts, overlaps = np.array([(len(sample), sample.test_per_train) for sample in samples]).T
    shares = np.square(weights) * [x.var(ddof=1) for x in values] * (1 / counts + overlaps)
    degrees_of_freedom = shares.sum() ** 2 / (shares**2 / (counts - 1)).sum() if shares.any() else math.inf
    return Estimate(
        sum(w * x.mean() for w, x in zip(weights, values, strict=True)), math.sqrt(shares.sum()), degrees_of_freedom
    )


@dataclass(frozen=True)
class Comparison:
    """A comparison is one effect averaged over data sets. Its claim is that the average lies above `bound`."""

    name: str
    sets: Mapping[str, Sample]
    margin: float  # an effect within so many points of zero is of no practical size
    bound: float = 0
    subtracted: Mapping[str, Sample] = field(default_factory=dict)  # further sets, whose average is subtracted

    @property
    def samples(self) -> dict[str, Sample]:
        """The paired differences of every data set that takes part."""
        return {**self.sets, **self.subtracted}

    @property
    def missing(self) -> list[str]:
        """The names of the data sets that have fewer than two pairs of runs."""
        return [name for name, sample in self.samples.items() if len(sample) < 2]

    @cached_property
    def pooled(self) -> Estimate | None:
        """The estimate of the mean over the data sets, or None while any lacks runs."""
        if self.missing:
            return None
        weights = [1 / len(self.sets) for _ in self.sets] + [-1 / len(self.subtracted) for _ in self.subtracted]
        return estimate(list(self.samples.values()), weights)

    def verdict(self, comparisons: int = 1) -> Verdict:
        """Judge the comparison by its interval, which is widened for this number of comparisons."""
        if self.pooled is None:
            return Verdict.UNDECIDED
        low, high = self.pooled.interval(comparisons)
        if self.bound == 0 and -self.margin < low and high < self.margin:
            return Verdict.EQUIVALENT
        if low > self.bound:
            return Verdict.SUPPORTED
        return Verdict.CONTRADICTED if high < self.bound else Verdict.UNDECIDED


@dataclass(frozen=True)
class Claim:
    """A claim is a statement that holds only if all of its comparisons do."""

    label: str
    statement: str  # what is tested
    effect: str  # what is subtracted from what
    comparisons: Sequence[Comparison]

    @property
    def verdict(self) -> Verdict:
        """The least favourable verdict among the claim's comparisons."""
        return min(map(self._counted, self.comparisons), key=list(Verdict).index)

    def _counted(self, comparison: Comparison) -> Verdict:
        """Return the comparison's verdict as it counts towards the claim.

        Any one comparison can contradict the claim, so it must do so with an interval that is widened for their number.
        """
        verdict = comparison.verdict()
        if verdict == Verdict.CONTRADICTED and comparison.verdict(len(self.comparisons)) != verdict:
            return Verdict.UNDECIDED
        return verdict

    @property
    def samples(self) -> list[Sample]:
        """The paired differences of all the claim's comparisons."""
        return [sample for comparison in self.comparisons for sample in comparison.samples.values()]

    @property
    def missing(self) -> list[str]:
        """The names of the data sets that lack runs in any comparison."""
        return list(dict.fromkeys(name for comparison in self.comparisons for name in comparison.missing))

    @property
    def has_runs(self) -> bool:
        """Whether any data set has enough runs for an estimate."""
        return any(len(sample) > 1 for sample in self.samples)
