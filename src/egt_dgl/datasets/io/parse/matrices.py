"""A table that holds an adjacency or rating matrix is recognised here, and turned into a row for each edge."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from egt_dgl.datasets.ambiguity import AmbiguousInput
from egt_dgl.datasets.io.cells.numbers import is_missing, is_number, numbers
from egt_dgl.datasets.io.columns import Column, StoredColumn, as_text, matches
from egt_dgl.datasets.io.parse.rows import TOTAL
from egt_dgl.datasets.io.table import Table
from egt_dgl.errors import InputError

_NARROW = 4  # fewer columns are never taken for a matrix, unasked
_COLUMNS_ASKED = 50
_MOST_GRADES = 11  # as of ratings from 0 to 10
_MARKS = {"-": "", ".": "", "x": "1", "true": "1", "false": "0", "yes": "1", "no": "0"}
_EMPTY = r"|0([.,]0*)?(e[-+]0+)?|na|nan|[-.]|false|no"
_WHOLE = r"\d+(\.0)?"


def repeats_its_header(table: Table) -> bool:
    """Return whether the first column names what the header names, as in an adjacency matrix."""
    is_square = len(table.columns) == len(table) + 1 >= _NARROW and table.content[0].all_differ()
    return is_square and set(table.keys(table.titles[1:])) == set(table.keys_of(table.content[0]))


def is_matrix(table: Table) -> bool:
    """Return whether mostly empty entries form a square or have named rows. Stop at any other block of entries."""
    block = table.content[1:_COLUMNS_ASKED]
    is_narrow = len(table.columns) < _NARROW
    if len(block) < 2 or len(table) + 1 < _NARROW or (is_narrow and _holds_entries(table.content[0])):
        return False
    fitting = np.mean([_holds_entries(column) for column in block])
    if fitting < 0.8:
        return False
    empty = [matches(column.rows(slice(1000)).cells, _EMPTY).mean() for column in block]
    is_sparse, has_names = np.mean(empty) > 0.3, _has_row_names(table)
    is_square = len(table.columns) == len(table) + _first_row_is_data(table) > _NARROW and not has_names
    # In a list of edges, the second column would hold nodes.
    few = min(_MOST_GRADES, len(table) / 2)
    are_grades = len(block[0].distinct) <= few and (has_names or len(table.content[0].distinct) <= few)
    are_no_ids = empty[0] > 0.3 or not matches(block[0].sample, _WHOLE).all() or are_grades
    if fitting == 1 and is_sparse and not is_narrow and (is_square or (has_names and are_no_ids)):
        return True
    if is_square or (are_no_ids and (not is_narrow or table.content[0].all_differ())):
        raise AmbiguousInput(
            f"{table.name}: its rows of {len(table.columns):,} cells may be a matrix or a list of edges; "
            "pass --layout matrix or --layout edges"
        )
    return False


def _holds_entries(column: Column) -> bool:
    values = column.sample
    return column.is_whole or all(
        is_number(values) | is_missing(values) | matches(values, "|".join(map(re.escape, _MARKS)))
    )


def _first_row_is_data(table: Table) -> bool:
    """Return whether the first row holds entries, and not words, the columns' numbers or their ids."""
    titles = np.array(table.titles, object)
    counts = any(table.titles == [str(i + start) for i in range(len(titles))] for start in (0, 1))
    if table.header == "certain" or not titles[0] or counts or repeats_its_header(table):
        return False
    are_numbers = is_number(titles) | is_missing(titles)
    return bool(are_numbers[1:].all() and (are_numbers[0] or len(set(titles)) < len(titles)))


def _has_row_names(table: Table) -> bool:
    """Return whether the first column holds words, or different whole numbers beside a block that is not square."""
    first = table.content[0]
    if not _holds_entries(first):
        return True
    is_square = len(table.columns) == len(table) + _first_row_is_data(table) and not (
        any(table.titles[1:]) and not table.titles[0]
    )
    return not is_square and len(first.distinct) == len(table) and bool(matches(first.sample, _WHOLE).all())


def from_matrix(table: Table, bipartite: bool) -> Table:
    """Return an edge from row to column for each cell that is neither blank nor 0, with its value as `weight`."""
    table = _without_margins(table.without_header() if _first_row_is_data(table) else table)
    sources, targets, columns = _names(table)
    entries = [_entries(table, column) for column in columns]
    rows, weights = (np.concatenate(part) for part in zip(*entries, strict=True))
    ends = np.arange(len(columns)).repeat([len(found) for found, _ in entries])
    height, width = len(sources), len(targets)
    if height == width and not bipartite and not set(sources) & set(targets):
        is_mirrored = 0 < len(rows) < height * width and np.array_equal(
            np.sort(rows * width + ends), ends * width + rows
        )
        if is_mirrored or [x.casefold() for x in sources] == [x.casefold() for x in targets]:
            targets = sources  # the header spells them otherwise, as R does: X1 for 1
    # Rows with one end blank come first. They keep the nodes that have no edge.
    rows = np.concatenate([np.arange(height), np.full(width, height), rows])
    ends = np.concatenate([np.full(height, width), np.arange(width), ends])
    weight = StoredColumn(pd.Series(np.concatenate([np.full(height + width, np.nan), weights])))
    of_rows, of_columns = set(table.keys(sources)), set(table.keys(targets))
    is_part = (of_rows < of_columns or of_columns < of_rows) and not is_number(targets).all()
    return replace(
        table,
        titles=["source", "target", "weight"],
        content=[Column.of([*sources, ""]).rows(rows), Column.of([*targets, ""]).rows(ends), weight],
        lines=np.append(table.lines, table.header_line)[rows],
        header="certain",
        layout="matrix",
        index=None,
        has_lone_nodes=True,
        has_two_sides=of_rows != of_columns and not is_part,
        notes=[*table.notes, f"read as a matrix of {height:,} rows and {width:,} columns"],
    )


def _names(table: Table) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the names of the rows and of the columns, and the columns of entries. A square may have one set."""
    has_names, sources = _has_row_names(table), None
    columns = table.columns[has_names:]
    if not columns:
        raise InputError(f"{table.name}: has one column, and so is not a matrix; see --sep")
    if has_names:
        table.refuse_blanks(table.columns[0], "every row of the matrix needs a name")
        table.refuse(table.row_ids(table.columns[0]).duplicated(), table.columns[0], "names a second row of the matrix")
        sources = table.content[0].cells
    elif table.index is not None and table.index.cells.tolist() != list(map(str, range(len(table)))):
        sources = table.index.cells
    titles = table.titles[has_names:]
    targets = np.array(titles, object) if all(titles) else None
    if len(columns) == len(table):
        sources, targets = targets if sources is None else sources, sources if targets is None else targets
    return (
        as_text(np.arange(len(table))) if sources is None else sources,
        as_text(np.arange(len(columns))) if targets is None else targets,
        columns,
    )


def _without_margins(table: Table) -> Table:
    """Remove a pivot table's totals, which pandas calls All."""
    last = table.titles[-1]
    if is_all := last == "All" and table.content[0].cell(len(table) - 1) == "All":
        table = table.rows(np.arange(len(table) - 1))
    if is_all or (re.fullmatch(TOTAL, last, re.IGNORECASE) and not table.content[0].among([last]).any()):
        return replace(table, titles=table.titles[:-1], content=table.content[:-1])
    return table


def _entries(table: Table, column: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that have an entry in the column, and their values."""
    cells = table[column]
    if not cells.is_whole and (cells.stored is None or cells.stored.dtype.kind != "f"):
        table[column] = cells.renamed([_MARKS.get(value.lower(), str(value)) for value in cells.values])
    values = numbers(table, column, "is this a matrix? (See --layout.)")
    rows = np.flatnonzero(np.nan_to_num(values))
    return rows, values[rows]
