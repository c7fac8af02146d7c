"""The first step of reading turns files and DataFrames into tables, and matches the stated columns with theirs."""

from collections.abc import Mapping
from pathlib import Path

from egt_dgl.datasets.io.options import TABLES, TableInput
from egt_dgl.datasets.io.parse import headers, rows
from egt_dgl.datasets.io.parse.binding import bind_columns
from egt_dgl.datasets.io.parse.one_table import AS_STATED, parse_table
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import Schema, TableSchema, listed
from egt_dgl.errors import InputError

_ROLES = {
    "nodes": ("id", "label", "split", "time", "graph", "side"),
    "edges": ("source", "target", "relation", "label", "split", "time", "graph"),
    "features": ("id", "name", "value", "graph", "side"),
    "graphs": ("id", "label", "split", "time", "smiles"),
}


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
    request = Request(name, stated or TableSchema(), trained, folder=folder)
    table = parse_table(given, request)[0]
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
    of_model = {name: trained.tables.get(name, TableSchema()) if trained else None for name in TABLES}
    own, tables = {name: stated.tables.get(name) or TableSchema() for name in TABLES}, dict[str, Table]()
    for name in (x for x in ("nodes", "graphs", "features", "edges") if x in inputs):
        request = Request(
            name, own[name], of_model[name], tables.get("nodes"), stated.directed, stated.bipartite, folder
        )
        tables[name], nodes = parse_table(inputs[name], request, tables.values() if name == "edges" else None)
        if nodes is not None and "nodes" not in tables:
            tables["nodes"], nodes.schema = nodes, TableSchema(**own["nodes"].model_dump(include=AS_STATED))
    for name in (x for x in TABLES if x in tables and x != "edges"):
        tables[name] = _settled_by_the_others(name, tables)
    if "nodes" in tables and "edges" in tables and stated.labelled_table == "nodes":
        _move_labels_to_edges(tables, own)
    for name in TABLES:
        if name in tables:
            bind_columns(tables[name], own[name], of_model[name])
            _check_roles(tables[name], name, stated)
        elif named := [x for x, column in own[name].columns.items() if column.role or column.type]:
            role = own[name].role(named[0]) or "feature"
            raise InputError(f"the {role} {named[0]!r} needs the table that holds it: --{name}")
        elif trained and name in trained.tables and (trained.tables[name].features or name == "features"):
            raise InputError(f"the model was trained on features from --{name}; give that table too")
    return {name: tables[name] for name in TABLES if name in tables}


def _settled_by_the_others(name: str, tables: dict[str, Table]) -> Table:
    """Remove a table's closing totals, and take its header for a row if the other tables show it to be one."""
    table, edges = rows.without_extra_rows(tables[name], tables.values()), tables.get("edges")
    if name == "nodes" and edges is not None and headers.is_named_by_edges(table, edges):
        table = table.without_header()
    if name == "features" and edges is not None:
        known = headers.node_share(tables["nodes"], None) if "nodes" in tables else headers.end_share(edges)
        return table.without_header() if headers.features_begin_with_data(table, known) else table
    if not len(table):
        raise InputError(f"{table.name}: has no rows")
    return table


def _check_roles(table: Table, name: str, schema: Schema) -> None:
    """Refuse a role that a table of this name cannot use, and several columns in a role that only one can have."""
    for role in dict.fromkeys(x.role for x in table.schema.columns.values() if x.role):
        if role not in ("feature", "ignore", *_ROLES[name]):
            raise InputError(f"{table.name}: a table of {name} has no role {role}, but only {listed(_ROLES[name])}")
        if role in ("label", "split") and name not in (schema.labelled_table, "edges"):
            raise InputError(
                f"{table.about(table.schema.having(role)[0])}: is a {role} of the {name}, but a {schema.task} task "
                f"predicts the {schema.labelled_table}; ignore the column, or make it a feature"
            )
        if role not in ("feature", "ignore", "label", "split") and len(found := table.schema.having(role)) > 1:
            raise InputError(f"{table.name}: only one column can have the role {role}, but {listed(found)} do")


def _move_labels_to_edges(tables: dict[str, Table], own: dict[str, TableSchema]) -> None:
    """Take the label and the time for columns of the edges, if only the edges have the label."""
    labels = [x for name in own["nodes"].having("label") for x in tables["edges"].several(name)]
    if labels and all(map(tables["edges"].has, labels)) and not any(map(tables["nodes"].has, labels)):
        for name in own["nodes"].having("label", "time"):
            own["edges"].columns[name] = own["nodes"].columns.pop(name)
