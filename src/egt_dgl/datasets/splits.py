"""Ways to split labelled items into training, validation and test sets, from the data, settings and seed alone."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.ranking import Ranking
from egt_dgl.datasets.targets import Split
from egt_dgl.errors import InputError
from egt_dgl.settings import DEFAULTS, Settings, Values


class SplitData(NamedTuple):
    """What a task's split gives: the data that a model may see, and the items in each set."""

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
        if settings.stratified_targets and _starves_a_label(data, split, settings.scaffold_shares):
            split = _scaffolds_by_label(data, data.scaffolds, settings.scaffold_shares)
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
    split = _group_split(data, groups, classes, settings, seed, fold)
    return _filled(split, f"{data.name}: too few of its labelled items differ", "give the parts with --split")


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
    return _of_parts(items, np.searchsorted([last_trained, last_validated, last_tested], step))


def _filled(split: Split, cause: str, advice: str) -> Split:
    if not all(map(len, split)):
        raise InputError(f"{cause} to fill a training, a validation and a test part; {advice}")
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


def _group_split(
    data: Dataset, groups: np.ndarray, classes: np.ndarray | None, settings: Settings, seed: int, fold: int
) -> Split:
    """Split at random, so that the items of one group stay together and every set has every label."""
    rng = np.random.default_rng(seed if settings.split_seed is None else settings.split_seed)
    items = np.flatnonzero(data.labelled)
    _, first, group, sizes = np.unique(groups[items], return_index=True, return_inverse=True, return_counts=True)
    strata = np.zeros(len(sizes), int) if classes is None else classes[items[first]]
    counts, rest, part = _label_counts(data, items, group), np.arange(len(sizes)), np.full(len(sizes), 2)

    def deal(shares: Sequence[float]) -> np.ndarray:
        if settings.stratified_targets:
            return _dealt_by_label(counts[rest], shares, np.lexsort((rng.random(len(rest)), -sizes[rest])), False)
        return _dealt(sizes[rest], strata[rest], shares, rng)

    shares: Sequence[float] = (1 - settings.validation - settings.test, settings.validation, settings.test)
    if settings.folds:
        rest = np.flatnonzero(deal([1 / settings.folds] * settings.folds) != fold)
        shares = (1 - settings.validation, settings.validation)
    part[rest] = _with_every_label(deal(shares), sizes[rest], counts[rest], len(shares))
    return _of_parts(items, part[group])


def _dealt_by_label(counts: sparse.csr_matrix, shares: Sequence[float], order: np.ndarray, in_turn: bool) -> np.ndarray:
    """Assign the groups to the sets a label at a time, the rarest first (iterative stratification, Sechidis 2011).

    In the given order, each group with that label joins the set that it leaves least full of the label. With `in_turn`
    it joins the first set that still has room, as in a scaffold split.
    """
    part, columns = np.full(len(order), -1), counts[order].tocsc()
    totals = np.asarray(columns.sum(0)).ravel()
    for label in np.argsort(totals, kind="stable"):
        entries = slice(*columns.indptr[label : label + 2])
        groups, weights = order[columns.indices[entries]], columns.data[entries]
        filled = np.bincount(part[groups] + 1, weights, len(shares) + 1)[1:].tolist()
        is_free = part[groups] < 0
        for group, weight in zip(groups[is_free].tolist(), weights[is_free].tolist(), strict=True):
            fullness = [(count + weight / 2) / share for count, share in zip(filled, shares, strict=True)]
            with_room = [index for index, x in enumerate(fullness) if in_turn and x <= totals[label]]
            part[group] = chosen = with_room[0] if with_room else fullness.index(min(fullness))
            filled[chosen] += weight
    return part.clip(min=0)


def _dealt(sizes: np.ndarray, strata: np.ndarray, shares: Sequence[float], rng: np.random.Generator) -> np.ndarray:
    """Assign each group, by stratum and the largest first, to the set that it leaves least full."""
    part, filled = np.zeros(len(sizes), int), [0] * len(shares)
    order = np.lexsort((rng.random(len(sizes)), -sizes, strata))
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        fullness = [(count + size / 2) / share for count, share in zip(filled, shares, strict=True)]
        part[group] = chosen = fullness.index(min(fullness))
        filled[chosen] += size
    return part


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


def scaffold_split(data: Dataset, validation: float, test: float) -> Split:
    """Split as MoleculeNet and OGB do, where whole scaffolds fill the sets in turn, the commonest first.

    Unless the data asks for the plain split, scaffolds are then exchanged until each part has every class.
    """
    if validation + test >= 1:
        raise InputError(f"validation = {validation} and test = {test} together leave nothing to train on")
    assert data.scaffolds is not None
    _, first, group, sizes = np.unique(data.scaffolds, return_index=True, return_inverse=True, return_counts=True)
    part, train, held = np.full(len(sizes), 2), 0, 0
    for scaffold in np.lexsort((first, sizes))[::-1]:
        if train + sizes[scaffold] <= (1 - validation - test) * len(group):
            part[scaffold], train = 0, train + sizes[scaffold]
        elif train + held + sizes[scaffold] <= (1 - test) * len(group):
            part[scaffold], held = 1, held + sizes[scaffold]
    items = np.flatnonzero(data.labelled)
    if len(items) and not data.targets.plain_split:
        part = _with_every_label(part, sizes, _label_counts(data, items, group[items], len(sizes)))
    return _of_parts(items, part[group[items]])


def _starves_a_label(data: Dataset, split: Split, held_out_shares: Sequence[float]) -> bool:
    """Tell whether some set has less than half its share of a label, where that share is at least two items."""
    items, part = np.concatenate(split), np.arange(3).repeat([len(x) for x in split])
    counts = _label_counts(data, items, part, 3).toarray()
    due = np.outer([1 - sum(held_out_shares), *held_out_shares], counts.sum(0))
    return bool(((counts < due / 2) & (due >= 2)).any())


def _scaffolds_by_label(data: Dataset, scaffolds: np.ndarray, held_out_shares: Sequence[float]) -> Split:
    """Split by scaffold, so that the commonest scaffolds of each label fill the sets in turn."""
    _, first, group, sizes = np.unique(scaffolds, return_index=True, return_inverse=True, return_counts=True)
    items, shares = np.flatnonzero(data.labelled), (1 - sum(held_out_shares), *held_out_shares)
    counts = _label_counts(data, items, group[items], len(sizes))
    part = _dealt_by_label(counts, shares, np.lexsort((first, sizes))[::-1], True)
    return _of_parts(items, _with_every_label(part, sizes, counts)[group[items]])


def _of_parts(items: np.ndarray, part: np.ndarray) -> Split:
    return Split(*(items[part == index] for index in range(3)))


def _label_counts(data: Dataset, items: np.ndarray, group: np.ndarray, groups: int = 0) -> sparse.csr_matrix:
    """Count `[groups, labels]`, where a label is a class, a binary label's 1 or its 0, or any number of a target."""
    labels = data.labels[items]
    if data.objective == "classes":
        rows, columns = np.arange(len(items)), labels
    else:
        binary, numbers = labels[:, data.targets.binary_columns], labels[:, ~data.targets.binary_columns]
        rows, columns = np.nonzero(np.hstack([binary == 1, binary == 0, ~np.isnan(numbers)]))
    return sparse.csr_matrix(
        (np.ones(len(rows)), (group[rows], columns)), (groups or group.max() + 1, columns.max() + 1)
    )


def _with_every_label(part: np.ndarray, sizes: np.ndarray, counts: sparse.csr_matrix, parts: int = 3) -> np.ndarray:
    """Let a set that lacks a label take the smallest group with it that another can spare, and give others back.

    Where too few groups have a label, training has the first claim on them, and validation the second.
    """
    part, entries = part.copy(), counts.tocoo()
    held = np.stack([counts.T @ (part == index) for index in range(parts)])

    def losses() -> np.ndarray:
        """Count the labels that each group's set has from that group alone."""
        return np.bincount(entries.row, entries.data == held[part[entries.row], entries.col], len(part))

    def move(group: np.intp, to: int) -> None:
        held[[part[group], to]] += np.outer([-1, 1], counts[group].toarray())
        part[group] = to

    for taker, label in np.ndindex(held.shape):
        if held[taker, label] or not held[:, label].any():
            continue
        groups = entries.row[entries.col == label]
        lost = losses()[groups]
        is_last = held[part[groups], label] == entries.data[entries.col == label]
        allowed = (lost == 0) | ((part[groups] > taker) & (is_last | (taker == 0)))
        if not allowed.any():
            continue
        taken = groups[allowed][np.lexsort((sizes[groups][allowed], lost[allowed]))[0]]
        giver, owed = part[taken], sizes[taken]
        move(taken, taker)
        while len(spare := np.flatnonzero((part == taker) & (losses() == 0) & (sizes < 2 * owed))):
            returned = spare[np.abs(sizes[spare] - owed).argmin()]
            move(returned, giver)
            owed -= sizes[returned]
    return part
