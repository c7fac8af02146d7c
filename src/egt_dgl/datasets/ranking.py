"""Held-out links as queries, in which each source's new targets are sought among all that it has no link to."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

_FEWEST_QUERIES = 200


class Ranking(NamedTuple):
    """The sources that are queried, with the targets that each should find and those that it must pass over."""

    sources: np.ndarray
    wanted: sparse.csr_matrix  # [sources, targets]: the held-out links
    taken: sparse.csr_matrix  # the links that are known by then, and a source itself; these are no candidates


def ranking_of(
    wanted: sparse.csr_matrix, known: sparse.csr_matrix, num_sources: int | None, cells: int, rng: np.random.Generator
) -> Ranking:
    """Build the queries. Beyond `cells` links times targets the sources are sampled, but never the targets."""
    first_target, counts = num_sources or 0, wanted.getnnz(1)[:num_sources]
    sources = rng.permutation(np.flatnonzero(counts))
    affordable = np.searchsorted(counts[sources].cumsum(), cells / (wanted.shape[1] - first_target), "right")
    sources = np.sort(sources[: max(affordable, _FEWEST_QUERIES)])
    taken = known + sparse.identity(known.shape[0], bool, "csr")
    return Ranking(sources, wanted[sources][:, first_target:], taken[sources][:, first_target:])
