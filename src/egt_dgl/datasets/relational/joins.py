"""The references of the tables are followed, and rows without a date take it from the rows that they refer to."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from egt_dgl.datasets.graph import EdgeType
from egt_dgl.datasets.io.cells.numbers import is_missing
from egt_dgl.datasets.io.columns import Column, locate
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.relational.database import TARGETS, take
from egt_dgl.datasets.relational.times import read_times
from egt_dgl.errors import warn


class Joins:
    """The edges that the references make, and the number of rows of each table.

    A key that a table lacks becomes a further row of it, without features. A table that has no file is all such rows.

    Args:
        tables: The tables, by name.
        asked: The table whose rows are predicted, which gets no further rows.

    Attributes:
        keys: The keys of each table that has them.
        sizes: The number of rows of each table, by its name.
        edges: An edge type for each reference, from the referring row to the row that it names.
    """

    def __init__(self, tables: Mapping[str, Table], asked: str | None) -> None:
        self._asked = asked
        self.keys = {name: x.row_ids(key) for name, x in tables.items() if (key := x.schema.first("id"))}
        self._listed = {name: len(keys) for name, keys in self.keys.items()}
        self.sizes, self.edges = {name: len(table) for name, table in tables.items()}, list[EdgeType]()
        for name, table in tables.items():
            self._follow(name, table)

    def _follow(self, name: str, table: Table) -> None:
        """Add the edges of one table's references, and note in its schema how many of them lead to no row."""
        for column in sorted(table.schema.having("reference")):
            schema = table.schema.columns[column]
            parent = str(schema.references)
            rows = self.add(name, column, table[column], parent)
            listed = self._listed.get(parent)
            lacking = 0 if listed is None else np.count_nonzero(rows >= listed)
            schema.note = f"reference to {parent}" + (", which has no table of its own" if listed is None else "")
            schema.note += f", which lacks the keys of {lacking:,} rows" * bool(lacking)
            if lacking > len(table) / 2:
                warn(table.fault(rows >= listed, column, f"is not a key of {parent}, and neither are most others"))

    def add(self, name: str, column: str, cells: Column, parent: str) -> np.ndarray:
        """Add an edge from each of the cells to the row of `parent` that it names, and return those rows."""
        keys = self.keys.get(parent, cells.keys[:0])
        found = locate(keys, cells.keys)
        is_new = found < 0 if cells.is_whole else (found < 0) & ~is_missing(cells.values)
        is_new &= parent != self._asked
        codes, new = pd.factorize(cells.keys[is_new])
        found[is_new] = len(keys) + codes
        self.keys[parent] = keys.append(new) if len(new) else keys
        self.sizes[parent], rows = len(self.keys[parent]), found[cells.codes]
        sources = np.flatnonzero(rows >= 0)
        self.edges.append(EdgeType(column, np.stack([sources, rows[sources]]), source=name, target=parent))
        return rows

    def times(self, tables: Mapping[str, Table]) -> dict[str, np.ndarray]:
        """Return the time of each row of the dated tables, and note in each table where that comes from.

        A table without a column of times takes the latest time of the rows that it refers to. A row whose own time is
        blank takes it too, but only from an event such as an order, as the date of a customer may lie long before.
        The time of a row that cannot be dated is NaN.
        """
        found = {name: read_times(x, column) for name, x in tables.items() if (column := x.schema.first("time"))}
        referring, done = {x.source for x in self.edges}, set[str]()

        def date(name: str) -> None:
            done.add(name)
            own, table = found.get(name), tables[name]
            taken, givers = np.full(len(table), np.nan), []
            for edges in self.edges if own is None or np.isnan(own).any() else ():
                parent, (rows, parents) = str(edges.target), edges.edges
                if edges.source == name != parent and parent in tables and (own is None or parent in referring):
                    if parent not in done:
                        date(parent)
                    if (theirs := found.get(parent)) is not None:
                        taken[rows] = np.fmax(taken[rows], take(theirs, np.where(parents < len(theirs), parents, -1)))
                        givers.append(parent)
            if givers:
                found[name] = taken if own is None else np.where(np.isnan(own), taken, own)
                table.notes.append(
                    f"{'dated' if own is None else 'blank times taken'} by its row of {' or '.join(givers)}"
                )
            elif own is None and name in referring:
                table.notes.append("no dates, so all its rows are visible on every date")
            if name in found and (undated := np.isnan(found[name]).sum()):
                table.notes.append(f"{undated:,} rows have no date, and are never inputs")

        for name in tables:
            if name not in done and name != TARGETS:
                date(name)
        return found
