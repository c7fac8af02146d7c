"""Edges that are not laid out a row each: matrices, and lists of neighbours. Both become a row for each edge."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import FEW
from egt_dgl.datasets.io import matrices, names
from egt_dgl.datasets.io.columns import Column, matches
from egt_dgl.datasets.io.table import Table
from egt_dgl.errors import InputError

_EITHER = "pass --layout edges or --layout lists"


def as_edge_list(table: Table, layout: str | None) -> Table:
    """`layout` is the user's, or that which a model remembers. Without one, a table that may be either is refused."""
    given = table.options.given
    if table.layout or layout == "edges" or not len(table) or {"source", "target"} & {*given}:
        return table
    if layout is None or "layout" not in given:
        if matrices.repeats_its_header(table):
            return matrices.from_matrix(table)
        if _names_its_ends(table):
            return table
    if layout == "lists":
        table = table.without_header() if _begins_with_nodes(table) else table
        rows = np.column_stack([column.cells for column in table.content]).tolist()
        return replace(from_lists(table.name, table.lines.tolist(), rows, table.unit), options=table.options)
    if (layout == "matrix" and len(table.columns) > 1 + 2 * ("layout" not in given)) or matrices.is_matrix(table):
        return matrices.from_matrix(table)
    if _may_be_lists(table):
        raise InputError(f"{table.name}: each row may be one edge, or a node and its neighbours; {_EITHER}")
    return table


def _names_its_ends(table: Table) -> bool:
    columns = table.columns[:50]
    is_named = any(ends.evidence for ends in names.named_ends(columns)) or all(names.user_and_item(columns))
    return is_named or all(map(table.named_by, ("source", "target")))


def _begins_with_nodes(table: Table) -> bool:
    """Whether what was taken for the header is a row like the others."""
    is_number = names.NUMBER.fullmatch(table.titles[0])
    return table.header != "certain" and bool(is_number or table.content[0].among(table.titles[1:3]).any())


def _may_be_lists(table: Table) -> bool:
    """Whether each row begins with another node, and the next columns are alike, as friend1 and friend2 are."""
    if len(table.columns) < 3 or len(table) < FEW or table.options.edge_features or not table.content[0].all_differ():
        return False
    first, second, third, *more = (table.keys_of(column) for column in table.content[:4])
    others = second.append(third)
    are_alike = third.isin(second.append(first)).mean() > 0.5 and 2 * len(third) > len(second)
    are_numbered = len({re.sub(r"\d+$", "", x) for x in table.columns[1:4]}) == 1 or _begins_with_nodes(table)
    # Otherwise the first column may just number the edges.
    is_node = first.isin(others).mean() > 0.7 or any(x.isin(others).mean() > 0.5 for x in more)
    return are_alike and are_numbered and is_node


def from_lists(name: str, lines: Sequence[int], rows: Sequence[Sequence[str]], unit: str) -> Table:
    """Each row is a node and its neighbours."""
    others = [[cell for cell in row[1:] if cell] or [""] for row in rows]
    origin = np.arange(len(rows)).repeat([len(cells) for cells in others])
    content = [Column.of([row[0] for row in rows]).rows(origin), Column.of([x for cells in others for x in cells])]
    table = Table(name, ["source", "target"], content, np.array(lines, int)[origin], unit, has_lone_nodes=True)
    table.layout, table.notes = "lists", [f"read as {len(rows):,} lists of a node and its neighbours"]
    return table


def with_cells_split(table: Table, column: str, other: str, nodes: pd.Index | None) -> Table:
    """With a row for each neighbour, if the cells of one end list several, as W1|W7 does.

    `other` is the other end, and `nodes` are the ids in the table of nodes.
    """
    cells = table[column]
    mark = None if cells.is_whole or "edges" in table.options.layout else _list_mark(table, column, other, nodes)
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
    """What separates the items, if the cells are lists. They are names, such as "Lee, Ann", if they stand elsewhere."""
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
    if "lists" in table.options.layout and "layout" in table.options.given:
        return mark
    known = table.ids(other) if nodes is None else nodes
    if table.keys(marked).isin(known).mean() > 0.1:
        return None
    are_known = table.keys(items).isin(known.append(table.ids(column))).mean() > 0.5
    if are_known or "lists" in table.options.layout or matches(marked, r"\[.*\]").all():
        return mark
    has_row_each, is_common = table[other].all_differ(), 2 * table[column].among(marked).sum() > len(table)
    if has_row_each and is_common and len(set(items)) < len(items) and (mark in "|;" or are_numbered):
        return mark
    if (is_common and (has_row_each or mark in "|;")) or (are_numbered and mark in "|;"):
        table.refuse(table[column].among(marked), column, "may be one node or a list of nodes", _EITHER)
    return None
