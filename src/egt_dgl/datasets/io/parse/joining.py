"""Several tables with the same columns are joined into one, such as the files of `--edges a --edges b`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from egt_dgl.datasets.io.cells.numbers import is_number
from egt_dgl.datasets.io.columns import Column, StoredColumn, encode
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import Dialect, listed
from egt_dgl.errors import InputError


def join_files(tables: Sequence[Table]) -> Table:
    """Return the rows of all tables in turn. Columns are matched by name, or by position if a file has no header."""
    if len(tables) == 1:
        return tables[0]
    first, parts = next((x for x in tables if any(x.titles)), tables[0]), []
    for table in tables:
        if not any(table.titles) and len(table.columns) == len(first.columns):
            table = replace(table, titles=first.titles)
        if {*table.columns} != {*first.columns}:
            raise InputError(
                f"{table.name}: has the columns {listed(table.columns)}, but {first.name} has {listed(first.columns)}; "
                "the files of one table need the same columns"
            )
        parts.append(table)
    for name in first.columns if len({x.separator for x in parts}) > 1 else ():
        _check_decimal_marks(parts, name)
    headers = {x.final_schema().header for x in tables}
    for setting in Dialect.model_fields:  # one that differs between the files is found anew in each
        if len({getattr(x.schema, setting) for x in tables}) > 1:
            setattr(first.schema, setting, None)
    first.schema.header = False if False in headers else None if None in headers else True
    return replace(
        first,
        name=" + ".join(x.name for x in tables),
        content=[join_columns([x[name] for x in parts]) for name in first.columns],
        lines=np.concatenate([x.lines for x in tables]),
        files=Column.of([x.name for x in tables]).rows(np.arange(len(tables)).repeat(list(map(len, tables)))),
        header="certain",
        index=None,
        has_lone_nodes=any(x.has_lone_nodes for x in tables),
        notes=[f"{x.name}: {note}" for x in tables for note in x.notes],
    )


def _check_decimal_marks(tables: Sequence[Table], column: str) -> None:
    """Refuse files of which one writes 1.125 and another 1,125, as the joined column has a single decimal mark."""
    samples = {x.name: "".join(x[column].sample[is_number(x[column].sample)]) for x in tables}
    with_mark = {"".join(mark for mark in ".," if mark in text): name for name, text in samples.items()}
    if {".", ","} <= {*with_mark}:
        raise InputError(
            f"{with_mark[',']}, column {column!r}: writes numbers with a comma, but {with_mark['.']} with a dot; "
            "save the files of one table with the same decimal mark"
        )


def join_columns(columns: Sequence[Column]) -> Column:
    """Return the cells of all columns in turn, in their own type if they all have the same."""
    stored = [x.stored for x in columns if x.stored is not None]
    if len(stored) == len(columns) and len({x.dtype for x in stored}) == 1:
        return StoredColumn(pd.concat(stored, ignore_index=True))
    are_whole = all(x.is_whole for x in columns)
    distinct, codes = encode(np.concatenate([x.distinct if are_whole else x.values for x in columns]))
    parts = np.split(codes, np.cumsum([len(x.distinct) for x in columns[:-1]]))
    return Column(distinct, np.concatenate([part[x.codes] for part, x in zip(parts, columns, strict=True)]))
