"""A report gives a 95% interval for each score, and for the difference of two scores on the same items.

They cover the luck of the items, and not that of training. Resampling the items gives them where there are enough.
It knows only of the errors that occurred, though, so that two positives ranked first would get no width at all. With
few items, or a score near its limit, an interval therefore also spans the one that follows from the count alone.
Items that share their luck, such as copies or those of one period, are worth fewer than their count, so it also spans
the interval of a jackknife over such clusters.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch

from egt_dgl.automl.held_out import Answers
from egt_dgl.metrics import METRICS

_RESAMPLES, _MOST_CELLS = 300, 20_000
_FEW_ITEMS, _FEW_OUTCOMES = 30, 5  # in all; and of the rarer outcome, right or wrong
_FEWEST_CLUSTERS = 5
_Z = 1.959964

Interval = tuple[float, float]


def interval(metric: str, answers: Answers, clusterings: Sequence[np.ndarray] = ()) -> Interval | None:
    """Return the interval of a score, or None if it is undefined.

    Args:
        metric: The name of the metric.
        answers: What it is computed from.
        clusterings: For each way in which items share their luck, the number of each item's cluster.
    """
    if np.isnan(value := _value(metric, *answers)):
        return None
    if metric == "accuracy" and answers.labels.ndim == 1:
        ends = list(_wilson(value, len(answers.labels)))
    else:
        ends = [*(_resampled(metric, answers) or ()), *(_by_count(metric, answers, value) or ())]
    limits = -100 * (metric == "rank-correlation"), 100 if METRICS[metric].direction > 0 else np.inf
    ends += np.clip(_jackknife_ends(partial(_on_rows, metric, answers, None), clusterings), *limits).tolist()
    return _spanning(ends)


def lead_interval(
    metric: str, answers: Answers, less: Answers, clusterings: Sequence[np.ndarray] = ()
) -> Interval | None:
    """Return the interval of one score less another on the same items, or None if it is undefined."""
    if (resampled := _resampled(metric, answers, less)) is None:
        return None
    ends = [*resampled, *_jackknife_ends(partial(_on_rows, metric, answers, less), clusterings)]
    if _effective_count(metric, answers.labels) < _FEW_ITEMS:  # Newcombe's (1998), as if the two were independent
        first, second = (_value(metric, *x) for x in (answers, less))
        (low, high), (other_low, other_high) = (interval(metric, x) or (np.nan, np.nan) for x in (answers, less))
        down, up = np.hypot(first - low, other_high - second), np.hypot(high - first, second - other_low)
        ends += [first - second - down, first - second + up]
    return _spanning(ends)


def labels_of_rows(metric: str, answers: Answers, rows: np.ndarray | slice) -> np.ndarray:
    """Return these rows' labels. Under a ranking metric those are sources, which are numbered anew from 0."""
    labels = answers.labels[rows]
    return np.unique(labels, return_inverse=True)[1] if METRICS[metric].is_ranking else labels


def _spanning(ends: Sequence[float]) -> Interval | None:
    """Return the narrowest interval that holds all `ends`, rounded as the scores are."""
    return (float(f"{np.nanmin(ends):.5g}"), float(f"{np.nanmax(ends):.5g}")) if ends else None


def _on_rows(
    metric: str, answers: Answers, less: Answers | None, rows: np.ndarray | slice, labels: np.ndarray | None = None
) -> float:
    """Score some rows, perhaps with other `labels`, and subtract the score of `less` on them."""
    labels = labels_of_rows(metric, answers, rows) if labels is None else labels
    first = _value(metric, answers.outputs[rows], labels)
    return first if less is None else first - _value(metric, less.outputs[rows], labels)


def _jackknife_ends(value: Callable[[np.ndarray | slice], float], clusterings: Sequence[np.ndarray]) -> list[float]:
    """Return the ends of a Student's t interval for each clustering, from the scores with one cluster left out."""
    from scipy.stats import t

    ends: list[float] = []
    for clusters in clusterings:
        found = np.array([value(clusters != x) for x in np.unique(clusters) if (clusters != x).any()])
        if (count := np.count_nonzero(~np.isnan(found))) >= _FEWEST_CLUSTERS:
            half = t.ppf(0.975, count - 1) * np.sqrt(count - 1) * np.nanstd(found)
            ends += [value(slice(None)) + sign * half for sign in (-1, 1)]
    return ends


def _value(metric: str, outputs: np.ndarray, labels: np.ndarray) -> float:
    return METRICS[metric].function(torch.from_numpy(outputs), torch.from_numpy(labels)).item()


def _by_count(metric: str, answers: Answers, value: float) -> Interval | None:
    """Return the interval that follows from the score and the number of items, if resampling cannot be trusted."""
    from scipy.stats import chi2

    count = _effective_count(metric, answers.labels)
    if not count or np.isnan(value):
        return None
    if METRICS[metric].direction < 0:  # an error, which is taken to be normal
        low, high = value * np.sqrt(count / chi2.ppf([0.975, 0.025], count))
        return (low, high) if count < _FEW_ITEMS else None
    least = -100 if metric == "rank-correlation" else 0
    share = (value - least) / (100 - least)
    if count >= _FEW_ITEMS and count * min(share, 1 - share) >= _FEW_OUTCOMES:
        return None
    low, high = least + np.array(_wilson(100 * share, count)) * (100 - least) / 100
    return low, high


def _wilson(percent: float, count: float) -> Interval:
    """Return Wilson's interval of a share. SciPy's takes only whole counts."""
    share, spare = float(np.clip(percent / 100, 0, 1)), _Z**2 / count
    centre, half = share + spare / 2, np.sqrt(spare * (share * (1 - share) + spare / 4))
    return 100 * max(0, round((centre - half) / (1 + spare), 12)), 100 * min(1, (centre + half) / (1 + spare))


def _effective_count(metric: str, labels: np.ndarray) -> float:
    """Return how many independent outcomes a score is worth.

    A mean over classes or targets is only as sure as their rarest allows, and ROC-AUC as its rarer side does.
    """
    if METRICS[metric].is_ranking:
        return len(np.unique(labels))
    if metric == "accuracy":
        return float(np.count_nonzero(labels == labels))
    if metric in ("rmse", "mae", "rank-correlation"):
        counts = (~np.isnan(labels)).sum(0)
    elif labels.ndim == 2:
        counts = np.minimum((labels == 0).sum(0), (labels == 1).sum(0))
    else:
        counts = np.bincount(labels)
        counts = counts.min(keepdims=True) if len(counts) == 2 and metric in ("rocauc", "ap") else counts
    counts = counts[counts > 0]
    return float(len(counts) ** 2 / (1 / counts).sum()) if len(counts) else 0


def _resampled(metric: str, answers: Answers, less: Answers | None = None) -> Interval | None:
    """Resample the items, or of links the sources. Of very many, fewer are drawn, and the spread is scaled to all."""
    value = partial(_on_rows, metric, answers, less)
    whole, share = value(slice(None)), max(_MOST_CELLS / answers.outputs.size, 500 / len(answers.labels))
    share = min(1, max(share, 3 * _FEW_ITEMS / max(1, _effective_count(metric, answers.labels))))
    found = np.array([value(*drawn) for drawn in _resamples(answers.labels, METRICS[metric].is_ranking, share)])
    if np.isnan(found).all():
        return None
    centre = whole if share == 1 else np.nanmean(found)
    low, high = whole + (np.nanpercentile(found, [2.5, 97.5]) - centre) * share**0.5
    return low, high


def _resamples(labels: np.ndarray, by_source: bool, share: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows that were drawn, and their labels."""
    rng = np.random.default_rng(0)
    first, counts = np.unique(labels, return_index=True, return_counts=True)[1:] if by_source else (labels, labels)
    for _ in range(_RESAMPLES):
        drawn = rng.integers(len(first), size=max(1, round(share * len(first))))
        if by_source:
            sources = np.arange(len(drawn)).repeat(counts[drawn])
            yield first[drawn][sources] + np.arange(len(sources)) - np.searchsorted(sources, sources), sources
        else:
            yield drawn, labels[drawn]
