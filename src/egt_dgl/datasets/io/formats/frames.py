"""DataFrames as tables, and the files that pandas or JSON give as such."""

import json
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from egt_dgl.datasets.io.columns import Column, StoredColumn, objects
from egt_dgl.datasets.io.files import read_text, reading
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import Table, key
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
    is_plain = index.nlevels == 1 and index.name is None
    if is_plain and role not in ("nodes", "graphs"):
        table.index = StoredColumn(pd.Series(index))
        return table
    titles = [INDEX] if is_plain else ["" if title is None else str(title) for title in index.names]
    levels = [level for level, title in enumerate(titles) if not table.has(title)]
    content: list[Column] = [StoredColumn(pd.Series(index.get_level_values(level))) for level in levels]
    return Table(name, [titles[x] for x in levels] + table.titles, content + table.content, table.lines, "row", 0)


def read_parquet(path: Path, request: Request) -> Table:
    import pyarrow.parquet

    with reading(path):
        about = pyarrow.parquet.read_metadata(path)
        check_limit(path, about.num_columns, MAX_COLUMNS, "columns")
        unpacked = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
        check_expansion(path, path.stat().st_size, unpacked)
        check_memory(path, _BYTES_PER_CELL * about.num_rows * about.num_columns)
        return indexed_table(str(path), pd.read_parquet(path), request.role)


def read_feature_lists(path: Path, request: Request) -> Table:
    """MUSAE's JSON, which lists each node's features, in long form. Lists that are plainly vectors are read as such."""
    name, (text, _) = str(path), read_text(path, request.options.encoding, lines=False)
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
