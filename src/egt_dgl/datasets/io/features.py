"""A table's columns as features: numbers, vectors and categories, in wide or in long form."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.dataset import MAX_FEATURES, SPARSE_BELOW, Features, Matrix, by_density
from egt_dgl.datasets.io.numbers import looks_numeric, numbers, vectors
from egt_dgl.datasets.io.table import Column, Table
from egt_dgl.datasets.schema import TableSchema
from egt_dgl.errors import InputError


def near_twins(values: Iterable[str]) -> str:
    """A remark, if two of these distinct values differ in letter case alone."""
    seen: dict[str, str] = {}
    for value in values:
        if seen.setdefault(value.casefold(), value) != value:
            return f" ({seen[value.casefold()]!r} and {value!r} count as two)"
    return ""


def in_order(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, sorted, and every row's index into them."""
    order = np.argsort(column.values)
    return column.values[order], np.argsort(order)[column.codes]


def infer_features(
    table: Table, schema: TableSchema, columns: Iterable[str], numeric: Collection[str], categorical: Collection[str]
) -> None:
    """Give each of `columns` its role in `schema`. Those in neither list are told apart by their cells."""
    for column in sorted(columns):
        if column in categorical and column not in numeric:
            schema.assign("categorical", column)
        elif (matrix := vectors(table, column, column in numeric)) is not None:
            schema.assign("numeric", column)
            table.vectors[column] = matrix
        elif column in numeric or looks_numeric(table, column):
            schema.assign("numeric", column)
        elif not any(table[column].values):
            schema.remarks[column] = "ignored, being empty"
        elif len(table.merged(column).values) > max(20, 0.9 * len(table)):
            schema.remarks[column] = "ignored, as nearly every value differs (--categorical takes it all the same)"
        else:
            schema.assign("categorical", column)


def read_features(table: Table, schema: TableSchema) -> list[Features]:
    """The categorical and the numeric columns. What they turn out to hold is remarked in `schema`."""
    names: list[str] = []
    measured, parts = [], []
    for column in schema.having("categorical"):
        cells = table.merged(column)
        parts.append(Features.of_codes(column, *in_order(cells)))
        schema.remarks[column] = f"categorical, {len(cells.values):,} values{near_twins(cells.values)}"
    for column in schema.having("numeric"):
        if (values := table.vectors.get(column)) is not None:
            names += [f"{column}[{index}]" for index in range(values.shape[1])]
            remark = f"numeric, a vector of {values.shape[1]:,}"
        else:
            names.append(column)
            values = numbers(table, column, "correct it, or name the column in --categorical or --ignore")[:, None]
            remark = "numeric"
        gaps = np.isnan(values).sum()
        schema.remarks[column] = remark + (f", with {gaps:,} missing values set to the training mean" if gaps else "")
        measured.append(_compact(values))
    if any(map(sparse.issparse, measured)):
        matrix = by_density(sparse.hstack([sparse.csc_matrix(block) for block in measured], format="csc"))
        parts.append(Features(matrix, names, numeric=len(names)))
    elif measured:
        parts.append(Features(np.hstack(measured), names, numeric=len(names)))
    return parts


def _compact(values: np.ndarray) -> Matrix:
    """So that many columns of mostly zeros never stand side by side in full."""
    values = values.astype(np.float32)
    return sparse.csc_matrix(values) if np.count_nonzero(values) < SPARSE_BELOW * values.size else values


def read_long(table: Table, schema: TableSchema, rows: np.ndarray, count: int) -> Features:
    """A table with a row for each node and feature. `rows` are its nodes' indices, of `count` nodes."""
    (feature,), value = schema.having("feature"), schema.first("value")
    table.refuse_blanks(feature, "every row needs a feature")
    names, columns = in_order(table.merged(feature))
    values = np.ones(len(table))
    if value is not None:
        values = numbers(table, value)
        table.refuse(np.isnan(values), value, "is not a number; leave out the rows of absent features")
    entries = pd.DataFrame({"row": rows, "column": columns, "value": values})
    repeated = entries.duplicated().to_numpy()
    clash = entries.duplicated(["row", "column"]).to_numpy() & ~repeated
    table.refuse(clash, feature, "was given another value for this node earlier")
    if not 0 < len(names) <= MAX_FEATURES:
        raise InputError(f"{table.name}: names {len(names):,} features; it may name 1 to {MAX_FEATURES:,}")
    schema.remarks[feature] = f"feature, {len(names):,} values, {repeated.sum():,} repeated rows removed"
    entries = entries[~repeated]
    matrix = sparse.csr_matrix((entries["value"], (entries["row"], entries["column"])), (count, len(names)), np.float32)
    return Features(matrix, [f"feature:{name}" for name in names], numeric=0)
