"""A table's columns as labels: what kind they are, and then their values."""

import re
import shlex
from collections import Counter
from dataclasses import replace

import numpy as np

from egt_dgl.datasets.dataset import Dataset, canonical_id
from egt_dgl.datasets.doubts import doubt
from egt_dgl.datasets.io.columns import matches
from egt_dgl.datasets.io.features import categories, in_order
from egt_dgl.datasets.io.numbers import CENSORED, MISSING, is_bound, is_number, looks_numeric, numbers
from egt_dgl.datasets.io.parts import read_splits
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.limits import check_classes
from egt_dgl.datasets.schema import LabelKind, Schema, TableSchema, listed
from egt_dgl.errors import InputError

_UNKNOWN = MISSING - {"", "none"}  # "none" is too often a real class
_PERHAPS_UNKNOWN = _UNKNOWN | {"?", "-", "--", ".", "n.a.", "unknown", "unlabeled", "unlabelled", "missing"}
_PLACEHOLDERS = (-1, -9, -99, -999, -9999)
_NUMBER = r"[-+−]?((0|[1-9]\d*)([.,]\d*)?|\.\d+)(e[-+]?\d+)?"
_YES_OR_NO = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "": np.nan}
_ADVICE = "correct it, or name it in --missing-labels"


def infer_labels(table: Table, schema: Schema, role: str) -> None:
    """Set `schema.labels`, and blank the labels of the table `role` that are unknown."""
    columns, options = schema.tables[role].having("label"), table.options
    for column in columns:
        _blank_unknown(table, column)
    if options.multi_label and (len(columns) > 1 or options.regression):
        raise InputError("--multi-label is for one column of lists; it takes neither several columns nor --regression")
    if options.multi_label:
        schema.labels = "lists"
    else:
        schema.labels = _kind_of_several(table, columns) if len(columns) > 1 else _kind_of_one(table, columns[0])
    if schema.labels == "regression" and len(columns) == 1:
        _apply_relations(table, columns[0])


def _blank_unknown(table: Table, column: str) -> None:
    """Blank the labels that the user calls missing, and among numbers NA and its kin, unless the user names none."""
    cells, missing = table[column], table.options.missing_labels
    named = {canonical_id(word) for word in missing or ()}
    values = np.array(["" if canonical_id(x) in named else x for x in cells.values], object) if named else cells.values
    unknown = matches(values, "|".join(map(re.escape, _UNKNOWN)))
    known = values[~unknown & (values != "")]
    if missing != () and unknown.any() and len(known) and is_number(known).all() and not matches(known, r"0\d+").any():
        values = np.where(unknown, "", values)
    table[column] = cells.renamed(values)


def _doubt_unknown(table: Table, column: str, odd: list[str]) -> None:
    if odd and table.options.missing_labels is None:
        doubt(
            f"{table.about(column)}: {listed([repr(x) for x in odd])} may be a label or mean unknown; "
            f"pass --missing-labels={shlex.quote(','.join(odd))} if unknown, or --missing-labels '' if not"
        )


def _kind_of_one(table: Table, column: str) -> LabelKind:
    cells, regression = table.merged(column), table.options.regression
    names = cells.values[cells.values != ""]
    are_many = len(names) > max(10, np.count_nonzero(~cells.blank) ** 0.5)
    if regression is None and (bounds := is_bound(names)).any() and (is_number(names) & ~bounds).any():
        regression = True if table.options.censored else None
        if not regression:
            advice = f"{CENSORED}; or --no-regression if they are classes"
            doubt(table.fault(cells.among(names[bounds]), column, "is a bound, and not an amount", advice))
    if regression is None and are_many and looks_numeric(table, column):
        if not np.nansum(numbers(table, column, _ADVICE) % 1):
            raise InputError(
                f"{table.about(column)}: its {len(names):,} different whole numbers may be classes or amounts; "
                "pass --regression or --no-regression"
            )
        regression = True
    if regression:
        _doubt_placeholder(table, column)
        return "regression"
    if regression is None and are_many and matches(names, r"[-+<>~]?[1-9.\s]\d*\D.{0,20}|0\..{1,20}").mean() > 0.5:
        doubt(
            f"{table.about(column)}: its {len(names):,} different labels, such as {names[0]!r}, may be amounts or "
            "classes; write amounts as plain numbers in one unit, or pass --no-regression"
        )
    _doubt_classes(table, column, names)
    return "classes"


def _doubt_placeholder(table: Table, column: str) -> None:
    """A lone negative amount, such as -999."""
    values = numbers(table, column, _ADVICE)
    negative = np.unique(values[values < 0])
    if len(negative) == 1 and negative[0] in _PLACEHOLDERS and len(table[column].distinct) > 2:
        _doubt_unknown(table, column, table[column].rows(values < 0).values.tolist())


def _doubt_classes(table: Table, column: str, names: np.ndarray) -> None:
    are_numbers = matches(names, _NUMBER)
    words = [name for name in names[~are_numbers] if not re.search("[0-9]", name)]
    is_stray = len(words) == 1 and are_numbers.sum() >= 2  # one word among numbers
    odd = [name for name in words if name.lower() in _PERHAPS_UNKNOWN or is_stray]
    negative = [name for name in names[are_numbers] if name[0] in "-−"]
    if len(negative) == 1 and len(names) - len(odd) > 2 and canonical_id(negative[0]) in map(str, _PLACEHOLDERS):
        odd += negative
    _doubt_unknown(table, column, odd)
    if table.options.multi_label is not None:
        return
    items = {name: _items(name) for name in names[~are_numbers]}
    uses = Counter(item for parts in items.values() for item in set(parts))
    sets, alone = Counter(map(frozenset, items.values())), {parts[0] for parts in items.values() if len(parts) == 1}
    for name, parts in items.items():
        is_marked = name[0] + name[-1] in ("[]", "{}") or (re.search("[;|]", name) and any(uses[x] > 1 for x in parts))
        if len(parts) > 1 and (is_marked or alone & set(parts) or sets[frozenset(parts)] > 1):
            doubt(
                f"{table.about(column)}: labels such as {name!r} may be lists or classes of their own; "
                "pass --multi-label if their items may occur together, or --no-multi-label"
            )
            return


def _kind_of_several(table: Table, columns: list[str]) -> LabelKind:
    """Columns of 0 and 1 are yes-or-no targets, and other numbers regression targets. Each may have gaps."""
    words, regression = {word for x in columns for word in _words(table, x)}, table.options.regression
    if regression is None and "-1" in words and words - {"-1"} <= set(_YES_OR_NO):
        other = "--missing-labels=-1 if it means unknown" if "0" in words else "--no-regression if it means no"
        doubt(f"{table.name}: among the labels {listed(columns)}, -1 has two readings; pass {other}, or --regression")
    if regression or (regression is None and not words <= set(_YES_OR_NO)):
        for column in columns if not words <= {"-1", *_YES_OR_NO} else ():
            _doubt_placeholder(table, column)
        return "regression"
    return "yes or no"


def _apply_relations(table: Table, column: str) -> None:
    """ChEMBL and others write a bound's sign in a column of its own."""
    for other in (x for x in table.columns if matches(table[x].sample, r"'?([<>]=?|[<>]{2}|[=~≤≥])'?|").all()):
        bounds = ~table[other].among(["", "=", "'='"]) & ~table[column].blank
        if bounds.any() and table.options.censored is None:
            doubt(table.fault(bounds, other, f"makes {column!r} a bound, and not an amount", CENSORED))
        elif table.options.censored == "unknown":
            table[column] = table[column].blanked(bounds)


def _words(table: Table, column: str) -> list[str]:
    return [canonical_id(value).lower() for value in table[column].values]


def _items(cell: str) -> list[str]:
    if cell[:1] + cell[-1:] in ("[]", "{}", "()"):
        cell = cell[1:-1]
    return [item for part in re.split(r"[;|,]", cell) if (item := part.strip().strip("'\""))]


def with_labels(data: Dataset, table: Table, schema: TableSchema, kind: LabelKind | None, rows: np.ndarray) -> Dataset:
    """With the labels and their splits. `rows` are the table's rows in the order of the data's nodes or graphs."""
    columns, twins = schema.having("label"), ""
    titles = [table.title(x) or x for x in columns] if len(columns) > 1 else columns  # in the user's own case
    if kind == "lists":
        data = _lists(data, table, columns[0])
    elif kind == "regression":
        data = data.with_targets(np.column_stack([numbers(table, x, _ADVICE) for x in columns]), titles, "regression")
    elif kind == "yes or no":
        data = data.with_targets(_yes_or_no(table, columns), titles, "binary")
    else:
        data, twins = _classes(data, table, columns[0])
    data = replace(data, labels=data.labels[rows])
    count = len(data.label_names)
    kinds = {"classes": f"of {count} classes", "binary": f"of {count} yes-or-no targets", "regression": "to regress on"}
    remark = f"label {kinds[data.objective]}{twins}, {np.count_nonzero(~data.labelled):,} unknown"
    schema.remarks |= dict.fromkeys(columns, remark)
    return data.with_splits(read_splits(table, schema.having("split"), rows, data.labelled))


def _classes(data: Dataset, table: Table, column: str) -> tuple[Dataset, str]:
    cells, twins = categories(table, column)
    names, codes = in_order(cells)
    if len(names) and names[0] == "":
        names, codes = names[1:], codes - 1
    if len(names) < 2:
        found = f"a single class, {names[0]!r}" if len(names) else "no labels"
        raise InputError(f"{table.about(column)}: holds {found}; training takes at least 2 classes")
    check_classes(table.about(column), len(names), len(table))
    return replace(data, labels=codes, label_names=names.tolist()), twins


def _lists(data: Dataset, table: Table, column: str) -> Dataset:
    """A blank is unknown, and [] says that no label applies."""
    cells = table[column]
    fold = str if table.options.exact_case else str.casefold
    items = [[canonical_id(item) for item in _items(value)] for value in cells.values]
    spellings = {fold(item): item for item in sorted({item for parts in items for item in parts}, reverse=True)}
    names = sorted(spellings.values())
    if not names:
        raise InputError(f"{table.about(column)}: lists no labels")
    check_classes(table.about(column), len(names), len(table))
    place = {fold(name): index for index, name in enumerate(names)}
    targets = np.zeros((len(items), len(place)), np.float32)
    for row, parts in zip(targets, items, strict=True):
        row[[place[fold(item)] for item in parts]] = 1
    targets[cells.values == ""] = np.nan
    return data.with_targets(targets[cells.codes], names, "binary")


def _yes_or_no(table: Table, columns: list[str]) -> np.ndarray:
    """Where no label is 0, -1 means no."""
    words = {column: _words(table, column) for column in columns}
    meanings = _YES_OR_NO if any("0" in found for found in words.values()) else {**_YES_OR_NO, "-1": 0}
    targets = []
    for column in columns:
        answers = np.array([meanings.get(word, -1) for word in words[column]], np.float32)[table[column].codes]
        table.refuse(answers < 0, column, "is not 0, 1 or blank, as several labels must be unless they are amounts")
        targets.append(answers)
    return np.column_stack(targets)
