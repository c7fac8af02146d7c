"""From tables and their schema to a data set: edges, nodes, features and graphs, joined by their ids."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.dataset import SIDES, Dataset, Features, GivenLinks, by_density
from egt_dgl.datasets.diagnostics import warn_if_bipartite, warn_of_odd_ids
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.features import read_features, read_long
from egt_dgl.datasets.io.labels import read_parts, with_labels
from egt_dgl.datasets.io.numbers import times
from egt_dgl.datasets.io.options import ReadOptions
from egt_dgl.datasets.io.table import Column, Table
from egt_dgl.datasets.schema import Schema
from egt_dgl.errors import InputError, warn


class Assembler:
    """Nodes and graphs are numbered in the order of their ids, so that the order of rows changes nothing."""

    ids: pd.Index  # what the nodes' ids are compared by
    order: np.ndarray  # each node's row in its table

    def __init__(self, tables: dict[str, Table], schema: Schema, options: ReadOptions) -> None:
        self.tables, self.of, self.task, self.options = tables, schema.tables, schema.task, options
        self.edges, self.nodes = tables["edges"], tables.get("nodes")
        self.ends = self.of["edges"].having("source", "target")
        self.id = "" if self.nodes is None else self.of["nodes"].having("id")[0]
        self.graph = None if self.nodes is None else self.of["nodes"].first("graph id")

    def assemble(self) -> Dataset:
        name = Path(self.edges.name).name.partition(".")[0]
        data = Dataset.unlabelled(name, np.zeros((2, 0), np.int64), Features.constant(0))
        data = self._with_nodes(self._with_graphs(data) if self.graph else data)
        edges = self._read_edges()
        if self.graph:
            crossing = np.not_equal(*data.graph_of_node[edges])
            self.edges.refuse(crossing, self.ends[1], "lies in another graph than the edge's source")
        data = replace(data, task=self.task, edges=edges, labels=np.full(len(data.in_file_order), -1))
        if self.options.label:
            role, rows = ("graphs", self.graph_order) if self.graph else ("nodes", self.order)
            data = with_labels(data, self.tables[role], self.of[role], rows, self.options)
        features = Features.join_any(self._node_features()) or Features.constant(len(self.order))
        edge_features = Features.join_any(read_features(self.edges, self.of["edges"]))
        return replace(data, features=features, edge_features=edge_features, given_links=self._link_split(edges))

    def _with_graphs(self, data: Dataset) -> Dataset:
        assert self.nodes is not None and self.graph is not None
        nodes, members = self.nodes, self.nodes.merged(self.graph)
        nodes.refuse_blanks(self.graph, "every node needs a graph")
        text, given = members.values, nodes.as_given(self.graph)[np.unique(members.codes, return_index=True)[1]]
        if (graphs := self.tables.get("graphs")) is not None:
            (own,) = self.of["graphs"].having("graph id")
            text, given, keys = graphs.merged(own).cells, graphs.as_given(own), graphs.row_ids(own)
            graphs.refuse_blanks(own, "every row needs an id")
            graphs.refuse(keys.duplicated(), own, "is a repeated id")
            nodes.refuse(nodes.positions(self.graph, keys) < 0, self.graph, f"is not a graph of {graphs.name}")
            graphs.refuse(~keys.isin(nodes.ids(self.graph)), own, f"has no node in {nodes.name}")
        self.graph_order = np.argsort(text)
        self.graph_keys = nodes.keys(text[self.graph_order])
        return replace(data, task="graph", graph_ids=given[self.graph_order], listed=np.argsort(self.graph_order))

    def _with_nodes(self, data: Dataset) -> Dataset:
        if (nodes := self.nodes) is None:
            text, given = self._ids_without_nodes()
            self.ids, self.order = self.edges.keys(text), np.argsort(text)
            self.keys = pd.Index(self.order)
            warn_of_odd_ids(self.edges.name, text.tolist())
            return replace(data, listed=np.argsort(self.order), node_ids=given[self.order])
        cells = nodes.merged(self.id)
        nodes.refuse_blanks(self.id, "every row needs an id")
        self.ids = nodes.keys(cells.values)
        keys = self._keys("nodes", self.id)
        advice = f"if ids restart in each graph, give the edges a column {self.graph!r} too" if self.graph else ""
        nodes.refuse(pd.Index(keys).duplicated(), self.id, "is a repeated id", advice)
        self.order = np.argsort(np.argsort(np.argsort(cells.values))[cells.codes], kind="stable")
        if self.graph:
            graph = nodes.positions(self.graph, self.graph_keys)
            self.order = self.order[np.argsort(graph[self.order], kind="stable")]
            data = replace(data, node_ptr=np.concatenate([[0], np.bincount(graph).cumsum()]))
        else:
            data = replace(data, listed=np.argsort(self.order))
        self.keys = pd.Index(keys[self.order])
        warn_of_odd_ids(nodes.name, cells.values.tolist())
        return replace(data, node_ids=nodes.as_given(self.id)[self.order])

    def _ids_without_nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """All that the edges and the long-form features name, in order of appearance: as text, and as given."""
        columns = [self.edges[end] for end in self.ends]
        places = [2 * np.arange(len(self.edges)) + side for side in (0, 1)]
        if (long := self.tables.get("features")) is not None:
            columns.append(long[self.of["features"].having("node")[0]])
            places.append(2 * len(self.edges) + np.arange(len(long)))
        rows = [np.flatnonzero(~pd.Index(column.codes).duplicated()) for column in columns]
        order = np.argsort(np.concatenate([place[first] for place, first in zip(places, rows, strict=True)]))
        typed = [x.values[x.codes[first]] for x, first in zip(columns, rows, strict=True)]
        cells = self.edges.merge(Column.of(np.concatenate(typed)[order]))
        text = given = cells.values
        stored = [x.stored.to_numpy()[first] for x, first in zip(columns, rows, strict=True) if x.stored is not None]
        if len(stored) == len(columns) and len({x.dtype for x in stored}) == 1:
            given = np.concatenate(stored)[order][~pd.Index(cells.codes).duplicated()]
        if not any(text):
            raise InputError(f"{self.edges.name}: lists no edges")
        return text[text != ""], given[text != ""]

    def _keys(self, role: str, column: str) -> np.ndarray:
        """A number for each row's node, negative for an unknown id. If the edges name their graph, ids may restart."""
        keys = self.tables[role].positions(column, self.ids)
        if not self.of["edges"].having("graph id"):
            return keys
        graphs = self.tables[role].positions(self.of[role].having("graph id")[0], self.graph_keys)
        return np.where(keys < 0, -1, graphs * len(self.ids) + keys)

    def _nodes_in(self, role: str, column: str) -> np.ndarray:
        found = self.keys.get_indexer(pd.Index(self._keys(role, column))).astype(np.int64)
        if self.nodes is None:
            self.tables[role].refuse_blanks(column, "must name a node")
        else:
            advice = f"its ids were read from the column {self.id!r} (see --id, --source and --target)"
            self.tables[role].refuse(found < 0, column, f"is not a node of {self.nodes.name}", advice)
        return found

    def _read_edges(self) -> np.ndarray:
        edges, (source, target) = np.stack([self._nodes_in("edges", end) for end in self.ends]), self.ends
        if names.are_two_kinds(source, target) and len(shared := np.intersect1d(*edges)):
            advice = "pass --bipartite" if self.task == "link" else "give each kind's ids a prefix"
            warn(
                f"{self.edges.name}: {source!r} and {target!r} look like two kinds of node, but {len(shared):,} ids "
                f"stand in both, and each was read as one node. If they are two, {advice}"
            )
        elif self.task == "link" and "task" in self.options.given:
            warn_if_bipartite(self.edges.name, edges)
        return edges

    def _link_split(self, edges: np.ndarray) -> GivenLinks | None:
        if column := self.of["edges"].first("time"):
            return GivenLinks(edges, time=times(self.edges, column))
        if column := self.of["edges"].first("split"):
            part = read_parts(self.edges, column)
            return GivenLinks(edges[:, part >= 0], part[part >= 0])
        return None

    def _node_features(self) -> list[Features]:
        parts = [] if self.nodes is None else list(map(self._of_nodes, read_features(self.nodes, self.of["nodes"])))
        if (table := self.tables.get("features")) is not None:
            (node,) = self.of["features"].having("node")
            if table.header != "certain" and table.keys([table.title(node)])[0] in self.ids:
                raise InputError(
                    f"{table.name}, line {table.header_line}: the first row is data; add a header above it"
                )
            parts.append(read_long(table, self.of["features"], self._nodes_in("features", node), len(self.order)))
        return parts

    def _of_nodes(self, features: Features) -> Features:
        """From the rows of the nodes' table to the nodes."""
        return features.rows(self.order)


class BipartiteAssembler(Assembler):
    """Each side has ids of its own, and the sources come first. A side that the nodes' table lacks is the edges'."""

    def _with_nodes(self, data: Dataset) -> Dataset:
        if not len(self.edges):
            raise InputError(f"{self.edges.name}: lists no edges")
        self.side_keys = [self.edges.ids(end).unique() for end in self.ends]
        side_of_row = np.zeros(0, int) if self.nodes is None else self._sides("nodes", self.id)
        given, order = [], []
        for side, end in enumerate(self.ends):
            rows = np.flatnonzero(side_of_row == side)
            table, column = (self.tables["nodes"], self.id) if len(rows) else (self.edges, end)
            table.refuse_blanks(column, "must name a node")
            keys = table.row_ids(column)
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
        return replace(data, listed=np.arange(len(ids)), node_ids=ids, num_sources=len(given[0]))

    def _sides(self, role: str, column: str) -> np.ndarray:
        """Each row's side, 0 or 1: by a column of sides, else by the id column's name, else by where the ids stand."""
        table, (source, target) = self.tables[role], self.ends
        if found := self.of[role].first("side"):
            words = {names.kind(name): side for pair in (self.ends, SIDES, "01") for side, name in enumerate(pair)}
            sides = np.array([words.get(names.kind(x), -1) for x in table.ids(found)])[table[found].codes]
            table.refuse(sides < 0, found, f"is no side; write source or {source}, and target or {target}")
            return sides
        if column in self.ends and column not in table.unnamed:
            return np.full(len(table), self.ends.index(column))
        is_source, is_target = (table.positions(column, keys) >= 0 for keys in self.side_keys)
        advice = f"add a column 'side' of source and target, or name this column {source!r} or {target!r}"
        table.refuse(is_source & is_target, column, "is both a source and a target", advice)
        if is_source.any() != is_target.any():
            return np.full(len(table), int(is_target.any()))
        table.refuse(~is_source & ~is_target, column, "has no edge, so its side is unknown", advice)
        return is_target.astype(int)

    def _on_side(self, table: Table, column: str, sides: np.ndarray) -> np.ndarray:
        sources, targets = (table.positions(column, keys) for keys in self.side_keys)
        found = np.where(sides, targets, sources)
        where = "the edges" if self.nodes is None else self.nodes.name
        table.refuse(found < 0, column, f"is not a node of its side in {where}")
        return found + sides * len(self.side_keys[0])

    def _nodes_in(self, role: str, column: str) -> np.ndarray:
        return self._on_side(self.tables[role], column, self._sides(role, column))

    def _read_edges(self) -> np.ndarray:
        """Where no id stands on both sides, an edge may name its target first, as NetworkX's do."""
        source, target = self.ends
        reverse = self.ids.is_unique & (self.edges.positions(source, self.side_keys[1]) >= 0)
        return np.sort(
            [self._on_side(self.edges, source, reverse), self._on_side(self.edges, target, ~reverse)], axis=0
        )

    def _of_nodes(self, features: Features) -> Features:
        """For a side that the table lacks, the numbers are missing, and no category applies."""
        blank = np.where(np.arange(features.width) < (features.numeric or 0), np.nan, 0)
        values = sparse.vstack([sparse.csr_matrix(features.values), sparse.csr_matrix(blank)], "csr")
        return replace(features, values=by_density(values[self.order]))

    def _node_features(self) -> list[Features]:
        return [*super()._node_features(), Features.of_sides(*map(len, self.side_keys))]
