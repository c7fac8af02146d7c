"""Tables of edges, nodes, long-form features and graphs, joined by their ids."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import Dataset, Features, GivenLinks
from egt_dgl.datasets.diagnostics import warn_of_odd_ids, warn_of_two_sides
from egt_dgl.datasets.options import OF_EDGES, Options
from egt_dgl.datasets.tables import names, roles
from egt_dgl.datasets.tables.features import read_features, read_long
from egt_dgl.datasets.tables.labels import read_parts, with_labels, with_split_columns
from egt_dgl.datasets.tables.layout import Expected
from egt_dgl.datasets.tables.numbers import times
from egt_dgl.datasets.tables.opening import Opener
from egt_dgl.datasets.tables.table import Column, Table, listed
from egt_dgl.errors import InputError, warn

_LONG_FORM = ("node", "feature", "value")


def opener_for(options: Options, folder: Path = Path()) -> Opener:
    return Opener(folder, options.encoding, options.decimal, options.as_typed)


def expected(role: str, options: Options) -> Expected:
    """The columns that the options name in such a table, by which its header is known."""
    labels = [options.label] if isinstance(options.label, str) else list(options.label or ())
    labels = [name for label in labels for name in label.split(",")]
    features = [x for x in (*options.numeric, *options.categorical) if not x.startswith(OF_EDGES)]
    named = {
        "edges": [options.source, options.target, options.time, *options.edge_features],
        "nodes": [options.id, options.graph, *features, *(labels if options.graphs is None else ())],
        "graphs": [options.smiles, *labels],
        "features": list(options.feature_columns),
    }
    return Expected(role, [name for name in named[role] if name], options.header if role == "edges" else None)


def read_out(found: Mapping[Table, Mapping[str, str]], edges: Table | None = None) -> list[str]:
    """A line for each table, and one for each role that its columns were given."""
    notes = []
    for table, role_of in found.items():
        by_role: dict[str, list[str]] = {}
        for column in table.columns:
            unused = "ignored (see --edge-features)" if table is edges else "ignored"
            by_role.setdefault(role_of.get(column, unused), []).append(column)
        notes.append("; ".join([f"{Path(table.name).name}: {len(table):,} rows", *table.notes]))
        notes += [f"  {listed(columns, 12)}: {role}" for role, columns in by_role.items()]
    return notes


class TableReader:
    """Nodes and graphs are numbered in the order of their ids, so that the order of rows changes nothing.

    With `lenient`, for a saved model, only the features that the options name are read, and the columns that held
    its ids in training may have other names now.
    """

    def __init__(self, options: Options, folder: Path, lenient: bool = False) -> None:
        self.options, self.lenient, opener = options, lenient, opener_for(options, folder)
        self.nodes, self.graphs, self.long = (
            None if (given := getattr(options, role)) is None else opener.table(given, expected(role, options))
            for role in ("nodes", "graphs", "features")
        )
        edges, own_nodes = opener.graph(options.edges, expected("edges", options), self.nodes, options.directed)
        self.id = None  # the nodes' id column, if it is known before the edges are read
        if self.nodes is None and own_nodes is not None:
            self.nodes, self.id = own_nodes, "id" if options.id is None or lenient else None
        if self.nodes is not None and (name := self._named(self.nodes, "id")) and self.id is None:
            self.id = self.nodes.column(name, "the id")
        self.share = None if self.nodes is None else roles.node_share(self.nodes, self.id)
        self.task = options.task or ("graph" if options.graphs is not None or options.graph else "node")
        if options.is_for_links:
            self.task = "link"
        for table in (self.nodes, self.graphs):
            if table is not None and not len(table):
                raise InputError(f"{table.name}: has no rows")
        if self.nodes is None and self.task == "graph":
            raise InputError("a graph task needs --nodes, with a column that names each node's graph")
        self.edges = roles.with_cytoscape_ends(roles.settle_header(edges, self.share, (options.source, options.target)))
        self.roles: dict[Table, dict[str, str]] = {
            table: {} for table in (self.nodes, self.edges, self.long, self.graphs) if table is not None
        }
        self.reading: dict[str, Any] = {}
        self.graph: str | None = None  # the column that names a node's graph

    def read(self) -> Dataset:
        fields = self._read_graphs() if self.task == "graph" else {}
        ends = self._choose_ends()
        fields |= self._read_ids(ends)
        edges = self._read_edges(ends)
        if self.graph:
            crossing = self.graph_of_node[edges[0]] != self.graph_of_node[edges[1]]
            self.edges.refuse(crossing, ends[1], "lies in another graph than the edge's source")
        name, unknown = Path(self.edges.name).name.partition(".")[0], np.full(len(fields["listed"]), -1)
        data = Dataset(name, self.task, edges, Features.constant(len(self.order)), unknown, [], **fields)
        data = replace(self._read_labels(data), given_links=self._read_link_split(edges))
        data = replace(data, features=self._read_features() or data.features, edge_features=self._read_edge_features())
        found = {} if self.nodes is None else dict(self.roles[self.nodes])
        found |= {OF_EDGES + column: role for column, role in self.roles[self.edges].items()}
        for kind in ("numeric", "categorical"):
            self.reading[kind] = [column for column, role in found.items() if role.startswith(kind)]
        self._warn_of_two_kinds(ends, edges)
        return replace(data, reading={"task": self.task, **self.reading}, notes=read_out(self.roles, self.edges))

    def _named(self, table: Table, option: str) -> str | None:
        """The column that an option names, unless it is only a saved model's memory, and absent here."""
        name = getattr(self.options, option)
        return None if self.lenient and self.options.is_recalled(option) and not table.has(name) else name

    def _assign(self, table: Table, column: str, role: str) -> None:
        """A column that was found by its position is not kept in `reading`: another file may have it elsewhere."""
        self.roles[table][column] = role
        if column not in table.unnamed or getattr(self.options, role):
            self.reading[role] = column

    def _reserved(self, table: Table) -> list[str | None]:
        """The columns that the options give another role than the id."""
        o = self.options
        named = [*table.several(o.label or ()), *table.several(o.split or ()), *o.numeric, *o.categorical]
        return [table.column(name, "") for name in named if table.has(name)]

    def _read_graphs(self) -> dict[str, Any]:
        assert self.nodes is not None
        nodes, graphs = self.nodes, self.graphs
        name = self._named(nodes, "graph") or next(filter(nodes.has, ("graph", "graph_id")), None)
        if name is None and graphs is not None:
            free = [x for x in graphs.columns if x not in (*self._reserved(graphs), *roles.row_indices(graphs))]
            name = next(filter(nodes.has, [*free[:1], *filter(names.is_like_an_id, free)]), None)
        self.graph = self.reading["graph"] = nodes.column(name or "graph", "the node's graph (--graph)")
        self.roles[nodes][self.graph] = "graph id"
        members = nodes.merged(self.graph)
        nodes.refuse((members.values == "")[members.codes], self.graph, "is blank, but every node needs a graph")
        text, given = members.values, nodes.as_given(self.graph)[np.unique(members.codes, return_index=True)[1]]
        if graphs is not None:
            wanted = nodes.keys(members.values)
            is_named = graphs.has(self.graph) and graphs.keys(graphs[self.graph].values).isin(wanted).any()
            own = self.graph if is_named else roles.choose_id(graphs, wanted, self._reserved(graphs), graphs=True)
            self.roles[graphs][own] = "graph id"
            text, given = graphs.merged(own).cells, graphs.as_given(own)
            graphs.refuse(text == "", own, "is blank, but every row needs an id")
            graphs.refuse(graphs.keys(text).duplicated(), own, "is a repeated id")
            absent = ~wanted.isin(graphs.keys(text))
            nodes.refuse(absent[members.codes], self.graph, f"is not a graph of {graphs.name}")
            graphs.refuse(~graphs.keys(text).isin(wanted), own, f"has no node in {nodes.name}")
        self.graph_order = np.argsort(text)
        self.graph_keys = nodes.keys(text[self.graph_order])
        return {"graph_ids": given[self.graph_order], "listed": np.argsort(self.graph_order)}

    def _choose_ends(self) -> tuple[str, str]:
        given = [self._named(self.edges, role) for role in ("source", "target")]
        if self.lenient and None in given:  # half of a remembered pair says nothing
            given = [None if self.options.is_recalled(x) else getattr(self.options, x) for x in ("source", "target")]
        features = [self.edges.column(x, "an edge feature") for x in self.options.edge_features]
        taken = [self.graph, self._link_split_column(), *features]
        ends = roles.choose_ends(self.edges, given[0], given[1], self.share, taken)
        for role, column in zip(("source", "target"), ends, strict=True):
            self._assign(self.edges, column, role)
        return ends

    def _read_ids(self, ends: tuple[str, str]) -> dict[str, Any]:
        if self.nodes is None:
            text, given = self._ids_without_nodes(ends)
            self.ids, self.order = self.edges.keys(text), np.argsort(text)
            self.keys = pd.Index(self.order)
            warn_of_odd_ids(self.edges.name, text.tolist())
            return {"listed": np.argsort(self.order), "node_ids": given[self.order]}
        nodes = self.nodes
        if self.id is None:
            wanted = nodes.keys(pd.unique(np.concatenate([self.edges[end].values for end in ends])))
            within = self.graph if self.edges.has(self.graph) else None
            self.id = roles.choose_id(nodes, wanted, [self.graph, *self._reserved(nodes)], within=within)
        self._assign(nodes, self.id, "id")
        cells = nodes.merged(self.id)
        nodes.refuse((cells.values == "")[cells.codes], self.id, "is blank, but every row needs an id")
        self.ids = nodes.keys(cells.values)
        keys, advice = self._keys(nodes, self.id), ""
        if self.graph:
            advice = f"if ids restart in each graph, give the edges a column {self.graph!r} too"
        nodes.refuse(pd.Index(keys).duplicated(), self.id, "is a repeated id", advice)
        self.order = np.argsort(np.argsort(np.argsort(cells.values))[cells.codes], kind="stable")
        fields = {"listed": np.argsort(self.order)}
        if self.graph:
            graph = positions(nodes, self.graph, self.graph_keys)
            self.order = self.order[np.argsort(graph[self.order], kind="stable")]
            self.graph_of_node = graph[self.order]
            fields = {"node_ptr": np.concatenate([[0], np.bincount(graph).cumsum()])}
        self.keys = pd.Index(keys[self.order])
        warn_of_odd_ids(nodes.name, cells.values.tolist())
        return {**fields, "node_ids": nodes.as_given(self.id)[self.order]}

    def _ids_without_nodes(self, ends: tuple[str, str]) -> tuple[np.ndarray, np.ndarray]:
        """All that the edges and the long-form features name, in order of appearance: as text, and as given."""
        columns = [self.edges[end] for end in ends]
        places = [2 * np.arange(len(self.edges)) + side for side in (0, 1)]
        if self.long is not None:
            columns.append(self.long[self._long_columns()[0]])
            places.append(2 * len(self.edges) + np.arange(len(self.long)))
        rows = [np.flatnonzero(~pd.Index(column.codes).duplicated()) for column in columns]
        order = np.argsort(np.concatenate([place[first] for place, first in zip(places, rows, strict=True)]))
        typed = [x.values[x.codes[first]] for x, first in zip(columns, rows, strict=True)]
        cells = Column.of(np.concatenate(typed)[order])
        cells = cells if self.edges.as_typed else cells.merged()
        text = given = cells.values
        stored = [x.stored.to_numpy()[first] for x, first in zip(columns, rows, strict=True) if x.stored is not None]
        if len(stored) == len(columns) and len({x.dtype for x in stored}) == 1:
            given = np.concatenate(stored)[order][~pd.Index(cells.codes).duplicated()]
        if not any(text):
            raise InputError(f"{self.edges.name}: lists no edges")
        return text[text != ""], given[text != ""]

    def _keys(self, table: Table, column: str) -> np.ndarray:
        """A number for each row's node, negative for an unknown id. If the edges name their graph, ids may restart."""
        keys = positions(table, column, self.ids)
        if not self.edges.has(self.graph):
            return keys
        graph = table.column(str(self.graph), "the graph")
        self.roles[table][graph] = "graph id"
        return np.where(keys < 0, -1, positions(table, graph, self.graph_keys) * len(self.ids) + keys)

    def _nodes_in(self, table: Table, column: str) -> np.ndarray:
        found = self.keys.get_indexer(pd.Index(self._keys(table, column))).astype(np.int64)
        if self.nodes is None:
            table.refuse(found < 0, column, "is blank, but must name a node")
        else:
            advice = f"its ids were read from the column {self.id!r} (see --id, --source and --target)"
            table.refuse(found < 0, column, f"is not a node of {self.nodes.name}", advice)
        return found

    def _read_edges(self, ends: tuple[str, str]) -> np.ndarray:
        return np.stack([self._nodes_in(self.edges, column) for column in ends])

    def _link_split_column(self) -> str | None:
        o = self.options
        if o.time:
            return self.edges.column(o.time, "the time")
        if self.task != "link" or not o.split or (o.names_a_split and not self.edges.has(o.split)):
            return None
        return self.edges.column(o.split, "the split")

    def _read_link_split(self, edges: np.ndarray) -> GivenLinks | None:
        column = self._link_split_column()
        if column is None:
            return None
        if self.options.time:
            self.roles[self.edges][column] = "time, by which the links are split"
            return GivenLinks(edges, time=times(self.edges, column))
        self.roles[self.edges][column] = "split"
        part = read_parts(self.edges, column)
        return GivenLinks(edges[:, part >= 0], part[part >= 0])

    def _read_labels(self, data: Dataset) -> Dataset:
        if not self.options.label:
            return data
        table, rows = (self.graphs, self.graph_order) if self.task == "graph" else (self.nodes, self.order)
        if table is None:
            raise InputError(f"--label needs the table that holds it: --{self.task}s")
        data = with_labels(data, table, rows, self.options, self.roles[table])
        return with_split_columns(data, table, rows, self.options, self.roles[table])

    def _read_features(self) -> Features | None:
        o, nodes, parts = self.options, self.nodes, []
        if nodes is not None:
            named = [nodes.column(x, "a feature") for x in (*o.numeric, *o.categorical) if not x.startswith(OF_EDGES)]
            indices = [x for x in roles.row_indices(nodes) if x not in named and (x in nodes.unnamed or not o.id)]
            unwanted = {*self.roles[nodes], *indices, *(nodes.column(name, "--ignore") for name in o.ignore)}
            columns = named if self.lenient else [x for x in nodes.columns if x not in unwanted]
            found = read_features(nodes, columns, o.numeric, o.categorical, self.roles[nodes])
            parts = [self._of_nodes(part) for part in found]
        if self.long is not None:
            table, (node, feature, *value) = self.long, self._long_columns()
            if table.header != "certain" and table.keys([table.titles[table.columns.index(node)]])[0] in self.ids:
                raise InputError(
                    f"{table.name}, line {table.header_line}: the first row is data; add a header above it"
                )
            rows = self._nodes_in(table, node)
            parts.append(read_long(table, rows, len(self.order), feature, next(iter(value), None), self.roles[table]))
        return Features.join(parts) if parts else None

    def _of_nodes(self, features: Features) -> Features:
        """From the rows of the nodes' table to the nodes."""
        return features.rows(self.order)

    def _long_columns(self) -> list[str]:
        assert self.long is not None
        table, named = self.long, self.options.feature_columns
        free = [x for x in table.columns if x != self.graph and x not in roles.row_indices(table)]
        is_recalled = self.lenient and self.options.is_recalled("feature_columns")
        if is_recalled and not all(map(table.has, named)):
            named = ()
        titled = [next((x for x in free if x.startswith(kind)), None) for kind in _LONG_FORM]
        if None not in titled:
            free = [x for x in free if x in titled]
        if not 2 <= len(named or free) <= 3:
            raise InputError(
                f"{table.name}: has {len(free)} named columns, but long-form features are node, feature and "
                "optionally value. Name those in --feature-columns, or put wide features in the nodes' table"
            )
        kinds = _LONG_FORM[: len(named or free)]
        if named:
            columns = [table.column(name, kind) for name, kind in zip(named, kinds, strict=True)]
        else:  # headers such as node_id, feature_id and value say which is which, in any order
            titled = titled[: len(kinds)]
            others = (x for x in free if x not in titled)
            columns = [column or next(others) for column in titled]
        self.roles[table].update(zip(columns, kinds, strict=True))
        self.reading["feature_columns"] = columns
        return columns

    def _read_edge_features(self) -> Features | None:
        o = self.options
        columns = self.reading["edge_features"] = [self.edges.column(x, "an edge feature") for x in o.edge_features]
        numeric, categorical = (
            [self.edges.column(x.removeprefix(OF_EDGES), "an edge feature") for x in named if x.startswith(OF_EDGES)]
            for named in (o.numeric, o.categorical)
        )
        parts = read_features(self.edges, columns, numeric, categorical, self.roles[self.edges])
        return Features.join(parts) if parts else None

    def _warn_of_two_kinds(self, ends: tuple[str, str], edges: np.ndarray) -> None:
        if self.options.bipartite:
            return
        if names.are_two_kinds(*ends) and len(shared := np.intersect1d(*edges)):
            advice = "pass --bipartite" if self.task == "link" else "give each kind's ids a prefix"
            warn(
                f"{self.edges.name}: {ends[0]!r} and {ends[1]!r} look like two kinds of node, but {len(shared):,} ids "
                f"stand in both, and each was read as one node. If they are two, {advice}"
            )
        elif self.task == "link" and not self.lenient:
            warn_of_two_sides(self.edges.name, edges)


def positions(table: Table, column: str, keys: pd.Index) -> np.ndarray:
    """Where each row's id stands in `keys`; -1 if it does not."""
    cells = table[column]
    return keys.get_indexer(table.keys(cells.values)).astype(np.int64)[cells.codes]
