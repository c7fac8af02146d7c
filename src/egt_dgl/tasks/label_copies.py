"""Input columns that give a label away, such as a copy of it under another name or in another code."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.features import Features, dense

_MOST_ROWS, _MOST_TARGETS = 5000, 20
_FEWEST_ROWS, _FEWEST_OTHERS = 30, 5  # in all, and with another label than the commonest
_LEFT_UNEXPLAINED = {True: 0.05, False: 0.005}  # of the classes' disagreement, and of the variance of numbers' ranks


def label_copies(data: Dataset) -> list[tuple[str, str | None]]:
    """Find the columns that alone predict a label almost without error.

    Sorted by such a column, neighbouring items have the same class or nearly the same number. That holds however the
    label is coded.

    Returns:
        The name of each such column, with that of the target if there are several.
    """
    items = np.flatnonzero(data.labelled)
    items = items if data.copies is None else items[np.unique(data.copies[items], return_index=True)[1]]
    # Ties must stand in no order of the labels. A generated data set may have drawn them with any small seed.
    items = items[np.argsort(pd.util.hash_array(items))[:_MOST_ROWS]]
    if len(items) < _FEWEST_ROWS:
        return []
    names, columns = _columns(data, items)
    labels, found = data.labels[items].reshape(len(items), -1), []
    are_classes = data.targets.binary_columns if data.objective != "classes" else [True]
    for target, label in enumerate(labels.T[:_MOST_TARGETS]):
        known = np.flatnonzero(~np.isnan(label))
        copies = _predicting(columns[known].tocsc(), label[known], bool(are_classes[target]))
        found += [(names[column], data.label_names[target] if labels.shape[1] > 1 else None) for column in copies]
    return found


def _columns(data: Dataset, items: np.ndarray) -> tuple[list[str], sparse.csr_matrix]:
    """Return the items' own columns, with one code for a category's one-hot columns, and a graph's nodes averaged."""
    features = data.graph.node_type(data.targets.node_type).features if data.targets.node_type else data.features
    if not (graphs := data.graph.collection):
        parts = [features.rows(items)]
    else:
        means = sparse.csr_matrix((1 / data.sizes.repeat(data.sizes), np.arange(data.num_nodes), graphs.node_ptr))
        parts = [Features((means[items] @ features.values).astype(np.float32), features.names)]
        parts += [graphs.features.rows(items)] if graphs.features else []
    codes, names = pd.factorize(np.array([name.partition("=")[0] for part in parts for name in part.names], object))
    place = 1.0 + pd.Series(codes).groupby(codes).cumcount().to_numpy()
    values = sparse.hstack([sparse.csr_matrix(part.values) for part in parts], "csr")
    return list(names), values @ sparse.csr_matrix((place, (np.arange(len(codes)), codes)), (len(codes), len(names)))


def _predicting(columns: sparse.csc_matrix, label: np.ndarray, is_class: bool) -> Iterator[int]:
    counts = np.unique(label, return_counts=True)[1]
    others = len(label) - counts.max(initial=0)
    if len(label) < _FEWEST_ROWS or others < _FEWEST_OTHERS or (is_class and 3 * len(counts) > len(label)):
        return
    ranks = pd.Series(label).rank().to_numpy()
    by_chance = 1 - ((counts / len(label)) ** 2).sum() if is_class else 2 * ranks.var()
    for column in np.flatnonzero(2 * np.diff(columns.indptr) >= others):  # a rarer column tells of too few items
        steps = np.diff(ranks[np.argsort(dense(columns[:, column]).ravel(), kind="stable")])
        left = np.count_nonzero(steps) - (len(counts) - 1) if is_class else np.sort(steps**2)[:-1].sum()
        if left <= _LEFT_UNEXPLAINED[is_class] * by_chance * len(steps):
            yield int(column)
