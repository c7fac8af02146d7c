"""Files that refer to a data set's nodes or graphs: its splits, and the pairs of nodes to score."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import SIDES, Dataset, GivenLinks, Split, canonical_id
from egt_dgl.datasets.io import parts, roles
from egt_dgl.datasets.io.formats.npz import open_archive
from egt_dgl.datasets.io.numbers import numbers
from egt_dgl.datasets.io.options import ReadOptions
from egt_dgl.datasets.io.registry import open_graph, open_table
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.masks import find_parts, splits_of
from egt_dgl.errors import InputError
from egt_dgl.utils.files import as_text


def read_split_archive(path: Path, data: Dataset) -> list[Split]:
    """Its indices are the ids, if those count from 0, and otherwise count the items in the order of their file."""
    with open_archive(path) as archive:
        masks = find_parts(archive.get, ("{}", "{}_idx", "{}_mask", "{}_masks", "idx_{}"))
        if masks[0] is None or masks[2] is None:
            raise InputError(f"{path}: a split has the arrays train, valid and test, not: {', '.join(archive)}")
    ids = pd.Index([canonical_id(str(x)) for x in data.item_ids])
    items = ids.get_indexer(pd.Index(np.arange(len(ids)).astype(str))) if ids.is_unique else np.array([-1])
    if (items < 0).any():
        if data.skipped:
            raise InputError(f"{path}: its indices do not fit, as some graphs were skipped; give the split as a table")
        items = data.in_file_order
    found = splits_of(masks, data.labelled[items], str(path))
    return [Split(*(np.sort(items[part]) for part in split)) for split in found]


def read_splits(path: Path, data: Dataset, options: ReadOptions, folder: Path) -> list[Split]:
    """From a table of ids and parts, such as `egt train` saves, or from a NumPy archive."""
    if path.suffix.lower() == ".npz":
        return read_split_archive(folder / path, data)
    table = open_table(path, Request("nodes", options, named=()), folder)
    text = [str(x) for x in data.item_ids]
    columns = [x for x in table.columns if x.startswith("split")]
    column = roles.choose_id(table, table.keys(text), columns)
    written: dict[str, str] = {as_text(x): x for x in text}  # as `write_csv` guards them
    ids, keys = table.keys(written.get(str(x), str(x)) for x in table[column].cells), table.keys(text)
    if ids.equals(keys[data.in_file_order]):  # so ids may repeat, as molecules do
        rows = np.argsort(data.in_file_order)
    else:
        table.refuse(ids.duplicated(), column, "is a repeated id")
        table.refuse(
            ~ids.isin([*keys, *table.keys(map(str, data.skipped.values()))]), column, f"is not an id of {data.name}"
        )
        rows = ids.get_indexer(keys)
    columns = columns or [x for x in table.columns if x != column and x not in roles.row_indices(table)]
    if not columns:
        raise InputError(f"{table.name}: needs a column of train, validation or test beside the id")
    return parts.read_splits(table, columns, rows, data.labelled)


def read_pairs(path: Path, data: Dataset, options: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
    """Node indices, which are -1 for a blank or unknown id, and the ids as typed. Both are `[2, rows]`."""
    plain = options.model_copy(
        update={"directed": False, "layout": ("edges",), "sep": {}, "skip_rows": {}, "sheet": {}}
    )
    table, ends, pairs = _pairs(open_graph(path, Request("edges", plain), Path())[0], data, options)
    if (pairs < 0).any(0).all():
        _refuse_unknown(table, ends, pairs, data)
    return pairs, np.stack([table[end].cells for end in ends])


def read_link_split(path: Path, data: Dataset, options: ReadOptions, folder: Path) -> GivenLinks:
    """A table of pairs with the column `split`, and perhaps `link`, which is 0 for a pair that no link joins."""
    table = open_table(path, Request("edges", options, named=["split"]), folder)
    table, ends, pairs = _pairs(table, data, options, taken=("split", "link"))
    _refuse_unknown(table, ends, pairs, data)
    pairs[1] += data.num_sources or 0
    part, linked = parts.read_parts(table, [table.column("split", "the split")]), np.ones(len(table))
    if table.has("link"):
        linked = numbers(table, "link")
        table.refuse(~np.isin(linked, (0, 1)), "link", "is neither 1 nor 0")
    return GivenLinks(pairs[:, part >= 0], part[part >= 0], linked=linked[part >= 0] == 1)


def _refuse_unknown(table: Table, ends: Sequence[str], pairs: np.ndarray, data: Dataset) -> None:
    for end, found, side in zip(ends, pairs, SIDES, strict=True):
        table.refuse(found < 0, end, f"is not a {'node' if data.num_sources is None else side} of the graph")


def _pairs(
    table: Table, data: Dataset, options: ReadOptions, taken: tuple[str, ...] = ()
) -> tuple[Table, Sequence[str], np.ndarray]:
    text = [str(x) for x in data.item_ids]
    keys = table.keys(text)

    def share(cells: Sequence[str]) -> float:
        return table.keys(cells).isin(keys).mean() if len(cells) else 1

    named = data.reading.get("source", options.source), data.reading.get("target", options.target)
    table = roles.settle_header(table, share, named)
    source, target = named if all(map(table.has, named)) else (None, None)
    sides = [keys] * 2 if data.num_sources is None else [keys[: data.num_sources], keys[data.num_sources :]]
    known = set(text)
    written = {as_text(x): x for x in text if as_text(x) not in known}  # as `write_csv` guards them
    ends = roles.choose_ends(table, source, target, share, taken)
    for end in ends:
        table[end] = table[end].renamed([written.get(x) or x for x in table[end].values])
    return table, ends, np.stack([table.positions(end, ids) for end, ids in zip(ends, sides, strict=True)])
