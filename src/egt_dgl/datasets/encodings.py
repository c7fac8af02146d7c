"""Encodings of a node's place in its graph: Laplacian eigenvectors, and random walks."""

import hashlib
from importlib import import_module

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from egt_dgl.utils.link_matrix import link_matrix

_DENSE_UP_TO = 200
_WALKERS = 32  # the nodes of each graph from which walks are followed at once
_recent: dict[tuple[bytes, int], np.ndarray] = {}


def laplacian_encoding(edges: np.ndarray, sizes: int | np.ndarray, count: int = 8) -> np.ndarray:
    """Compute each graph's lowest eigenvectors of its normalised Laplacian, outside the null space.

    Direction, repeats and self-loops are ignored. A graph with too few eigenvectors is padded with zeros.

    Args:
        edges: `[2, edges]` node indices, sources then destinations.
        sizes: The number of nodes, or that of each graph for graphs that lie end to end.
        count: The number of eigenvectors.

    Returns:
        A float32 array `[nodes, count]`. Each vector has length 1, and its largest entry is positive.
    """
    edges, sizes = np.ascontiguousarray(edges, np.int64), np.array(sizes, np.int64, ndmin=1)
    key = hashlib.sha256(edges.tobytes()).digest() + sizes.tobytes(), count
    if key not in _recent:
        if len(_recent) >= 4:
            del _recent[next(iter(_recent))]
        import_module("scipy.sparse.csgraph")  # slow to import, but only a BLAS that is loaded can be limited
        with threadpool_limits(1):  # else the last bits, and so the signs, would follow the thread count
            _recent[key] = _encode(edges, sizes, count)
    return _recent[key].copy()


def random_walk_encoding(edges: np.ndarray, sizes: int | np.ndarray, steps: int = 16) -> np.ndarray:
    """Compute the chance that a random walk from each node is back after 1, 2, … steps (Dwivedi et al. 2022).

    This shows the rings that a node lies in. Direction, repeats and self-loops are ignored. The time grows with a
    graph's nodes times its edges.

    Args:
        edges: `[2, edges]` node indices, sources then destinations.
        sizes: The number of nodes, or that of each graph for graphs that lie end to end.
        steps: The length of the longest walk.

    Returns:
        A float32 array `[nodes, steps]`.
    """
    edges, sizes = np.asarray(edges, np.int64), np.array(sizes, np.int64, ndmin=1)
    n = int(sizes.sum())
    walk = link_matrix(edges, n, directed=False).astype(np.float32)
    degrees = np.diff(walk.indptr)
    walk.data /= degrees.repeat(degrees)
    size_of_graph, place = sizes.repeat(sizes), np.arange(n) - (sizes.cumsum() - sizes).repeat(sizes)
    encoding = np.zeros((n, steps), np.float32)
    for first in range(0, int(sizes.max()), _WALKERS):
        nodes = np.flatnonzero(size_of_graph > first)
        step, column = walk[nodes][:, nodes], place[nodes] - first
        starts = np.flatnonzero((column >= 0) & (column < _WALKERS))
        chances = np.zeros((len(nodes), _WALKERS), np.float32)
        chances[starts, column[starts]] = 1
        for length in range(steps):
            chances = step @ chances
            encoding[nodes[starts], length] = chances[starts, column[starts]]
    return encoding


def _encode(edges: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    n = int(sizes.sum())
    encoding, adjacency = np.zeros((n, count), np.float32), link_matrix(edges, n, directed=False).astype(np.float64)
    if not count or not adjacency.nnz:
        return encoding
    # One component at a time: each has one null vector, and equal components cannot hide each other's values.
    component = sparse.csgraph.connected_components(adjacency, directed=False)[1]
    order = np.argsort(component, kind="stable")
    laplacian = sparse.csr_matrix(sparse.csgraph.laplacian(adjacency[order][:, order], normed=True))
    ends = np.cumsum(np.bincount(component))
    graph_of_node = np.repeat(np.arange(len(sizes)), sizes)
    lowest: dict[int, list[tuple[float, np.ndarray, np.ndarray]]] = {}
    for start, end in zip([0, *ends[:-1]], ends, strict=True):
        if end - start > 1:
            nodes = order[start:end]
            values, vectors = _lowest(laplacian[start:end, start:end], count + 1)
            kept = lowest.setdefault(graph_of_node[nodes[0]], [])
            kept += [(values[i].round(10), nodes, vectors[:, i]) for i in np.argsort(values)[1 : count + 1]]
            kept[:] = sorted(kept, key=lambda entry: entry[0])[:count]
    for kept in lowest.values():
        for column, (_, nodes, vector) in enumerate(kept):
            encoding[nodes, column] = vector * np.sign(vector[np.abs(vector).round(10).argmax()])
    return encoding


def _lowest(laplacian: sparse.csr_matrix, count: int) -> tuple[np.ndarray, np.ndarray]:
    n = laplacian.shape[0]
    if n <= max(_DENSE_UP_TO, 2 * count):
        return np.linalg.eigh(laplacian.toarray())
    start = np.random.default_rng(0).standard_normal(n)
    if _factors_cheaply(laplacian):
        return sparse.linalg.eigsh(laplacian.tocsc(), count, sigma=-1e-9, v0=start)
    shifted = 2 * sparse.identity(n, format="csr") - laplacian
    values, vectors = sparse.linalg.eigsh(
        shifted, count, which="LA", v0=start, ncv=min(n, max(48, 3 * count)), tol=1e-9
    )
    return 2 - values, vectors


def _factors_cheaply(laplacian: sparse.csr_matrix) -> bool:
    """Tell whether the matrix is cheap to factor, as for trees and meshes, on which Lanczos iteration crawls."""
    n = laplacian.shape[0]
    cycles = (laplacian.nnz - n) / 2 - n
    place = np.argsort(sparse.csgraph.reverse_cuthill_mckee(laplacian, symmetric_mode=True))
    reach = place - np.minimum.reduceat(place[laplacian.indices], laplacian.indptr[:-1])
    return bool(min(cycles / 4, np.sqrt(np.mean(reach.astype(float) ** 2))) <= 2 * np.sqrt(n))
