"""Each node's likeliest new links, found a block of nodes at a time, so that memory stays bounded."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.indexing import blocks_by_cost

PAIRS_AT_ONCE = 2**20
THROUGH_A_HUB = 500
"""A path of two hops goes on from a node to this many of its neighbours at most: the best connected."""

ALL_PAIRS_UP_TO = 5 * 10**7
"""In a bipartite graph of more pairs, the candidates are the most popular targets, and some three hops away."""

_MOST_POPULAR, _THROUGH_EACH = 200, 20


def suggest_links(
    data: Dataset, directed: bool, score: Callable[[np.ndarray], np.ndarray], top: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `top` candidates of each source, the best first, as `[2, pairs]`; and their scores.

    No pair is suggested that is a link already, or that the user gives as a non-link.
    """
    linked = sparse.csr_matrix((np.ones(data.edges.shape[1], bool), tuple(data.edges)), (data.num_nodes,) * 2)
    itself = sparse.identity(data.num_nodes, bool, "csr")
    near = (linked + linked.T) > itself
    taken = (linked if directed else near) + itself
    if data.non_links is not None:
        refused = sparse.csr_matrix((np.ones(data.non_links.shape[1], bool), tuple(data.non_links)), linked.shape)
        taken += refused if directed else refused + refused.T
    kept_pairs, kept_scores = [np.zeros((2, 0), np.int64)], [np.zeros(0, np.float32)]
    for rows, reached in _two_hops(near) if data.num_sources is None else _across(near, data.num_sources):
        pairs = np.array((reached > taken[rows]).sorted_indices().nonzero(), np.int64)
        pairs[0] += rows.start
        scores = score(pairs)
        best = _best_of_each(pairs[0], scores, top)
        kept_pairs.append(pairs[:, best])
        kept_scores.append(scores[best])
    return np.concatenate(kept_pairs, axis=1), np.concatenate(kept_scores)


def _two_hops(near: sparse.csr_matrix) -> Iterator[tuple[slice, sparse.csr_matrix]]:
    onward = _best_connected(near, THROUGH_A_HUB)
    paths = near @ onward.getnnz(1).astype(np.int64)
    for rows in blocks_by_cost(paths.clip(max=near.shape[0]), PAIRS_AT_ONCE):
        yield rows, near[rows] @ onward


def _across(near: sparse.csr_matrix, num_sources: int) -> Iterator[tuple[slice, sparse.csr_matrix]]:
    degrees = near.getnnz(1).astype(np.int64)
    num_targets = len(degrees) - num_sources
    count = num_targets if num_sources * num_targets <= ALL_PAIRS_UP_TO else min(num_targets, _MOST_POPULAR)
    popular = num_sources + np.argsort(-degrees[num_sources:], kind="stable")[:count]
    for_all = sparse.csr_matrix((np.ones(count, bool), popular, [0, count]), (1, len(degrees)))
    onward = _best_connected(near, _THROUGH_EACH if count < num_targets else 0)
    costs = (count + degrees[:num_sources] * _THROUGH_EACH**2).clip(max=num_targets)
    for rows in blocks_by_cost(costs, PAIRS_AT_ONCE):
        yield rows, for_all[np.zeros(rows.stop - rows.start, int)] + near[rows] @ onward @ onward


def _best_connected(near: sparse.csr_matrix, most: int) -> sparse.csr_matrix:
    """With only so many neighbours in each row."""
    rows, columns = near.nonzero()
    kept = _best_of_each(rows, near.getnnz(1)[columns], most)
    return sparse.csr_matrix((np.ones(len(kept), bool), (rows[kept], columns[kept])), near.shape)


def _best_of_each(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The positions of each group's highest values, by group and then from the highest."""
    order = np.lexsort((-values, groups))
    return order[np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < count]
