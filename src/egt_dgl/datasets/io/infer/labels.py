"""Find the type of each label column, and blank the labels that are unknown."""

import re
import shlex
from collections import Counter
from collections.abc import Collection

import numpy as np

from egt_dgl.datasets.ambiguity import AmbiguousInput, ambiguous
from egt_dgl.datasets.io.cells.numbers import CENSORED, is_bound, is_number, looks_numeric, numbers
from egt_dgl.datasets.io.columns import matches
from egt_dgl.datasets.io.encode.labels import (
    ADVICE,
    BINARY,
    PERHAPS_UNKNOWN,
    PLACEHOLDERS,
    UNKNOWN,
    label_words,
    split_tags,
)
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.schema import listed
from egt_dgl.datasets.targets import canonical_id

_NUMBER = r"[-+−]?((0|[1-9]\d*)([.,]\d*)?|\.\d+)(e[-+]?\d+)?"


def infer_label_types(table: Table, excluded: Collection[str] = ()) -> None:
    """Blank the table's unknown labels, and give a type to each label column that has none.

    Args:
        table: A table whose schema names the label columns.
        excluded: The types that the user has ruled out.
    """
    columns = {name: table.schema.columns[name] for name in table.schema.having("label")}
    for name in columns:
        _blank_unknown(table, name)
    if len(columns) > 1:
        _infer_several(table, [name for name in columns if columns[name].type is None], excluded)
    for name, column in columns.items():
        column.type = column.type or _infer_one(table, name, excluded)
        if column.type == "numeric" and not table.is_for_model:
            if len(columns) == 1 or not {*label_words(table, name)} <= {"-1", *BINARY}:
                _check_placeholder(table, name)
        elif column.type == "categorical" and not table.is_for_model:
            _check_classes(table, name)
        if column.type == "numeric":
            _apply_relations(table, name, [x for x in table.columns if len(columns) == 1 or x.startswith(name)])


def _blank_unknown(table: Table, column: str) -> None:
    """Blank the labels that the user calls missing, and among numbers NA and its kin, unless the user names none."""
    cells, missing = table[column], table.setting(column, "missing")
    named = {canonical_id(word) for word in missing or ()}
    values = np.array(["" if canonical_id(x) in named else x for x in cells.values], object) if named else cells.values
    unknown = matches(values, "|".join(map(re.escape, UNKNOWN)))
    known = values[~unknown & (values != "")]
    if missing != [] and unknown.any() and len(known) and is_number(known).all() and not matches(known, r"0\d+").any():
        values = np.where(unknown, "", values)
    table[column] = cells.renamed(values)


def _infer_one(table: Table, column: str, excluded: Collection[str]) -> str:
    cells = table.merged(column)
    names = cells.values[cells.values != ""]
    if "numeric" not in excluded and _are_numbers(table, column, names):
        return "numeric"
    if "tags" not in excluded:
        _check_lists(table, column, names[~matches(names, _NUMBER)])
    return "categorical"


def _are_numbers(table: Table, column: str, names: np.ndarray) -> bool:
    """Return whether the distinct labels `names` are numbers to regress on, and not classes."""
    if (bounds := is_bound(names)).any() and (is_number(names) & ~bounds).any():
        if table.setting(column, "censored"):
            return True
        advice = f"{CENSORED}; or --no-regression if they are classes"
        ambiguous(table.fault(table[column].among(names[bounds]), column, "is a bound, and not a number", advice))
    if len(names) <= max(10, np.count_nonzero(~table[column].blank) ** 0.5):
        return False
    if looks_numeric(table, column):
        if not np.nansum(numbers(table, column, ADVICE) % 1):
            raise AmbiguousInput(
                f"{table.about(column)}: its {len(names):,} different whole numbers may be classes or numbers to "
                "regress on; pass --regression or --no-regression"
            )
        return True
    if matches(names, r"[-+<>~]?[1-9.\s]\d*\D.{0,20}|0\..{1,20}").mean() > 0.5:
        ambiguous(
            f"{table.about(column)}: its {len(names):,} different labels, such as {names[0]!r}, may be numbers or "
            "classes; write numbers plainly and in one unit, or pass --no-regression"
        )
    return False


def _infer_several(table: Table, columns: list[str], excluded: Collection[str]) -> None:
    """Take columns of 0 and 1 for binary labels, and the others for numbers."""
    words = {name: {*label_words(table, name)} for name in columns}
    has_numbers = [x for x in columns if "numeric" not in excluded and is_number(table[x].values).any()]
    binary = [x for x in columns if x not in has_numbers or words[x] <= {"-1", *BINARY}]
    used = {word for name in binary for word in words[name]}
    if "-1" in used and "numeric" not in excluded:
        other = "--missing-labels=-1 if it means unknown" if "0" in used else "--no-regression if it means no"
        ambiguous(
            f"{table.name}: among the labels {listed(binary)}, -1 has two readings; pass {other}, or --regression"
        )
        binary = []
    for name in columns:
        table.schema.columns[name].type = "binary" if name in binary else "numeric"


def _check_unknown(table: Table, column: str, odd: list[str]) -> None:
    if odd and table.setting(column, "missing") is None:
        ambiguous(
            f"{table.about(column)}: {listed([repr(x) for x in odd])} may be a label or mean unknown; "
            f"pass --missing-labels={shlex.quote(','.join(odd))} if unknown, or --missing-labels '' if not"
        )


def _check_placeholder(table: Table, column: str) -> None:
    """Stop at a lone negative number, such as -999."""
    values = numbers(table, column, ADVICE)
    negative = np.unique(values[values < 0])
    if len(negative) == 1 and negative[0] in PLACEHOLDERS and len(table[column].distinct) > 2:
        _check_unknown(table, column, table[column].rows(values < 0).values.tolist())


def _check_classes(table: Table, column: str) -> None:
    """Stop at a class that may mean unknown, such as `?`, one word among numbers, or a lone -1."""
    names = (values := table.merged(column).values)[values != ""]
    are_numbers = matches(names, _NUMBER)
    words = [name for name in names[~are_numbers] if not re.search("[0-9]", name)]
    is_stray = len(words) == 1 and are_numbers.sum() >= 2
    odd = [name for name in words if name.lower() in PERHAPS_UNKNOWN or is_stray]
    negative = [name for name in names[are_numbers] if name[0] in "-−"]
    if len(negative) == 1 and len(names) - len(odd) > 2 and canonical_id(negative[0]) in map(str, PLACEHOLDERS):
        odd += negative
    _check_unknown(table, column, odd)


def _check_lists(table: Table, column: str, names: np.ndarray) -> None:
    """Stop at classes that may be lists of labels."""
    items = {name: split_tags(name) for name in names}
    uses = Counter(item for parts in items.values() for item in set(parts))
    sets, alone = Counter(map(frozenset, items.values())), {parts[0] for parts in items.values() if len(parts) == 1}
    alone |= {*table[column].values}
    for name, parts in items.items():
        is_marked = name[0] + name[-1] in ("[]", "{}") or (re.search("[;|]", name) and any(uses[x] > 1 for x in parts))
        if len(parts) > 1 and (is_marked or alone & set(parts) or sets[frozenset(parts)] > 1):
            ambiguous(
                f"{table.about(column)}: labels such as {name!r} may be lists or classes of their own; "
                "pass --multi-label if their items may occur together, or --no-multi-label"
            )
            return


def _apply_relations(table: Table, column: str, others: list[str]) -> None:
    """Apply `censored` to labels that one of the `others` marks with a sign such as >, as ChEMBL writes them."""
    censored = table.setting(column, "censored")
    for other in (x for x in others if matches(table[x].sample, r"'?([<>]=?|[<>]{2}|[=~≤≥])'?|").all()):
        bounds = ~table[other].among(["", "=", "'='"]) & ~table[column].blank
        if bounds.any() and censored is None and not table.is_for_model:
            ambiguous(table.fault(bounds, other, f"makes {column!r} a bound, and not a number", CENSORED))
        elif censored == "unknown" or (censored is None and table.is_for_model):
            table[column] = table[column].blanked(bounds)
