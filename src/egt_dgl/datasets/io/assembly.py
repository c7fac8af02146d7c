"""From tables and their schema to a data set: edges, nodes, features and graphs, joined by their ids."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.dataset import SIDES, Dataset, Features, GivenLinks, by_density
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.columns import Column, as_text, encode, inverse, locate, objects, text_order
from egt_dgl.datasets.io.dates import times
from egt_dgl.datasets.io.features import read_features, read_long
from egt_dgl.datasets.io.labels import with_labels
from egt_dgl.datasets.io.parts import read_parts
from egt_dgl.datasets.io.rows import read_linked
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import Schema
from egt_dgl.errors import InputError

_LEAVE_OUT = "--missing-ids NA leaves out the edges with a blank or NA"


class Assembler:
    """Nodes and graphs are numbered in the order of their ids, so that the order of rows changes nothing."""

    ids: pd.Index  # what the nodes' ids are compared by; in the nodes' order, unless ids restart in each graph
    order: np.ndarray  # each node's row in its table

    def __init__(self, tables: dict[str, Table], schema: Schema) -> None:
        self.tables, self.of, self.schema = tables, schema.tables, schema
        self.edges, self.nodes = tables["edges"], tables.get("nodes")
        self.ends = self.of["edges"].having("source", "target")
        self.id = "" if self.nodes is None else self.of["nodes"].having("id")[0]
        self.graph = None if self.nodes is None else self.of["nodes"].first("graph id")
        self.known: dict[tuple[str, str], np.ndarray] = {}  # without a table of nodes, each row's node by column
        self.ids_restart = bool(self.of["edges"].having("graph id"))

    def assemble(self) -> Dataset:
        name = Path(self.edges.name).name.partition(".")[0]
        data = Dataset.unlabelled(name, np.zeros((2, 0), np.int64), Features.constant(0))
        data = self._with_nodes(self._with_graphs(data) if self.graph else data)
        data = self._with_edges(replace(data, task=self.schema.task, labels=np.full(len(data.in_file_order), -1)))
        if self.schema.labels not in (None, "links"):
            role, rows = ("graphs", self.graph_order) if self.graph else ("nodes", self.order)
            data = with_labels(data, self.tables[role], self.of[role], self.schema.labels, rows)
        return replace(data, features=Features.join_any(self._node_features()) or Features.constant(len(self.order)))

    def _with_edges(self, data: Dataset) -> Dataset:
        """A row that lacks an end, or is marked as a non-link, has named its nodes, but makes no edge."""
        table, schema = self.edges, self.of["edges"]
        answers = read_linked(table, label) if (label := schema.first("label")) else None
        if table.has_lone_nodes or answers is not None:
            kept = ~(table[self.ends[0]].blank | table[self.ends[1]].blank) | (not table.has_lone_nodes)
            if answers is not None:
                kept &= ~np.isnan(answers)
                answers = answers[kept]
            self.edges = self.tables["edges"] = table = table.rows(kept)
            self.known = {key: x[kept] if key[0] == "edges" else x for key, x in self.known.items()}
        linked = None if answers is None else answers == 1
        if label and linked is not None:
            schema.remarks[label] = f"label, of {linked.sum():,} links and {(~linked).sum():,} known non-links"
        schema.rows, pairs = len(table), self._read_edges()
        if self.graph:
            crossing = np.not_equal(*data.graph_of_node[pairs])
            table.refuse(crossing, self.ends[1], "lies in another graph than the edge's source")
        data = replace(data, edges=pairs, given_links=self._link_split(pairs, linked))
        if linked is not None and not linked.all():
            table, data = table.rows(linked), replace(data, edges=pairs[:, linked], non_links=pairs[:, ~linked])
        return replace(data, edge_features=Features.join_any(read_features(table, schema)))

    def _with_graphs(self, data: Dataset) -> Dataset:
        assert self.nodes is not None and self.graph is not None
        nodes, members = self.nodes, self.nodes.merged(self.graph)
        nodes.refuse_blanks(self.graph, "every node needs a graph")
        text, given = members.values, nodes.as_given(self.graph, members.first_rows)
        if (graphs := self.tables.get("graphs")) is not None:
            (own,) = self.of["graphs"].having("graph id")
            text, given, keys = graphs.merged(own).cells, graphs.as_given(own, slice(None)), graphs.row_ids(own)
            graphs.refuse_blanks(own, "every row needs an id")
            graphs.refuse(keys.duplicated(), own, "is a repeated id")
            nodes.refuse(nodes.positions(self.graph, keys) < 0, self.graph, f"is not a graph of {graphs.name}")
            graphs.refuse(~keys.isin(nodes.ids(self.graph)), own, f"has no node in {nodes.name}")
        self.graph_order = text_order(text)
        self.graph_keys = nodes.keys(text[self.graph_order])
        return replace(data, task="graph", graph_ids=given[self.graph_order], listed=np.argsort(self.graph_order))

    def _with_nodes(self, data: Dataset) -> Dataset:
        if (nodes := self.nodes) is None:
            return self._with_nodes_of_edges(data)
        cells = nodes.merged(self.id)
        nodes.refuse_blanks(self.id, "every row needs an id")
        self.ids, order = nodes.keys_of(cells), text_order(cells.distinct)
        if self.ids_restart or len(cells.distinct) < len(nodes):
            advice = f"if ids restart in each graph, give the edges a column {self.graph!r} too" if self.graph else ""
            nodes.refuse(pd.Index(self._keys("nodes", self.id)).duplicated(), self.id, "is a repeated id", advice)
            self.order = np.argsort(inverse(order)[cells.codes], kind="stable")
        else:
            self.order = inverse(cells.codes.astype(np.int64))[order]
        if self.graph:
            graph = nodes.positions(self.graph, self.graph_keys)
            self.order = self.order[np.argsort(graph[self.order], kind="stable")]
            data = replace(data, node_ptr=np.concatenate([[0], np.bincount(graph).cumsum()]))
        else:
            data = replace(data, listed=inverse(self.order))
        if self.ids_restart:
            self.keys = pd.Index(self._keys("nodes", self.id)[self.order])
        else:
            self.ids = self.ids[cells.codes[self.order]]
        return replace(data, node_ids=nodes.as_given(self.id, self.order))

    def _with_nodes_of_edges(self, data: Dataset) -> Dataset:
        """All that the edges and the features name. They count as listed in the order in which they appear."""
        keys = [("edges", end) for end in self.ends]
        keys += [("features", x) for x in self.of["features"].having("node")] if "features" in self.of else []
        columns = [self.tables[role][column] for role, column in keys]
        rows = [column.first_rows.astype(np.int64) for column in columns]
        places = np.concatenate([2 * rows[0], 2 * rows[1] + 1, *(2 * len(self.edges) + x for x in rows[2:])])
        are_whole = all(column.is_whole for column in columns)
        cells = self.edges.merge(
            Column(*encode(np.concatenate([x.distinct if are_whole else x.values for x in columns])))
        )
        self.order = text_order(cells.distinct)
        self.order = self.order[0 if are_whole else np.count_nonzero(cells.values == "") :]
        if not len(self.order):
            raise InputError(f"{self.edges.name}: lists no edges")
        nodes = np.full(len(cells.distinct), -1, cells.codes.dtype)
        nodes[self.order] = np.arange(len(self.order))
        found = np.split(nodes[cells.codes], np.cumsum([len(x) for x in rows[:-1]]))
        self.known = {key: x[column.codes] for key, x, column in zip(keys, found, columns, strict=True)}
        first = np.full(len(cells.distinct), places.max())
        np.minimum.at(first, cells.codes, places)
        stored = [x.stored.to_numpy()[at] for x, at in zip(columns, rows, strict=True) if x.stored is not None]
        if len(stored) == len(columns) and len({x.dtype for x in stored}) == 1:
            given = np.concatenate(stored)[cells.first_rows[self.order]]
        else:
            given = as_text(cells.distinct[self.order])
        return replace(data, listed=np.argsort(first[self.order]), node_ids=given)

    def _keys(self, role: str, column: str) -> np.ndarray:
        """A number for each row's node, negative for an unknown id."""
        if self.nodes is None:
            return self.known.pop((role, column))
        keys = self.tables[role].positions(column, self.ids)
        if not self.ids_restart:
            return keys
        graphs = self.tables[role].positions(self.of[role].having("graph id")[0], self.graph_keys)
        return np.where(keys < 0, -1, graphs * len(self.ids) + keys)

    def _nodes_in(self, role: str, column: str) -> np.ndarray:
        table, found = self.tables[role], self._keys(role, column)
        if self.ids_restart:
            found = locate(self.keys, pd.Index(found))
        if found.min(initial=0) < 0:
            table.refuse_blanks(column, "must name a node", _LEAVE_OUT * (role == "edges"))
            assert self.nodes is not None
            advice = f"its ids were read from {self.nodes.describe(self.id)} (see --id, --source and --target)"
            table.refuse(found < 0, column, f"is not a node of {self.nodes.name}", advice)
        return found

    def _read_edges(self) -> np.ndarray:
        edges = np.empty((2, len(self.edges)), np.int64)
        for side, end in enumerate(self.ends):
            edges[side] = self._nodes_in("edges", end)
        return edges

    def _link_split(self, pairs: np.ndarray, linked: np.ndarray | None) -> GivenLinks | None:
        if column := self.of["edges"].first("time"):
            return GivenLinks(pairs, time=times(self.edges, column), linked=linked)
        if columns := self.of["edges"].having("split"):
            part = read_parts(self.edges, columns)
            return GivenLinks(
                pairs[:, part >= 0], part[part >= 0], linked=None if linked is None else linked[part >= 0]
            )
        return None

    def _node_features(self) -> list[Features]:
        parts = [] if self.nodes is None else list(map(self._of_nodes, read_features(self.nodes, self.of["nodes"])))
        if (table := self.tables.get("features")) is None:
            return parts
        schema, count = self.of["features"], len(self.order)
        nodes = self._nodes_in("features", column := schema.having("node")[0])
        if table.layout != "wide":
            return [*parts, read_long(table, schema, nodes, count)]
        table.refuse(pd.Index(nodes).duplicated(), column, "is a repeated id", "for long form, see --feature-columns")
        rows = np.full(count, -1)
        rows[nodes] = np.arange(len(table))
        return [*parts, *(_with_gaps(part, rows) for part in read_features(table, schema, "feature:"))]

    def _of_nodes(self, features: Features) -> Features:
        """From the rows of the nodes' table to the nodes."""
        return features.rows(self.order)


class BipartiteAssembler(Assembler):
    """Each side has ids of its own, and the sources come first. A side that the nodes' table lacks is the edges'."""

    def _with_nodes(self, data: Dataset) -> Dataset:
        if not len(self.edges):
            raise InputError(f"{self.edges.name}: lists no edges")
        self.side_keys = [self.edges.ids(end).unique().drop("", errors="ignore") for end in self.ends]
        side_of_row = np.zeros(0, int) if self.nodes is None else self._sides("nodes", self.id)
        given, order = [], []
        for side, end in enumerate(self.ends):
            rows = np.flatnonzero(side_of_row == side)
            table, column = (self.tables["nodes"], self.id) if len(rows) else (self.edges, end)
            if not table.has_lone_nodes:
                table.refuse_blanks(column, "must name a node", _LEAVE_OUT * (table is self.edges))
            keys, codes = table.ids(column), table[column].codes
            if table is self.edges:
                rows = np.sort(table[column].first_rows[keys != ""])
            repeated = keys[codes[rows]].duplicated()
            if table is not self.edges:
                table.refuse(np.isin(np.arange(len(table)), rows[repeated]), column, "is a repeated id")
            rows = rows[~repeated]
            found = keys[codes[rows]]
            rows = rows[text_order(found.to_numpy() if table[column].is_whole else objects(list(map(str, found))))]
            self.side_keys[side] = keys[codes[rows]]
            given.append(table.as_given(column, rows))
            order.append(rows if table is self.nodes else np.full(len(rows), -1))
        self.order, self.ids = np.concatenate(order), self.side_keys[0].append(self.side_keys[1])
        ids = np.concatenate(given, dtype=None if given[0].dtype == given[1].dtype else object)
        return replace(data, listed=np.arange(len(ids)), node_ids=ids, num_sources=len(given[0]))

    def _sides(self, role: str, column: str) -> np.ndarray:
        """Each row's side, 0 or 1: by a column of sides, else by the id column's name, else by where the ids stand."""
        table, (source, target) = self.tables[role], self.ends
        if found := self.of[role].first("side"):
            words = {names.kind(name): side for pair in (self.ends, SIDES, "01") for side, name in enumerate(pair)}
            sides = np.array([words.get(names.kind(str(x)), -1) for x in table.ids(found)])[table[found].codes]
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
        return _with_gaps(features, self.order)

    def _node_features(self) -> list[Features]:
        return [*super()._node_features(), Features.of_sides(*map(len, self.side_keys))]


def _with_gaps(features: Features, rows: np.ndarray) -> Features:
    """The `rows` of the features. For one that is -1, the numbers are missing, and no category applies."""
    if rows.min(initial=0) >= 0:
        return features.rows(rows)
    blank = np.where(np.arange(features.width) < (features.numeric or 0), np.nan, 0)
    values = sparse.vstack([sparse.csr_matrix(features.values), sparse.csr_matrix(blank)], "csr")
    return replace(features, values=by_density(values[rows]))
