"""The pairs of nodes that a link could join, and random draws from them."""

from dataclasses import dataclass

import numpy as np

from egt_dgl.errors import InputError


@dataclass(frozen=True)
class PairSpace:
    """All pairs of different nodes, or with `num_sources` those that join the first node type to the second.

    Pairs are `[2, pairs]` arrays. Unless they are `ordered`, (u, v) and (v, u) are one.
    """

    num_nodes: int
    num_sources: int | None = None
    ordered: bool = False

    @property
    def size(self) -> int:
        """The number of pairs."""
        n = self.num_nodes
        if self.num_sources is not None:
            return self.num_sources * (n - self.num_sources)
        return n * (n - 1) if self.ordered else n * (n - 1) // 2

    @property
    def is_undirected(self) -> bool:
        """Whether either end of a pair may be taken for its source."""
        return not self.ordered and self.num_sources is None

    def keys(self, pairs: np.ndarray) -> np.ndarray:
        """Return a number that identifies each pair."""
        first, second = pairs if self.ordered else (pairs.min(0), pairs.max(0))
        return first * self.num_nodes + second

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
            known = np.concatenate([known, known[::-1]], axis=1)
        # Cell source * n + target of the adjacency matrix is free, unless it is linked or on the diagonal.
        taken = np.unique(np.concatenate([known[0] * n + known[1], np.arange(n) * (n + 1)]))
        row = links[0] * n + np.array([[self.num_sources or 0], [n]])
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
