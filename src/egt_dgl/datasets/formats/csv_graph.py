"""A user's CSV tables of edges, nodes, long-form features and graphs, joined by their ids."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset, Features
from egt_dgl.datasets.formats.columns import MAX_FEATURES, near_twins, numbers, read_features, read_labels, read_split
from egt_dgl.datasets.formats.table import Table
from egt_dgl.errors import InputError

if TYPE_CHECKING:
    from egt_dgl.datasets.sources import Source


OF_EDGES = "edges:"
"""Before a name in `numeric` or `categorical`, marks a column of the edges."""


class TableReader:
    """Nodes and graphs are numbered in the order of their ids, so that the order of rows changes nothing.

    With `lenient`, for a saved model, a column that `source` names to find ids by may be absent:
    its default position is then taken.
    """

    def __init__(self, source: "Source", folder: Path, lenient: bool = False) -> None:
        self.source, self.lenient = source, lenient
        self.nodes, self.graphs, self.long = (
            Table(folder / path) if path else None for path in (source.nodes, source.graphs, source.features)
        )
        self.edges = Table(folder / str(source.edges), header=source.header is not False)
        self.task = source.task or ("graph" if source.graphs or source.graph else "node")
        self.roles: dict[Table, dict[str, str]] = {
            t: {} for t in (self.nodes, self.edges, self.long, self.graphs) if t is not None
        }
        self.reading: dict[str, Any] = {}
        self.graph: str | None = None  # the column that names a node's graph
        for table in (self.nodes, self.graphs):
            if table is not None and not len(table):
                raise InputError(f"{table.path}: has a header but no rows")
        if self.nodes is None and self.task == "graph":
            raise InputError("a graph task needs --nodes, with a column that names each node's graph")

    def read(self) -> Dataset:
        fields = self._read_graphs() if self.task == "graph" else {}
        fields |= self._read_ids(fields.get("graph_ids"))
        edges = np.stack([self._nodes_in(self.edges, column) for column in self._ends(self.ids)])
        if self.graph:
            crossing = self.graph_of_node[edges[0]] != self.graph_of_node[edges[1]]
            self.edges.refuse(crossing, self.reading["target"], "lies in another graph than the edge's source")
        name, unknown = self.edges.path.name.partition(".")[0], np.full(len(fields["listed"]), -1)
        data = self._read_labels(
            Dataset(name, self.task, edges, Features.constant(len(self.keys)), unknown, [], **fields)
        )
        data = replace(data, features=self._read_features() or data.features, edge_features=self._read_edge_features())
        roles = {} if self.nodes is None else dict(self.roles[self.nodes])
        roles |= {OF_EDGES + column: role for column, role in self.roles[self.edges].items()}
        for kind in ("numeric", "categorical"):
            self.reading[kind] = [column for column, role in roles.items() if role.startswith(kind)]
        return replace(data, reading={"task": self.task, **self.reading}, notes=self._notes())

    def _pick(self, table: Table, name: str | None, role: str, *taken: str | None) -> str:
        column = table.pick(None if self.lenient and not table.has(name) else name, role, taken)
        self.roles[table][column] = role
        return column

    def _id_column(self, table: Table, name: str | None, role: str, *taken: str | None) -> str:
        # Before a column called id, an unnamed one is the row index that pandas and R write.
        index = table.unnamed if any(map(table.has, ("id", "node", "node_id", "graph_id"))) else []
        column = self._pick(table, name, role, *taken, *index)
        table.refuse(table[column] == "", column, "is blank, but every row needs an id")
        return column

    def _read_graphs(self) -> dict[str, Any]:
        assert self.nodes is not None
        name = self.source.graph
        if self.graphs is not None:
            own = self._id_column(self.graphs, name if self.graphs.has(name) else None, "graph id")
            self.graphs.refuse(pd.Index(self.graphs[own]).duplicated(), own, "is a repeated id")
            name = name or next(filter(self.nodes.has, ("graph", "graph_id")), own)
        self.graph = self.reading["graph"] = self.nodes.column(name or "graph", "the node's graph (--graph)")
        self.roles[self.nodes][self.graph] = "graph id"
        members = self.nodes[self.graph]
        self.nodes.refuse(members == "", self.graph, "is blank, but every node needs a graph")
        ids = pd.unique(members)
        if self.graphs is not None:
            ids = self.graphs[own]
            self.nodes.refuse(~pd.Index(members).isin(ids), self.graph, f"is not a graph of {self.graphs.path}")
            self.graphs.refuse(~pd.Index(ids).isin(members), own, f"has no node in {self.nodes.path}")
        self.graph_order = np.argsort(ids)
        return {"graph_ids": ids[self.graph_order], "listed": np.argsort(self.graph_order)}

    def _read_ids(self, graph_ids: np.ndarray | None) -> dict[str, Any]:
        if self.nodes is None:
            ids = pd.unique(np.column_stack([self.edges[column] for column in self._ends(None)]).ravel())
            if self.long is not None:
                ids = pd.unique(np.concatenate([ids, self.long[self._long_columns()[0]]]))
            keys = ids = ids[ids != ""]
            if not len(ids):
                raise InputError(f"{self.edges.path}: lists no edges")
        else:
            column = self.reading["id"] = self._id_column(self.nodes, self.source.id, "id", self.graph)
            keys, ids = self._keys(self.nodes, column), self.nodes[column]
            advice = f"; if ids restart in each graph, give the edges a column {self.graph!r} too" * bool(self.graph)
            self.nodes.refuse(pd.Index(keys).duplicated(), column, "is a repeated id" + advice)
        self.order = np.argsort(keys)
        fields = {"listed": np.argsort(self.order)}
        if graph_ids is not None and self.nodes is not None:
            graph = pd.Index(graph_ids).get_indexer(pd.Index(self.nodes[str(self.graph)]))
            self.order = self.order[np.argsort(graph[self.order], kind="stable")]
            self.graph_of_node = graph[self.order]
            fields = {"node_ptr": np.concatenate([[0], np.bincount(graph).cumsum()])}
        self.keys, self.ids = pd.Index(keys[self.order]), ids[self.order]
        return {**fields, "node_ids": self.ids}

    def _keys(self, table: Table, column: str) -> np.ndarray:
        """If the edges name their graph, ids need only be unique within one."""
        if not self.edges.has(self.graph):
            return table[column]
        graph = table.column(str(self.graph), "the graph")
        self.roles[table][graph] = "graph id"
        return table[graph] + "\x1f" + table[column]

    def _nodes_in(self, table: Table, column: str) -> np.ndarray:
        nodes = self.keys.get_indexer(pd.Index(self._keys(table, column)))
        table.refuse(nodes < 0, column, f"is not a node of {(self.edges if self.nodes is None else self.nodes).path}")
        return nodes.astype(np.int64)

    def _ends(self, ids: np.ndarray | None) -> tuple[str, str]:
        ends = _end_columns(self.edges, self.source, ids, self.graph, self.lenient)
        for role, column in zip(("source", "target"), ends, strict=True):
            self.reading[role], self.roles[self.edges][column] = column, role
        return ends

    def _read_labels(self, data: Dataset) -> Dataset:
        s = self.source
        table, order = (self.graphs, self.graph_order) if self.task == "graph" else (self.nodes, self.order)
        if self.task == "link" and (s.label or s.split):
            raise InputError("link prediction takes neither --label nor --split: it holds out edges itself")
        if not s.label:
            return data
        if table is None:
            raise InputError(f"--label needs the table that holds it: --{self.task}s")
        column = table.column(s.label, "the label")
        if column in self.roles[table]:
            raise InputError(f"{table.path}: column {column!r} is both label and {self.roles[table][column]}; see --id")
        data = replace(data, **read_labels(table, column, s.regression))
        kind = "to regress on" if data.objective == "regression" else f"of {len(data.label_names)} classes"
        kind += near_twins(data.label_names)
        self.roles[table][column] = f"label {kind}, {np.count_nonzero(~data.labelled):,} blank"
        if s.split:
            column = table.column(s.split, "the split")
            data, self.roles[table][column] = (
                replace(data, split=read_split(table, column, data.labelled, order)),
                "split",
            )
        return replace(data, labels=data.labels[order])

    def _read_features(self) -> Features | None:
        s, parts = self.source, []
        if self.nodes is not None:
            named = [x for x in (*s.numeric, *s.categorical) if not x.startswith(OF_EDGES)]
            wanted = [self.nodes.column(name, "a feature") for name in named]
            unwanted = [*self.nodes.unnamed, *(self.nodes.column(name, "--ignore") for name in s.ignore)]
            free = [x for x in self.nodes.columns if x not in self.roles[self.nodes] and x not in unwanted]
            found = read_features(
                self.nodes, wanted if self.lenient else free, s.numeric, s.categorical, self.roles[self.nodes]
            )
            parts = [part.rows(self.order) for part in found]
        if self.long is not None:
            parts.append(self._read_long(self.long))
        return Features.join(parts) if parts else None

    def _long_columns(self) -> list[str]:
        assert self.long is not None
        table, columns = self.long, list[str]()
        free = [x for x in table.columns if x != self.graph and x not in table.unnamed]
        roles = ("node", "feature", "value")[: len(self.source.feature_columns or free)]
        if len(roles) < 2 or len(self.source.feature_columns or free) > 3:
            raise InputError(
                f"{table.path}: has {len(free)} named columns, but long-form features are node, feature and "
                "optionally value. Name those in --feature-columns, or put wide features in the nodes' table"
            )
        # Headers such as node_id, feature_id and value say which is which, in any order.
        titled = [next((x for x in free if x.startswith(role)), None) for role in roles]
        for name, role in zip(self.source.feature_columns or titled, roles, strict=True):
            later = titled[len(columns) + 1 :]
            columns.append(self._pick(table, name, role, self.graph, *table.unnamed, *columns, *later))
        self.reading["feature_columns"] = columns
        return columns

    def _read_long(self, table: Table) -> Features:
        node, feature, *value = self._long_columns()
        if table.titles[table.columns.index(node)] in set(self.ids):
            raise InputError(f"{table.path}, line {table.header_line}: the first row is data; add a header above it")
        rows, (columns, names) = self._nodes_in(table, node), pd.factorize(table[feature], sort=True)
        table.refuse(table[feature] == "", feature, "is blank, but every row needs a feature")
        values = numbers(table, value[0]) if value else np.ones(len(table))
        table.refuse(np.isnan(values), (value or [node])[0], "is not a number; leave out the rows of absent features")
        entries = pd.DataFrame({"row": rows, "column": columns, "value": values})
        repeated = entries.duplicated().to_numpy()
        clash = entries.duplicated(["row", "column"]).to_numpy() & ~repeated
        table.refuse(clash, feature, "was given another value for this node earlier")
        if not 0 < len(names) <= MAX_FEATURES:
            raise InputError(f"{table.path}: names {len(names):,} features; it may name 1 to {MAX_FEATURES:,}")
        self.roles[table][feature] = f"feature, {len(names):,} values, {repeated.sum():,} repeated rows removed"
        entries = entries[~repeated]
        matrix = sparse.csr_matrix(
            (entries["value"], (entries["row"], entries["column"])), (len(self.keys), len(names)), np.float32
        )
        return Features(matrix, [f"feature:{name}" for name in names], numeric=0)

    def _read_edge_features(self) -> Features | None:
        s = self.source
        columns = self.reading["edge_features"] = [self.edges.column(x, "an edge feature") for x in s.edge_features]
        numeric, categorical = (
            [self.edges.column(x.removeprefix(OF_EDGES), "an edge feature") for x in names if x.startswith(OF_EDGES)]
            for names in (s.numeric, s.categorical)
        )
        parts = read_features(self.edges, columns, numeric, categorical, self.roles[self.edges])
        return Features.join(parts) if parts else None

    def _notes(self) -> list[str]:
        notes = []
        for table, roles in self.roles.items():
            by_role: dict[str, list[str]] = {}
            for column in table.columns:
                unused = "ignored" + " (see --edge-features)" * (table is self.edges)
                by_role.setdefault(roles.get(column, unused), []).append(column)
            notes.append(f"{table.path.name}: {len(table):,} rows")
            for role, columns in by_role.items():
                notes.append(
                    f"  {', '.join(columns[:12])}{f' and {len(columns) - 12:,} more' * (len(columns) > 12)}: {role}"
                )
        return notes


def _end_columns(
    table: Table, s: "Source", ids: np.ndarray | None, graph: str | None, lenient: bool
) -> tuple[str, str]:
    """The source and target columns of a table of edges between `ids`, or between whatever it names."""
    names = [name if table.has(name) or not lenient else None for name in (s.source, s.target)]
    row_index = table.unnamed if len(table.columns) - len(table.unnamed) >= 2 else []
    taken = [graph, *row_index, *(table.column(name, "an edge's end") for name in names if name)]
    if s.header is None and not all(names):
        known = set(table.cells.iloc[:, :2].to_numpy().ravel() if ids is None else ids)
        titles = [x for x, column in zip(table.titles, table.columns, strict=True) if column not in taken][:2]
        if any(title in known or title.isdecimal() for title in titles):
            raise InputError(
                f"{table.path}, line {table.header_line}: the first row ({', '.join(titles)}) may be an edge; "
                "pass --no-header if it is, or --header if it names the columns"
            )
    source = table.pick(names[0], "the source", taken)
    return source, table.pick(names[1], "the target", [*taken, source])


def read_pairs(path: Path, data: Dataset, source: "Source") -> np.ndarray:
    """`[2, pairs]` node indices, from a table like that of the edges."""
    table = Table(path, header=source.header is not False)
    ids = (np.arange(data.num_nodes) if data.node_ids is None else data.node_ids).astype(str).astype(object)
    pairs = []
    for column in _end_columns(table, source, ids, None, lenient=True):
        pairs.append(pd.Index(ids).get_indexer(pd.Index(table[column])))
        table.refuse(pairs[-1] < 0, column, "is not a node of the graph")
    return np.stack(pairs)
