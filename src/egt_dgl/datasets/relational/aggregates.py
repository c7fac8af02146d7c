"""Counts, sums, means, recency and trends along the keys, as a table with a row for each target."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from egt_dgl.datasets.relational.database import DAY, LABELS, take
from egt_dgl.datasets.relational.paths import Anchor, History, Paths

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

WINDOWS = (0.25, 1, 3, 12)
"""The lengths of the windows, in periods."""

OWN_ROW, COUNTS, EARLIER_LABELS, OTHERS = range(4)
"""The groups of aggregates. The first two make the baseline, which is the entity's own row and simple counts."""

_LAST_ROWS = (1, 5, 20)
_OWN_COLUMNS, _PARENT_COLUMNS, _FAR_COLUMNS = 32, 6, 12  # the most that are aggregated; a table's best come first
_PRIOR_LABELS = 5  # how many labels the mean of all counts for, in the smoothed mean of an entity's own
_CELLS_AT_ONCE = 3 * 10**7  # which bounds the memory
_CYCLES = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}


class Aggregate(NamedTuple):
    """One column of the table. Its `values` are NaN for a target that has nothing to aggregate."""

    name: str
    values: np.ndarray
    group: int = OTHERS


class _Column(NamedTuple):
    """Values to sum up. Subtracting `offset` undoes their centring, and `in_full` asks for every statistic."""

    name: str
    values: np.ndarray
    offset: float = 0
    in_full: bool = False


def aggregates(paths: Paths) -> Iterator[Aggregate]:
    """Yield the columns for all targets of `paths`. Which columns there are follows from the schema alone."""
    import duckdb  # slow to import

    yield from own_columns(paths)
    with closing(duckdb.connect()) as connection:
        for history in paths.histories:
            sums = _Sums(history, paths.period, connection)
            found = [counts(history, paths.period), _distinct(history, sums, paths.period), _summaries(history, sums)]
            for x in (x for part in found for x in part):
                group = OTHERS if not history.is_near else EARLIER_LABELS if history.table.name == LABELS else x.group
                yield Aggregate(f"{history.name}: {x.name}", x.values, group)


def own_columns(paths: Paths) -> Iterator[Aggregate]:
    """Yield the date's place in the calendar, and the columns of the rows that the targets lead to.

    A label that covers a whole cycle does not follow it. A cycle that training covers only in part is left out too,
    as a model would carry the trend of that part into the rest.
    """
    for name, length in _CYCLES.items():
        if paths.horizon < length <= min(60 * paths.horizon or 7 * DAY, paths.span):
            angle = 2 * np.pi * (paths.times % length) / length
            yield from (Aggregate(f"time of the {name}, {f.__name__}", f(angle), OWN_ROW) for f in (np.sin, np.cos))
    for anchor in paths.anchors:
        yield from _of_anchor(anchor, paths)


def _of_anchor(anchor: Anchor, paths: Paths) -> Iterator[Aggregate]:
    """Yield the columns of an anchor's row. A date is given as its age, and is blank until it has passed."""
    features, group = anchor.table.features, OWN_ROW if anchor.steps < 2 else OTHERS
    for index, name in enumerate(features.names[: None if group == OWN_ROW else _FAR_COLUMNS]):
        yield Aggregate(f"{anchor.name}: {name}", take(features.values[:, index], anchor.visible), group)
    for name, dates in anchor.table.dates.items():
        age = (paths.times - take(dates, anchor.visible)) / paths.period
        yield Aggregate(f"{anchor.name}: time since {name}", np.where(age >= 0, age, np.nan), group)


def counts(history: History, period: float) -> Iterator[Aggregate]:
    """Yield how many rows a history has in each window, how long ago they were, and whether they grow fewer."""
    count, now, (first, last) = history.end - history.start, history.now, history.span
    yield Aggregate("count", count, COUNTS)
    if history.table.times is None:
        return
    yield Aggregate("time since the last", (now - last) / period, COUNTS)
    if history.table.name == LABELS:
        return
    within = {x: history.end - history.since(x * period) for x in (WINDOWS if history.is_near else WINDOWS[1::2])}
    yield from (Aggregate(f"count in {length} periods", x, COUNTS) for length, x in within.items())
    yield Aggregate("time since the first", (now - first) / period, COUNTS)
    if history.is_near:
        yield Aggregate("time since the table's last row", (history.until - now) / period)
        yield Aggregate("mean count in a period", count / (1 + (now - first) / period))
        for short, long in pairwise(WINDOWS):
            yield Aggregate(f"trend of the count in {short} periods", _ratio(within[short], within[long]))


def _distinct(history: History, sums: _Sums, period: float) -> Iterator[Aggregate]:
    """Yield how many days have a row, and how many different rows are referred to, by summing first occurrences."""
    if not history.is_near or history.table.name == LABELS:
        return
    positions, timeline, columns = history.positions, history.timeline, []
    owners = timeline.owners(positions)
    if sums.is_dated:
        days = timeline.times(positions) // (DAY if period >= DAY else period / 30)
        columns.append(_Column("days", (np.diff(owners, prepend=-1) > 0) | (np.diff(days, prepend=0) != 0), 0, True))
    for reference in history.onward:
        pairs = owners * (len(reference.parent) + 1) + reference.rows[timeline.rows[positions]]
        columns.append(_Column(reference.name, ~pd.Series(pairs).duplicated().to_numpy()))
    for column, total, _ in sums.of(columns):
        for window in ["of all", *(sums.windows if column.in_full else sums.windows[2:3])]:
            name = f"{'distinct' if column.in_full or window == 'of all' else 'new'} {column.name} {window}"
            yield Aggregate(name, total[window], COUNTS if column.in_full else OTHERS)
        if column.in_full:
            first, last = history.span
            gap = _ratio(last - first, total["of all"] - 1)
            yield Aggregate("mean gap between days", gap / period)
            yield Aggregate("time since the last, in mean gaps", _ratio(history.now - last, gap))


def _summaries(history: History, sums: _Sums) -> Iterator[Aggregate]:
    """Yield the means, sums and trends of a history's columns."""
    for column, total, known in sums.of(_columns(history)):
        means = {window: _ratio(total[window], known[window]) for window in total}
        averaged, summed = ["of all"], ["of all"] * column.in_full
        if sums.is_dated and column.in_full:
            averaged, summed = ["of all", *sums.last, *sums.windows[2:]], ["of all", *sums.windows[1::2]]
            longest = sums.windows[-1]
            yield Aggregate(f"trend of {column.name}", means[sums.last[1]] - means[sums.last[2]])
            yield Aggregate(f"share of known {column.name}", _ratio(known[longest], sums.rows[longest]))
        elif sums.is_dated:
            averaged = [sums.last[-1], sums.windows[-1]]
        if history.table.name == LABELS and column.in_full:  # its values are centred, so 0 is the mean of all
            yield Aggregate(f"smoothed mean {column.name}", total["of all"] / (known["of all"] + _PRIOR_LABELS))
        yield from (Aggregate(f"mean {column.name} {x}", means[x]) for x in averaged)
        yield from (Aggregate(f"sum of {column.name} {x}", total[x] - column.offset * known[x]) for x in summed)


def _columns(history: History) -> Iterator[_Column]:
    """Yield the columns of a history's rows, and for a near one those of the rows that they refer to."""
    features, rows = history.table.features, history.timeline.rows[history.positions]
    assert features.offset is not None
    for index, name in enumerate(features.names[: _OWN_COLUMNS if history.is_near else _FAR_COLUMNS]):
        in_full = history.is_near and index < (features.numeric or 0)
        yield _Column(name, features.values[rows, index], features.offset[index], in_full)
    for reference in history.onward if history.is_near else ():
        theirs = reference.parent.features
        parents = history.parents(reference, rows) if theirs.width else rows
        for index, name in enumerate(theirs.names[:_PARENT_COLUMNS]):
            yield _Column(f"{reference.name} > {name}", take(theirs.values[:, index], parents))


class _Sums:
    """The ranges of a history that are summed for each target: all its rows, the last few, and each window's.

    The ranges' ends cut the rows into segments, which DuckDB sums, and a range's sum is the difference of two running
    totals over the segments. So the time is linear in rows and targets. The features lie on a grid on which float64
    sums are exact, so neither the order of adding nor any other row changes a bit of the result.
    """

    def __init__(self, history: History, period: float, connection: DuckDBPyConnection) -> None:
        self.is_dated, self._connection = history.table.times is not None, connection
        last = {f"of the last {x}": np.maximum(history.start, history.end - x) for x in _LAST_ROWS if self.is_dated}
        windows = {f"in {x} periods": history.since(x * period) for x in WINDOWS if self.is_dated}
        self.last, self.windows = list(last), list(windows)
        self.rows = {name: history.end - x for name, x in windows.items()}
        cuts = {"of all": history.start, **last, **windows, "end": history.end}
        cuts = {name: history.positions.searchsorted(x) for name, x in cuts.items()}
        is_cut = np.zeros(len(history.positions) + 1, bool)
        is_cut[np.concatenate(list(cuts.values()))] = True
        self._segments = is_cut.cumsum(dtype=np.int32)
        self._starts = {name: self._segments[x] for name, x in cuts.items()}
        self._end = self._starts.pop("end")

    def of(self, columns: Iterable[_Column]) -> Iterator[tuple[_Column, dict[str, np.ndarray], dict[str, np.ndarray]]]:
        """Yield each column with its sums by range, and its counts of known values by range."""
        remaining, width = iter(columns), 1 + _CELLS_AT_ONCE // len(self._segments)
        while batch := list(islice(remaining, width)):
            values = {
                f"c{i}": pa.array(np.asarray(x.values, np.float32), from_pandas=True) for i, x in enumerate(batch)
            }
            rows = self._connection.from_arrow(pa.table({"segment": self._segments[:-1], **values}))
            asked = ", ".join(f"coalesce(sum({name}), 0), count({name})" for name in values)
            segments, *totals = rows.aggregate(f"segment, {asked}", "segment").fetchnumpy().values()
            for column, total, known in zip(batch, totals[::2], totals[1::2], strict=True):
                yield column, self._by_range(segments, total), self._by_range(segments, known)

    def _by_range(self, segments: np.ndarray, totals: np.ndarray) -> dict[str, np.ndarray]:
        before = np.zeros(self._segments[-1] + 2)
        before[segments + 1] = totals
        before = before.cumsum()
        at_end = before[self._end]
        return {name: at_end - before[start] for name, start in self._starts.items()}


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.full(len(above), np.nan), where=below > 0)
