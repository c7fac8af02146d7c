"""A table's columns as labels and as splits."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from egt_dgl.datasets.dataset import Dataset, Split, canonical_id
from egt_dgl.datasets.io.features import in_order, near_twins
from egt_dgl.datasets.io.numbers import MISSING, looks_numeric, numbers
from egt_dgl.datasets.io.options import ReadOptions
from egt_dgl.datasets.io.table import Column, Table
from egt_dgl.datasets.schema import TableSchema, listed
from egt_dgl.errors import InputError, warn

MAX_CLASSES = 10_000
_UNKNOWN = MISSING - {"", "none"}  # "none" is too often a real class
_NUMBER = re.compile(r"[-+−]?((0|[1-9]\d*)([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
_YES_OR_NO = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "": np.nan}
_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "": -1}


def with_labels(data: Dataset, table: Table, schema: TableSchema, rows: np.ndarray, options: ReadOptions) -> Dataset:
    """With the labels and their splits. `rows` are the table's rows in the order of the data's nodes or graphs."""
    columns = schema.having("label")
    for column in columns:
        if len(rows) < len(table):  # the other rows' labels must not become classes
            cells, is_used = table[column], np.isin(np.arange(len(table)), rows)
            table[column] = Column.of(np.where(is_used, cells.cells, ""))
        _blank_unknown(table, column, options.missing_labels)
    if options.multi_label and (len(columns) > 1 or options.regression):
        raise InputError("--multi-label is for one column of lists; it takes neither several columns nor --regression")
    if options.multi_label:
        data = _lists(data, table, columns[0])
    elif len(columns) > 1:
        titles = [table.title(column) or column for column in columns]  # in the user's own case
        data = replace(_several(data, table, columns, options.regression), label_names=titles)
    else:
        data = _one(data, table, columns[0], options)
    data = replace(data, labels=data.labels[rows])
    count = len(data.label_names)
    kinds = {"classes": f"of {count} classes", "binary": f"of {count} yes-or-no targets", "regression": "to regress on"}
    remark = (
        f"label {kinds[data.objective]}{near_twins(data.label_names)}, {np.count_nonzero(~data.labelled):,} unknown"
    )
    schema.remarks |= dict.fromkeys(columns, remark)
    return data.with_splits([read_split(table, column, rows, data.labelled) for column in schema.having("split")])


def _blank_unknown(table: Table, column: str, missing: Sequence[str] | None) -> None:
    """Blank the labels that the user calls `missing`, and among numbers NA and its kin, unless `missing` is empty."""
    cells, named = table[column], {canonical_id(word) for word in missing or ()}
    values = ["" if canonical_id(value) in named else value for value in cells.values]
    known = [value for value in values if value and value.lower() not in _UNKNOWN]
    if missing != () and known and all(map(_NUMBER.fullmatch, known)):
        values = ["" if value.lower() in _UNKNOWN else value for value in values]
    table[column] = cells.renamed(values)


def _regression(data: Dataset, table: Table, columns: list[str]) -> Dataset:
    advice = "correct it, or name it in --missing-labels"
    return data.with_targets(np.column_stack([numbers(table, x, advice) for x in columns]), columns, "regression")


def _one(data: Dataset, table: Table, column: str, options: ReadOptions) -> Dataset:
    names, codes = in_order(table.merged(column))
    if len(names) and names[0] == "":
        names, codes = names[1:], codes - 1
    where, regression = f"{table.name}, column {column!r}", options.regression
    if regression is None and len(names) > max(10, (codes >= 0).sum() ** 0.5) and looks_numeric(table, column):
        if not np.nansum(numbers(table, column, "correct it, or name it in --missing-labels") % 1):
            raise InputError(
                f"{where}: its {len(names):,} different whole numbers may be classes or amounts; "
                "pass --regression or --no-regression"
            )
        regression = True
    if regression:
        return _regression(data, table, [column])
    if not 2 <= len(names) <= MAX_CLASSES:
        found = f"a single class, {names[0]!r}" if len(names) == 1 else f"{len(names):,} classes"
        raise InputError(
            f"{where}: holds {found if len(names) else 'no labels'}; training takes 2 to {MAX_CLASSES:,} classes"
        )
    _warn_of_odd_classes(where, names.tolist(), options.missing_labels)
    return replace(data, labels=codes.astype(np.int64), label_names=names.tolist())


def _warn_of_odd_classes(where: str, names: list[str], missing: Sequence[str] | None) -> None:
    words = [name for name in names if not re.search("[0-9]", name)]
    is_stray = len(words) == 1 and sum(map(bool, map(_NUMBER.fullmatch, names))) >= 2  # one word among numbers
    odd = [name for name in words if name.lower() in _UNKNOWN or name == "?" or is_stray]
    short = {canonical_id(name) for name in names}
    if {"-1", "2"} <= short and "-2" not in short and all(map(_NUMBER.fullmatch, names)):
        odd.append("-1")
    if odd and missing != ():
        option = ",".join([*(missing or ()), *odd])
        warn(f"{where}: {listed([repr(x) for x in odd])} read as a class; if unknown, pass --missing-labels={option}")
    items = {name: _items(name) for name in names if not _NUMBER.fullmatch(name)}
    alone = {parts[0] for parts in items.values() if len(parts) == 1}
    sets = [frozenset(parts) for parts in items.values()]
    for name, parts in items.items():
        if len(parts) > 1 and (name[0] in "[{" or alone & set(parts) or sets.count(frozenset(parts)) > 1):
            warn(
                f"{where}: labels such as {name!r} look like lists, but each was read as a class of its own; "
                "--multi-label reads their items as labels that may occur together"
            )
            return


def _items(cell: str) -> list[str]:
    if cell[:1] + cell[-1:] in ("[]", "{}", "()"):
        cell = cell[1:-1]
    return [item for part in re.split(r"[;|,]", cell) if (item := part.strip().strip("'\""))]


def _lists(data: Dataset, table: Table, column: str) -> Dataset:
    """A blank is unknown, and [] says that no label applies."""
    cells = table[column]
    items = [[canonical_id(item) for item in _items(value)] for value in cells.values]
    place = {name: index for index, name in enumerate(sorted({item for parts in items for item in parts}))}
    if not 1 <= len(place) <= MAX_CLASSES:
        raise InputError(f"{table.name}, column {column!r}: lists {len(place):,} labels, not 1 to {MAX_CLASSES:,}")
    targets = np.zeros((len(items), len(place)), np.float32)
    for row, parts in zip(targets, items, strict=True):
        row[[place[item] for item in parts]] = 1
    targets[cells.values == ""] = np.nan
    return data.with_targets(targets[cells.codes], list(place), "binary")


def _several(data: Dataset, table: Table, columns: list[str], regression: bool | None) -> Dataset:
    """Columns of 0 and 1 are yes-or-no targets, and other numbers regression targets. Each may have gaps."""
    words = {x: [canonical_id(value).lower() for value in table[x].values] for x in columns}
    is_yes_or_no = all(word in _YES_OR_NO for column in columns for word in words[column])
    if regression or (regression is None and not is_yes_or_no):
        return _regression(data, table, columns)
    targets = []
    for column in columns:
        answers = np.array([_YES_OR_NO.get(word, -1) for word in words[column]], np.float32)[table[column].codes]
        table.refuse(answers < 0, column, "is not 0, 1 or blank, as several labels must be unless they are amounts")
        targets.append(answers)
    return data.with_targets(np.column_stack(targets), columns, "binary")


def read_parts(table: Table, column: str) -> np.ndarray:
    """Each row's part, as an index into `Split`; -1 for a blank."""
    cells = table[column]
    part = np.array([_PARTS.get(value.lower(), -2) for value in cells.values], int)[cells.codes]
    table.refuse(part == -2, column, "is not train, validation, test or blank")
    return part


def read_split(table: Table, column: str, rows: np.ndarray, labelled: np.ndarray) -> Split:
    """`rows` holds the table's row for each node or graph, or -1 for one that it lacks."""
    part = np.append(read_parts(table, column), -1)[rows]
    split = Split(*(np.flatnonzero((part == index) & labelled) for index in range(3)))
    for name, items in split._asdict().items():
        if not len(items):
            raise InputError(f"{table.name}, column {column!r}: no labelled row is marked {name}")
    return split
