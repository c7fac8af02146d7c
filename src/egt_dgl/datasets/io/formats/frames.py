"""Read DataFrames as tables, and so also Parquet files and lists of features in JSON."""

import json
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from egt_dgl.datasets.io.columns import Column, StoredColumn, objects
from egt_dgl.datasets.io.files import read_text, reading
from egt_dgl.datasets.io.names import key
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.limits import MAX_COLUMNS, check_expansion, check_limit
from egt_dgl.datasets.memory import check_memory
from egt_dgl.datasets.schema import INDEX
from egt_dgl.errors import InputError

_BYTES_PER_CELL = 40


def frame_table(
    name: str,
    frame: pd.DataFrame,
    *,
    attributes: Sequence[Mapping[object, object]] | None = None,
    lines: Sequence[int] | None = None,
    unit: str = "row",
) -> Table:
    """Make a table of a frame, and of a dictionary of `attributes` for each row. Rows count from 0 or as `lines`."""
    titles = [str(title).strip() for title in frame.columns]
    content: list[Column] = [StoredColumn(_without_arrow(cells)) for _, cells in frame.items()]
    taken = {key(title) for title in titles}
    for title in dict.fromkeys(chain.from_iterable(attributes or ())):
        cells = pd.Series(objects([row.get(title) for row in attributes or ()])).infer_objects()
        if not isinstance(cells.iloc[0], dict):  # such as GEXF's colours and positions
            titles.append(f"{title} (attribute)" if key(str(title)) in taken else str(title))
            content.append(StoredColumn(cells))
    return Table(name, titles, content, np.arange(len(frame)) if lines is None else np.array(lines), unit, 0)


def _without_arrow(cells: pd.Series) -> pd.Series:
    """Convert a column that has one of Arrow's types, as many operations of pandas refuse those."""
    return _series(pa.array(cells)) if isinstance(cells.dtype, pd.ArrowDtype) else cells


def _series(cells: pa.Array | pa.ChunkedArray) -> pd.Series:
    """Convert an Arrow column to pandas. Integers with gaps stay integers, as floats would merge long ids."""
    if pa.types.is_dictionary(cells.type) and pa.types.is_integer(cells.type.value_type):
        return _series(cells.cast(cells.type.value_type)).astype("category")
    if pa.types.is_integer(cells.type) and cells.null_count:
        kind = pd.UInt64Dtype() if pa.types.is_unsigned_integer(cells.type) else pd.Int64Dtype()
        return cells.to_pandas(types_mapper=lambda _: kind)
    return cells.to_pandas()


def indexed_table(name: str, frame: pd.DataFrame, role: str) -> Table:
    """Make a table with the frame's index as its first columns, as `to_csv` does, wherever it may hold ids."""
    table, index = frame_table(name, frame), frame.index
    is_plain = index.nlevels == 1 and index.name is None
    if is_plain and role in ("edges", "features"):
        table.index = StoredColumn(pd.Series(index))
        return table
    titles = [INDEX] if is_plain else ["" if title is None else str(title) for title in index.names]
    levels = [level for level, title in enumerate(titles) if not table.has(title)]
    content: list[Column] = [StoredColumn(_without_arrow(pd.Series(index.get_level_values(x)))) for x in levels]
    return Table(name, [titles[x] for x in levels] + table.titles, content + table.content, table.lines, "row", 0)


def read_parquet(path: Path, request: Request) -> Table:
    """Read a Parquet file as a table."""
    import pyarrow.parquet

    with reading(path):
        about = pyarrow.parquet.read_metadata(path)
        check_limit(path, about.num_columns, MAX_COLUMNS, "columns")
        unpacked = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
        check_expansion(path, path.stat().st_size, unpacked)
        check_memory(path, _BYTES_PER_CELL * about.num_rows * about.num_columns)
        columns = pyarrow.parquet.read_table(path)
        frame = columns.to_pandas()
        for name in frame.columns.intersection(columns.column_names):
            if pa.types.is_integer(columns[name].type) and columns[name].null_count:
                frame[name] = _series(columns[name]).array
        return indexed_table(str(path), frame, request.name)


def read_feature_lists(path: Path, request: Request) -> Table:
    """Read MUSAE's JSON, which lists each node's features, in long form. Plain vectors are read as such."""
    name, (text, _) = str(path), read_text(path, request.stated.encoding, lines=False)
    if request.name != "features":
        raise InputError(f"{path}: JSON is read only for --features; save the {request.name} as a table")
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
