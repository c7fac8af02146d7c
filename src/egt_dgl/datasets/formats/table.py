"""A CSV file as a table of text, with errors that name the line and the column."""

import gzip
import io
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from egt_dgl.datasets.formats.checks import reading
from egt_dgl.errors import InputError

MAX_BYTES = 2**29


class Table:
    """Cells are stripped and otherwise stay as typed. Column names are matched in any letter case."""

    def __init__(self, path: Path, *, header: bool = True) -> None:
        self.path = path
        with reading(path), (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_BYTES + 1) if path.stat().st_size <= MAX_BYTES else None
            if content is None or len(content) > MAX_BYTES:
                raise InputError(f"{path}: holds over {MAX_BYTES >> 20} MB of text, the limit for CSV; use an npz file")
            text = unicodedata.normalize("NFC", io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read())
        if "\0" in text:
            raise InputError(f"{path}: not UTF-8 text; save it as UTF-8")
        start = re.search(r"^.*[^\s,;|].*$", text, re.MULTILINE)
        if start is None:
            raise InputError(f"{path}: is empty")
        unquoted = re.sub(r'"[^"]*"', "", start.group())
        self.separator = max(",;\t|", key=unquoted.count)
        first_line = 1 + text.count("\n", 0, start.start())
        as_typed: dict[str, Any] = {"header": None, "dtype": object, "na_filter": False, "skip_blank_lines": False}
        try:
            cells = pd.read_csv(
                io.BytesIO(text.encode()),
                sep=self.separator,
                skiprows=first_line - 1,
                skipinitialspace=True,
                **as_typed,
            )
        except pd.errors.ParserError as error:
            cause = str(error).rpartition("error: ")[2].strip()
            raise InputError(f"{path}: {cause}. Is a quote missing, or is there a title above the header?") from None
        cells = cells.map(str.strip).astype(object)
        breaks = (
            cells.map(lambda cell: cell.count("\n")).sum(axis=1).to_numpy()
            if '"' in text
            else np.zeros(len(cells), int)
        )
        cells.index = pd.Index(first_line + np.arange(len(cells)) + breaks.cumsum() - breaks)
        filled = cells != ""
        cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
        self.header_line = first_line
        self.titles: list[str] = list(cells.iloc[0]) if header and len(cells) else [""] * cells.shape[1]
        self.unnamed = [
            f"column {i + 1}" for i, title in zip(range(cells.shape[1]), self.titles, strict=True) if not title
        ]
        self.columns = [_key(title) or f"column {i + 1}" for i, title in enumerate(self.titles)]
        self.cells = cells.iloc[int(header) :].set_axis(self.columns, axis=1)

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, column: str) -> np.ndarray:
        self.check_header()
        return self.cells[column].to_numpy(object)

    def check_header(self) -> None:
        if len(set(self.columns)) < len(self.columns):
            twice = next(name for name in self.columns if self.columns.count(name) > 1)
            raise InputError(f"{self.path}, line {self.header_line}: two columns are named {twice!r}")

    def has(self, name: str | None) -> bool:
        return name is not None and _key(name) in self.columns

    def column(self, name: str, role: str) -> str:
        if not self.has(name):
            shown = ", ".join(self.columns[:20]) + ", …" * (len(self.columns) > 20)
            raise InputError(f"{self.path}: has no column {name!r} for {role}; its columns are: {shown}")
        return _key(name)

    def pick(self, name: str | None, role: str, taken: Iterable[str | None] = ()) -> str:
        """The named column, else the first that is not taken."""
        if name is not None:
            return self.column(name, role)
        free = [column for column in self.columns if column not in taken]
        if not free:
            raise InputError(
                f"{self.path}: has no column left for {role}; separate columns by commas, semicolons or tabs"
            )
        return free[0]

    def refuse(self, wrong: np.ndarray, column: str, cause: str) -> None:
        """Fail at the first row that `wrong` marks, if there is one."""
        if wrong.any():
            self.fail(int(wrong.argmax()), column, cause + f" ({wrong.sum():,} such rows)" * bool(wrong.sum() > 1))

    def fail(self, row: int, column: str, cause: str) -> NoReturn:
        value = self[column][row]
        raise InputError(f"{self.path}, line {self.cells.index[row]}, column {column!r}: {value[:60]!r} {cause}")


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()
