"""Edges that are laid out as a matrix or as lists of neighbours are rearranged into a row for each edge."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from egt_dgl.datasets.ambiguity import AmbiguousInput
from egt_dgl.datasets.dataset import FEW
from egt_dgl.datasets.io import names
from egt_dgl.datasets.io.columns import Column, matches
from egt_dgl.datasets.io.formats.lines import from_lists
from egt_dgl.datasets.io.parse import matrices
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import Table

_EITHER = "pass --layout edges or --layout lists"


def as_edge_list(table: Table, request: Request) -> Table:
    """Return the table with a row for each edge. Unless its layout is stated, a table that may have two is refused."""
    layout, is_stated = request.stated.layout, request.insists_on("layout")
    has_columns = {*request.ends} - {"source", "target"} or layout is None or all(map(table.has, request.ends))
    if table.layout or layout == "edges" or not len(table) or (request.ends and has_columns):
        return table
    if not is_stated:
        if matrices.repeats_its_header(table):
            return matrices.from_matrix(table, bool(request.bipartite))
        if _names_its_ends(table, request):
            return table
    if layout == "lists":
        table = table.without_header() if _begins_with_nodes(table) else table
        rows = np.column_stack([column.cells for column in table.content]).tolist()
        return replace(from_lists(table.name, table.lines.tolist(), rows, table.unit), schema=table.schema)
    if (layout == "matrix" and len(table.columns) > (1 if is_stated else 3)) or matrices.is_matrix(table):
        return matrices.from_matrix(table, bool(request.bipartite))
    if not request.stated.features and _may_be_lists(table):
        raise AmbiguousInput(f"{table.name}: each row may be one edge, or a node and its neighbours; {_EITHER}")
    return table


def _names_its_ends(table: Table, request: Request) -> bool:
    columns = table.columns[:50]
    is_named = any(ends.confidence for ends in names.named_ends(columns)) or all(names.user_and_item(columns))
    return is_named or bool(request.trained and all(map(table.has, request.trained.having("source", "target"))))


def _begins_with_nodes(table: Table) -> bool:
    """Return whether what was taken for the header is a row like the others."""
    is_number = names.NUMBER.fullmatch(table.titles[0])
    return table.header != "certain" and bool(is_number or table.content[0].among(table.titles[1:3]).any())


def _may_be_lists(table: Table) -> bool:
    """Return whether each row begins with another node, and the next columns are alike, as friend1 and friend2."""
    if len(table.columns) < 3 or len(table) < FEW or not table.content[0].all_differ():
        return False
    first, second, third, *more = (table.keys_of(column) for column in table.content[:4])
    others = second.append(third)
    are_alike = third.isin(second.append(first)).mean() > 0.5 and 2 * len(third) > len(second)
    are_numbered = len({re.sub(r"\d+$", "", x) for x in table.columns[1:4]}) == 1 or _begins_with_nodes(table)
    # Otherwise the first column may just number the edges.
    is_node = first.isin(others).mean() > 0.7 or any(x.isin(others).mean() > 0.5 for x in more)
    return are_alike and are_numbered and is_node


def with_cells_split(table: Table, column: str, other: str, nodes: pd.Index | None) -> Table:
    """Return the edges with a row for each neighbour, if the cells of one end list several, as W1|W7 does.

    `other` is the other end, and `nodes` are the ids in the table of nodes.
    """
    cells = table[column]
    mark = None if cells.is_whole or table.schema.layout == "edges" else _list_mark(table, column, other, nodes)
    if mark is None:
        return table
    items = [_items(value, mark) or [""] for value in cells.values]
    lengths = np.array([len(found) for found in items])
    counts, starts = lengths[cells.codes], (lengths.cumsum() - lengths)[cells.codes]
    origin = np.arange(len(table)).repeat(counts)
    places = np.arange(len(origin)) + (starts - counts.cumsum() + counts)[origin]
    note = f"the cells of {table.describe(column)} list several nodes, and each makes an edge"
    table = replace(table.rows(origin), has_lone_nodes=True, layout="lists", notes=[*table.notes, note])
    table[column] = Column.of([item for found in items for item in found]).rows(places)
    return table


def _items(cell: str, mark: str) -> list[str]:
    if cell[:1] + cell[-1:] in ("[]", "{}"):
        cell = cell[1:-1]
    return [item for part in cell.split(mark if mark != " " else None) if (item := part.strip().strip("'\""))]


def _list_mark(table: Table, column: str, other: str, nodes: pd.Index | None) -> str | None:
    """Return what separates the items, if the cells are lists and not names such as "Lee, Ann"."""
    values = table[column].values
    several = values[matches(values, r".*[|;, ].*|\[.*\]")]
    if not len(several):
        return None
    mark = next((x for x in "|;, " if x in "".join(several)), ",")
    marked = several[matches(several, rf".*[{mark}].*|\[.*\]")]
    items = np.array([item for cell in marked[:1000] for item in _items(cell, mark)], object)
    if not len(items):
        return mark
    are_numbered = matches(items, r"[^\s\d]*\d\S*").all()
    if (
        mark == " "
        and not are_numbered
        and table.keys(items).isin(table.ids(other) if nodes is None else nodes).mean() < 0.9
    ):
        return None
    if table.schema.layout == "lists" and "layout" not in table.schema.where_fitting:
        return mark
    known = table.ids(other) if nodes is None else nodes
    if table.keys(marked).isin(known).mean() > 0.1:
        return None
    are_known = table.keys(items).isin(known.append(table.ids(column))).mean() > 0.5
    if are_known or table.schema.layout == "lists" or matches(marked, r"\[.*\]").all():
        return mark
    has_row_each, is_common = table[other].all_differ(), 2 * table[column].among(marked).sum() > len(table)
    if has_row_each and is_common and len(set(items)) < len(items) and (mark in "|;" or are_numbered):
        return mark
    if (is_common and (has_row_each or mark in "|;")) or (are_numbered and mark in "|;"):
        table.refuse(table[column].among(marked), column, "may be one node or a list of nodes", _EITHER)
    return None
