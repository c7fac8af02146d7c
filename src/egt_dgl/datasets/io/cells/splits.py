"""Read columns as splits: one column that names each row's set, or a mask for each set."""

import re
from collections.abc import Sequence

import numpy as np

from egt_dgl.datasets.io.names import squashed
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.masks import splits_of
from egt_dgl.datasets.schema import listed
from egt_dgl.datasets.targets import Split, canonical_id
from egt_dgl.errors import InputError

_PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2, "": -1}
_MASK_NAME = re.compile(rf"(is|in|mask)?({'|'.join(filter(None, _PARTS))})(masks?|set|idx)?")
BOOLEANS = dict.fromkeys(("1", "true", "t", "yes", "y"), True) | dict.fromkeys(("0", "false", "f", "no", "n"), False)


def _words(values: np.ndarray) -> list[str]:
    return [canonical_id(value).lower() for value in values]


def _is_mask(table: Table, column: str) -> bool:
    return any(table[column].sample) and set(_words(table[column].sample)) <= {"", *BOOLEANS}


def _part_named(column: str) -> int | None:
    found = _MASK_NAME.fullmatch(squashed(column))
    return found and _PARTS[found[2]]


def split_columns(table: Table, free: Sequence[str]) -> list[str]:
    """Return the columns that plainly hold a split: masks with one for training, or columns of the sets' names."""
    masks = [x for x in free if _part_named(x) is not None and _is_mask(table, x)]
    if 0 in map(_part_named, masks):
        return masks
    likely = [x for x in free if not table[x].is_whole and set(_words(table[x].sample)) <= set(_PARTS)]
    return [x for x in likely if {0, 2} <= {_PARTS.get(word) for word in _words(table[x].values)}]


def read_parts(table: Table, columns: Sequence[str]) -> np.ndarray:
    """Return each row's set as an index into `Split`, or -1 for none, from one column of names or from masks."""
    if len(columns) == 1 and not (_part_named(columns[0]) in (0, 2) and _is_mask(table, columns[0])):
        cells = table[columns[0]]
        part = np.array([_PARTS.get(word, -2) for word in _words(cells.values)], int)[cells.codes]
        table.refuse(part == -2, columns[0], "is not train, validation, test or blank")
        return part
    indices = [_part_named(column) for column in columns]
    if set(indices) == {None} and len(columns) == len(Split._fields):
        indices = [0, 1, 2]
    if None in indices or len(set(indices)) < len(indices):
        raise InputError(f"{table.name}: name the masks {listed(columns)} like train_mask, val_mask and test_mask")
    part = np.full(len(table), -1)
    for index, column in zip(indices, columns, strict=True):
        answers = np.array([BOOLEANS.get(word or "0", -1) for word in _words(table[column].values)], int)
        mask = answers[table[column].codes]
        table.refuse(mask < 0, column, "is neither true nor false")
        table.refuse((mask == 1) & (part >= 0), column, "puts the row into a second set")
        part[mask == 1] = index
        if len(columns) == 1:  # such as is_train, whose other rows are the test set
            part[(mask == 0) & ~table[column].blank] = 2 - part.max()
    return part


def read_splits(table: Table, columns: Sequence[str], rows: np.ndarray, labelled: np.ndarray) -> list[Split]:
    """Return the splits in these columns. `rows` holds each node's or graph's row, or -1 if it has none."""
    are_masks = len(columns) > 1 and any(_is_mask(table, column) for column in columns)
    splits = []
    for group in [columns] if are_masks else [[column] for column in columns]:
        part = np.append(read_parts(table, group), -1)[rows]
        masks = [(part == index) & labelled for index in range(3)]
        for name, mask in zip(Split._fields, masks, strict=True):
            if name != "validation" and not mask.any():
                raise InputError(f"{table.about(group[0])}: no labelled row is marked {name}; or pass --split random")
        splits += splits_of([mask if mask.any() else None for mask in masks], labelled, table.name)
    return splits
