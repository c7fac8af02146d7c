"""A table of cells, whatever it was read from, with errors that name the line and the column."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NoReturn

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import canonical_id
from egt_dgl.datasets.schema import listed
from egt_dgl.errors import InputError

_INDEX_TITLE = re.compile(r"unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__")


def objects(values: Sequence[object]) -> np.ndarray:
    """A one-dimensional array, even of tuples or lists."""
    return np.fromiter(values, object, len(values))


class Column:
    """Each distinct cell once, as stripped text, and every row's index into those. Only distinct cells get parsed."""

    stored: pd.Series | None = None
    """The cells in their own type, if they were never text."""

    def __init__(self, values: np.ndarray, codes: np.ndarray) -> None:
        self._text = values, codes.astype(np.min_scalar_type(-len(values) - 1), copy=False)

    @property
    def values(self) -> np.ndarray:
        return self._text[0]

    @property
    def codes(self) -> np.ndarray:
        return self._text[1]

    @staticmethod
    def of(cells: np.ndarray) -> "Column":
        codes, values = pd.factorize(cells)
        return Column(values, codes).renamed([value.strip() for value in values])

    @property
    def cells(self) -> np.ndarray:
        return self.values[self.codes]

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.values))

    def renamed(self, names: list[str]) -> "Column":
        """With a name in place of each value. Values that get the same name become one."""
        if names == self.values.tolist():
            return self
        codes, values = pd.factorize(objects(names))
        return Column(values, codes[self.codes])

    def rows(self, index: np.ndarray) -> "Column":
        codes, used = pd.factorize(self.codes[index])
        return Column(self.values[used], codes)

    def merged(self) -> "Column":
        """With one value for each id. A column that never spells an id in two ways stays as typed."""
        short = self.renamed([canonical_id(value) for value in self.values])
        return short if len(short.values) < len(self.values) else self


class StoredColumn(Column):
    """A column of a DataFrame. It becomes text only if its role needs that."""

    stored: pd.Series

    def __init__(self, stored: pd.Series) -> None:
        self.stored = stored

    @cached_property
    def _text(self) -> tuple[np.ndarray, np.ndarray]:  # type: ignore[override]
        cells = self.stored
        if cells.dtype == object:  # which may hold lists, and those have no hash
            cells = cells.map(_as_text, na_action="ignore")
        codes, values = pd.factorize(cells)
        names = [_as_text(value) for value in np.asarray(values, None if values.dtype.kind == "f" else object)]
        if (codes < 0).any():
            codes, names = np.where(codes < 0, len(names), codes), [*names, ""]
        joined, distinct = pd.factorize(objects(names))
        return distinct, joined[codes]


def _as_text(value: object) -> str:
    if isinstance(value, float | np.floating):
        return canonical_id(str(value))
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return unicodedata.normalize("NFC", str(value).strip())


@dataclass(eq=False)
class Table:
    """Column names are matched in any letter case.

    Attributes:
        name: the file's path, or the argument that held the table.
        titles: the header's cells; empty for a column without a name.
        lines: each row's number, as `unit` counts them.
        header: whether the titles are "certain" to be a header, or were merely the first row of a file in a format
            that "usually" or "rarely" has one.
        decimal, exact_ids, assume_decimal: as in `ReadOptions`.
        id_column: the column of ids, if the format says which that is.
        notes: what was skipped or assumed in reading it.
    """

    name: str
    titles: list[str]
    content: list[Column]
    lines: np.ndarray
    unit: str = "line"
    header_line: int = 1
    header: Literal["certain", "usually", "rarely"] = "certain"
    separator: str = ""
    decimal: str | None = None
    exact_ids: bool = False
    assume_decimal: bool = False
    id_column: str | None = None
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.columns = [key(title) or f"column {i + 1}" for i, title in enumerate(self.titles)]
        self._position = {name: position for position, name in enumerate(self.columns)}
        self.vectors: dict[str, np.ndarray] = {}  # the columns found to hold vectors, so that they are parsed once
        self.unnamed = [
            name
            for name, title in zip(self.columns, self.titles, strict=True)
            if not title or _INDEX_TITLE.fullmatch(name)
        ]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, column: str) -> Column:
        if len(self._position) < len(self.columns):
            twice = next(name for name in self.columns if self.columns.count(name) > 1)
            raise InputError(f"{self.name}, {self.unit} {self.header_line}: two columns are named {twice!r}")
        return self.content[self._position[column]]

    def __setitem__(self, column: str, cells: Column) -> None:
        self.content[self._position[column]] = cells

    def title(self, column: str) -> str:
        return self.titles[self._position[column]]

    def merge(self, cells: Column) -> Column:
        return cells if self.exact_ids else cells.merged()

    def merged(self, column: str) -> Column:
        """The column as ids, classes or categories."""
        return self.merge(self[column])

    def keys(self, values: Iterable[str]) -> pd.Index:
        """What ids are compared by."""
        return pd.Index(objects(list(values if self.exact_ids else map(canonical_id, values))), dtype=object)

    def ids(self, column: str) -> pd.Index:
        """The key of each of the column's distinct cells."""
        return self.keys(self[column].values)

    def row_ids(self, column: str) -> pd.Index:
        return self.ids(column)[self[column].codes]

    def positions(self, column: str, keys: pd.Index) -> np.ndarray:
        """Where each row's id stands in `keys`; -1 if it does not."""
        return keys.get_indexer(self.ids(column)).astype(np.int64)[self[column].codes]

    def as_given(self, column: str) -> np.ndarray:
        """The cells for writing back: as text, or in their own type if they came in one."""
        stored = self[column].stored
        return self.merged(column).cells if stored is None else stored.to_numpy()

    def without_header(self) -> "Table":
        """The same table, with its titles as the first row."""
        content = []
        for title, column in zip(self.titles, self.content, strict=True):
            codes, values = pd.factorize(objects([title, *column.values]))
            content.append(Column(values, np.append(0, codes[1:][column.codes])))
        lines = np.append(self.header_line, self.lines)
        return replace(self, titles=[""] * len(content), content=content, lines=lines, header="certain")

    def find(self, name: str | None) -> str | None:
        """A header may be a comment, whose mark then sticks to the first name."""
        if name is None or key(name) in self._position:
            return name and key(name)
        return next((first for first in self.columns[:1] if first.lstrip("#% ") == key(name)), None)

    def has(self, name: str | None) -> bool:
        return self.find(name) is not None

    def column(self, name: str, role: str) -> str:
        found = self.find(name)
        if found is None:
            raise InputError(f"{self.name}: has no column {name!r} for {role}; its columns are: {listed(self.columns)}")
        return found

    def several(self, names: str | Sequence[str] | None) -> list[str]:
        """The names in an option such as "a,b,c", unless one column has all of that as its name."""
        if not isinstance(names, str):
            return list(names or ())
        return [names] if self.has(names) else [name.strip() for name in names.split(",") if name.strip()]

    def place(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.lines[row]}"

    def refuse(self, wrong: np.ndarray, column: str, cause: str, advice: str = "") -> None:
        """Fail at the first row that `wrong` marks, if there is one."""
        if wrong.any():
            others = f" ({wrong.sum():,} such rows)" if wrong.sum() > 1 else ""
            self.fail(int(wrong.argmax()), column, cause + others + (f"; {advice}" if advice else ""))

    def refuse_blanks(self, column: str, need: str) -> None:
        self.refuse((self[column].values == "")[self[column].codes], column, f"is blank, but {need}")

    def fail(self, row: int, column: str, cause: str) -> NoReturn:
        value = self[column].values[self[column].codes[row]]
        raise InputError(f"{self.place(row)}, column {column!r}: {value[:60]!r} {cause}")


def key(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()
