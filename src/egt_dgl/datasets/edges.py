"""Changes to the edges of a data set: direction, repeats, self-loops and noise. All work on the homogeneous view."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.diagnostics import count_isolated
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.pairs import PairSpace

COALESCE_BYTES = 180
"""The memory that `coalesce` takes for each listed edge, at its peak."""


def coalesce(data: Dataset, *, directed: bool = False, keep_repeats: bool = False) -> Dataset:
    """Sort the edges by destination, make them run both ways, drop repeats, and note each change.

    With `keep_repeats`, an undirected pair counts as often as its more frequent direction is listed.
    """
    listed = data.edges.shape[1]
    note = f"{data.num_nodes:,} nodes, {count_isolated(data.edges, data.num_nodes):,} of them isolated"
    if data.edge_features or data.graph.edge_times is not None or keep_repeats:
        edges, origin, repeats, added = _sorted_with_origins(data.edges, data.num_nodes, directed, keep_repeats)
        data = _with_edges_from(data, edges, origin)
    else:
        edges, repeats, added = _sorted(data.edges, data.num_nodes, directed)
        data = data.with_edges(edges)
    direction = "directed, as listed" if directed else f"undirected, {added:,} reverse edges added"
    changes = (
        f"{listed:,} edges listed; {repeats:,} repeats {'kept' if keep_repeats else 'removed'}; {direction}; "
        f"{edges.shape[1]:,} directed edges result, {np.count_nonzero(edges[0] == edges[1]):,} of them self-loops"
    )
    return replace(data, notes=(note, changes, *data.notes))


def _with_edges_from(data: Dataset, edges: np.ndarray, origin: np.ndarray) -> Dataset:
    """Replace the edges by new ones, each of which takes its features and time from the old edge `origin`."""
    features, times = data.edge_features, data.graph.edge_times
    return data.with_edges(edges, features and features.rows(origin), None if times is None else times[origin])


def _sorted(edges: np.ndarray, n: int, directed: bool) -> tuple[np.ndarray, int, int]:
    """Return the distinct edges, and how many were repeats and were added. SciPy sorts them in linear time."""
    matrix = sparse.csr_matrix((np.ones(edges.shape[1], bool), (edges[1], edges[0])), (n, n))
    distinct = matrix.nnz
    if not directed:
        matrix = matrix + matrix.T
    found = np.empty((2, matrix.nnz), np.int64)
    found[0], found[1] = matrix.indices, np.arange(n, dtype=matrix.indices.dtype).repeat(np.diff(matrix.indptr))
    return found, edges.shape[1] - distinct, matrix.nnz - distinct


def _sorted_with_origins(
    edges: np.ndarray, n: int, directed: bool, keep_repeats: bool
) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Return what `_sorted` does, and after the edges, the index of the listed edge that each came from."""
    key = edges[1] * n + edges[0]
    origin = np.argsort(key, kind="stable")
    key = key[origin]
    rank = np.arange(len(key)) - np.searchsorted(key, key)  # how many equal edges came before
    repeats, added = int(np.count_nonzero(rank)), 0
    if not keep_repeats:
        key, origin, rank = key[rank == 0], origin[rank == 0], rank[rank == 0]
    if not directed:
        back = key % n * n + key // n
        absent = rank >= np.searchsorted(key, back, "right") - np.searchsorted(key, back)
        key, origin = np.concatenate([key, back[absent]]), np.concatenate([origin, origin[absent]])
        order, added = np.argsort(key, kind="stable"), int(absent.sum())
        key, origin = key[order], origin[order]
    return np.stack([key % n, key // n]), origin, repeats, added


def keep_edges(data: Dataset, mask: np.ndarray) -> Dataset:
    """Keep the edges for which the mask is true."""
    return data if mask.all() else _with_edges_from(data, data.edges[:, mask], np.flatnonzero(mask))


def without_loops(data: Dataset) -> Dataset:
    """Remove the self-loops."""
    return keep_edges(data, data.edges[0] != data.edges[1])


def add_edges(data: Dataset, edges: np.ndarray) -> Dataset:
    """Append edges whose features are zero."""
    features: Features | None = data.edge_features
    if features:
        zeros = sparse.csr_matrix((edges.shape[1], features.width), dtype=np.float32)
        values = sparse.vstack([sparse.csr_matrix(features.values), zeros], "csr")
        has_offset = None if features.offset is None else np.pad(features.rows_with_offset(), (0, edges.shape[1]))
        features = replace(features, values=values, has_offset=has_offset)
    return data.with_edges(np.concatenate([data.edges, edges], axis=1), features)


def add_noise(data: Dataset, share: float, rng: np.random.Generator) -> Dataset:
    """Add random edges in both directions, as many as `share` times the number of edges."""
    space, count = PairSpace(data.num_nodes), round(share * data.edges.shape[1] / 2)
    pairs = space.absent(space.keys(data.edges), count, rng, f"noise = {share}")
    return add_edges(data, np.concatenate([pairs, pairs[::-1]], axis=1))


def both_ways(data: Dataset) -> Dataset:
    """Drop self-loops and append each edge's reverse, with two further features that tell the two apart."""
    data = without_loops(data)
    count, names = data.edges.shape[1], ["(along)", "(against)"]
    features = Features(np.eye(2, dtype=np.float32).repeat(count, 0), names)
    if data.edge_features:
        features = data.edge_features.rows(np.tile(np.arange(count), 2)).with_columns(features.values, names)
    return data.with_edges(np.concatenate([data.edges, data.edges[::-1]], axis=1), features)
