"""The first step of reading turns files and DataFrames into tables, and matches the stated columns with theirs."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from egt_dgl.datasets.ambiguity import AmbiguousInput
from egt_dgl.datasets.io.formats.dialect import SEPARATORS
from egt_dgl.datasets.io.options import TABLES, TableInput
from egt_dgl.datasets.io.parse import headers, layouts, rows
from egt_dgl.datasets.io.parse.binding import bind_columns
from egt_dgl.datasets.io.parse.joining import join_files
from egt_dgl.datasets.io.registry import open_table
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import CellFormat, Schema, TableSchema, listed
from egt_dgl.errors import InputError

_ROLES = {
    "nodes": ("id", "label", "split", "time", "graph", "side"),
    "edges": ("source", "target", "relation", "label", "split", "time", "graph"),
    "features": ("id", "name", "value", "graph", "side"),
    "graphs": ("id", "label", "split", "time", "smiles"),
}
_KEPT = {*CellFormat.model_fields, "missing_ids", "encoding", "layout", "keep_all_rows"}


def read_table(
    name: str,
    given: TableInput,
    stated: TableSchema | None = None,
    trained: TableSchema | None = None,
    folder: Path = Path(),
) -> Table:
    """Parse one table that stands on its own.

    Args:
        name: The table's name, for messages and to choose a workbook's sheet.
        given: A path or a DataFrame, or a list of those.
        stated: What the user states of the table.
        trained: The table's schema in a saved model.
        folder: The folder at which relative paths start.

    Returns:
        The table. Its `schema` holds the dialect that was found, and the columns that were stated or trained on.
    """
    request = Request(name, stated or TableSchema(), trained)
    table = _Parser(folder, False).parse(given, request)[0]
    bind_columns(table, request.stated, trained)
    return table


def read_graph_tables(
    inputs: Mapping[str, TableInput], stated: Schema, trained: Schema | None, folder: Path
) -> dict[str, Table]:
    """Parse the tables of a graph, which help to decide each other's headers and closing totals.

    Args:
        inputs: The input of each of nodes, edges, features and graphs that is given.
        stated: What the user states.
        trained: The schema of a saved model.
        folder: The folder at which relative paths start.

    Returns:
        The tables by name. That of the edges has a row for each edge.
    """
    parser, tables = _Parser(folder, bool(stated.bipartite)), dict[str, Table]()
    of_model = {name: trained.tables.get(name, TableSchema()) if trained else None for name in TABLES}
    own = {name: stated.tables.get(name) or TableSchema() for name in TABLES}
    for name in (x for x in ("nodes", "graphs", "features", "edges") if x in inputs):
        request = Request(name, own[name], of_model[name], tables.get("nodes"), bool(stated.directed))
        tables[name], nodes = parser.parse(inputs[name], request, tables.values(), trim=name == "edges")
        if nodes is not None and "nodes" not in tables:
            tables["nodes"], nodes.schema = nodes, TableSchema(**own["nodes"].model_dump(include=_KEPT))
    for name, table in tables.items():
        if name != "edges":
            tables[name] = table = rows.without_extra_rows(table, tables.values())
        if name == "nodes" and "edges" in tables and headers.is_named_by_edges(table, tables["edges"]):
            tables[name] = table = table.without_header()
        if name == "features" and "edges" in tables:
            known = (
                headers.node_share(tables["nodes"], None) if "nodes" in tables else headers.end_share(tables["edges"])
            )
            tables[name] = table.without_header() if headers.features_begin_with_data(table, known) else table
        if name in ("nodes", "graphs") and not len(table):
            raise InputError(f"{table.name}: has no rows")
    if "nodes" in tables and "edges" in tables and stated.task == "node":
        _move_labels_to_edges(tables, own)
    for name in TABLES:
        if name in tables:
            bind_columns(tables[name], own[name], of_model[name])
            _check_roles(tables[name], name)
        elif named := [x for x, column in own[name].columns.items() if column.role or column.type]:
            role = own[name].role(named[0]) or "feature"
            raise InputError(f"the {role} {named[0]!r} needs the table that holds it: --{name}")
        elif trained and name in trained.tables and (trained.tables[name].features or name == "features"):
            raise InputError(f"the model was trained on features from --{name}; give that table too")
    return {name: tables[name] for name in TABLES if name in tables}


def _check_roles(table: Table, name: str) -> None:
    """Refuse a role that a table of this name cannot use, and several columns in a role that only one can have."""
    for role in dict.fromkeys(x.role for x in table.schema.columns.values() if x.role):
        if role not in ("feature", "ignore", *_ROLES[name]):
            raise InputError(f"{table.name}: the role {role} is not for a table of {name}; see {listed(_ROLES[name])}")
        if role not in ("feature", "ignore", "label", "split") and len(found := table.schema.having(role)) > 1:
            raise InputError(f"{table.name}: only one column can have the role {role}, but {listed(found)} do")


def _move_labels_to_edges(tables: dict[str, Table], own: dict[str, TableSchema]) -> None:
    """Take the label and the time for columns of the edges, if only the edges have the label."""
    labels = [x for name in own["nodes"].having("label") for x in tables["edges"].several(name)]
    if labels and all(map(tables["edges"].has, labels)) and not any(map(tables["nodes"].has, labels)):
        for name in own["nodes"].having("label", "time"):
            own["edges"].columns[name] = own["nodes"].columns.pop(name)


class _Parser:
    """A parser reads the files of a table, and settles their layout and their header."""

    def __init__(self, folder: Path, bipartite: bool) -> None:
        self.folder, self.bipartite = folder, bipartite

    def parse(
        self, given: TableInput, request: Request, others: Collection[Table] = (), trim: bool = True
    ) -> tuple[Table, Table | None]:
        """Return the table, and the nodes if its input lists them. With `trim`, totals are left out."""
        items = [Path(x) if isinstance(x, str) else x for x in (given if isinstance(given, list | tuple) else [given])]
        parts = [self._in_any_dialect(x, request, others, trim or len(items) > 1) for x in items]
        table, nodes = join_files([x for x, _ in parts]), [x for _, x in parts if x is not None]
        table.schema.path = [str(self.folder / x) for x in items if isinstance(x, Path)]
        if len(parts) > 1 and nodes:
            raise InputError(f"{table.name}: only tables are joined; give a graph file on its own")
        return table, nodes[0] if nodes else None

    def _in_any_dialect(
        self, given: TableInput, request: Request, others: Collection[Table], trim: bool
    ) -> tuple[Table, Table | None]:
        """Read one file. A model tries the dialect of its training first, and again where the file is ambiguous."""
        if (trained := request.trained) is None:
            return self._one_file(given, request, others, trim)

        def attempt(*settings: str) -> tuple[Table, Table | None]:
            own = {x: getattr(trained, x) for x in ("encoding", *settings) if getattr(request.stated, x) is None}
            loose = request.stated.where_fitting | {x for x in own if x in ("sep", "layout") and own[x] != "edges"}
            own["keep_all_rows"] = trained.keep_all_rows or request.stated.keep_all_rows
            stated = request.stated.model_copy(update={**own, "where_fitting": loose})
            return self._one_file(given, replace(request, stated=stated), others, trim)

        needed = [*trained.features, *trained.having("id", "source", "target", "smiles")]
        if isinstance(given, Path) and trained.header and trained.layout != "matrix" and needed:
            with suppress(InputError):
                found = attempt("sheet", "sep", "skip_rows", "header", "layout")
                if all(map(found[0].has, needed)):
                    return found
        unusual = ["sep"] * (trained.sep is not None and trained.sep not in SEPARATORS)
        headless = ["header"] * (trained.header is False and request.name != "edges" and bool(trained.features))
        try:
            return attempt(*unusual, *headless, *["layout"] * (trained.layout != "edges"))
        except AmbiguousInput:
            return attempt("sep", "layout", *["header"] * (trained.header is False))

    def _one_file(
        self, given: TableInput, request: Request, others: Collection[Table], trim: bool
    ) -> tuple[Table, Table | None]:
        stated, (table, nodes) = request.stated, open_table(given, request, self.folder)
        kept = {**stated.model_dump(include=_KEPT), "where_fitting": stated.where_fitting & {"layout"}}
        table.schema = table.schema.model_copy(update=kept)
        if stated.header is not None:
            table.schema.header = stated.header
        if request.name not in ("edges", "features") and not request.is_header(table.titles):
            table = table.without_header() if headers.begins_with_data(table) else table
        if trim:
            table = rows.without_extra_rows(table, [*others, table])
        if request.name == "edges":
            table = self._as_edges(table, request, nodes)
        return table, nodes

    def _as_edges(self, table: Table, request: Request, own_nodes: Table | None) -> Table:
        nodes = own_nodes if request.nodes is None else request.nodes
        table = layouts.as_edge_list(table, request, self.bipartite)
        named = request.ends or (request.trained.having("source", "target") if request.trained else [])
        table = headers.settle_header(table, headers.node_share(nodes, None) if nodes else None, named)
        return headers.with_cytoscape_ends(headers.with_twins_numbered(table))
