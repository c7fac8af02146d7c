"""The distribution of the inputs in training bounds later inputs, and shows when they have drifted."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from egt_dgl.datasets.features import Features, Matrix, dense

MARGIN = 0.5
"""An input is clipped where it lies beyond its training range by this share of that range's width."""

_SHIFT, _OUTSIDE, _MISSING = 0.5, 0.1, 0.25  # the least drift that is reported: in deviations, and as shares of rows
_STANDARD_ERRORS = 5  # by which a change must exceed chance; there may be thousands of columns
_FAR = 100  # widths of the range; a value that far out is reported even from a single row
_MOST_ROWS = 20_000  # of more, a sample serves for all but the range
_FEWEST_FOR_MEANS = 30  # rows; in fewer, one rare category moves a mean by many standard errors


@dataclass(frozen=True)
class Distribution:
    """A distribution holds each column's range, mean, standard deviation and share of gaps, over `rows` rows."""

    rows: int
    low: list[float]
    high: list[float]
    mean: list[float]
    deviation: list[float]
    missing: list[float]

    @classmethod
    def fit(cls, values: Matrix) -> "Distribution":
        """Summarise the columns of a matrix that has at least one row. A column without any value counts as zeros."""
        columns = _sample(values)
        rows, gaps, entries = columns.shape[0], _count(columns, np.isnan(columns.data)), np.diff(columns.indptr)
        present = (rows - gaps).clip(min=1)
        mean = _count(columns, np.nan_to_num(columns.data)) / present
        squares = _count(columns, np.nan_to_num(columns.data - mean.repeat(entries)) ** 2) + (rows - entries) * mean**2
        low, high = (np.nan_to_num(_extremes(values, pick)) for pick in (np.fmin, np.fmax))
        return cls(rows, *(x.tolist() for x in (low, high, mean, np.sqrt(squares / present), gaps / rows)))

    def clip(self, features: Features) -> Features:
        """Bring the values back to the training range, widened by `MARGIN`. One-hot columns stay as they are."""
        if features.categorical:
            return features
        low, high = np.array(self.low), np.array(self.high)
        room = np.where(np.arange(len(low)) < _measured(features), MARGIN * (high - low), np.inf)
        low, high, values = (low - room).astype(np.float32), (high + room).astype(np.float32), features.values
        if not sparse.issparse(values):
            return replace(features, values=values.clip(low, high))
        values = sparse.csr_matrix(values, copy=True)
        values.data = values.data.clip(low[values.indices], high[values.indices])
        if len(positive := np.flatnonzero((low > 0) | (high < 0))):  # where a zero that is not stored lies outside
            rows, at = np.nonzero(dense(values[:, positive]) == 0)
            ends = np.float32(0).clip(low, high)[positive[at]]
            values = values + sparse.csr_matrix((ends, (rows, positive[at])), values.shape)
        return replace(features, values=values)

    def drift(self, features: Features, graphs: int | None = None) -> list[str]:
        """Say how each column that has drifted differs from training, the largest change first.

        Rows that come from a number of `graphs` count as that many, as the atoms of one molecule are not independent.
        """
        now, columns = Distribution.fit(features.values), _sample(features.values)
        rows, outside = min(now.rows, graphs or now.rows), self._share_outside(columns, 0)
        by_chance = 2 / (self.rows + 1)  # the share of new rows that lie outside the range of as many old ones
        error = _STANDARD_ERRORS * np.sqrt(1 / rows + 1 / self.rows)
        spread = np.maximum(self.deviation, now.deviation)
        shift = np.abs(np.subtract(now.mean, self.mean)) / np.where(spread > 0, spread, np.inf)
        shift[(np.array(now.missing) == 1) | (rows < _FEWEST_FOR_MEANS)] = 0
        gaps, found = np.subtract(now.missing, self.missing), {}
        for column in np.flatnonzero(shift > max(_SHIFT, error)):
            found[column] = shift[column], f"has a mean of {now.mean[column]:.4g}, against {self.mean[column]:.4g}"
        for column in np.flatnonzero(gaps > max(_MISSING, error * np.sqrt(max(self.missing) + by_chance))):
            shares = f"{now.missing[column]:.0%} of the rows, against {self.missing[column]:.0%}"
            found[column] = 1 + gaps[column], f"is missing in {shares}"
        is_often = outside > max(_OUTSIDE, by_chance + error * np.sqrt(by_chance) + _STANDARD_ERRORS / rows)
        is_far = (self._share_outside(columns, _FAR) > _OUTSIDE) & np.less(self.low, self.high)
        for column in np.flatnonzero(is_often | is_far):
            if column < _measured(features) and not features.categorical:
                found[column] = 2 + outside[column], f"lies outside its range in {outside[column]:.0%} of the rows"
        ranked = sorted(found, key=lambda column: -found[column][0])
        return [f"{features.names[int(column)]!r} {found[column][1]}" for column in ranked]

    def _share_outside(self, columns: sparse.csc_matrix, widths: float) -> np.ndarray:
        """Return each column's share of rows that lie beyond the range by more than so many times its width."""
        room, entries = widths * np.subtract(self.high, self.low), np.diff(columns.indptr)
        low, high, rows = self.low - room, self.high + room, columns.shape[0]
        is_outside = (columns.data < low.repeat(entries)) | (columns.data > high.repeat(entries))
        return (_count(columns, is_outside) + (rows - entries) * ((low > 0) | (high < 0))) / rows


def _measured(features: Features) -> int:
    """Count the leading columns that hold measurements. Of features that are used as stored, all may."""
    return features.width if features.numeric is None else features.numeric


def _sample(values: Matrix) -> sparse.csc_matrix:
    if values.shape[0] > _MOST_ROWS:
        values = values[np.random.default_rng(0).choice(values.shape[0], _MOST_ROWS, replace=False)]
    return sparse.csc_matrix(values, dtype=np.float64)


def _extremes(values: Matrix, pick: np.ufunc) -> np.ndarray:
    """Reduce each column with `np.fmin` or `np.fmax`, which pass over NaN."""
    if not sparse.issparse(values):
        return pick.reduce(values, axis=0)
    found = np.where(values.getnnz(0) < values.shape[0], 0, np.nan).astype(values.dtype)
    with np.errstate(invalid="ignore"):
        pick.at(found, values.indices, values.data)
    return found


def _count(columns: sparse.csc_matrix, weights: np.ndarray) -> np.ndarray:
    """Sum, for each column, the weights of its stored entries."""
    width = columns.shape[1]
    return np.bincount(np.arange(width).repeat(np.diff(columns.indptr)), weights, width)
