"""What a target can see along the keys: single rows that it leads to, and histories of rows that lead to those.

This module alone decides what is visible on a date, for the aggregates and for the network alike. A history holds the
rows from strictly before the target's date, since a row that is dated on that very day may be part of the outcome.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.graph import EdgeType, Graph
from egt_dgl.datasets.relational.database import LABELS, TARGETS, DatedTargets, Rows, take

_PAIRED = 3  # the most entities of a target of which each pair has its own histories


class Reference(NamedTuple):
    """A column of `table` that names a row of `parent`. In `rows`, -1 stands for a blank."""

    name: str
    table: Rows
    parent: Rows
    rows: np.ndarray


class Anchor(NamedTuple):
    """One row of `table` for each target, such as its customer.

    Attributes:
        name: The path from the target to the row.
        table: The table of the rows.
        rows: Each target's row, or -1 if it has none.
        visible: The same, but also -1 where the row is dated after the target.
        steps: How many references lie between the target and the row.
    """

    name: str
    table: Rows
    rows: np.ndarray
    visible: np.ndarray
    steps: int


class Timeline:
    """Rows sorted by their owner and then by time, so that an owner's rows up to any time are one range.

    Args:
        owners: `[rows]`, the owner of each row, or -1 for none.
        times: `[rows]`, the time of each row. A row whose time is NaN is left out.
    """

    def __init__(self, owners: np.ndarray, times: np.ndarray) -> None:
        kept = np.flatnonzero((owners >= 0) & ~np.isnan(times))
        self._moments, ranks = np.unique(times[kept], return_inverse=True)
        self._owners, codes = np.unique(owners[kept], return_inverse=True)
        keys = codes * self._stride + ranks
        order = np.argsort(keys, kind="stable")
        self.rows, self._keys = kept[order], keys[order]

    @property
    def _stride(self) -> int:
        return len(self._moments) + 1

    def owners(self, positions: np.ndarray) -> np.ndarray:
        """Return a number for the owner of the row at each of these positions."""
        return self._keys[positions] // self._stride

    def times(self, positions: np.ndarray) -> np.ndarray:
        """Return the time of the rows at these positions, with NaN at position -1."""
        return take(self._moments, np.where(positions < 0, -1, take(self._keys, positions, 0) % self._stride))

    def position(self, owners: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the position at which each owner's rows from `times` onwards begin."""
        codes = self._owners.searchsorted(owners)
        ranks = np.where(np.append(self._owners, -2)[codes] == owners, self._moments.searchsorted(times), 0)
        return self._keys.searchsorted(codes * self._stride + ranks)

    def latest(self, times: np.ndarray) -> np.ndarray:
        """Return the time of the last row of any owner before each of `times`, or NaN if there is none."""
        return take(self._moments, self._moments.searchsorted(times) - 1)


@dataclass(frozen=True, eq=False)
class History:
    """The rows of `table` that belong to each target's owner and come before its date, such as a customer's orders.

    Attributes:
        name: The path from the target to the rows.
        table: The table of the rows.
        timeline: All rows, by owner and time.
        owners: Each target's owner, or -1 if it has none.
        until: Each target's date.
        onward: The table's references other than the one that leads to the owner.
        is_near: Whether the owner is the target's own entity, and not one that is reached from it.
    """

    name: str
    table: Rows
    timeline: Timeline
    owners: np.ndarray
    until: np.ndarray
    onward: tuple[Reference, ...]
    is_near: bool

    @cached_property
    def start(self) -> np.ndarray:
        """The position of each target's first row in the timeline."""
        return self.timeline.position(self.owners, np.full(len(self.owners), -np.inf))

    @cached_property
    def end(self) -> np.ndarray:
        """The position after each target's last row."""
        return self.timeline.position(self.owners, self.until)

    @cached_property
    def now(self) -> np.ndarray:
        """The time of the table's last row before each target's date, from which ages and windows are measured.

        In a busy table this is almost the date itself. But a pause in all activity, or an export that ends before the
        date, does not make every entity look as if it had left.
        """
        return self.timeline.latest(self.until)

    @cached_property
    def positions(self) -> np.ndarray:
        """The positions of all rows that any of the targets sees, in order."""
        last = pd.Series(self.end).groupby(self.start).max()
        lengths = last.to_numpy() - last.index.to_numpy()
        return np.arange(lengths.sum()) + np.repeat(last.to_numpy() - lengths.cumsum(), lengths)

    @cached_property
    def span(self) -> tuple[np.ndarray, np.ndarray]:
        """The times of each target's first and last rows, or NaN if it has none."""
        first, last = (self.timeline.times(np.where(self.end > self.start, x, -1)) for x in (self.start, self.end - 1))
        return first, last

    def since(self, length: float) -> np.ndarray:
        """Return the position of each target's first row within a window of this length."""
        first = np.nextafter(np.nan_to_num(self.now - length, nan=-np.inf), np.inf)
        return np.minimum(self.timeline.position(self.owners, first), self.end)

    def parents(self, reference: Reference, rows: np.ndarray) -> np.ndarray:
        """Return the row that each of `rows` refers to, or -1 where that is dated later than the row itself."""
        return _as_of(reference.parent, take(reference.rows, rows, -1), take(_times(self.table), rows))


_INDICES = WeakKeyDictionary[Graph, tuple[list[Reference], dict[tuple[str, ...], Timeline]]]()
"""Each graph's references and timelines, which are sorted once for all targets."""


class Paths:
    """The anchors and histories of some targets. Which ones exist, and their order, follows from the schema alone.

    Args:
        data: The data set of an entity task.
        items: The indices of the targets.

    Attributes:
        times: Each target's date.
        period: The length of time of which windows are multiples.
        horizon: How far beyond its date a label looks.
        span: How long a time the targets of training cover.
        anchors: The target's own row, then those that it leads to.
        histories: The rows that lead to each anchor.
    """

    def __init__(self, data: Dataset, items: np.ndarray) -> None:
        targets, graph = data.targets, data.graph
        assert isinstance(targets, DatedTargets)
        tables = {x.name: x for x in graph.node_types if isinstance(x, Rows)}
        if graph not in _INDICES:
            _INDICES[graph] = [_reference(x, tables) for x in graph.edge_types], {}
        self.times, self.period = targets.as_of[items], targets.period
        self.horizon, self.span = targets.horizon, targets.span
        self._references, self._timelines = _INDICES[graph]
        root = Anchor(str(targets.node_type), tables[str(targets.node_type)], items, items, 0)
        near = list(self._parents(root))
        self.anchors = [root, *near, *(x for anchor in near for x in self._parents(anchor))]
        self.histories = [x for anchor in self.anchors for x in self._histories(anchor)]
        self.histories += [x for pair in combinations(near[:_PAIRED], 2) for x in self._of_pair(*pair)]
        for anchor in list(self._latest_parents()):
            self.anchors.append(anchor)
            self.histories += self._histories(anchor)

    def _from(self, table: Rows, *but: Reference) -> tuple[Reference, ...]:
        return tuple(x for x in self._references if x.table is table and not any(x is other for other in but))

    def _to(self, table: Rows) -> list[Reference]:
        return [x for x in self._references if x.parent is table and x.table.name != TARGETS]

    def _anchor(self, name: str, table: Rows, rows: np.ndarray, steps: int) -> Anchor:
        return Anchor(name, table, rows, _as_of(table, rows, self.times), steps)

    def _parents(self, anchor: Anchor) -> Iterator[Anchor]:
        for x in self._from(anchor.table):
            name = f"{anchor.name} > {x.name}" if anchor.steps else x.name
            yield self._anchor(name, x.parent, take(x.rows, anchor.visible, -1), anchor.steps + 1)

    def _histories(self, anchor: Anchor) -> Iterator[History]:
        """Yield the rows that refer to the anchor and, if it is near, those that refer to them in turn."""
        # The parts of an event itself, such as an order's items, share its time.
        until = self.times if anchor.steps else np.nextafter(self.times, np.inf)
        for first in self._to(anchor.table):
            if first.table.name == LABELS and not anchor.steps:
                continue
            further = self._to(first.table) if anchor.steps < 2 else []
            for path in [(first,), *((first, x) for x in further if x.table.name != LABELS)]:
                key, last = tuple(f"{x.table.name}.{x.name}" for x in path), path[-1]
                if key not in self._timelines:
                    owners, times = first.rows, _times(first.table)
                    if last is not first:
                        owners = take(owners, last.rows, -1)
                        times = np.maximum(_times(last.table), take(times, last.rows))
                    self._timelines[key] = Timeline(owners, times)
                name = " < ".join([anchor.name, *map(self._step_name, path)])
                onward = () if last.table.name == LABELS else self._from(last.table, *path[:1] * (last is first))
                yield History(name, last.table, self._timelines[key], anchor.rows, until, onward, anchor.steps < 2)

    def _step_name(self, reference: Reference) -> str:
        """Name a step by its table, and also by its column if the table refers to the same parent twice."""
        is_alone = sum(x.parent is reference.parent for x in self._from(reference.table)) == 1
        return reference.table.name if is_alone else f"{reference.table.name}.{reference.name}"

    def _of_pair(self, one: Anchor, other: Anchor) -> Iterator[History]:
        """Yield the rows that refer to both of two of the target's entities, such as earlier payments of a pair."""

        def pairs(firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
            return np.where((firsts < 0) | (seconds < 0), -1, firsts.astype(np.int64) * len(other.table) + seconds)

        for first, second in permutations(self._references, 2):
            table, fits = first.table, (first.parent, second.parent) == (one.table, other.table)
            if fits and table is second.table and table.name != TARGETS:
                name = f"({one.name}, {other.name}) < {table.name}.({first.name}, {second.name})"
                if (name,) not in self._timelines:
                    self._timelines[name,] = Timeline(pairs(first.rows, second.rows), _times(table))
                yield History(name, table, self._timelines[name,], pairs(one.rows, other.rows), self.times, (), True)

    def _latest_parents(self) -> Iterator[Anchor]:
        """Yield what an entity's latest row refers to, such as a driver's present team, once for each table."""
        reached = {anchor.table for anchor in self.anchors}
        for history in sorted(self.histories, key=lambda x: -(x.table.features.numeric or 0)):
            for x in history.onward if history.is_near and history.table.times is not None else ():
                if x.parent not in reached and x.parent.times is None:
                    reached.add(x.parent)
                    last = take(history.timeline.rows, np.where(history.end > history.start, history.end - 1, -1), -1)
                    yield self._anchor(f"{history.name} (latest) > {x.name}", x.parent, take(x.rows, last, -1), 3)


def _reference(edges: EdgeType, tables: dict[str, Rows]) -> Reference:
    rows = np.full(len(tables[str(edges.source)]), -1, np.int32)
    rows[edges.edges[0]] = edges.edges[1]
    return Reference(edges.name, tables[str(edges.source)], tables[str(edges.target)], rows)


def _times(table: Rows) -> np.ndarray:
    """Return each row's time. The rows of a table without dates have always been there."""
    return np.full(len(table), -np.inf) if table.times is None else table.times


def _as_of(table: Rows, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    return rows if table.times is None else np.where(take(table.times, rows) <= times, rows, -1)
