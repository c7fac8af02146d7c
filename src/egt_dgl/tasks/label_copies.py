"""Some input columns give a label away, such as a copy of it under another name or in another code."""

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
        The name of each such column, with that of the target or class if it gives away only one of several.
    """
    items = np.flatnonzero(data.labelled)
    items = items if data.copies is None else items[np.unique(data.copies[items], return_index=True)[1]]
    # Ties must stand in no order of the labels. A generated data set may have drawn them with any small seed.
    items = items[np.argsort(pd.util.hash_array(items))[:_MOST_ROWS]]
    if len(items) < _FEWEST_ROWS:
        return []
    (names, columns), found = _columns(data, items), dict[str, str | None]()
    for name, label, is_class in _targets(data, items):
        known = np.flatnonzero(~np.isnan(label))
        for column in _predicting(columns[known].tocsc(), label[known], is_class):
            found.setdefault(names[column], name)
    return list(found.items())


def _targets(data: Dataset, items: np.ndarray) -> Iterator[tuple[str | None, np.ndarray, bool]]:
    """Yield the name and the values of each target, and whether those are classes. Each class is a target too."""
    labels, names = data.labels[items], data.label_names[:_MOST_TARGETS]
    if data.objective != "classes":
        for name, label, is_binary in zip(names, labels.T, data.targets.binary_columns, strict=False):
            yield name if names[1:] else None, label, bool(is_binary)
        return
    yield None, labels, True
    for code, name in enumerate(names if names[2:] else ()):
        if np.count_nonzero(labels == code) >= _FEWEST_ROWS:
            yield name, (labels == code).astype(int), True


def _means(features: Features, owners: np.ndarray, items: np.ndarray) -> Features:
    """Average for each of `items` the rows that it owns."""
    item = pd.Index(items).get_indexer(pd.Index(owners))
    rows = np.flatnonzero(item >= 0)
    weights = 1 / np.bincount(item[rows])[item[rows]]
    means = sparse.csr_matrix((weights, (item[rows], rows)), (len(items), len(owners)))
    return Features((means @ features.values).astype(np.float32), features.names)


def _columns(data: Dataset, items: np.ndarray) -> tuple[list[str], sparse.csr_matrix]:
    """Return the items' own columns and the means over their nodes and edges, with one code for each category."""
    if data.targets.node_type:
        parts = [data.graph.node_type(data.targets.node_type).features.rows(items)]
    elif graphs := data.graph.collection:
        parts = [_means(data.features, data.graph_of_node, items)]
        parts += [graphs.features.rows(items)] if graphs.features else []
        parts += [_means(data.edge_features, data.graph_of_node[data.edges[0]], items)] if data.edge_features else []
    else:
        parts = [data.features.rows(items)]
        parts += [_means(data.edge_features, ends, items) for ends in data.edges] if data.edge_features else []
    groups = [f"{index} {name.partition('=')[0]}" for index, part in enumerate(parts) for name in part.names]
    codes, names = pd.factorize(np.array(groups, object))
    place = 1.0 + pd.Series(codes).groupby(codes).cumcount().to_numpy()
    values = sparse.hstack([sparse.csr_matrix(part.values) for part in parts], "csr")
    coded = values @ sparse.csr_matrix((place, (np.arange(len(codes)), codes)), (len(codes), len(names)))
    return [name.partition(" ")[2] for name in names], coded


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
