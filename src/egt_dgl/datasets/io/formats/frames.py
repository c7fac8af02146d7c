"""DataFrames as tables, and the files that pandas or JSON give as such."""

import json
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from egt_dgl.datasets.io.files import read_text, reading
from egt_dgl.datasets.io.formats.layout import LINES, TITLES, Request, is_title
from egt_dgl.datasets.io.table import Column, StoredColumn, Table, key, objects
from egt_dgl.datasets.memory import check_memory
from egt_dgl.datasets.schema import listed
from egt_dgl.errors import InputError, warn

_BYTES_PER_CELL, _BYTES_PER_BYTE_OF_XLSX = 40, 30


def frame_table(
    name: str,
    frame: pd.DataFrame,
    *,
    attributes: Sequence[Mapping[object, object]] | None = None,
    lines: Sequence[int] | None = None,
    unit: str = "row",
) -> Table:
    """`attributes`, a dictionary for each row, add columns. Rows count from 0, as `iloc` does, or as in `lines`."""
    titles = [str(title).strip() for title in frame.columns]
    content: list[Column] = [StoredColumn(cells) for _, cells in frame.items()]
    taken = {key(title) for title in titles}
    for title in dict.fromkeys(chain.from_iterable(attributes or ())):
        cells = pd.Series(objects([row.get(title) for row in attributes or ()])).infer_objects()
        if not isinstance(cells.iloc[0], dict):  # such as GEXF's colours and positions
            titles.append(f"{title} (attribute)" if key(str(title)) in taken else str(title))
            content.append(StoredColumn(cells))
    return Table(name, titles, content, np.arange(len(frame)) if lines is None else np.array(lines), unit, 0)


def indexed_table(name: str, frame: pd.DataFrame, role: str) -> Table:
    """With the frame's index as its first columns, as `to_csv` writes it, wherever it may hold ids."""
    table, index = frame_table(name, frame), frame.index
    if index.nlevels == 1 and index.name is None and role not in ("nodes", "graphs"):
        return table
    titles = ["" if title is None else str(title) for title in index.names]
    levels = [level for level, title in enumerate(titles) if not table.has(title)]
    content: list[Column] = [StoredColumn(pd.Series(index.get_level_values(level))) for level in levels]
    return Table(name, [titles[x] for x in levels] + table.titles, content + table.content, table.lines, "row", 0)


def read_parquet(path: Path, request: Request) -> Table:
    import pyarrow.parquet

    with reading(path):
        about = pyarrow.parquet.read_metadata(path)
        check_memory(path, _BYTES_PER_CELL * about.num_rows * about.num_columns)
        return indexed_table(str(path), pd.read_parquet(path), request.role)


def read_sheet(path: Path, request: Request) -> Table:
    """A workbook's sheet. It may have titles and empty rows, and its header is in doubt, as that of CSV is."""
    cells = _chosen_sheet(path, request)
    filled = cells.to_numpy() != ""
    cells = cells.loc[filled.any(1), filled.any(0)]
    if cells.empty:
        raise InputError(f"{path}: is empty")
    rows, lines = cells[:LINES].to_numpy().tolist(), cells.index.to_numpy() + 1
    named = [request.is_header(row) for row in rows[:TITLES]]
    first = next(
        (i for i, x in enumerate(named) if x or not is_title(rows[i], rows[i + 1 :], named[i + 1 :], request)), 0
    )
    start = first + (request.header is not False)
    columns = zip(rows[first] if start > first else [""] * cells.shape[1], cells[start:].to_numpy().T, strict=True)
    kept = [(title, Column.of(column)) for title, column in columns if title or column.any()]
    table = Table(str(path), [x[0] for x in kept], [x[1] for x in kept], lines[start:], "row", lines[first])
    table.header, table.separator = "usually" if request.header is None else "certain", ","  # text cells are as in CSV
    if first:
        table.notes.append(f"skipped above the table, as titles or comments: row {listed(lines[:first].tolist())}")
    return table


def _chosen_sheet(path: Path, request: Request) -> pd.DataFrame:
    """The cells, as text, of the sheet named for the table's role, else of the first with its header."""
    as_text = np.frompyfunc(lambda cell: unicodedata.normalize("NFC", str(cell).strip()), 1, 1)
    with reading(path, expansion=_BYTES_PER_BYTE_OF_XLSX), pd.ExcelFile(path, engine="openpyxl") as book:

        def cells(sheet: str | int, rows: int | None = None) -> pd.DataFrame:
            found = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False, nrows=rows).fillna("")
            return pd.DataFrame(as_text(found.to_numpy(object)), dtype=object)

        sheets = [name for name in book.sheet_names if key(str(name)) == request.role]
        if not sheets:
            tops = {name: cells(name, LINES).to_numpy().tolist() for name in book.sheet_names}
            sheets = [x for x in tops if any(map(request.is_header, tops[x]))] or [x for x in tops if tops[x]]
        if len(sheets) > 1:
            warn(f"{path}: of several sheets, {sheets[0]!r} was read; to choose another, name it {request.role!r}")
        return cells(sheets[0] if sheets else 0)


def read_feature_lists(path: Path, request: Request) -> Table:
    """MUSAE's JSON, which lists each node's features, in long form. Lists that are plainly vectors are read as such."""
    name, (text, _) = str(path), read_text(path, request.options.encoding)
    if request.role != "features":
        raise InputError(f"{path}: JSON is read only for --features; save the {request.role} as a table")
    with reading(path):
        lists = json.loads(text, object_pairs_hook=tuple)
    is_object = isinstance(lists, tuple) and all(isinstance(items, list) for _, items in lists)
    items = list(chain.from_iterable(items for _, items in lists)) if is_object else []
    if not is_object or not {type(item) for item in items} <= {int, float, str}:
        raise InputError(f'{name}: expected a list of features for each node, as in {{"7": [3, 12], "8": [5]}}')
    lengths = [len(items) for _, items in lists]
    features, values = objects(items), np.ones(len(items))
    fractions = any(isinstance(item, float) and not item.is_integer() for item in items)
    repeats = 2 * sum(len(set(items)) < len(items) for _, items in lists) > len(lists)
    if len(set(lengths)) == 1 and (fractions or repeats):
        features, values = np.tile(np.arange(lengths[0]), len(lists)), features
    elif fractions:
        raise InputError(f"{name}: its lists hold fractions, so they are vectors, but they differ in length")
    frame = pd.DataFrame({"node": objects([node for node, _ in lists]).repeat(lengths), "feature": features})
    frame = frame.assign(value=values).infer_objects()
    return frame_table(name, frame, lines=np.arange(1, len(lists) + 1).repeat(lengths).tolist(), unit="entry")
