"""A label encoder turns one column into labels. A new type of label is one class here, listed in `LABEL_ENCODERS`."""

import re
from typing import ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from egt_dgl.datasets.io.cells.numbers import MISSING, is_bound, is_number, numbers
from egt_dgl.datasets.io.encode.features import category_codes, describe_spellings, find_categories
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.limits import check_classes
from egt_dgl.datasets.targets import Objective, canonical_id
from egt_dgl.errors import InputError, warn

UNKNOWN = MISSING - {"", "none"}  # "none" is too often a real class
PERHAPS_UNKNOWN = UNKNOWN | {"?", "-", "--", ".", "n.a.", "unknown", "unlabeled", "unlabelled", "missing"}
PLACEHOLDERS = (-1, -9, -99, -999, -9999)
BINARY = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "inactive": 0, "active": 1, "": np.nan}
ADVICE = "correct it, or name it in --missing-labels"


class LabelEncoder(BaseModel):
    """A label encoder is fitted to one column once, and then reads that column's labels in any table.

    In a table that a saved model reads, a cell that is no such label is unknown, with a warning.

    Attributes:
        type: The name by which a schema asks for this encoder.
        objective: What kind of labels it gives.
        names: The names of the classes, or of the label columns that it gives.
    """

    model_config = ConfigDict(extra="forbid")

    type: ClassVar[str]
    objective: ClassVar[Objective]

    names: list[str]

    @classmethod
    def fit(cls, table: Table, column: str) -> Self:
        """Return an encoder that is fitted to the column. One of several labels keeps the letter case of its title."""
        return cls(names=[table.title(column) or column] if len(table.schema.having("label")) > 1 else [column])

    def transform(self, table: Table, column: str) -> tuple[np.ndarray, list[str]]:
        """Return each row's labels, as `Targets` holds them, and their names."""
        raise NotImplementedError

    def describe(self, table: Table, column: str) -> str:
        """Say what the column was read as, for the printed schema."""
        return f"{self.type} label"


class Classes(LabelEncoder):
    """Each cell holds one class. Classes that were not seen in fitting come after the others."""

    type = "categorical"
    objective = "classes"

    @classmethod
    def fit(cls, table: Table, column: str) -> Self:
        """Learn the classes, and refuse fewer than two."""
        names = [name for name in find_categories(table, column) if name]
        if len(names) < 2 and not table.is_for_model:
            found = f"a single class, {names[0]!r}" if names else "no labels"
            raise InputError(f"{table.about(column)}: holds {found}; training takes at least 2 classes")
        check_classes(table.about(column), len(names), len(table))
        return cls(names=names)

    def transform(self, table: Table, column: str) -> tuple[np.ndarray, list[str]]:
        """Return each row's class, or -1 if it is unknown, and the names of the classes."""
        cells, found = table[column], category_codes(table, column, self.names)
        no_class = {"", *PERHAPS_UNKNOWN, *map(str, PLACEHOLDERS)}
        new = [x for x in np.flatnonzero(found < 0) if canonical_id(cells.values[x]).lower() not in no_class]
        found[new] = len(self.names) + np.arange(len(new))
        return found[cells.codes], [*self.names, *cells.values[new]]

    def describe(self, table: Table, column: str) -> str:
        """Count the classes, and name two spellings that were merged."""
        return f"label of {len(self.names)} classes{describe_spellings(table, column, self.names)}"


class Numbers(LabelEncoder):
    """Each cell holds a number to regress on.

    Attributes:
        has_negatives: Whether any label was negative in fitting. If not, a later -1 or -999 means unknown.
    """

    type = "numeric"
    objective = "regression"

    has_negatives: bool = True

    @classmethod
    def fit(cls, table: Table, column: str) -> Self:
        """Learn whether labels can be negative."""
        has_negatives = table.is_for_model or bool((numbers(table, column, ADVICE) < 0).any())
        return cls(names=super().fit(table, column).names, has_negatives=has_negatives)

    def transform(self, table: Table, column: str) -> tuple[np.ndarray, list[str]]:
        """Return `[rows, 1]` numbers, with NaN for unknown, and the name of the target."""
        if table.is_for_model:
            values = table[column].values
            wrong = ~is_number(values) | (is_bound(values) & (table.setting(column, "censored") is None))
            wrong |= np.isin([canonical_id(x) for x in values], [] if self.has_negatives else [*map(str, PLACEHOLDERS)])
            _drop_unreadable(table, column, wrong[table[column].codes])
        return numbers(table, column, ADVICE)[:, None], self.names

    def describe(self, table: Table, column: str) -> str:
        """Say that the label is a regression target."""
        return "label to regress on"


class Binary(LabelEncoder):
    """Each cell holds 0 or 1, false or true, no or yes, or inactive or active.

    Attributes:
        minus_one_is_no: Whether -1 stands in place of 0, as it does where no label is 0.
    """

    type = "binary"
    objective = "binary"

    minus_one_is_no: bool = False

    @classmethod
    def fit(cls, table: Table, column: str) -> Self:
        """Learn from all binary labels of the table whether -1 means no."""
        columns = [x for x in table.schema.having("label") if table.schema.columns[x].type == cls.type]
        has_zero = any("0" in label_words(table, x) for x in columns)
        return cls(names=super().fit(table, column).names, minus_one_is_no=not has_zero)

    def transform(self, table: Table, column: str) -> tuple[np.ndarray, list[str]]:
        """Return `[rows, 1]` zeros and ones, with NaN for unknown, and the name of the label."""
        meanings = {**BINARY, "-1": 0} if self.minus_one_is_no else BINARY
        found = np.array([meanings.get(x, -1) for x in label_words(table, column)], np.float32)[table[column].codes]
        if table.is_for_model:
            _drop_unreadable(table, column, found < 0)
        else:
            table.refuse(found < 0, column, "is not 0, 1 or blank, as several labels must be unless they are numbers")
        return np.where(found < 0, np.nan, found)[:, None], self.names


class Tags(LabelEncoder):
    """Each cell lists the binary labels that apply, such as `a;b`. A blank is unknown, and `[]` says that none does."""

    type = "tags"
    objective = "binary"

    @classmethod
    def fit(cls, table: Table, column: str) -> Self:
        """Learn the items that the lists hold."""
        fold = str if table.setting(column, "exact_case") else str.casefold
        tags = sorted({tag for value in table[column].values for tag in split_tags(value)}, reverse=True)
        names = sorted({fold(tag): tag for tag in tags}.values())
        if not names:
            raise InputError(f"{table.about(column)}: lists no labels")
        check_classes(table.about(column), len(names), len(table))
        return cls(names=names)

    def transform(self, table: Table, column: str) -> tuple[np.ndarray, list[str]]:
        """Return `[rows, items]` zeros and ones, with NaN for unknown, and the names of the items."""
        cells, fold = table[column], str if table.setting(column, "exact_case") else str.casefold
        place = {fold(name): index for index, name in enumerate(self.names)}
        found = np.zeros((len(cells.values), len(place)), np.float32)
        for row, value in zip(found, cells.values, strict=True):
            row[[place[fold(tag)] for tag in split_tags(value) if fold(tag) in place]] = 1
        if table.is_for_model:
            found[np.array([x.lower() in PERHAPS_UNKNOWN for x in cells.values], bool) & ~found.any(1)] = np.nan
        found[cells.values == ""] = np.nan
        return found[cells.codes], self.names

    def describe(self, table: Table, column: str) -> str:
        """Count the items."""
        return f"lists of {len(self.names)} binary labels"


LABEL_ENCODERS: dict[str, type[LabelEncoder]] = {x.type: x for x in (Classes, Numbers, Binary, Tags)}
"""The types of a label column."""


def label_words(table: Table, column: str) -> list[str]:
    """Return the column's distinct cells in lower case, with 1.0 as 1."""
    return [canonical_id(value).lower() for value in table[column].values]


def split_tags(cell: str) -> list[str]:
    """Return the items of a list such as `a;b`, `['a', 'b']` or `2 4 5`."""
    if cell[:1] + cell[-1:] in ("[]", "{}", "()"):
        cell = cell[1:-1]
    parts = cell.split() if re.fullmatch(r"[\d\s]+", cell) else re.split(r"[;|,]", cell)
    return [canonical_id(item) for part in parts if (item := part.strip().strip("'\""))]


def _drop_unreadable(table: Table, column: str, wrong: np.ndarray) -> None:
    """Blank the labels that a saved model cannot read, since it predicts without them too."""
    if (wrong := wrong & ~table[column].blank).any():
        warn(table.fault(wrong, column, "is not a label like those of training, and counts as unknown"))
        table[column] = table[column].blanked(wrong)
