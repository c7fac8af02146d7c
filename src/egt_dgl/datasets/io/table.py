"""A table of cells, whatever it was read from, with errors that name the line and the column."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NoReturn

import numpy as np
import pandas as pd

from egt_dgl.datasets.io.columns import Column, as_text, id_keys, locate
from egt_dgl.datasets.io.names import untyped
from egt_dgl.datasets.io.options import ReadOptions
from egt_dgl.datasets.limits import MAX_COLUMNS, check_limit
from egt_dgl.datasets.schema import INDEX, listed
from egt_dgl.errors import InputError

_INDEX_TITLE = re.compile(r"unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__|\(index\)")


@dataclass(eq=False)
class Table:
    """Column names are matched in any letter case.

    Attributes:
        name: the file's path, or the argument that held the table.
        titles: the header's cells; empty for a column without a name.
        lines: each row's number, as `unit` counts them.
        header: whether the titles are "certain" to be a header, or were merely the first row of a file in a format
            that "usually" or "rarely" has one.
        formats: for a column of numbers its decimal mark, and for one of dates their order, as far as known.
        has_own_numbers: whether the format stores numbers as such, which were then written with a dot.
        has_lone_nodes: whether a row of edges may have a blank end, and so names a node without a link.
        has_two_sides: whether the edges came from a matrix whose rows and columns are different things.
        layout: "matrix" or "lists" for edges that were rearranged from that form; "wide" for such features.
        id_column: the column of ids, if the format says which that is.
        index: a DataFrame's index, if it is not among the columns. It names the rows of a matrix.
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
    options: ReadOptions = field(default_factory=ReadOptions)
    formats: dict[str, str] = field(default_factory=dict)
    has_own_numbers: bool = False
    has_lone_nodes: bool = False
    has_two_sides: bool = False
    layout: str | None = None
    id_column: str | None = None
    index: Column | None = None
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_limit(self.name, len(self.titles), MAX_COLUMNS, "columns")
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
            twice = next(name for i, name in enumerate(self.columns) if self._position[name] != i)
            raise InputError(f"{self.name}, {self.unit} {self.header_line}: two columns are named {twice!r}")
        return self.content[self._position[column]]

    def __setitem__(self, column: str, cells: Column) -> None:
        self.content[self._position[column]] = cells

    def title(self, column: str) -> str:
        return self.titles[self._position[column]]

    def merge(self, cells: Column) -> Column:
        return cells if self.options.exact_ids else cells.merged()

    def merged(self, column: str) -> Column:
        """The column with one spelling for each id."""
        return self.merge(self[column])

    def keys(self, values: Iterable[str]) -> pd.Index:
        """What ids are compared by."""
        return id_keys(values, self.options.exact_ids)

    def keys_of(self, cells: Column) -> pd.Index:
        return self.keys(cells.values) if self.options.exact_ids else cells.keys

    def ids(self, column: str) -> pd.Index:
        """The key of each of the column's distinct cells."""
        return self.keys_of(self[column])

    def row_ids(self, column: str) -> pd.Index:
        return self.ids(column)[self[column].codes]

    def positions(self, column: str, keys: pd.Index) -> np.ndarray:
        """Where each row's id stands in `keys`; -1 if it does not."""
        return locate(keys, self.ids(column))[self[column].codes]

    def as_given(self, column: str, rows: np.ndarray | slice) -> np.ndarray:
        """The cells for writing back: as text, or in their own type if they came in one."""
        stored = self[column].stored
        if stored is not None:
            return stored.to_numpy()[rows]
        cells = self.merged(column)
        return as_text(cells.distinct[cells.codes[rows]])

    def rows(self, index: np.ndarray) -> "Table":
        content, names = [column.rows(index) for column in self.content], self.index and self.index.rows(index)
        return replace(self, content=content, lines=self.lines[index], index=names)

    def without_header(self) -> "Table":
        """The same table, with its titles as the first row."""
        content = [column.below(title) for title, column in zip(self.titles, self.content, strict=True)]
        lines = np.insert(self.lines, 0, self.header_line)
        return replace(self, titles=[""] * len(content), content=content, lines=lines, header="certain")

    def find(self, name: str | None) -> str | None:
        """A header may be a comment, whose mark then sticks to the first name, and it may give types: age:float."""
        if name is None or key(name) in self._position:
            return name and key(name)
        wanted = key(name)
        found = [x for x in self.columns if ":" in x and untyped(x) == wanted]
        found += [x for x in self.columns[:1] if x.lstrip("#% ") == wanted]
        found += [x for x in self.unnamed if wanted == f"column {self._position[x] + 1}"]
        return found[0] if found else None

    def named_by(self, option: str) -> str | None:
        """The column that an option names. What a model remembers holds only where there is such a column."""
        name = getattr(self.options, option)
        return name if option in self.options.given or self.has(name) else None

    def has(self, name: str | None) -> bool:
        return self.find(name) is not None

    def column(self, name: str, role: str) -> str:
        found = self.find(name)
        if found is None:
            columns = listed([self.describe(x, quoted=False) for x in self.columns if x != INDEX])
            raise InputError(f"{self.name}: has no column {name!r} for {role}; its columns are: {columns}")
        return found

    def several(self, names: str | Sequence[str] | None) -> list[str]:
        """The names in an option such as "a,b,c", unless one column has all of that as its name."""
        if not isinstance(names, str):
            return list(names or ())
        return [names] if self.has(names) else [name.strip() for name in names.split(",") if name.strip()]

    def describe(self, column: str, quoted: bool = True) -> str:
        """For a message, which must not pass off a name of ours as the file's."""
        if column == INDEX:
            return "the index"
        if not self.title(column):
            return f"the unnamed {column}"
        return f"column {column!r}" if quoted else column

    def about(self, column: str) -> str:
        return f"{self.name}, {self.describe(column)}"

    def place(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.lines[row]}"

    def fault(self, wrong: np.ndarray, column: str, cause: str, advice: str = "") -> str:
        """A message about the first row that `wrong` marks, with the places of the next few."""
        rows = np.flatnonzero(wrong)
        others = f" (also {self.unit} {listed(pd.unique(self.lines[rows[1:]]), 5)})" if len(rows) > 1 else ""
        return self._message(int(rows[0]), column, cause + others + (f"; {advice}" if advice else ""))

    def refuse(self, wrong: np.ndarray, column: str, cause: str, advice: str = "") -> None:
        if wrong.any():
            raise InputError(self.fault(wrong, column, cause, advice))

    def refuse_blanks(self, column: str, need: str, advice: str = "") -> None:
        self.refuse(self[column].blank, column, f"is blank, but {need}", advice)

    def fail(self, row: int, column: str, cause: str) -> NoReturn:
        raise InputError(self._message(row, column, cause))

    def _message(self, row: int, column: str, cause: str) -> str:
        return f"{self.place(row)}, {self.describe(column)}: {self[column].cell(row)[:60]!r} {cause}"


def key(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()
