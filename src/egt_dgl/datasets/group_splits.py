"""These splits keep groups together, such as copies or scaffolds, and give every set a share of each label."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.targets import Split
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings


def group_split(
    data: Dataset, groups: np.ndarray, classes: np.ndarray | None, settings: Settings, seed: int, fold: int
) -> Split:
    """Split at random, so that the items of one group stay together and every set has every label."""
    rng = np.random.default_rng(seed if settings.split_seed is None else settings.split_seed)
    items = np.flatnonzero(data.labelled)
    _, first, group, sizes = np.unique(groups[items], return_index=True, return_inverse=True, return_counts=True)
    strata = np.zeros(len(sizes), int) if classes is None else classes[items[first]]
    counts, rest, part = _label_counts(data, items, group), np.arange(len(sizes)), np.full(len(sizes), 2)

    def assign(shares: Sequence[float]) -> np.ndarray:
        if settings.stratified_targets:
            return _stratify_by_label(counts[rest], shares, np.lexsort((rng.random(len(rest)), -sizes[rest])), False)
        return _stratify(sizes[rest], strata[rest], shares, rng)

    shares: Sequence[float] = (1 - settings.validation - settings.test, settings.validation, settings.test)
    if settings.folds:
        rest = np.flatnonzero(assign([1 / settings.folds] * settings.folds) != fold)
        shares = (1 - settings.validation, settings.validation)
    part[rest] = _with_every_label(assign(shares), sizes[rest], counts[rest], len(shares))
    return Split.of(items, part[group])


def _stratify_by_label(
    counts: sparse.csr_matrix, shares: Sequence[float], order: np.ndarray, in_turn: bool
) -> np.ndarray:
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


def _stratify(sizes: np.ndarray, strata: np.ndarray, shares: Sequence[float], rng: np.random.Generator) -> np.ndarray:
    """Assign each group, by stratum and the largest first, to the set that it leaves least full."""
    part, filled = np.zeros(len(sizes), int), [0] * len(shares)
    order = np.lexsort((rng.random(len(sizes)), -sizes, strata))
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        fullness = [(count + size / 2) / share for count, share in zip(filled, shares, strict=True)]
        part[group] = chosen = fullness.index(min(fullness))
        filled[chosen] += size
    return part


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
    return Split.of(items, part[group[items]])


def lacks_a_share(data: Dataset, split: Split, held_out_shares: Sequence[float]) -> bool:
    """Tell whether some set has less than half its share of a label, where that share is at least two items."""
    items, part = np.concatenate(split), np.arange(3).repeat([len(x) for x in split])
    counts = _label_counts(data, items, part, 3).toarray()
    due = np.outer([1 - sum(held_out_shares), *held_out_shares], counts.sum(0))
    return bool(((counts < due / 2) & (due >= 2)).any())


def stratified_scaffold_split(data: Dataset, scaffolds: np.ndarray, held_out_shares: Sequence[float]) -> Split:
    """Split by scaffold, so that the commonest scaffolds of each label fill the sets in turn."""
    _, first, group, sizes = np.unique(scaffolds, return_index=True, return_inverse=True, return_counts=True)
    items, shares = np.flatnonzero(data.labelled), (1 - sum(held_out_shares), *held_out_shares)
    counts = _label_counts(data, items, group[items], len(sizes))
    part = _stratify_by_label(counts, shares, np.lexsort((first, sizes))[::-1], True)
    return Split.of(items, _with_every_label(part, sizes, counts)[group[items]])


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
