"""Read files that refer to a data set's nodes or graphs: its splits, and the pairs to score."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.features import SIDES
from egt_dgl.datasets.io.cells import splits
from egt_dgl.datasets.io.cells.numbers import numbers
from egt_dgl.datasets.io.encode.features import category_codes
from egt_dgl.datasets.io.formats.npz import open_archive
from egt_dgl.datasets.io.infer.keys import choose_ends, choose_id
from egt_dgl.datasets.io.parse import headers
from egt_dgl.datasets.io.registry import open_table
from egt_dgl.datasets.io.request import Request
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.masks import find_parts, splits_of
from egt_dgl.datasets.schema import ColumnSchema, TableSchema
from egt_dgl.datasets.targets import GivenLinks, Split, canonical_id
from egt_dgl.errors import InputError
from egt_dgl.utils.files import as_text


def read_split_archive(path: Path, data: Dataset) -> list[Split]:
    """Read splits from a NumPy archive, whose indices are the ids if those count from 0, else the rows."""
    with open_archive(path) as archive:
        masks = find_parts(archive.get, ("{}", "{}_idx", "{}_mask", "{}_masks", "idx_{}"))
        if masks[0] is None or masks[2] is None:
            raise InputError(f"{path}: a split has the arrays train, valid and test, not: {', '.join(archive)}")
    ids = pd.Index([canonical_id(str(x)) for x in data.item_ids])
    items = ids.get_indexer(pd.Index(np.arange(len(ids)).astype(str))) if ids.is_unique else np.array([-1])
    if (items < 0).any():
        if data.file_rows.skipped:
            raise InputError(f"{path}: its indices do not fit, as some graphs were skipped; give the split as a table")
        items = data.in_file_order
    found = splits_of(masks, data.labelled[items], str(path))
    return [Split(*(np.sort(items[part]) for part in split)) for split in found]


def read_splits(path: Path, data: Dataset, encoding: str | None) -> list[Split]:
    """Read splits from a table of ids and sets, such as `egt train` saves, or from a NumPy archive."""
    if path.suffix.lower() == ".npz":
        return read_split_archive(path, data)
    table = open_table(path, Request("split", TableSchema(encoding=encoding)))[0]
    text = [str(x) for x in data.item_ids]
    columns = [x for x in table.columns if x.startswith("split")]
    column = choose_id(table, table.keys(text), columns)
    written: dict[str, str] = {as_text(x): x for x in text}  # as `write_csv` guards them
    ids, keys = table.keys(written.get(str(x), str(x)) for x in table[column].cells), table.keys(text)
    if ids.equals(keys[data.in_file_order]):  # so ids may repeat, as molecules do
        rows = np.argsort(data.in_file_order)
    else:
        table.refuse(ids.duplicated(), column, "is a repeated id")
        table.refuse(
            ~ids.isin([*keys, *table.keys(map(str, data.file_rows.skipped.values()))]),
            column,
            f"is not an id of {data.name}",
        )
        rows = ids.get_indexer(keys)
    columns = columns or [x for x in table.columns if x != column and x not in table.row_indices]
    if not columns:
        raise InputError(f"{table.name}: needs a column of train, validation or test beside the id")
    return splits.read_splits(table, columns, rows, data.labelled)


def read_pairs(path: Path, data: Dataset, stated: TableSchema) -> tuple[np.ndarray, np.ndarray]:
    """Return the node indices, with -1 for a blank or unknown id, and the cells. A third row is the relation."""
    dialect = TableSchema(encoding=stated.encoding, header=stated.header, layout="edges")
    table, ends, pairs = _pairs(open_table(path, Request("edges", dialect, _edges_of(data)))[0], data)
    if (pairs < 0).any(0).all():
        _refuse_unknown(table, ends, pairs, data)
    return pairs, np.stack([table[end].cells for end in ends])


def read_link_split(path: Path, data: Dataset, encoding: str | None) -> GivenLinks:
    """Read a table of pairs with the column `split`, and perhaps `link`, which is 0 for a non-link."""
    stated = TableSchema(encoding=encoding, layout="edges", columns={"split": ColumnSchema(role="split")})
    table, ends, pairs = _pairs(open_table(path, Request("edges", stated))[0], data, taken=("split", "link"))
    _refuse_unknown(table, ends, pairs, data)
    if data.links and data.links.relations and len(ends) < 3:
        raise InputError(f"{table.name}: needs a column 'relation', as the links have types")
    pairs[1] += data.destinations.start
    part, linked = splits.read_parts(table, [table.column("split", "the split")]), np.ones(len(table))
    if table.has("link"):
        linked = numbers(table, "link")
        table.refuse(~np.isin(linked, (0, 1)), "link", "is neither 1 nor 0")
    return GivenLinks(pairs[:, part >= 0], part[part >= 0], linked=linked[part >= 0] == 1)


def _refuse_unknown(table: Table, ends: Sequence[str], pairs: np.ndarray, data: Dataset) -> None:
    kinds = *(SIDES if data.is_bipartite else ("node", "node")), "relation"
    for end, found, kind in zip(ends, pairs, kinds, strict=False):
        table.refuse(found < 0, end, f"is not a {kind} of the graph")


def _edges_of(data: Dataset) -> TableSchema:
    return data.schema.tables.get("edges", TableSchema()) if data.schema else TableSchema()


def _pairs(table: Table, data: Dataset, taken: tuple[str, ...] = ()) -> tuple[Table, Sequence[str], np.ndarray]:
    text = [str(x) for x in data.item_ids]
    keys = table.keys(text)

    def share(cells: Sequence[str]) -> float:
        return table.keys(cells).isin(keys).mean() if len(cells) else 1

    named = _edges_of(data).having("source", "target")
    table = headers.with_twins_numbered(headers.settle_header(table, share, named))
    source, target = named if named and all(map(table.has, named)) else (None, None)
    sides = [keys[x.start : x.stop] for x in (data.sources, data.destinations)]
    known = set(text)
    written = {as_text(x): x for x in text if as_text(x) not in known}  # as `write_csv` guards them
    relations, relation = data.links and data.links.relations, None
    if relations:
        titled = [*_edges_of(data).having("relation"), "relation"] if any(table.titles) else ["column 2"]
        relation = next(filter(None, map(table.find, titled)), None) if len(table.columns) > 2 else None
    ends: Sequence[str] = choose_ends(table, source, target, share, (*taken, relation))
    for end in ends:
        table[end] = table[end].renamed([written.get(x) or x for x in table[end].values])
    found = [table.positions(end, ids) for end, ids in zip(ends, sides, strict=True)]
    if relations and relation:
        table[relation] = table[relation].renamed(
            [x.removeprefix("'") if x[1:] in relations.names else x for x in table[relation].values]
        )
        ends = [*ends, relation]
        found.append(category_codes(table, relation, list(relations.names))[table[relation].codes])
    return table, ends, np.stack(found)
