"""From tables to their schema: the role of each column, by the options, else by its name and its cells."""

from pathlib import Path

import numpy as np
import pandas as pd

from egt_dgl.datasets.io import names, roles
from egt_dgl.datasets.io.features import infer_features
from egt_dgl.datasets.io.formats.layout import Request
from egt_dgl.datasets.io.options import OF_EDGES, ReadOptions
from egt_dgl.datasets.io.registry import open_graph, open_table, split_file
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import Role, Schema, TableSchema
from egt_dgl.errors import InputError

_LONG_FORM: tuple[Role, ...] = ("node", "feature", "value")
_SIDE_COLUMNS = ("side", "bipartite")  # the second is NetworkX's


def open_tables(options: ReadOptions, folder: Path) -> dict[str, Table]:
    """Each table by its option. That of the edges has its header settled, for which the nodes are the evidence."""
    tables = {}
    for role in ("nodes", "graphs", "features"):
        if (given := getattr(options, role)) is not None:
            tables[role] = table = open_table(given, Request(role, options), folder)
            if role != "features" and not len(table):
                raise InputError(f"{table.name}: has no rows")
    if options.edge_input is not None:
        edges, nodes = open_graph(options.edge_input, Request("edges", options, tables.get("nodes")), folder)
        if nodes is not None and not len(tables.setdefault("nodes", nodes)):
            raise InputError(f"{nodes.name}: has no rows")
        edges = roles.settle_header(edges, _node_share(tables, options), (options.source, options.target))
        tables["edges"] = roles.with_cytoscape_ends(edges)
    return {role: tables[role] for role in ("nodes", "edges", "features", "graphs") if role in tables}


def infer_schema(tables: dict[str, Table], options: ReadOptions) -> Schema:
    inference = _Inference(tables, options)
    if "edges" in tables:
        inference.infer_network()
    else:
        inference.infer_molecules()
    return inference.schema


def _known_id(nodes: Table, options: ReadOptions) -> str | None:
    name = nodes.id_column if nodes.id_column and "id" not in options.given else options.column_name("id", nodes)
    return nodes.column(name, "the id") if name else None


def _node_share(tables: dict[str, Table], options: ReadOptions) -> roles.NodeShare | None:
    return roles.node_share(tables["nodes"], _known_id(tables["nodes"], options)) if "nodes" in tables else None


class _Inference:
    """Each step gives some columns their roles; later steps choose among the columns that are left."""

    def __init__(self, tables: dict[str, Table], options: ReadOptions) -> None:
        self.tables, self.options = tables, options
        self.of = {role: TableSchema(Path(x.name).name, len(x), x.columns, x.notes) for role, x in tables.items()}
        task = options.wanted_task or ("graph" if options.graphs is not None or options.graph else "node")
        self.schema = Schema(task, self.of)
        self.graph: str | None = None  # the column that names a node's graph

    def infer_molecules(self) -> None:
        table, options = self.tables["graphs"], self.options
        purpose = "the molecules (--smiles); graphs that are not molecules need --edges and --nodes"
        smiles = self.schema.options["smiles"] = table.column(options.column_name("smiles", table) or "smiles", purpose)
        if name := options.column_name("id", table):
            ids = [table.column(name, "the id")]
        else:
            taken = [table.find(x) for x in (*table.several(options.label), options.smiles)]
            likely = [x for x in table.columns if names.is_like_an_id(x) and x not in taken]
            whole = [x for x in likely if len(table[x].values) == len(table) and all(table[x].values)]
            ids = sorted(whole, key=lambda x: not names.is_id(x)) or [smiles]
        self.of["graphs"].assign("id", ids[0])
        self.of["graphs"].assign("SMILES", smiles)
        if options.id:
            self.schema.options["id"] = ids[0]
        self._labels("graphs")

    def infer_network(self) -> None:
        task = self.schema.options["task"] = self.schema.task
        if self.options.bipartite:
            self.schema.options["bipartite"] = True
        if task == "graph":
            self._graphs()
        if self.options.time:
            self.of["edges"].assign("time", column := self.tables["edges"].column(self.options.time, "the time"))
            self.of["edges"].remarks[column] = "time, by which the links are split"
        elif task == "link" and self._is_split_in(self.tables["edges"]):
            self.of["edges"].assign("split", self.tables["edges"].column(str(self.options.split), "the split"))
        ends = self._ends()
        if "nodes" in self.tables:
            self._assign("nodes", "id", _known_id(self.tables["nodes"], self.options) or self._id(ends))
        for role, table in self.tables.items():
            if role in ("nodes", "features") and self.options.bipartite:
                self.of[role].assign("side", *list(filter(table.has, _SIDE_COLUMNS))[:1])
            if role in ("edges", "features") and self.tables["edges"].has(self.graph):
                self.of[role].assign("graph id", table.column(str(self.graph), "the graph"))
        self._labels("graphs" if task == "graph" else "nodes")
        if "features" in self.tables:
            self._long_form()
        self._features()

    def _assign(self, table: str, role: Role, column: str) -> None:
        """A column that was found by its position is not remembered: another file may have it elsewhere."""
        self.of[table].assign(role, column)
        if column not in self.tables[table].unnamed or getattr(self.options, role):
            self.schema.options[role] = column

    def _reserved(self, table: Table) -> list[str | None]:
        """The columns that the options give another role than the id."""
        o = self.options
        return [table.find(x) for x in (*table.several(o.label), *table.several(o.split), *o.numeric, *o.categorical)]

    def _is_split_in(self, table: Table) -> bool:
        """A column comes before a file or a kind of split of the same name."""
        is_elsewhere = split_file(self.options) or self.options.split_is("random", "public", "scaffold")
        return bool(self.options.split) and (table.has(self.options.split) or not is_elsewhere)

    def _graphs(self) -> None:
        nodes, graphs = self.tables.get("nodes"), self.tables.get("graphs")
        if nodes is None:
            raise InputError("a graph task needs --nodes, with a column that names each node's graph")
        name = self.options.column_name("graph", nodes) or next(filter(nodes.has, ("graph", "graph_id")), None)
        if name is None and graphs is not None:
            free = [x for x in graphs.columns if x not in (*self._reserved(graphs), *roles.row_indices(graphs))]
            name = next(filter(nodes.has, [*free[:1], *filter(names.is_like_an_id, free)]), None)
        self.graph = self.schema.options["graph"] = nodes.column(name or "graph", "the node's graph (--graph)")
        self.of["nodes"].assign("graph id", self.graph)
        if graphs is not None:
            wanted = nodes.ids(self.graph).unique()
            is_named = graphs.has(self.graph) and graphs.ids(self.graph).isin(wanted).any()
            own = self.graph if is_named else roles.choose_id(graphs, wanted, self._reserved(graphs), graphs=True)
            self.of["graphs"].assign("graph id", own)

    def _ends(self) -> tuple[str, str]:
        edges, options = self.tables["edges"], self.options
        source, target = (options.column_name(end, edges) for end in ("source", "target"))
        if source is None or target is None:  # half of a remembered pair says nothing
            source, target = (getattr(options, end) if end in options.given else None for end in ("source", "target"))
        user, item = names.user_and_item(edges.columns)
        is_settled = options.source or options.target or any(map(names.side, edges.columns))
        if options.bipartite and user and item and not is_settled:  # users are the sources, wherever they stand
            source, target = user, item
        features = self.schema.options["edge_features"] = [
            edges.column(x, "an edge feature") for x in options.edge_features
        ]
        taken = [self.graph, *self.of["edges"].having("time", "split"), *features]
        share = None if options.bipartite else _node_share(self.tables, options)  # a whole side may be unlisted
        source, target = roles.choose_ends(edges, source, target, share, taken)
        self._assign("edges", "source", source)
        self._assign("edges", "target", target)
        return source, target

    def _id(self, ends: tuple[str, str]) -> str:
        nodes, edges = self.tables["nodes"], self.tables["edges"]
        taken = [self.graph, *self._reserved(nodes)]
        if self.options.bipartite:
            if named := [end for end in ends if nodes.has(end) and end not in edges.unnamed]:
                return named[0]
            taken += _SIDE_COLUMNS
        wanted = nodes.keys(pd.unique(np.concatenate([edges[end].values for end in ends])))
        return roles.choose_id(nodes, wanted, taken, within=self.graph if edges.has(self.graph) else None)

    def _labels(self, role: str) -> None:
        if not self.options.label:
            return
        if role not in self.tables:
            raise InputError(f"--label needs the table that holds it: --{role}")
        table, schema = self.tables[role], self.of[role]
        for name in table.several(self.options.label):
            column = table.column(name, "the label")
            if others := [other for other, columns in schema.roles.items() if column in columns]:
                raise InputError(f"{table.name}: column {column!r} is both label and {others[-1]}; see --id")
            schema.assign("label", column)
        if self._is_split_in(table):
            schema.assign("split", *(table.column(x, "the split") for x in table.several(self.options.split)))

    def _long_form(self) -> None:
        table, named = self.tables["features"], self.options.feature_columns
        free = [x for x in table.columns if x != self.graph and x not in roles.row_indices(table)]
        if "feature_columns" not in self.options.given and not all(map(table.has, named)):
            named = ()
        titled = [next((x for x in free if x.startswith(kind)), None) for kind in _LONG_FORM]
        if None not in titled:
            free = [x for x in free if x in titled]
        if not 2 <= len(named or free) <= 3:
            raise InputError(
                f"{table.name}: has {len(free)} named columns, but long-form features are node, feature and "
                "optionally value. Name those in --feature-columns, or put wide features in the nodes' table"
            )
        # Headers such as node_id, feature_id and value say which is which, in any order.
        titled = titled[: len(named or free)]
        others = (x for x in free if x not in titled)
        for kind, name in zip(_LONG_FORM, named or [x or next(others) for x in titled], strict=False):
            self.of["features"].assign(kind, table.column(name, kind))
        self.schema.options["feature_columns"] = self.of["features"].having(*_LONG_FORM)

    def _features(self) -> None:
        o, edges, of_edges = self.options, self.tables["edges"], self.of["edges"]
        if (nodes := self.tables.get("nodes")) is not None:
            numeric, categorical = (
                [nodes.column(x, "a feature") for x in named if not x.startswith(OF_EDGES)]
                for named in (o.numeric, o.categorical)
            )
            columns = numeric + categorical
            indices = [x for x in roles.row_indices(nodes) if x not in columns and (x in nodes.unnamed or not o.id)]
            taken = self.of["nodes"].having(*self.of["nodes"].roles)
            unwanted = {*taken, *indices, *(nodes.column(name, "--ignore") for name in o.ignore)}
            if not o.only_named_features:
                columns = [x for x in nodes.columns if x not in unwanted]
            infer_features(nodes, self.of["nodes"], columns, set(numeric), set(categorical))
        numeric, categorical = (
            [edges.column(x.removeprefix(OF_EDGES), "an edge feature") for x in named if x.startswith(OF_EDGES)]
            for named in (o.numeric, o.categorical)
        )
        columns = [edges.column(x, "an edge feature") for x in o.edge_features]
        taken = [*of_edges.having(*of_edges.roles), *columns]
        of_edges.remarks |= {x: "ignored (see --edge-features)" for x in edges.columns if x not in taken}
        infer_features(edges, of_edges, columns, numeric, categorical)
        for kind in ("numeric", "categorical"):
            of_nodes = [] if nodes is None else self.of["nodes"].having(kind)
            self.schema.options[kind] = of_nodes + [OF_EDGES + x for x in of_edges.having(kind)]
