"""From tables to their schema: the role of each column, by the options, else by its name and its cells."""

from pathlib import Path
from typing import get_args

import numpy as np

from egt_dgl.datasets.io import feature_files, layouts, names, roles, rows
from egt_dgl.datasets.io.columns import in_parallel
from egt_dgl.datasets.io.features import infer_features
from egt_dgl.datasets.io.labels import infer_labels
from egt_dgl.datasets.io.options import OF_EDGES, TABLES, ReadOptions
from egt_dgl.datasets.io.parts import split_columns
from egt_dgl.datasets.io.registry import open_graph, open_table, split_file
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.sides import infer_bipartite
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import FeatureRole, Role, Schema, TableSchema
from egt_dgl.errors import InputError

_SIDE_COLUMNS = ("side", "bipartite")  # the second is NetworkX's
_FEATURE_ROLES: tuple[FeatureRole, ...] = get_args(FeatureRole)


def open_tables(options: ReadOptions, folder: Path) -> dict[str, Table]:
    """Each table by its option. That of the edges has a row for each, and its header settled."""
    tables = {}
    for role in ("nodes", "graphs", "features"):
        if (given := getattr(options, role)) is not None:
            tables[role] = open_table(given, Request(role, options), folder)
    if "nodes" in tables and roles.begins_with_a_node(tables["nodes"]):
        tables["nodes"] = tables["nodes"].without_header()
    request = Request("edges", options, tables.get("nodes"))
    if options.edge_input is not None:
        tables["edges"], nodes = open_graph(options.edge_input, request, folder)
        if nodes is not None:
            tables.setdefault("nodes", nodes)
    tables = {role: rows.without_extra_rows(tables[role], tables.values()) for role in TABLES if role in tables}
    for role in {"nodes", "graphs"} & {*tables}:
        if not len(tables[role]):
            raise InputError(f"{tables[role].name}: has no rows")
    if "edges" in tables:
        edges = layouts.as_edge_list(tables["edges"], request.layout)
        edges = roles.settle_header(edges, _node_share(tables), (options.source, options.target))
        tables["edges"] = roles.with_cytoscape_ends(edges)
    return tables


def infer_schema(tables: dict[str, Table], options: ReadOptions) -> Schema:
    """The tables are changed to fit it: a list of neighbours becomes several rows, and an unknown label blank."""
    inference = _Inference(tables, options)
    if "edges" in tables:
        inference.infer_network()
    else:
        inference.infer_molecules()
    for role, table in tables.items():
        found = inference.of[role]
        found.rows, found.columns, found.notes, found.formats = len(table), table.columns, table.notes, table.formats
    return inference.schema


def _known_id(nodes: Table) -> str | None:
    name = nodes.id_column if nodes.id_column and "id" not in nodes.options.given else nodes.named_by("id")
    return nodes.column(name, "the id") if name else None


def _node_share(tables: dict[str, Table]) -> roles.NodeShare | None:
    return roles.node_share(tables["nodes"], _known_id(tables["nodes"])) if "nodes" in tables else None


class _Inference:
    """Each step gives some columns their roles; later steps choose among the columns that are left."""

    def __init__(self, tables: dict[str, Table], options: ReadOptions) -> None:
        self.tables, self.options = tables, options
        self.of = {role: TableSchema(Path(x.name).name, 0, [], []) for role, x in tables.items()}
        task = options.wanted_task or ("graph" if options.graphs is not None or options.graph else "node")
        self.schema = Schema(task, self.of)
        self.bipartite = bool(options.bipartite)
        self.graph: str | None = None  # the column that names a node's graph

    def infer_molecules(self) -> None:
        table, options = self.tables["graphs"], self.options
        purpose = "the molecules (--smiles); graphs that are not molecules need --edges and --nodes"
        smiles = self.schema.options["smiles"] = table.column(table.named_by("smiles") or "smiles", purpose)
        if name := table.named_by("id"):
            ids = [table.column(name, "the id")]
        else:
            taken = [table.find(x) for x in (*table.several(options.label), options.smiles)]
            likely = [x for x in table.columns if names.is_like_an_id(x) and x not in taken]
            whole = [x for x in likely if len(table[x].distinct) == len(table) and not table[x].blank.any()]
            ids = sorted(whole, key=lambda x: not names.is_id(x)) or [smiles]
        self.of["graphs"].assign("id", ids[0])
        self.of["graphs"].assign("SMILES", smiles)
        if options.id:
            self.schema.options["id"] = ids[0]
        self._labels("graphs")

    def infer_network(self) -> None:
        options, task = self.options, self.schema.task
        self.schema.options["task"] = task
        if task == "graph":
            self._graphs()
        if task == "link":
            self._link_columns()
        ends = self._ends()
        if "nodes" in self.tables:
            self._assign("nodes", "id", _known_id(self.tables["nodes"]) or self._id(ends))
        self._edge_rows(*ends)
        self.schema.options["bipartite"] = self.bipartite = infer_bipartite(self.tables["edges"], *ends, task == "link")
        if "features" in self.tables:
            self.tables["features"] = feature_files.settle_form(self.tables, self.of, options)
        for role, table in self.tables.items():
            if role in ("nodes", "features") and self.bipartite:
                self.of[role].assign("side", *list(filter(table.has, _SIDE_COLUMNS))[:1])
            if role in ("edges", "features") and self.tables["edges"].has(self.graph):
                self.of[role].assign("graph id", table.column(str(self.graph), "the graph"))
        if task == "link":
            self._link_label()
        elif options.label:
            self._labels(role := "graphs" if task == "graph" else "nodes")
            infer_labels(self.tables[role], self.schema, role)
        if "features" in self.tables:
            self.schema.options["feature_columns"] = feature_files.infer_columns(
                self.tables["features"], self.of["features"], self.graph
            )
        self._features()
        layout = {x.layout for x in self.tables.values()} - {None, "edges"} | {*options.layout} & {"long", "edges"}
        self.schema.options["layout"] = sorted(map(str, layout))

    def _free(self, role: str) -> list[str]:
        taken = set(self.of[role].having(*self.of[role].roles))
        return [x for x in self.tables[role].columns if x not in taken]

    def _link_columns(self) -> None:
        edges, schema, options = self.tables["edges"], self.of["edges"], self.options
        if options.time:
            schema.assign("time", column := edges.column(options.time, "the time"))
            schema.remarks[column] = "time, by which the links are split"
        elif self._is_split_in(edges):
            schema.assign("split", *(edges.column(x, "the split") for x in edges.several(options.split)))
        if options.label and not isinstance(options.label, str):
            raise InputError("for links, --label names the one column of the edges that tells links from non-links")
        if options.label and (name := edges.named_by("label")):
            schema.assign("label", edges.column(name, "telling links from non-links (--label, with --task link)"))

    def _link_label(self) -> None:
        edges, schema = self.tables["edges"], self.of["edges"]
        if not schema.having("label") and not self.options.all_links and not edges.layout:
            features = {edges.find(x) for x in self.options.edge_features}
            free = [x for x in self._free("edges") if x not in features]
            schema.assign("label", *filter(None, [rows.link_label(edges, free)]))
        if column := schema.first("label"):
            self.schema.labels, self.schema.options["label"] = "links", column

    def _edge_rows(self, source: str, target: str) -> None:
        """Lists in a cell become rows, and missing ends blank."""
        edges, nodes = self.tables["edges"], self.tables.get("nodes")
        in_parallel(lambda end: edges[end].codes, (source, target), len(edges))
        listed = None if nodes is None else nodes.ids(self.of["nodes"].having("id")[0])
        if edges.layout not in ("matrix", "edges"):
            for column, other in ((target, source), (source, target)):
                edges = layouts.with_cells_split(edges, column, other, listed)
        self.tables["edges"] = rows.without_missing_ends(edges, (source, target), listed)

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
        name = nodes.named_by("graph") or next(filter(nodes.has, ("graph", "graph_id")), None)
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
        source, target = (edges.named_by(end) for end in ("source", "target"))
        if source is None or target is None:  # half of a remembered pair says nothing
            source, target = (getattr(options, end) if end in options.given else None for end in ("source", "target"))
        user, item = names.user_and_item(edges.columns)
        is_settled = options.source or options.target or any(map(names.side, edges.columns))
        is_about_links = options.bipartite or (options.bipartite is None and options.is_for_links)
        if is_about_links and user and item and not is_settled:  # users are the sources, wherever they stand
            source, target, self.bipartite = user, item, True
        features = self.schema.options["edge_features"] = [
            edges.column(x, "an edge feature") for x in options.edge_features
        ]
        if edges.layout == "matrix" and not features and not options.only_named_features:
            weights = edges["weight"].plain_numbers()
            features += ["weight"] * (weights is not None and len(np.unique(weights[~np.isnan(weights)])) > 1)
        taken = [self.graph, *self.of["edges"].having("time", "split", "label"), *features]
        share = None if self.bipartite else _node_share(self.tables)  # a whole side may be unlisted
        source, target = roles.choose_ends(edges, source, target, share, taken)
        self._assign("edges", "source", source)
        self._assign("edges", "target", target)
        return source, target

    def _id(self, ends: tuple[str, str]) -> str:
        nodes, edges = self.tables["nodes"], self.tables["edges"]
        taken = [self.graph, *self._reserved(nodes)]
        if self.bipartite or edges.has_two_sides:
            if named := [end for end in ends if nodes.has(end) and end not in edges.unnamed]:
                return named[0]
            taken += _SIDE_COLUMNS
        wanted = edges.ids(ends[0]).append(edges.ids(ends[1])).unique()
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
        elif not self.options.split and (own := self._own_split(role)):
            schema.assign("split", *own)
            schema.remarks |= dict.fromkeys(own, "split (--split random ignores it)")

    def _own_split(self, role: str) -> list[str]:
        table, o = self.tables[role], self.options
        named = {table.find(x) for x in (*o.numeric, *o.categorical, *o.text, *o.ignore)}
        return [] if o.plain_columns else split_columns(table, [x for x in self._free(role) if x not in named])

    def _named_features(self, role: str) -> dict[str, FeatureRole]:
        """The columns of the nodes or the edges that the options give a feature's role."""
        return {
            self.tables[role].column(name.removeprefix(OF_EDGES), "a feature"): kind
            for kind in reversed(_FEATURE_ROLES)
            for name in getattr(self.options, kind)
            if name.startswith(OF_EDGES) == (role == "edges")
        }

    def _features(self) -> None:
        o, edges, of_edges = self.options, self.tables["edges"], self.of["edges"]
        if (nodes := self.tables.get("nodes")) is not None:
            named = self._named_features("nodes")
            indices = [x for x in roles.row_indices(nodes) if x not in named and (x in nodes.unnamed or not o.id)]
            unwanted = {*(indices if any(nodes.titles) else ()), *(nodes.column(name, "--ignore") for name in o.ignore)}
            if not o.only_named_features:
                splits = self._own_split("nodes")
                self.of["nodes"].remarks |= dict.fromkeys(splits, "left out, being a split")
                unwanted.update(splits)
            columns = named if o.only_named_features else [x for x in self._free("nodes") if x not in unwanted]
            infer_features(nodes, self.of["nodes"], columns, named)
        columns = self.schema.options["edge_features"]
        of_edges.remarks |= {x: "ignored (see --edge-features)" for x in self._free("edges") if x not in columns}
        infer_features(edges, of_edges, columns, self._named_features("edges"))
        for kind in _FEATURE_ROLES:
            of_nodes = [] if nodes is None else self.of["nodes"].having(kind)
            self.schema.options[kind] = of_nodes + [OF_EDGES + x for x in of_edges.having(kind)]
