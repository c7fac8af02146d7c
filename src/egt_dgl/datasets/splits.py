"""Training, validation and test parts. They depend on the data, the split settings and the seed alone."""

from typing import NamedTuple

import numpy as np

from egt_dgl.datasets.dataset import Dataset, Split
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings


class SplitData(NamedTuple):
    data: Dataset  # for links: without the held-out edges, and with a label for each pair
    split: Split  # for links, of the pairs: links alone to train on, and as many unlinked pairs in the other parts
    pairs: np.ndarray = np.zeros((2, 0), np.int64)
    ranked: Split | None = None  # as `split`, but a held-out part is links that are each followed by their negatives


def official_splits(data: Dataset, settings: Settings) -> range:
    """Which of the data's own splits to run on: all, or of several the one that `split_seed` numbers."""
    count, wanted = len(data.splits), settings.split_seed
    if count < 2 or wanted is None:
        return range(count)
    if wanted >= count:
        raise InputError(f"split_seed = {wanted}, but the official splits of {data.name} are 0 to {count - 1}")
    return range(wanted, wanted + 1)


def split_items(data: Dataset, settings: Settings, seed: int, fold: int = 0) -> Split:
    """The data's official split number `fold`, or a random one of its labelled nodes or graphs."""
    if data.split is not None:
        return data.splits[fold]
    classes = data.labels if settings.stratified and data.objective == "classes" else None
    return random_split(np.flatnonzero(data.labelled), classes, settings, seed, fold, data.name)


def random_split(
    items: np.ndarray, classes: np.ndarray | None, settings: Settings, seed: int, fold: int, name: str
) -> Split:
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
