"""Suggest each source's likeliest links, among all targets and at any size."""

import numpy as np

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.ranking import queries_of
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings
from egt_dgl.tasks.known_links import known_links, pair_space
from egt_dgl.tasks.ranking import best_targets
from egt_dgl.tasks.scorer import Scorer


def checked_pairs(pairs: np.ndarray, data: Dataset, settings: Settings) -> np.ndarray:
    """Check a user's pairs, which count within their node types, and return them as pairs of the `pair_space`."""
    counts = np.array([len(data.sources), len(data.destinations), len(settings.relations)])[:, None]
    counts = counts[: 3 if settings.relations else 2]
    if pairs.shape[:-1] != (len(counts),) or pairs.dtype.kind not in "iu" or ((pairs < 0) | (pairs >= counts)).any():
        of_targets = f" for the sources, and to {counts[1, 0] - 1} for the targets" if data.is_bipartite else ""
        of_relations = f", and then the relations' from 0 to {counts[-1, 0] - 1}" if settings.relations else ""
        raise InputError(
            f"pairs must be [{len(counts)}, pairs] node indices from 0 to {counts[0, 0] - 1}{of_targets}{of_relations}"
        )
    starts = np.array([[data.sources.start], [data.destinations.start]])
    return pair_space(data, settings).numbered(pairs.astype(np.int64)) + starts


def taken_pairs(data: Dataset, settings: Settings) -> np.ndarray:
    """Return the pairs that are never suggested: the user's non-links, and the links unless those can repeat."""
    space, non_links = pair_space(data, settings), data.links.non_links if data.links else None
    links = known_links(data, space)[:, : 0 if settings.repeated_links else None]
    return links if non_links is None else np.hstack([links, space.numbered(non_links)])


def suggest_links(
    data: Dataset, settings: Settings, scorer: Scorer, top: int, sources: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Find the `top` targets of each source, and if links have types then for each relation.

    Args:
        data: The graph, with the links that are known.
        settings: Say what counts as one link.
        scorer: Gives the scores.
        top: The number of targets for each query.
        sources: The only nodes to suggest links for, in the order wanted.

    Returns:
        The `[2, pairs]` queries and targets, with each query's best first, and their scores.
    """
    if top < 1:
        raise InputError(f"top must be 1 or more, not {top}")
    space = pair_space(data, settings)
    sources = np.arange(data.sources.start, data.sources.stop) if sources is None else sources
    queries = (sources[:, None] + space.num_nodes * np.arange(max(1, space.num_relations))).ravel()
    ranking = queries_of(space, queries, known_links(data, space), taken_pairs(data, settings))
    targets, scores = best_targets(scorer, ranking, top)
    is_free = scores != -np.inf
    return np.stack([queries[is_free.nonzero()[0]], space.first_target + targets[is_free]]), scores[is_free]
