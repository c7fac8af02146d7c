"""Changes to an edge list: direction, repeats, self-loops and noise."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset, Features
from egt_dgl.datasets.diagnostics import count_isolated
from egt_dgl.datasets.pairs import PairSpace

COALESCE_BYTES = 180
"""The memory that `coalesce` takes for each listed edge, at its peak."""


def coalesce(data: Dataset, *, directed: bool = False, keep_repeats: bool = False) -> Dataset:
    """Sort the edges by destination, make them run both ways, drop repeats, and note each change.

    With `keep_repeats`, an undirected pair counts as often as its more frequent direction is listed.
    """
    n, listed = max(data.num_nodes, 1), data.edges.shape[1]
    src, dst = data.edges
    key = dst * n
    key += src
    if data.edge_features or keep_repeats:
        key, origin, repeats, added = _sorted_with_origins(key, n, directed, keep_repeats)
        data = replace(data, edge_features=data.edge_features and data.edge_features.rows(origin))
    else:
        key, repeats, added = _sorted(key, n, directed)
    edges = np.empty((2, len(key)), np.int64)
    np.divmod(key, n, out=(edges[1], edges[0]))
    del key
    direction = "directed, as listed" if directed else f"undirected, {added:,} reverse edges added"
    note = (
        f"{data.num_nodes:,} nodes, {count_isolated(data.edges, data.num_nodes):,} of them isolated",
        f"{listed:,} edges listed; {repeats:,} repeats {'kept' if keep_repeats else 'removed'}; {direction}; "
        f"{edges.shape[1]:,} directed edges result, {np.count_nonzero(edges[0] == edges[1]):,} of them self-loops",
    )
    return replace(data, edges=edges, notes=(*note, *data.notes))


def _sorted(key: np.ndarray, n: int, directed: bool) -> tuple[np.ndarray, int, int]:
    """The distinct keys, and how many were repeats and were added. Sorting keys alone is several times as fast."""

    def distinct(keys: np.ndarray) -> np.ndarray:
        return np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))

    key.sort()
    own = distinct(key)
    if directed:
        return own, len(key) - len(own), 0
    both = np.concatenate([own, own])
    back = both[len(own) :]
    np.divmod(own, n, out=(own, back))
    back *= n
    back += own
    back.sort()
    both.sort(kind="stable")  # which merges two sorted runs in one pass
    both = distinct(both)
    return both, len(key) - len(own), len(both) - len(own)


def _sorted_with_origins(
    key: np.ndarray, n: int, directed: bool, keep_repeats: bool
) -> tuple[np.ndarray, np.ndarray, int, int]:
    """As `_sorted`, and after the keys, the listed edge that each came from."""
    origin = np.argsort(key, kind="stable")
    key = key[origin]
    rank = np.arange(len(key)) - np.searchsorted(key, key)  # how many equal edges came before
    repeats = int(np.count_nonzero(rank))
    if not keep_repeats:
        key, origin, rank = key[rank == 0], origin[rank == 0], rank[rank == 0]
    if directed:
        return key, origin, repeats, 0
    back = key % n * n + key // n
    absent = rank >= np.searchsorted(key, back, "right") - np.searchsorted(key, back)
    key, origin = np.concatenate([key, back[absent]]), np.concatenate([origin, origin[absent]])
    order = np.argsort(key, kind="stable")
    return key[order], origin[order], repeats, int(absent.sum())


def keep_edges(data: Dataset, mask: np.ndarray) -> Dataset:
    if mask.all():
        return data
    edge_features = data.edge_features and data.edge_features.rows(np.flatnonzero(mask))
    return replace(data, edges=data.edges[:, mask], edge_features=edge_features)


def without_loops(data: Dataset) -> Dataset:
    return keep_edges(data, data.edges[0] != data.edges[1])


def add_edges(data: Dataset, edges: np.ndarray) -> Dataset:
    """The new edges' features are zero."""
    features: Features | None = data.edge_features
    if features:
        zeros = sparse.csr_matrix((edges.shape[1], features.width), dtype=np.float32)
        values = sparse.vstack([sparse.csr_matrix(features.values), zeros], "csr")
        has_offset = None if features.offset is None else np.pad(features.rows_with_offset(), (0, edges.shape[1]))
        features = replace(features, values=values, has_offset=has_offset)
    return replace(data, edges=np.concatenate([data.edges, edges], axis=1), edge_features=features)


def add_noise(data: Dataset, share: float, rng: np.random.Generator) -> Dataset:
    """Add `share` × edges that were absent, in both directions."""
    space, count = PairSpace(data.num_nodes), round(share * data.edges.shape[1] / 2)
    pairs = space.absent(space.keys(data.edges), count, rng, f"noise = {share}")
    return add_edges(data, np.concatenate([pairs, pairs[::-1]], axis=1))


def both_ways(data: Dataset) -> Dataset:
    """The edges without self-loops, then their reverses. Two further edge features say which of the two an edge is."""
    data = without_loops(data)
    count, names = data.edges.shape[1], ["(along)", "(against)"]
    features = Features(np.eye(2, dtype=np.float32).repeat(count, 0), names)
    if data.edge_features:
        features = data.edge_features.rows(np.tile(np.arange(count), 2)).with_columns(features.values, names)
    return replace(data, edges=np.concatenate([data.edges, data.edges[::-1]], axis=1), edge_features=features)
