"""Read a sheet of an Excel workbook as a table."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd

from egt_dgl.datasets.ambiguity import ambiguous
from egt_dgl.datasets.io.columns import Column
from egt_dgl.datasets.io.files import reading, unpacked_size
from egt_dgl.datasets.io.formats.dialect import LINES, SEPARATORS, TITLES, is_title
from egt_dgl.datasets.io.formats.text import text_table
from egt_dgl.datasets.io.names import key
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.memory import check_memory
from egt_dgl.datasets.schema import listed
from egt_dgl.errors import InputError

_BYTES_PER_BYTE = 4  # of the unpacked workbook


def sheet_names(path: Path) -> list[str]:
    """Return the names of a workbook's sheets."""
    with reading(path):
        check_memory(path, _BYTES_PER_BYTE * unpacked_size(path))
        with pd.ExcelFile(path, engine="openpyxl") as book:
            return list(map(str, book.sheet_names))


def read_sheet(path: Path, request: Request) -> Table:
    """Read a sheet, which like a CSV file may have titles and empty rows, and may lack a header."""
    sheet, whole = _chosen_sheet(path, request)
    filled = whole.to_numpy() != ""
    cells = whole.loc[filled.any(1), filled.any(0)]
    if cells.shape[1] == 1 and _is_pasted_text(cells.iloc[:LINES, 0].tolist(), request):
        table = text_table(str(path), "\n".join(whole[cells.columns[0]]), request)
        table.unit, table.schema.sheet = "row", sheet
        return table
    is_plain = not cells.empty and request.is_header(cells.iloc[0].tolist()) and not request.insists_on("skip_rows")
    skip_rows = None if is_plain else request.stated.skip_rows
    cells = cells.loc[skip_rows:]
    if cells.empty:
        raise InputError(f"{path}: is empty")
    rows = cells[:LINES].to_numpy().tolist()
    named = [request.is_header(row) for row in rows[:TITLES]]
    tops = (i for i, x in enumerate(named) if x or not is_title(rows[i], rows[i + 1 :], named[i + 1 :], request))
    first = next(tops, 0) if skip_rows is None else 0
    skipped, header_line = cells.index[:first] + 1, cells.index[first] + 1
    if request.name == "graphs" and cells.shape[1] == 1:  # a blank molecule still gets its row of predictions
        cells = whole.loc[cells.index[first] : cells.index[-1], cells.columns]
    else:
        cells = cells[first:]
    titles, cells = ([""] * cells.shape[1], cells) if request.stated.header is False else (rows[first], cells[1:])
    kept = [(title, Column.of(x)) for title, x in zip(titles, cells.to_numpy().T, strict=True) if title or x.any()]
    table = Table(str(path), [x[0] for x in kept], [x[1] for x in kept], cells.index.to_numpy() + 1, "row", header_line)
    table.header = "usually" if request.stated.header is None else "certain"
    table.separator = ","  # so that cells of text are read as in CSV
    table.has_own_numbers, table.schema.sheet, table.schema.skip_rows = True, sheet, int(header_line) - 1
    if first:
        table.notes.append(f"skipped above the table, as titles or comments: row {listed(skipped.tolist())}")
    return table


def _is_pasted_text(cells: list[str], request: Request) -> bool:
    """Return whether a lone column holds the lines of a CSV file, and not names such as "Lee, Ann"."""
    if request.name in ("edges", "features"):
        return True
    is_divided = any(2 * sum(x in cell for cell in cells) > len(cells) for x in request.stated.sep or SEPARATORS)
    has_title = not any(x in cells[0] for x in request.stated.sep or SEPARATORS)
    return is_divided and (
        not has_title or any(request.is_header(cell.split(x)) for cell in cells[1:] for x in SEPARATORS)
    )


def _chosen_sheet(path: Path, request: Request) -> tuple[str, pd.DataFrame]:
    """Return the name and the cells of the stated sheet, else the one named like the table, else one that fits."""
    as_text = np.frompyfunc(lambda cell: unicodedata.normalize("NFC", str(cell).strip()), 1, 1)
    with reading(path):
        check_memory(path, _BYTES_PER_BYTE * unpacked_size(path))
    with reading(path), pd.ExcelFile(path, engine="openpyxl") as book:

        def cells(sheet: str | int, rows: int | None = None) -> pd.DataFrame:
            found = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False, nrows=rows).fillna("")
            return pd.DataFrame(as_text(found.to_numpy(object)), dtype=object)

        sheets = [name for name in book.sheet_names if key(str(name)) == key(request.stated.sheet or request.name)]
        if request.stated.sheet and not sheets:
            raise InputError(
                f"{path}: has no sheet {request.stated.sheet!r}; its sheets are: {listed(book.sheet_names)}"
            )
        if not sheets:
            tops = {name: cells(name, LINES).to_numpy().tolist() for name in book.sheet_names}
            sheets = [x for x in tops if any(map(request.is_header, tops[x]))] or [x for x in tops if tops[x]]
        if len(sheets) > 1:
            ambiguous(
                f"{path}: the {request.name} may be in the sheets {listed(sheets)}; pass --sheet {request.name}:NAME"
            )
        sheet = (sheets or book.sheet_names)[0]
        return str(sheet), cells(sheet)
