"""A ranking task asks, for each of some sources, for its best targets among all that are candidates."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from egt_dgl.datasets.pairs import PairSpace

_FEWEST_QUERIES = 200


class Ranking(NamedTuple):
    """A ranking lists the sources that are queried, with the targets that each should find and those that it skips."""

    sources: np.ndarray  # as the queries of a `PairSpace`
    wanted: sparse.csr_matrix  # [sources, targets]: the held-out links, if there are any
    taken: sparse.csr_matrix  # the pairs that are no candidates, such as the known links
    known: sparse.csr_matrix  # the links of the graph that the model is given
    is_new: np.ndarray  # for each source, whether that graph has no link of it
    tie_breaks: np.ndarray  # for each target, its place among those with the same score

    def rows(self, index: np.ndarray | slice) -> "Ranking":
        """Return the queries of only these sources."""
        return Ranking(*(x[index] for x in self[:-1]), self.tie_breaks)  # type: ignore[call-arg]


def no_candidates(taken: sparse.csr_matrix, sources: np.ndarray) -> sparse.csr_matrix:
    """Return the sources' rows of a `[queries, nodes]` matrix, with each source itself added to its row."""
    count, nodes = len(sources), taken.shape[1]
    itself = sparse.csr_matrix((np.ones(count, bool), sources % nodes, np.arange(count + 1)), (count, nodes))
    return taken[sources] + itself


def queries_of(space: PairSpace, sources: np.ndarray, known: np.ndarray, taken: np.ndarray) -> Ranking:
    """Ask for the best targets of these sources.

    Of targets with the same score the more popular comes first, and otherwise they stand in one fixed random order.

    Args:
        space: The pairs that a link could join.
        sources: The queries.
        known: The `[2, links]` links of the graph that the model is given.
        taken: The `[2, pairs]` pairs that are no candidates.
    """
    targets, linked = slice(space.first_target, None), space.matrix(known)
    degrees = linked.getnnz(0)[targets]
    order = np.lexsort((np.random.default_rng(0).permutation(len(degrees)), -degrees))
    own, is_new = linked[sources][:, targets], ~np.isin(sources % space.num_nodes, known % space.num_nodes)
    skipped = no_candidates(space.matrix(taken), sources)[:, targets]
    return Ranking(sources, sparse.csr_matrix(own.shape, dtype=bool), skipped, own, is_new, np.argsort(order))


def ranking_of(
    space: PairSpace, wanted: np.ndarray, known: np.ndarray, taken: np.ndarray, cells: int, rng: np.random.Generator
) -> Ranking:
    """Ask for the `wanted` links. Beyond `cells` links times targets the sources are sampled, but never the targets."""
    links = space.matrix(wanted)[:, space.first_target :]
    counts = links.getnnz(1)
    sources = rng.permutation(np.flatnonzero(counts))
    affordable = np.searchsorted(counts[sources].cumsum(), cells / links.shape[1], "right")
    sources = np.sort(sources[: max(affordable, _FEWEST_QUERIES)])
    return queries_of(space, sources, known, taken)._replace(wanted=links[sources])
