"""A table holds cells, whatever they were read from, and raises errors that name the line and the column."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NoReturn, Self

import numpy as np
import pandas as pd

from egt_dgl.datasets.io.columns import Column, as_text, id_keys, locate
from egt_dgl.datasets.io.names import key, squashed, untyped
from egt_dgl.datasets.limits import MAX_COLUMNS, check_limit
from egt_dgl.datasets.schema import INDEX, ColumnSchema, Layout, TableSchema, listed
from egt_dgl.errors import InputError

_INDEX_TITLE = re.compile(r"unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__|\(index\)")


@dataclass(eq=False)
class Table:
    """A table is a list of columns of cells, whose names are matched in any letter case.

    Attributes:
        name: The file's path, or the argument that held the table.
        titles: The header's cells. A column without a name has an empty one.
        content: The columns.
        lines: Each row's number, as `unit` counts them.
        unit: The word for a row in messages, such as "line" or "record".
        header_line: The number of the header's row.
        header: Whether the titles are "certain" to be a header, or were merely the first row of a file in a format
            that "usually" or "rarely" has one.
        separator: What separated the cells, if they were text.
        schema: The table's schema so far, which each step of reading adds to.
        is_for_model: Whether a saved model reads the table, so that its types are known and its labels optional.
        formats: The decimal mark of each column of numbers, and the order of each of dates, as found in the cells.
            A saved model fills in those of its training, which decide where the cells do not.
        has_own_numbers: Whether the format stores numbers as such, which were then written with a dot.
        has_lone_nodes: Whether a row of edges may have a blank end, and so names a node without a link.
        has_two_sides: Whether the edges came from a matrix whose rows and columns are different things.
        layout: "matrix" or "lists" for edges that were rearranged from that form, and "wide" for such features.
        id_column: The column of ids, if the format says which that is.
        relation_column: The middle column of triples, which names each edge's type.
        index: A DataFrame's index, if it is not among the columns. It names the rows of a matrix.
        notes: What was skipped or assumed in reading the table.
        files: Each row's file, if there are several.
        saved_as: The name that each column has in a saved model.
    """

    name: str
    titles: list[str]
    content: list[Column]
    lines: np.ndarray
    unit: str = "line"
    header_line: int = 1
    header: Literal["certain", "usually", "rarely"] = "certain"
    separator: str = ""
    schema: TableSchema = field(default_factory=TableSchema)
    is_for_model: bool = False
    formats: dict[str, str] = field(default_factory=dict)
    has_own_numbers: bool = False
    has_lone_nodes: bool = False
    has_two_sides: bool = False
    layout: Layout | None = None
    id_column: str | None = None
    relation_column: str | None = None
    index: Column | None = None
    notes: list[str] = field(default_factory=list)
    files: Column | None = None
    saved_as: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_limit(self.name, len(self.titles), MAX_COLUMNS, "columns")
        self.columns = [key(title) or f"column {i + 1}" for i, title in enumerate(self.titles)]
        self._position = {name: position for position, name in enumerate(self.columns)}
        self.parsed: dict[str, Any] = {}  # columns of vectors or molecules, so that they are parsed once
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
        """Return the column's name as the file spells it."""
        return self.titles[self._position[column]]

    def merge(self, cells: Column) -> Column:
        """Return the cells with one spelling for each id."""
        return cells.merged()

    def merged(self, column: str) -> Column:
        """Return the column with one spelling for each id."""
        return self.merge(self[column])

    def keys(self, values: Iterable[str]) -> pd.Index:
        """Return the keys by which these ids are compared."""
        return id_keys(values)

    def keys_of(self, cells: Column) -> pd.Index:
        """Return the key of each distinct cell."""
        return cells.keys

    def ids(self, column: str) -> pd.Index:
        """Return the key of each of the column's distinct cells."""
        return self.keys_of(self[column])

    def row_ids(self, column: str) -> pd.Index:
        """Return the key of each row's cell in the column."""
        return self.ids(column)[self[column].codes]

    def positions(self, column: str, keys: pd.Index) -> np.ndarray:
        """Return where each row's id stands in `keys`, or -1 where it does not."""
        return locate(keys, self.ids(column))[self[column].codes]

    def as_given(self, column: str, rows: np.ndarray | slice) -> np.ndarray:
        """Return cells for writing back, as text or in the type that they came in."""
        stored = self[column].stored
        if stored is not None:
            return stored.to_numpy()[rows]
        cells = self.merged(column)
        return as_text(cells.distinct[cells.codes[rows]])

    def rows(self, index: np.ndarray) -> Self:
        """Return a table of the rows that a mask or indices select. It shares this table's schema."""
        content = [column.rows(index) for column in self.content]
        names, files = (x and x.rows(index) for x in (self.index, self.files))
        return replace(self, content=content, lines=self.lines[index], index=names, files=files)

    def without_header(self) -> Self:
        """Return the same table with its titles as the first row."""
        content = [column.below(title) for title, column in zip(self.titles, self.content, strict=True)]
        lines, self.schema.header = np.insert(self.lines, 0, self.header_line), False
        return replace(self, titles=[""] * len(content), content=content, lines=lines, header="certain")

    def find(self, name: str | None) -> str | None:
        """Return the column of that name, or None.

        The name may lack a type, as in `age:float`, and the mark of a header that was written as a comment.
        """
        if name is None or key(name) in self._position:
            return name and key(name)
        wanted = key(name)
        found = [x for x in self.columns if ":" in x and untyped(x) == wanted]
        found += [x for x in self.columns[:1] if x.lstrip("#% ") == wanted]
        found += [x for x in self.unnamed if wanted == f"column {self._position[x] + 1}"]
        return found[0] if found else None

    def setting(self, column: str, name: str) -> Any:
        """Return a setting of `CellFormat` as it is stated for the column, or else for the table."""
        own = getattr(self.schema.columns.get(column), name, None)
        return getattr(self.schema, name) if own is None else own

    def type_of(self, column: str) -> str | None:
        """Return the column's type, or None if it has none yet."""
        return self.schema.columns[column].type if column in self.schema.columns else None

    @property
    def stem(self) -> str:
        """The name of the table's first file, without its folder and suffixes."""
        return Path(self.name.split(" + ")[0]).name.partition(".")[0]

    @property
    def unassigned(self) -> list[str]:
        """The columns that have no role yet."""
        return [x for x in self.columns if self.schema.role(x) is None]

    @property
    def row_indices(self) -> list[str]:
        """The columns that hold a saved row index: unnamed ones, and a first one like `index` that counts the rows."""
        first = self.columns[:1]
        if first and squashed(first[0]) in ("", "index", "level0", "x", "row") and first[0] not in self.unnamed:
            cells = self.content[0]
            if cells.is_whole and any((cells.distinct[cells.codes] == np.arange(len(self)) + x).all() for x in (0, 1)):
                return [*first, *self.unnamed]
        return self.unnamed

    def final_schema(self) -> TableSchema:
        """Return the schema with all that reading has found, and with every column that has no role ignored."""
        columns = {}
        for name in self.columns:
            column = self.schema.columns.get(name) or ColumnSchema()
            found: dict[str, Any] = {} if column.role else {"role": "ignore", "type": None}
            if mark := self.formats.get(name):
                found["decimal" if mark in ".," else "date_order"] = mark
            columns[name] = column.model_copy(update=found)
        labels = iter(self.schema.having("label"))  # they keep the order in which they were named
        order = [next(labels) if self.schema.role(name) == "label" else name for name in self.columns]
        layout = self.layout or self.schema.layout
        header = self.schema.header is not False if self.separator and not self.files else self.schema.header
        name = " + ".join(Path(x).name for x in self.name.split(" + "))
        about = {"name": name, "rows": len(self), "notes": self.notes, "layout": layout, "header": header}
        return self.schema.model_copy(update={"columns": {name: columns[name] for name in order}, **about})

    def has(self, name: str | None) -> bool:
        """Return whether `find` finds such a column."""
        return self.find(name) is not None

    def column(self, name: str, role: str) -> str:
        """Return the column of that name, or raise an error that says what it was wanted for."""
        found = self.find(name)
        if found is None:
            columns = listed([self.describe(x, quoted=False) for x in self.columns if x != INDEX])
            raise InputError(f"{self.name}: has no column {name!r} for {role}; its columns are: {columns}")
        return found

    def several(self, names: str | Sequence[str] | None) -> list[str]:
        """Split an option such as "a,b,c" into names, unless one column has all of it as its name."""
        if not isinstance(names, str):
            return list(names or ())
        return [names] if self.has(names) else [name.strip() for name in names.split(",") if name.strip()]

    def describe(self, column: str, quoted: bool = True) -> str:
        """Name the column in a message, without passing off a name of ours as the file's."""
        if column == INDEX:
            return "the index"
        if not self.title(column):
            return f"the unnamed {column}"
        return f"column {column!r}" if quoted else column

    def about(self, column: str) -> str:
        """Name the file and the column in a message."""
        return f"{self.name}, {self.describe(column)}"

    def place(self, row: int) -> str:
        """Name the file and the line of a row in a message."""
        return f"{self.files.cell(row) if self.files else self.name}, {self.unit} {self.lines[row]}"

    def fault(self, wrong: np.ndarray, column: str, cause: str, advice: str = "") -> str:
        """Return a message about the first row that `wrong` marks, with the places of the next few."""
        rows = np.flatnonzero(wrong)
        others = f" (also {self.unit} {listed(pd.unique(self.lines[rows[1:]]), 5)})" if len(rows) > 1 else ""
        return self._message(int(rows[0]), column, cause + others + (f"; {advice}" if advice else ""))

    def refuse(self, wrong: np.ndarray, column: str, cause: str, advice: str = "") -> None:
        """Raise an `InputError` with the message of `fault`, if `wrong` marks any row."""
        if wrong.any():
            raise InputError(self.fault(wrong, column, cause, advice))

    def refuse_blanks(self, column: str, need: str, advice: str = "") -> None:
        """Raise an `InputError` if the column has a blank cell."""
        self.refuse(self[column].blank, column, f"is blank, but {need}", advice)

    def fail(self, row: int, column: str, cause: str) -> NoReturn:
        """Raise an `InputError` about one cell."""
        raise InputError(self._message(row, column, cause))

    def _message(self, row: int, column: str, cause: str) -> str:
        return f"{self.place(row)}, {self.describe(column)}: {self[column].cell(row)[:60]!r} {cause}"
