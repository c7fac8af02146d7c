"""This module gives 95% intervals of scores, and of the difference of two on the same items."""

from collections.abc import Iterator

import numpy as np
import torch

from egt_dgl.automl.held_out import Answers
from egt_dgl.metrics import METRICS

_RESAMPLES, _MOST_CELLS = 300, 20_000

Interval = tuple[float, float]


def interval(metric: str, answers: Answers, less: Answers | None = None) -> Interval | None:
    """Return the interval of a score, or of its lead over `less`. It covers the luck of the items, not of training.

    A share of right answers gets Wilson's interval. For all else the items are resampled; of links, the sources.
    Of a large part fewer are drawn, and the spread is scaled to the whole.
    """
    from scipy.stats import binomtest

    def value(rows: np.ndarray | slice, labels: np.ndarray) -> float:
        first, *others = (
            METRICS[metric].function(torch.from_numpy(x.outputs[rows]), torch.from_numpy(labels)).item()
            for x in (answers, less)
            if x is not None
        )
        return first - sum(others)

    count, whole = len(answers.labels), value(slice(None), answers.labels)
    if metric == "accuracy" and answers.labels.ndim == 1 and less is None:
        low, high = 100 * np.array(binomtest(round(whole * count / 100), count).proportion_ci(method="wilson"))
    else:
        share = min(1, max(_MOST_CELLS / answers.outputs.size, 500 / count))
        found = np.array([value(*drawn) for drawn in _resamples(answers.labels, METRICS[metric].is_ranking, share)])
        if np.isnan(found).all():
            return None
        centre = whole if share == 1 else np.nanmean(found)
        low, high = whole + (np.nanpercentile(found, [2.5, 97.5]) - centre) * share**0.5
    return float(f"{low:.5g}"), float(f"{high:.5g}")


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
