"""The tables of a bipartite graph, such as one of users and items. Each side has ids of its own."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from egt_dgl.datasets.dataset import SIDES, Features, by_density
from egt_dgl.datasets.options import Options
from egt_dgl.datasets.tables import names, roles
from egt_dgl.datasets.tables.reader import TableReader, positions
from egt_dgl.datasets.tables.table import Table
from egt_dgl.errors import InputError

_SIDE_COLUMNS = ("side", "bipartite")  # the second is NetworkX's


class TwoSidedReader(TableReader):
    """The sources come first. The nodes' table may list both sides or one; the other then comes from the edges."""

    def __init__(self, options: Options, folder: Path, lenient: bool = False) -> None:
        super().__init__(options, folder, lenient)
        self.share = None  # that an end's cells are not in the nodes' table says nothing here
        self.reading["bipartite"] = True

    def _choose_ends(self) -> tuple[str, str]:
        """Unless options or the usual names say otherwise, users are the sources, wherever their column stands."""
        user, item = names.user_and_item(self.edges.columns)
        is_settled = self.options.source or self.options.target or any(map(names.side, self.edges.columns))
        if user and item and not is_settled:
            self.options = self.options.model_copy(update={"source": user, "target": item})
        return super()._choose_ends()

    def _read_ids(self, ends: tuple[str, str]) -> dict[str, Any]:
        self.ends = ends
        if not len(self.edges):
            raise InputError(f"{self.edges.name}: lists no edges")
        self.side_keys = [self.edges.keys(self.edges[end].values).unique() for end in ends]
        side_of_row = np.zeros(0, int) if self.nodes is None else self._read_node_sides(self.nodes)
        given, order = [], []
        for side, end in enumerate(ends):
            rows = np.flatnonzero(side_of_row == side)
            table, column = (self.nodes, str(self.id)) if len(rows) else (self.edges, end)
            assert table is not None
            cells = table[column]
            table.refuse((cells.values == "")[cells.codes], column, "is blank, but must name a node")
            keys = table.keys(cells.values)[cells.codes]
            if table is self.edges:
                rows = np.flatnonzero(~keys.duplicated())
            else:
                table.refuse(np.isin(np.arange(len(table)), rows[keys[rows].duplicated()]), column, "is a repeated id")
            rows = rows[np.argsort(keys[rows])]
            self.side_keys[side] = keys[rows]
            given.append(table.as_given(column)[rows])
            order.append(rows if table is self.nodes else np.full(len(rows), -1))
        self.order, self.ids = np.concatenate(order), self.side_keys[0].append(self.side_keys[1])
        ids = np.concatenate(given, dtype=None if given[0].dtype == given[1].dtype else object)
        return {"listed": np.arange(len(ids)), "node_ids": ids, "num_sources": len(given[0])}

    def _read_node_sides(self, nodes: Table) -> np.ndarray:
        if self.id is None:
            wanted = self.side_keys[0].union(self.side_keys[1])
            named = [end for end in self.ends if nodes.has(end) and end not in self.edges.unnamed]
            self.id = named[0] if named else roles.choose_id(nodes, wanted, [*_SIDE_COLUMNS, *self._reserved(nodes)])
        self._assign(nodes, self.id, "id")
        return self._sides(nodes, self.id)

    def _sides(self, table: Table, column: str) -> np.ndarray:
        """Each row's side, 0 or 1: by a column of sides, else by the id column's name, else by where the ids stand."""
        words = {names.kind(name): side for pair in (self.ends, SIDES, "01") for side, name in enumerate(pair)}
        if found := next(filter(table.has, _SIDE_COLUMNS), None):
            self.roles[table][found] = "side"
            cells = table[found]
            sides = np.array([words.get(names.kind(x), -1) for x in table.keys(cells.values)])[cells.codes]
            table.refuse(sides < 0, found, f"is no side; write source or {self.ends[0]}, and target or {self.ends[1]}")
            return sides
        if column in self.ends and column not in table.unnamed:
            return np.full(len(table), self.ends.index(column))
        is_source, is_target = (positions(table, column, keys) >= 0 for keys in self.side_keys)
        advice = f"add a column 'side' of source and target, or name this column {self.ends[0]!r} or {self.ends[1]!r}"
        table.refuse(is_source & is_target, column, "is both a source and a target", advice)
        if is_source.any() != is_target.any():
            return np.full(len(table), int(is_target.any()))
        table.refuse(~is_source & ~is_target, column, "has no edge, so its side is unknown", advice)
        return is_target.astype(int)

    def _on_side(self, table: Table, column: str, sides: np.ndarray) -> np.ndarray:
        sources, targets = (positions(table, column, keys) for keys in self.side_keys)
        found = np.where(sides, targets, sources)
        where = "the edges" if self.nodes is None else self.nodes.name
        table.refuse(found < 0, column, f"is not a node of its side in {where}")
        return found + sides * len(self.side_keys[0])

    def _nodes_in(self, table: Table, column: str) -> np.ndarray:
        return self._on_side(table, column, self._sides(table, column))

    def _read_edges(self, ends: tuple[str, str]) -> np.ndarray:
        """Where no id stands on both sides, an edge may name its target first, as NetworkX's do."""
        reverse = np.zeros(len(self.edges), bool)
        if self.ids.is_unique:
            reverse = positions(self.edges, ends[0], self.side_keys[1]) >= 0
        edges = np.stack([self._on_side(self.edges, ends[0], reverse), self._on_side(self.edges, ends[1], ~reverse)])
        return np.sort(edges, axis=0)

    def _of_nodes(self, features: Features) -> Features:
        """For a side that the table lacks, the numbers are missing, and no category applies."""
        blank = np.where(np.arange(features.width) < (features.numeric or 0), np.nan, 0)
        values = sparse.vstack([sparse.csr_matrix(features.values), sparse.csr_matrix(blank)], "csr")
        return replace(features, values=by_density(values[self.order]))

    def _read_features(self) -> Features:
        sides, own = Features.of_sides(*map(len, self.side_keys)), super()._read_features()
        return sides if own is None else Features.join([own, sides])
