"""Cells as numbers, and as vectors of numbers."""

import re

import numpy as np
import pandas as pd

from egt_dgl.datasets.io.names import NUMBER
from egt_dgl.datasets.io.table import Table, objects
from egt_dgl.errors import warn

MISSING = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"))
_LIKE_A_NUMBER = re.compile(r"[-+−($€£ ]*(\d[\d.,'’\s]*|[.,]\d+)(e[-+]?\d+)?[%$€£) ]*|[-+]?inf(inity)?", re.IGNORECASE)
_CODE = re.compile(r"0\d+")
_GROUPED = r"[-+−]?[1-9]\d{{0,2}}([{marks}'’\s]\d{{3}})+({decimal}\d*)?"
_BRACKETED = re.compile(r"(?:array|tensor|c)?\(?[\[({](.*?)[\])}](?:, dtype=[\w.]+)?\)?", re.DOTALL)
_LARGEST = np.finfo(np.float32).max


def _missing(values: np.ndarray) -> np.ndarray:
    return np.array([len(value) < 5 and value.lower() in MISSING for value in values], bool)


def _stored_numbers(table: Table, column: str) -> np.ndarray | None:
    stored = table[column].stored
    if stored is None or stored.dtype.kind not in "iuf":
        return None
    return stored.to_numpy(np.float64, na_value=np.nan)


def looks_numeric(table: Table, column: str) -> bool:
    """Whether at least half of the filled cells resemble numbers. Codes such as 007 do not."""
    cells = table[column]
    if (stored := _stored_numbers(table, column)) is not None:
        return not np.isnan(stored).all()
    if cells.stored is not None and isinstance(cells.stored.dtype, pd.CategoricalDtype):
        return False
    counts, resembles = cells.counts, np.array([_LIKE_A_NUMBER.fullmatch(x) is not None for x in cells.values], bool)
    enough = 0 < counts[~_missing(cells.values)].sum() <= 2 * counts[resembles].sum()
    return enough and not any(map(_CODE.fullmatch, cells.values))


def numbers(table: Table, column: str, advice: str = "") -> np.ndarray:
    """float64, with NaN for a blank or NA."""
    parsed = _stored_numbers(table, column)
    if parsed is None:
        cells = table[column]
        missing = _missing(cells.values)
        distinct = np.full(len(missing), np.nan)
        distinct[~missing] = _floats(_plain(table, column, cells.values[~missing].tolist()))
        wrong = np.isnan(distinct) & ~missing
        if wrong.any() and re.fullmatch(r"[-+−]?\d[\d.,'’\s]*\d", cells.values[wrong][0]):
            advice = "name its decimal mark with --decimal, as , or ."
        table.refuse(wrong[cells.codes], column, "is not a plain number", advice)
        parsed = distinct[cells.codes]
    table.refuse(np.abs(parsed) > _LARGEST, column, "is infinite, or too large for float32")
    return parsed


def times(table: Table, column: str) -> np.ndarray:
    """Numbers as they are, or ISO dates as seconds. Other ways to write a date leave day and month in doubt."""
    cells = table[column]
    if looks_numeric(table, column):
        found = numbers(table, column)
    else:
        dates = pd.to_datetime(cells.values, format="ISO8601", utc=True, errors="coerce")
        found = np.asarray((dates - pd.Timestamp(0, tz="UTC")).total_seconds())[cells.codes]
    table.refuse(np.isnan(found), column, "is neither a number nor a date such as 2024-12-31 or 2024-12-31 18:30")
    return found


def _floats(words: list[str]) -> np.ndarray:
    """NaN for a word that is no number."""
    return np.asarray(pd.to_numeric(objects([x.replace("−", "-") for x in words]), errors="coerce"), np.float64)


def _plain(table: Table, column: str, values: list[str]) -> list[str]:
    """With a dot as the decimal mark, and no thousands marks. Beside semicolons, a comma is a decimal mark."""
    if table.decimal:
        other = "," if table.decimal == "." else "."
        grouped = re.compile(_GROUPED.format(marks=other, decimal=re.escape(table.decimal)))
        values = [re.sub(rf"[{other}'’\s]", "", x) if grouped.fullmatch(x) else x for x in values]
        return ["?" if other in x else x.replace(",", ".") for x in values]
    mark = "," if table.separator == ";" and not any("." in value for value in values) else "."
    if not table.assume_decimal and table.separator:
        _check_not_thousands(table, column, values, mark)
    return [value.replace(",", ".") for value in values] if mark == "," else values


def _check_not_thousands(table: Table, column: str, values: list[str], mark: str) -> None:
    """1.050 may be a thousand and fifty, if every number with that mark is grouped so, and none without it is large."""
    grouped, small = re.compile(rf"[-+−]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+"), re.compile(r"[-+−]?\d{1,3}")
    if not all(grouped.fullmatch(value) or small.fullmatch(value) for value in values):
        return
    marked = [value for value in values if mark in value]
    if not marked:
        return
    other = "." if mark == "," else ","
    advice = f"pass --decimal '{other}' if {mark!r} groups thousands, or --decimal '{mark}' if it is the decimal mark"
    has_hundreds = any(len(value.lstrip("-+−")) == 3 for value in values)
    if has_hundreds and (table.separator in ";\t" or any(value.endswith("0") for value in marked)):
        row = int((table[column].cells == marked[0]).argmax())
        table.fail(row, column, f"may be {marked[0].replace(mark, '')} or a fraction; {advice}")
    if table.separator == ";" and mark == ".":
        warn(f"{table.name}, column {column!r}: numbers such as {marked[0]} were read as fractions; {advice}")


def vectors(table: Table, column: str, asked: bool) -> np.ndarray | None:
    """`[rows, length]` if each cell is blank or holds a vector, as in "[0.1, 2]" or "0.1 2.0"; else None.

    If the column was `asked` for as numeric, vectors of different lengths are an error.
    """
    cells = table[column]
    if cells.stored is not None and cells.stored.dtype.kind != "O":
        return None
    if (stacked := _stored_vectors(cells.stored)) is not None:
        _check_finite(table, column, np.any(np.abs(stacked) > _LARGEST, axis=1))
        return stacked
    missing, rows = _missing(cells.values), list[list[str]]()
    for value in cells.values[~missing]:
        if (words := _words(value, asked, bool(rows))) is None:
            if rows and asked:
                table.fail(int((cells.cells == value).argmax()), column, "is not a vector of numbers")
            if len(rows) > 1 and all(map(NUMBER.fullmatch, rows[0])):
                _warn_of_unread(table, column, f"{value[:40]!r} is none")
            return None
        rows.append(words)
    flat = [word for words in rows for word in words]
    parsed, lengths = _floats(flat), np.array([len(words) for words in rows])
    unread = [flat[index] for index in np.flatnonzero(np.isnan(parsed)) if flat[index].lower() not in MISSING]
    if not flat or 2 * len(unread) > len(flat):
        return None
    if unread or lengths.min() < lengths.max():
        cause = f"some hold {unread[0]!r}" if unread else f"they have {lengths.min()} to {lengths.max()} numbers"
        if asked:
            odd = next(i for i, words in enumerate(rows) if len(words) != lengths[0] or set(unread[:1]) & set(words))
            table.fail(int((cells.cells == cells.values[~missing][odd]).argmax()), column, f"is no vector: {cause}")
        _warn_of_unread(table, column, cause)
        return None
    matrix = np.full((len(missing), lengths[0]), np.nan)
    matrix[~missing] = parsed.reshape(len(rows), -1)
    _check_finite(table, column, np.any(np.abs(matrix) > _LARGEST, axis=1)[cells.codes])
    return matrix.astype(np.float32)[cells.codes]


def _check_finite(table: Table, column: str, too_large: np.ndarray) -> None:
    table.refuse(too_large, column, "holds a number that is infinite, or too large for float32")


def _warn_of_unread(table: Table, column: str, cause: str) -> None:
    warn(f"{table.name}, column {column!r}: its cells look like vectors, but are not read as such: {cause}")


def _stored_vectors(stored: pd.Series | None) -> np.ndarray | None:
    """The short way, for a column of arrays or lists that are all alike."""
    if stored is None or not len(stored) or isinstance(stored.iloc[0], str) or not hasattr(stored.iloc[0], "__len__"):
        return None
    try:
        matrix = np.array([np.asarray(cell) for cell in stored])
    except ValueError:  # of different lengths
        return None
    return matrix.reshape(len(matrix), -1) if matrix.dtype.kind in "biuf" and matrix.size else None


def _words(cell: str, asked: bool, after_others: bool) -> list[str] | None:
    """A vector's numbers. Without brackets, a column's first must not be one number with marks in it, as 1,234.5 is."""
    if bracketed := _BRACKETED.fullmatch(cell):
        words = re.sub(r"[,;\[\]]", " ", bracketed.group(1)).split()
        return words if cell[0] != "(" or len(words) > 1 else None  # (5) is an accountant's minus five
    words = re.split(r"\s*[,;|]\s*|\s+", cell)
    if len(words) < 2 or not all(NUMBER.fullmatch(x) or x.lower() == "nan" for x in words):
        return None
    if after_others:
        return words
    if any(re.fullmatch(_GROUPED.format(marks=x, decimal=y), cell) for x, y in ((",", r"\."), (".", ","))):
        return None
    return words if "." in cell or (len(words) > 2 and (asked or "," in cell)) else None
