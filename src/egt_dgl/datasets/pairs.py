"""Number the pairs of nodes that a link could join, and draw from them at random."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from egt_dgl.errors import InputError


@dataclass(frozen=True)
class PairSpace:
    """A pair space holds all pairs of different nodes, or those that join the first node type to the second.

    Pairs are `[2, pairs]` arrays of a query and a target. A query is a source node. Where links have types, it is a
    source and a relation in one number, `relation * num_nodes + source`.

    Attributes:
        num_nodes: The number of nodes of all types.
        num_sources: In a bipartite graph, the number of nodes of the first type.
        ordered: Whether (u, v) and (v, u) are two pairs.
        num_relations: The number of link types, or 0 if links have none.
    """

    num_nodes: int
    num_sources: int | None = None
    ordered: bool = False
    num_relations: int = 0

    @property
    def size(self) -> int:
        """Return the number of pairs of nodes."""
        n = self.num_nodes
        if self.num_sources is not None:
            return self.num_sources * (n - self.num_sources)
        return n * (n - 1) if self.ordered else n * (n - 1) // 2

    @property
    def is_undirected(self) -> bool:
        """Say whether either end of a pair may be taken for its source."""
        return not self.ordered and self.num_sources is None

    @property
    def first_target(self) -> int:
        """Return the first node at which a link may end."""
        return self.num_sources or 0

    def numbered(self, rows: np.ndarray) -> np.ndarray:
        """Turn rows of sources, targets and perhaps relations into pairs."""
        if not self.num_relations:
            return rows[:2]
        return np.stack([rows[2] * self.num_nodes + rows[0], rows[1]])

    def reversed(self, pairs: np.ndarray) -> np.ndarray:
        """Swap each pair's source and target, and keep its relation."""
        sources = pairs[0] % self.num_nodes
        return np.stack([pairs[0] - sources + pairs[1], sources])

    def without_loops(self, pairs: np.ndarray) -> np.ndarray:
        """Leave out the pairs that hold one node twice."""
        return pairs[:, pairs[0] % self.num_nodes != pairs[1]]

    def keys(self, pairs: np.ndarray) -> np.ndarray:
        """Return a number that identifies each pair."""
        if not self.ordered:
            pairs = np.where(pairs[0] % self.num_nodes <= pairs[1], pairs, self.reversed(pairs))
        return pairs[0] * self.num_nodes + pairs[1]

    def matrix(self, pairs: np.ndarray, weights: np.ndarray | None = None) -> sparse.csr_matrix:
        """Return the `[queries, nodes]` matrix of the pairs, or of the sums of their weights, without self-loops."""
        is_kept = pairs[0] % self.num_nodes != pairs[1]
        pairs, values = pairs[:, is_kept], (is_kept if weights is None else weights)[is_kept]
        shape = max(1, self.num_relations) * self.num_nodes, self.num_nodes
        found = sparse.csr_matrix((values, tuple(pairs)), shape)
        return found if self.ordered else found + sparse.csr_matrix((values, tuple(self.reversed(pairs))), shape)

    def pairs(self, keys: np.ndarray) -> np.ndarray:
        """Return the pairs that these keys identify."""
        return np.stack(np.divmod(keys, self.num_nodes))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw uniform pairs. Some may be linked, or hold one node twice."""
        if self.num_sources is None:
            return rng.integers(self.num_nodes, size=(2, count))
        return rng.integers([[0], [self.num_sources]], [[self.num_sources], [self.num_nodes]], size=(2, count))

    def absent(self, present: np.ndarray, count: int, rng: np.random.Generator, purpose: str) -> np.ndarray:
        """Draw distinct uniform pairs whose keys are not among `present`."""
        taken = np.unique(present)
        taken = taken[np.not_equal(*self.pairs(taken))]
        free = self.size - len(taken)
        if count > free:
            raise InputError(f"{purpose} needs {count:,} unlinked pairs, but the graph has {free:,}")
        found = np.zeros(0, np.int64)
        while len(found) < count:
            ends = self.draw(int(1.2 * (count - len(found)) * self.size / (free - len(found))) + 16, rng)
            keys = self.keys(ends[:, ends[0] != ends[1]])
            keys = np.concatenate([found, keys[~np.isin(keys, taken)]])
            found = keys[np.sort(np.unique(keys, return_index=True)[1])]
        return self.pairs(found[:count])

    def negatives(self, present: np.ndarray, links: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return each link, followed by `count` pairs of its source and a uniform target to which that has no link.

        The targets may repeat. A link whose source is linked to every node is left out.
        """
        n, known = self.num_nodes, self.pairs(present)
        if not self.ordered:
            known = np.concatenate([known, self.reversed(known)], axis=1)
        # Cell query * n + target of the matrix is free, unless it is linked or a self-loop.
        taken = np.unique(np.concatenate([known[0] * n + known[1], links[0] * n + links[0] % n]))
        row = links[0] * n + np.array([[self.first_target], [n]])
        first, end = row - np.searchsorted(taken, row)  # the free cells before the row's targets, and up to its end
        links, first, end = links[:, end > first], first[end > first], end[end > first]
        free = rng.integers(first[:, None], end[:, None], size=(len(first), count))
        cells = free + np.searchsorted(taken - np.arange(len(taken)), free, side="right")
        return np.stack([links[0].repeat(1 + count), np.column_stack([links[1], cells % n]).ravel()])

    def matched(self, present: np.ndarray, links: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw a distinct unlinked pair with the source of each link, as far as that source has targets left."""
        found = [np.zeros((2, 0), np.int64)]
        while links.size:
            drawn = self.negatives(present, links, 1, rng)[:, 1::2]
            keys, first = np.unique(self.keys(drawn), return_index=True)
            found.append(drawn[:, np.sort(first)])
            present, links = np.concatenate([present, keys]), np.delete(drawn, first, axis=1)
        return np.concatenate(found, axis=1)

    def with_other_targets(self, links: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Pair each link's source with a uniform target, to which it may be linked."""
        sources = (rng.permuted(links, axis=0) if self.is_undirected else links)[0]
        return np.stack([sources, self.draw(len(sources), rng)[1]])
