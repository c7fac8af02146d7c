"""The files of one table are opened and joined here, and their layout and their header are settled."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from egt_dgl.datasets.ambiguity import AmbiguousInput
from egt_dgl.datasets.io.formats.dialect import SEPARATORS
from egt_dgl.datasets.io.options import TableInput
from egt_dgl.datasets.io.parse import headers, layouts, rows
from egt_dgl.datasets.io.parse.joining import join_files
from egt_dgl.datasets.io.registry import open_table
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import CellFormat, TableSchema
from egt_dgl.errors import InputError

AS_STATED = {*CellFormat.model_fields, "missing_ids", "encoding", "layout", "keep_all_rows"}
"""A parsed table's schema takes these settings from the stated one. The reader fills in the others."""

_Parsed = tuple[Table, Table | None]


def parse_table(given: TableInput, request: Request, others: Collection[Table] | None = ()) -> _Parsed:
    """Parse one table.

    Args:
        given: A path, a DataFrame or a NetworkX graph, or a list of paths and DataFrames.
        request: What is known of the table.
        others: The tables that may show a closing "Total" to be a node. With None, the caller removes such rows.

    Returns:
        The table, and the table of nodes if the same input lists them.
    """
    items = [Path(x) if isinstance(x, str) else x for x in (given if isinstance(given, list | tuple) else [given])]
    others = () if others is None and len(items) > 1 else others
    read = _as_in_training if request.trained else _one_file
    parts = [read(x, _sparing_headers(x, request) if len(items) > 1 else request, others) for x in items]
    table, nodes = join_files([x for x, _ in parts]), parts[0][1]
    table.schema.path = [str(request.folder / x) for x in items if isinstance(x, Path)]
    if len(parts) > 1 and any(x is not None for _, x in parts):
        raise InputError(f"{table.name}: only tables are joined; give a graph file on its own")
    return table, nodes


def _sparing_headers(given: TableInput, request: Request) -> Request:
    """Withdraw `header = false` for one of several files that plainly has a header, as the first part often does."""
    if request.stated.header is not False:
        return request
    unstated = replace(request, stated=request.stated.model_copy(update={"header": None}))
    return unstated if request.is_header(open_table(given, unstated)[0].titles) else request


def _as_in_training(given: TableInput, request: Request, others: Collection[Table] | None) -> _Parsed:
    """Read a file for a saved model. It need not have the dialect of training, which holds in two cases.

    It holds if it gives a header with the columns of training, and if the file is ambiguous without it.
    """
    trained = request.trained or TableSchema()

    def attempt(*settings: str | None) -> _Parsed:
        stated = request.stated.model_copy(deep=True)
        for name in filter(None, ("encoding", "keep_all_rows", *settings)):
            if name not in stated.model_dump(exclude_defaults=True):
                setattr(stated, name, getattr(trained, name))
                stated.where_fitting |= {name} if name in ("sep", "layout") and stated.layout != "edges" else set()
        return _one_file(given, replace(request, stated=stated), others)

    needed = [*trained.features, *trained.having("id", "source", "target", "smiles")]
    if isinstance(given, Path) and trained.header and trained.layout != "matrix" and needed:
        with suppress(InputError):
            found = attempt("sheet", "sep", "skip_rows", "header", "layout")
            if all(map(found[0].has, needed)):
                return found
    no_header = "header" if trained.header is False else None
    try:  # with only those settings that no reader would find by itself
        return attempt(
            "sep" if trained.sep and trained.sep not in SEPARATORS else None,
            "layout" if trained.layout != "edges" else None,
            no_header if request.name != "edges" and trained.features else None,
        )
    except AmbiguousInput:
        return attempt("sep", "layout", no_header)


def _one_file(given: TableInput, request: Request, others: Collection[Table] | None) -> _Parsed:
    stated, (table, own_nodes) = request.stated, open_table(given, request)
    settings = {**stated.model_dump(include=AS_STATED), "where_fitting": stated.where_fitting & {"layout"}}
    table.schema = table.schema.model_copy(update=settings)
    if stated.header is not None:
        table.schema.header = stated.header
    may_lack_header = request.name not in ("edges", "features") and not request.is_header(table.titles)
    if may_lack_header and headers.begins_with_data(table):
        table = table.without_header()
    if others is not None:
        table = rows.without_extra_rows(table, [*others, table])
    if request.name == "edges":
        nodes = own_nodes if request.nodes is None else request.nodes
        ends = request.ends or (request.trained.having("source", "target") if request.trained else [])
        table = layouts.as_edge_list(table, request)
        table = headers.settle_header(table, headers.node_share(nodes, None) if nodes else None, ends)
        table = headers.with_cytoscape_ends(headers.with_twins_numbered(table))
    return table, own_nodes
