"""Make splits from masks or lists of indices, and check them wherever they come from."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import TypeVar

import numpy as np

from egt_dgl.datasets.ambiguity import ambiguous
from egt_dgl.datasets.targets import Split
from egt_dgl.errors import InputError, warn

_Part = TypeVar("_Part")
_NAMES = ("train", "val valid validation", "test")
_VALIDATION_SHARE = 0.2


def find_parts(lookup: Callable[[str], _Part | None], patterns: Sequence[str] = ("{}_mask",)) -> list[_Part | None]:
    """Look up the training, validation and test masks under their usual names, with None for an absent one."""
    keys = ([pattern.format(name) for pattern in patterns for name in names.split()] for names in _NAMES)
    return [next((found for key in usual if (found := lookup(key)) is not None), None) for usual in keys]


def splits_of(parts: Sequence[np.ndarray | None], labelled: np.ndarray, where: str) -> list[Split]:
    """Make a split of the labelled items for each column of the training, validation and test masks.

    A mask is `[items]` or `[items, splits]`, and one of a single column serves every split.
    A list of indices may stand in its place.
    """
    absent = [name for name, part in zip(Split._fields, parts, strict=True) if part is None]
    if absent not in ([], ["validation"]):
        if len(absent) < 3:
            ambiguous(f"{where}: has no {' or '.join(absent)} mask; add that, or remove the others for a random split")
        return []
    masks = {
        name: _mask(part, len(labelled), f"{where}: the {name} mask")
        for name, part in zip(Split._fields, parts, strict=True)
        if part is not None
    }
    widths = [mask.shape[1] for mask in masks.values()]
    if len(set(widths) - {1}) > 1:
        raise InputError(f"{where}: the masks hold different numbers of splits: {', '.join(map(str, widths))}")
    if absent:
        warn(f"{where}: has no validation mask, so a fifth of the training set is held out as that")
    splits = []
    for index in range(max(widths)):
        items = {name: np.flatnonzero(mask[:, index % mask.shape[1]] & labelled) for name, mask in masks.items()}
        if absent:
            size = int(np.ceil(_VALIDATION_SHARE * len(items["train"])))
            items["validation"] = np.sort(np.random.default_rng(index).permutation(items["train"])[:size])
            items["train"] = np.setdiff1d(items["train"], items["validation"])
        splits.append(Split(**items))
        check_disjoint(splits[-1], f"{where}, split {index}" if max(widths) > 1 else where)
    return splits


def _mask(part: np.ndarray, count: int, what: str) -> np.ndarray:
    """Convert a mask or a list of indices to a boolean `[count, splits]` array."""
    is_mask = part.dtype.kind in "biuf" and bool(((part == 0) | (part == 1)).all())
    if is_mask and part.ndim in (1, 2) and len(part) == count and part.size:
        return part.reshape(count, -1).astype(bool)
    if is_mask and part.ndim == 2 and part.shape[1] == count and part.size:
        return part.T.astype(bool)
    if part.dtype.kind not in "iu" or part.ndim != 1 or len(np.unique(part)) < len(part):
        raise InputError(
            f"{what} must hold True or False for each of {count:,} items, or distinct indices, "
            f"but it holds {part.dtype} in the shape {list(part.shape)}"
        )
    if len(wrong := part[(part < 0) | (part >= count)]):
        raise InputError(f"{what} names item {wrong[0]}, but they run from 0 to {count - 1}")
    return np.isin(np.arange(count), part)[:, None]


def check_disjoint(split: Split, where: str) -> None:
    """Refuse a split whose sets overlap."""
    for (first, one), (second, other) in combinations(split._asdict().items(), 2):
        if len(shared := np.intersect1d(one, other)):
            raise InputError(
                f"{where}: the {first} and {second} sets overlap in {len(shared):,} items, such as number {shared[0]}"
            )
