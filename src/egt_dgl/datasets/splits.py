"""Split labelled items into training, validation and test sets, by the data, the settings and the seed alone."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.group_splits import group_split, lacks_a_share, scaffold_split, stratified_scaffold_split
from egt_dgl.datasets.ranking import Ranking
from egt_dgl.datasets.targets import Split
from egt_dgl.errors import InputError
from egt_dgl.settings import DEFAULTS, Settings, Values


class SplitData(NamedTuple):
    """A task's split gives the data that a model may see, and the items in each set."""

    data: Dataset  # for links: without the held-out edges, and with a label for each pair
    split: Split  # for links, of the pairs: links, and the unlinked pairs beside them
    pairs: np.ndarray = np.zeros((2, 0), np.int64)
    rankings: Mapping[str, Ranking] = {}  # for links: of "validation" and "test"


def with_scaffold_shares(data: Dataset, changes: Values) -> Values:
    """Carry the shares among the `changes` over to a scaffold split, whose default shares are its own."""
    if data.scaffolds is None:
        return changes
    validation, test = DEFAULTS["scaffold_shares"]
    return {"scaffold_shares": (changes.get("validation", validation), changes.get("test", test)), **changes}


def official_splits(data: Dataset, settings: Settings) -> range:
    """Return which official splits to run on: all of them, or of several the one that `split_seed` numbers."""
    count, wanted = len(data.splits), settings.split_seed
    if count < 2 or wanted is None:
        return range(count)
    if wanted >= count:
        raise InputError(f"split_seed = {wanted}, but the official splits of {data.name} are 0 to {count - 1}")
    return range(wanted, wanted + 1)


def split_items(data: Dataset, settings: Settings, seed: int, fold: int = 0) -> Split:
    """Return the official split number `fold`, or else split the labelled items by scaffold, time or at random."""
    if data.scaffolds is not None and data.splits:
        is_default = list(settings.scaffold_shares) == DEFAULTS["scaffold_shares"]
        split = data.splits[0] if is_default else scaffold_split(data, *settings.scaffold_shares)
        if settings.stratified_targets and lacks_a_share(data, split, settings.scaffold_shares):
            split = stratified_scaffold_split(data, data.scaffolds, settings.scaffold_shares)
        return _filled(split, f"{data.name}: its molecules have too few scaffolds", "pass --split random")
    if data.splits:
        return data.splits[fold]
    if data.targets.times is not None:
        split = time_split(np.flatnonzero(data.labelled), data.targets.times, settings, fold)
        return _filled(split, f"{data.name}: its labels have too few different times", "pass --split random")
    classes = data.labels if settings.stratified and data.objective == "classes" else None
    keeps_copies = not data.targets.plain_split if data.graph.collection else settings.group_repeated_nodes
    copies = data.copies if keeps_copies else None
    if copies is None and not settings.stratified_targets:
        return random_split(np.flatnonzero(data.labelled), classes, settings, seed, fold, data.name)
    groups = np.arange(len(data.labels)) if copies is None else copies
    split = group_split(data, groups, classes, settings, seed, fold)
    return _filled(split, f"{data.name}: too few of its labelled items differ", "give the parts with --split")


def item_groups(data: Dataset) -> np.ndarray | None:
    """Return a number for each item, which it shares with those of its scaffold, its entity or its copies, if any."""
    if data.scaffolds is not None and data.splits:
        return pd.factorize(data.scaffolds)[0]
    return data.copies if data.targets.keys is None else pd.factorize(data.targets.keys.iloc[:, 0])[0]


def time_split(items: np.ndarray, times: np.ndarray, settings: Settings, fold: int = 0) -> Split:
    """Test on the latest items, validate on those before them, and train on the earliest and those without a time.

    Items of one time stay together, so the sets come as near to their shares as that allows. With `folds`, the items
    form one block more than there are folds. Fold 0 tests on the last block, fold 1 on the one before, and so on.
    """
    distinct, step, counts = np.unique(
        np.nan_to_num(times[items], nan=-np.inf), return_inverse=True, return_counts=True
    )
    if len(distinct) < 3:
        return Split(items, items[:0], items[:0])
    reached = counts.cumsum() / len(items)
    start, end, validation = 1 - settings.test, 1.0, settings.validation
    if settings.folds:
        start, end = ((settings.folds - fold + block) / (settings.folds + 1) for block in (0, 1))
        validation *= start
    last_tested = max(2, np.abs(reached - end).argmin())
    last_validated = 1 + np.abs(reached[1:last_tested] - start).argmin()
    last_trained = np.abs(reached[:last_validated] - (start - validation)).argmin()
    return Split.of(items, np.searchsorted([last_trained, last_validated, last_tested], step))


def _filled(split: Split, cause: str, advice: str) -> Split:
    if not all(map(len, split)):
        raise InputError(f"{cause} to fill a training, a validation and a test set; {advice}")
    return split


def random_split(
    items: np.ndarray, classes: np.ndarray | None, settings: Settings, seed: int, fold: int, name: str
) -> Split:
    """Split the items at random, into folds if the settings have them, and stratified if `classes` are given."""
    from sklearn.model_selection import KFold, StratifiedKFold, train_test_split  # too slow for predicting to import

    seed = seed if settings.split_seed is None else settings.split_seed

    def hold_out(items: np.ndarray, share: float) -> list[np.ndarray]:
        strata = None if classes is None else classes[items]
        least = 1 if strata is None else len(np.unique(strata))
        size = max(least, round(share * len(items)))
        return train_test_split(items, test_size=size, stratify=strata, random_state=seed)

    if len(items) < 3:
        raise InputError(f"{name}: has {len(items)} labels or links, but training, validation and test need one each")
    try:
        if settings.folds:
            folds = (KFold if classes is None else StratifiedKFold)(settings.folds, shuffle=True, random_state=seed)
            rest, test = (items[i] for i in list(folds.split(items, None if classes is None else classes[items]))[fold])
            train, validation = hold_out(rest, settings.validation)
        else:
            rest, test = hold_out(items, settings.test)
            train, validation = hold_out(rest, settings.validation / (1 - settings.test))
    except ValueError as error:
        raise InputError(f"{name}: cannot split {len(items)} labelled items three ways: {error}") from None
    return Split(np.sort(train), np.sort(validation), np.sort(test))


def with_plain_split(data: Dataset, plain: bool) -> Dataset:
    """Mark the data to be split as in the paper, or else with care for repeats, classes and sources."""
    if data.targets.plain_split == plain:
        return data
    data = data.with_targets(plain_split=plain)
    return data if data.scaffolds is None or not data.splits else with_scaffolds(data, data.scaffolds)


def with_scaffolds(data: Dataset, scaffolds: Sequence[str] | np.ndarray) -> Dataset:
    """Give the data each molecule's scaffold, and the scaffold split in the default shares."""
    data = data.with_collection(scaffolds=np.array(scaffolds, object))
    return data.with_targets(splits=(scaffold_split(data, *DEFAULTS["scaffold_shares"]),))
