"""What a table's columns mean: numbers, categories, labels and splits."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import Features, Split, class_labels
from egt_dgl.datasets.formats.table import Table
from egt_dgl.errors import InputError

MAX_FEATURES, MAX_CLASSES = 1_000_000, 10_000
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")
_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "": -1}


def _distinct(table: Table, column: str) -> tuple[pd.Series, np.ndarray]:
    """Each distinct cell once, which is what gets parsed, and every row's index into them."""
    codes, values = pd.factorize(table[column])
    return pd.Series(values, dtype=object), codes


def looks_numeric(table: Table, column: str) -> bool:
    """Whether at least half of the filled cells resemble numbers. Codes such as 007 do not."""
    values, codes = _distinct(table, column)
    filled = ~values.str.lower().isin(_MISSING).to_numpy()
    pattern = r"[-+−($€£ ]*(\d[\d.,'’\s]*|[.,]\d+)(e[-+]?\d+)?[%$€£) ]*|[-+]?inf(inity)?"
    resembles = values.str.fullmatch(pattern, case=False).to_numpy(bool)
    return 0 < filled[codes].sum() <= 2 * resembles[codes].sum() and not values.str.fullmatch(r"0\d+").any()


def numbers(table: Table, column: str, advice: str = "") -> np.ndarray:
    """float64, with NaN for a blank or NA. Beside semicolons, a comma is a decimal mark."""
    values, codes = _distinct(table, column)
    missing = values.str.lower().isin(_MISSING).to_numpy()
    if table.separator == ";" and not values.str.contains(".", regex=False).any():
        values = values.str.replace(",", ".")
    parsed = pd.to_numeric(values.str.replace("−", "-").mask(missing), errors="coerce").to_numpy(np.float64)
    table.refuse((np.isnan(parsed) & ~missing)[codes], column, f"is not a plain number{advice}")
    table.refuse((np.abs(parsed) > np.finfo(np.float32).max)[codes], column, "is infinite, or too large for float32")
    return parsed[codes]


def near_twins(values: Iterable[str]) -> str:
    """A remark, if two of these distinct values differ in letter case alone."""
    seen: dict[str, str] = {}
    for value in values:
        if seen.setdefault(value.casefold(), value) != value:
            return f" ({seen[value.casefold()]!r} and {value!r} count as two)"
    return ""


def read_features(
    table: Table,
    columns: Iterable[str],
    numeric: Sequence[str],
    categorical: Sequence[str],
    roles: dict[str, str],
) -> list[Features]:
    """Columns in neither list are told apart by their cells. Each one's role is entered in `roles`."""
    as_numbers, as_categories = (
        {table.column(x, "") for x in names if table.has(x)} for names in (numeric, categorical)
    )
    measured, parts = {}, []
    for column in sorted(columns):
        count = len(pd.unique(table[column]))
        if column in as_numbers or (column not in as_categories and looks_numeric(table, column)):
            measured[column] = numbers(table, column, "; correct it, or name the column in --categorical or --ignore")
            gaps = np.isnan(measured[column]).sum()
            roles[column] = "numeric" + f", with {gaps:,} missing values set to the training mean" * bool(gaps)
        elif column not in as_categories and not any(table[column]):
            roles[column] = "ignored, being empty"
        elif column not in as_categories and count > max(20, 0.9 * len(table)):
            roles[column] = "ignored, as nearly every value differs (--categorical takes it all the same)"
        else:
            parts.append(Features.one_hot(column, table[column]))
            roles[column] = f"categorical, {count:,} values{near_twins(pd.unique(table[column]))}"
    if measured:
        parts.append(Features.measured(list(measured), np.column_stack(list(measured.values()))))
    return parts


def read_labels(table: Table, column: str, regression: bool | None) -> dict[str, Any]:
    """The fields of a `Dataset` that describe its labels. A blank is an unknown label."""
    cells = table[column]
    known = cells != ""
    count = len(pd.unique(cells[known]))
    if regression is None and count > max(10, known.sum() ** 0.5) and looks_numeric(table, column):
        values = numbers(table, column)
        if not np.nansum(values % 1):
            raise InputError(
                f"{table.path}, column {column!r}: its {count:,} different whole numbers may be classes or "
                "amounts; pass --regression or --no-regression"
            )
        regression = True
    if regression:
        targets = numbers(table, column).astype(np.float32)[:, None]
        return {"labels": targets, "label_names": [column], "objective": "regression", "metric": "rmse"}
    if count < 2 or count > MAX_CLASSES:
        found = (
            "no labels" if not count else f"a single class, {cells[known][0]!r}" if count == 1 else f"{count:,} classes"
        )
        raise InputError(f"{table.path}, column {column!r}: holds {found}; training takes 2 to {MAX_CLASSES:,} classes")
    labels = np.full(len(cells), -1)
    labels[known], names = class_labels(cells[known])
    return {"labels": labels, "label_names": names}


def read_split(table: Table, column: str, labelled: np.ndarray, order: np.ndarray) -> Split:
    """`order` lists the table's rows in the data set's order; `labelled` follows the table."""
    part = pd.Series(table[column]).str.lower().map(_PARTS).to_numpy(float)
    table.refuse(np.isnan(part), column, "is not train, validation, test or blank")
    split = Split(*(np.flatnonzero(((part == index) & labelled)[order]) for index in range(3)))
    for name, items in split._asdict().items():
        if not len(items):
            raise InputError(f"{table.path}, column {column!r}: no labelled row is marked {name}")
    return split
