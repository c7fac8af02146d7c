"""Each node's likeliest new links, found a block of nodes at a time, so that memory stays bounded."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings
from egt_dgl.tasks.ranking import without
from egt_dgl.tasks.scorer import Scorer
from egt_dgl.utils.indexing import blocks_by_cost
from egt_dgl.utils.link_matrix import link_matrix

PAIRS_AT_ONCE = 2**20
THROUGH_A_HUB = 500
"""A path of two hops goes on from a node to this many of its neighbours at most: the best connected."""

ALL_PAIRS_UP_TO = {True: 10**9, False: 5 * 10**7}
"""Sources times targets, with the ranking decoder and with the MLP. Of more, the candidates lie two hops away; or in a
bipartite graph they are the most popular targets, and some three hops away. On one side, the MLP never takes all."""

_MOST_POPULAR, _THROUGH_EACH = 200, 20


def checked_pairs(pairs: np.ndarray, data: Dataset) -> np.ndarray:
    """Check a user's pairs, which count within their node types, and number them through all nodes."""
    counts = np.array([[len(data.sources)], [len(data.destinations)]])
    if pairs.ndim != 2 or len(pairs) != 2 or pairs.dtype.kind not in "iu" or ((pairs < 0) | (pairs >= counts)).any():
        of_targets = f" for the sources, and to {counts[1, 0] - 1} for the targets" if data.is_bipartite else ""
        raise InputError(f"pairs must be [2, pairs] node indices from 0 to {counts[0, 0] - 1}{of_targets}")
    return pairs.astype(np.int64) + np.array([[data.sources.start], [data.destinations.start]])


def suggest_links(data: Dataset, settings: Settings, scorer: Scorer, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `top` candidates of each source as `[2, pairs]`, the best first, and their scores.

    No pair is suggested that is a link already, or that the user gives as a non-link.
    """
    if top < 1:
        raise InputError(f"top must be 1 or more, not {top}")
    nodes, first_target = data.num_nodes, data.destinations.start
    non_links = data.links.non_links if data.links else None
    listed = data.edges if non_links is None else np.hstack([data.edges, non_links])
    taken = link_matrix(listed, nodes, settings.directed_scores) + sparse.identity(nodes, bool, "csr")
    count = len(data.sources) * len(data.destinations)
    if (settings.ranking_decoder or first_target) and count <= ALL_PAIRS_UP_TO[settings.ranking_decoder]:
        found = _among_all(taken[: data.sources.stop, first_target:], first_target, scorer, top)
    else:
        found = _among_near(data, taken, scorer, top)
    pairs, scores = zip((np.zeros((2, 0), np.int64), np.zeros(0, np.float32)), *found, strict=True)
    return np.concatenate(pairs, axis=1), np.concatenate(scores)


def _among_all(
    taken: sparse.csr_matrix, first_target: int, scorer: Scorer, top: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for block in blocks_by_cost(np.full(taken.shape[0], taken.shape[1]), 4 * PAIRS_AT_ONCE):
        best = without(scorer.rows(np.arange(block.start, block.stop)), taken[block]).topk(min(top, taken.shape[1]))
        scores, targets = (x.cpu().numpy() for x in best)
        is_free = scores > -np.inf
        yield np.stack([block.start + is_free.nonzero()[0], first_target + targets[is_free]]), scores[is_free]


def _among_near(
    data: Dataset, taken: sparse.csr_matrix, scorer: Scorer, top: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    near = link_matrix(data.edges, data.num_nodes, directed=False)
    for rows, reached in _across(near, len(data.sources)) if data.is_bipartite else _two_hops(near):
        pairs = np.array((reached > taken[rows]).sorted_indices().nonzero(), np.int64)
        pairs[0] += rows.start
        scores = scorer.pairs(pairs).cpu().numpy()
        best = _best_of_each(pairs[0], scores, top)
        yield pairs[:, best], scores[best]


def _two_hops(near: sparse.csr_matrix) -> Iterator[tuple[slice, sparse.csr_matrix]]:
    onward = _best_connected(near, THROUGH_A_HUB)
    paths = near @ onward.getnnz(1).astype(np.int64)
    for rows in blocks_by_cost(paths.clip(max=near.shape[0]), PAIRS_AT_ONCE):
        yield rows, near[rows] @ onward


def _across(near: sparse.csr_matrix, num_sources: int) -> Iterator[tuple[slice, sparse.csr_matrix]]:
    degrees = near.getnnz(1).astype(np.int64)
    num_targets = len(degrees) - num_sources
    count = min(num_targets, _MOST_POPULAR)
    popular = num_sources + np.argsort(-degrees[num_sources:], kind="stable")[:count]
    for_all = sparse.csr_matrix((np.ones(count, bool), popular, [0, count]), (1, len(degrees)))
    onward = _best_connected(near, _THROUGH_EACH)
    costs = (count + degrees[:num_sources] * _THROUGH_EACH**2).clip(max=num_targets)
    for rows in blocks_by_cost(costs, PAIRS_AT_ONCE):
        yield rows, for_all[np.zeros(rows.stop - rows.start, int)] + near[rows] @ onward @ onward


def _best_connected(near: sparse.csr_matrix, most: int) -> sparse.csr_matrix:
    """Keep only the `most` neighbours of the highest degree in each row."""
    rows, columns = near.nonzero()
    kept = _best_of_each(rows, near.getnnz(1)[columns], most)
    return sparse.csr_matrix((np.ones(len(kept), bool), (rows[kept], columns[kept])), near.shape)


def _best_of_each(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Return the positions of each group's highest values, by group and then from the highest."""
    order = np.lexsort((-values, groups))
    return order[np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < count]
