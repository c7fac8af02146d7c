"""Read cells that each hold a vector of numbers."""

import re

import numpy as np
import pandas as pd

from egt_dgl.datasets.ambiguity import ambiguous
from egt_dgl.datasets.io.cells.numbers import LARGEST, MISSING, is_missing, number_pattern
from egt_dgl.datasets.io.columns import objects
from egt_dgl.datasets.io.names import NUMBER
from egt_dgl.datasets.io.table import Table

_BRACKETED = re.compile(r"(?:array|tensor|c)?\(?[\[({](.*?)[\])}](?:, dtype=[\w.]+)?\)?", re.DOTALL)


def vectors(table: Table, column: str, asked: bool) -> np.ndarray | None:
    """Return `[rows, length]` numbers if each cell is blank or a vector, as in "[0.1, 2]" or "0.1 2.0", else None.

    If the column was `asked` for as numeric, vectors of different lengths are an error.
    """
    if column not in table.parsed and (found := _read_vectors(table, column, asked)) is not None:
        table.parsed[column] = found
    return table.parsed.get(column)


def _read_vectors(table: Table, column: str, asked: bool) -> np.ndarray | None:
    cells = table[column]
    if cells.is_whole or (cells.stored is not None and cells.stored.dtype.kind != "O"):
        return None
    if (stacked := _stored_vectors(cells.stored)) is not None:
        _check_finite(table, column, np.any(np.abs(stacked) > LARGEST, axis=1))
        return stacked
    top = cells.sample[~is_missing(cells.sample)]
    if len(top) and _words(top[0], asked, False) is None:
        return None
    missing, rows = is_missing(cells.values), list[list[str]]()
    for value in cells.values[~missing]:
        if (words := _words(value, asked, bool(rows))) is None:
            if rows and asked:
                table.fail(int((cells.cells == value).argmax()), column, "is not a vector of numbers")
            if len(rows) > 1 and all(map(NUMBER.fullmatch, rows[0])):
                _report_faulty_vectors(table, column, f"{value[:40]!r} is none")
            return None
        rows.append(words)
    flat = [word for words in rows for word in words]
    parsed = np.asarray(pd.to_numeric(objects([x.replace("−", "-") for x in flat]), errors="coerce"), np.float64)
    lengths = np.array([len(words) for words in rows])
    unread = [flat[index] for index in np.flatnonzero(np.isnan(parsed)) if flat[index].lower() not in MISSING]
    if not flat or 2 * len(unread) > len(flat):
        return None
    if unread or lengths.min() < lengths.max():
        cause = f"some hold {unread[0]!r}" if unread else f"they have {lengths.min()} to {lengths.max()} numbers"
        if asked:
            odd = next(i for i, words in enumerate(rows) if len(words) != lengths[0] or set(unread[:1]) & set(words))
            table.fail(int((cells.cells == cells.values[~missing][odd]).argmax()), column, f"is not a vector: {cause}")
        _report_faulty_vectors(table, column, cause)
        return None
    matrix = np.full((len(missing), lengths[0]), np.nan)
    matrix[~missing] = parsed.reshape(len(rows), -1)
    _check_finite(table, column, np.any(np.abs(matrix) > LARGEST, axis=1)[cells.codes])
    return matrix.astype(np.float32)[cells.codes]


def _check_finite(table: Table, column: str, too_large: np.ndarray) -> None:
    table.refuse(too_large, column, "holds a number that is infinite, or too large for float32")


def _report_faulty_vectors(table: Table, column: str, cause: str) -> None:
    ambiguous(
        f"{table.about(column)}: its cells look like vectors, but {cause}. "
        "Correct them, or name the column in --text, --categorical or --ignore"
    )


def _stored_vectors(stored: pd.Series | None) -> np.ndarray | None:
    """Stack a column of arrays or lists that are all alike, without going through text."""
    if stored is None or not len(stored) or isinstance(stored.iloc[0], str) or not hasattr(stored.iloc[0], "__len__"):
        return None
    try:
        matrix = np.array([np.asarray(cell) for cell in stored])
    except ValueError:  # of different lengths
        return None
    return matrix.reshape(len(matrix), -1) if matrix.dtype.kind in "biuf" and matrix.size else None


def _words(cell: str, asked: bool, after_others: bool) -> list[str] | None:
    """Split a vector into its numbers. Without brackets, the first must not be one number such as 1,234.5."""
    if bracketed := _BRACKETED.fullmatch(cell):
        words = re.sub(r"[,;\[\]]", " ", bracketed.group(1)).split()
        return words if cell[0] != "(" or len(words) > 1 else None  # (5) is an accountant's minus five
    words = re.split(r"\s*[,;|]\s*|\s+", cell)
    if len(words) < 2 or not all(NUMBER.fullmatch(x) or x.lower() == "nan" for x in words):
        return None
    if after_others:
        return words
    if any(re.fullmatch(number_pattern(mark), cell) for mark in ".,"):
        return None
    return words if "." in cell or (len(words) > 2 and (asked or "," in cell)) else None
