"""Copies of a data set of several tables with less in them, by which a prediction is explained."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.graph import EdgeType
from egt_dgl.datasets.relational.database import LABELS, DatedTargets, Rows
from egt_dgl.datasets.relational.paths import Paths
from egt_dgl.datasets.relational.scaling import TableScaling

_LATEST_ROWS = 12  # of an entity, which are taken away singly; each costs a prediction


class Part(NamedTuple):
    """Something that can be taken away, whose `items` are rows or columns of one `table`."""

    name: str
    table: str
    items: Any


def around(data: Dataset, item: int) -> tuple[Dataset, int]:
    """Return the rows that one target's prediction depends on, and the target's index among them."""
    paths, graph, targets = Paths(data, np.array([item])), data.graph, data.targets
    kept = {x.name: np.zeros(len(x), bool) for x in graph.node_types}
    kept[str(targets.node_type)][item] = True
    for history in paths.histories:
        timeline = history.timeline
        latest = np.flatnonzero(timeline.times(np.arange(len(timeline.rows))) == history.now)[:1]
        kept[history.table.name][timeline.rows[np.append(history.positions, latest)]] = True
    for edges in graph.edge_types * 2:  # no path follows more than two references from one of those rows
        kept[str(edges.target)][edges.edges[1][kept[str(edges.source)][edges.edges[0]]]] = True
    numbers = {name: np.where(x, x.cumsum() - 1, -1) for name, x in kept.items()}

    def renumbered(edges: EdgeType) -> EdgeType:
        ends = np.stack([numbers[str(edges.source)][edges.edges[0]], numbers[str(edges.target)][edges.edges[1]]])
        return replace(edges, edges=ends[:, (ends >= 0).all(0)])

    tables = [_rows(x, np.flatnonzero(kept[x.name])) for x in graph.node_types if isinstance(x, Rows)]
    graph, own = (
        replace(graph, node_types=tuple(tables), edge_types=tuple(map(renumbered, graph.edge_types))),
        kept[str(targets.node_type)],
    )
    assert isinstance(targets, DatedTargets)
    targets = replace(targets, labels=targets.labels[own], as_of=targets.as_of[own], times=None, keys=None, splits=())
    return replace(data, graph=graph, targets=targets), int(numbers[str(targets.node_type)][item])


def _rows(table: Rows, rows: np.ndarray) -> Rows:
    ids, times = (None if x is None else x[rows] for x in (table.ids, table.times))
    return Rows(table.name, table.features.rows(rows), ids, times, {name: x[rows] for name, x in table.dates.items()})


def histories(data: Dataset, item: int) -> list[Part]:
    """Return for each table all its rows that the target sees in any history."""
    rows = defaultdict[str, list[np.ndarray]](list)
    for history in Paths(data, np.array([item])).histories:
        rows[history.table.name].append(history.timeline.rows[history.positions])
    return [Part(name, name, np.concatenate(x)) for name, x in rows.items() if any(map(len, x))]


def near_rows(data: Dataset, item: int) -> list[Part]:
    """Return the latest rows in the histories of the target's own entity, each named by its table and key or line."""
    times = dict[tuple[Rows, int], float]()
    for history in (x for x in Paths(data, np.array([item])).histories if x.is_near and x.table.name != LABELS):
        timeline, latest = history.timeline, history.positions[-_LATEST_ROWS:]
        times |= {(history.table, row): x for row, x in zip(timeline.rows[latest], timeline.times(latest), strict=True)}
    rows = sorted(times, key=times.__getitem__)[-_LATEST_ROWS:]
    return [
        Part(f"{table.name} {row if table.ids is None else table.ids[row]}", table.name, [row]) for table, row in rows
    ]


def columns(data: Dataset) -> list[Part]:
    """Return each column of the tables, with all the features that it is encoded as."""
    features = defaultdict[tuple[str, str], list[str]](list)
    for table in (x for x in data.graph.node_types if isinstance(x, Rows) and len(x)):
        scaling = TableScaling.model_validate(data.reading["relational"]["scalings"].get(table.name, {}))
        for column in scaling.numbers + scaling.indicators:
            features[table.name, column.source].append(column.name)
        for name in table.dates:
            features[table.name, name].append(name)
    return [Part(name if name == LABELS else f"{table}: {name}", table, x) for (table, name), x in features.items()]


def _within(parts: Sequence[Part], table: str | None) -> list[Any]:
    return [item for part in parts if part.table == table for item in part.items]


def without_rows(data: Dataset, parts: Sequence[Part]) -> Dataset:
    """Return the data with no reference from these rows, so that they are in nobody's history."""
    kept = (replace(x, edges=x.edges[:, ~np.isin(x.edges[0], _within(parts, x.source))]) for x in data.graph.edge_types)
    return replace(data, graph=replace(data.graph, edge_types=tuple(kept)))


def with_blank_columns(data: Dataset, parts: Sequence[Part]) -> Dataset:
    """Return the data with these numbers at their mean, these indicators at 0, and these dates blank."""

    def blanked(table: Rows) -> Rows:
        names, values = _within(parts, table.name), table.features.values
        values = values * np.array([x not in names for x in table.features.names], np.float32)
        dates = {name: x * np.nan if name in names else x for name, x in table.dates.items()}
        return replace(table, features=replace(table.features, values=values), dates=dates)

    tables = tuple(blanked(x) for x in data.graph.node_types if isinstance(x, Rows))
    return replace(data, graph=replace(data.graph, node_types=tables))
