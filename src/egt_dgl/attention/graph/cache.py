"""The indices of the graphs that were used last, kept while those graphs live and within a bound."""

import weakref
from typing import NamedTuple

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.kept_copy import KeptCopy
from egt_dgl.native import dispatch

LARGEST_GRAPHS, LEAST_SIZE, MOST_GRAPHS = 8, 2**18, 256
"""The cache holds as many edges and nodes as 8 of its largest graphs have, or 2 ** 18, and 256 graphs at most.

So the blocks or relations of one step stay, whatever their size, but a long list of snapshots does not.
"""


class Indexed(NamedTuple):
    """A graph's indices, and copies of the caller's tensors that they were built from."""

    adjacency: Adjacency
    copies: tuple[KeptCopy, ...] = ()


class _Entry(NamedTuple):
    indexed: Indexed
    size: int
    owner: weakref.ref  # whose callback drops the entry


_entries: dict[int, _Entry] = {}  # by the owner's id, the latest last


def recall(owner: object) -> Indexed | None:
    """Return what was kept for an edge tensor, a DGL graph's index object or a moved `Adjacency`."""
    entry = _entries.pop(id(owner), None)
    if entry is None:
        return None
    _entries[id(owner)] = entry
    return entry.indexed


def remember(owner: object, indexed: Indexed) -> Adjacency:
    """Keep the indices unless a tracer made them, drop the oldest ones beyond the bound, and return the graph."""
    graph, key = indexed.adjacency, id(owner)
    if dispatch.may_keep(graph.src):
        drop = _entries.pop
        drop(key, None)
        size = graph.num_edges + max(graph.num_src, graph.num_dst)
        _entries[key] = _Entry(indexed, size, weakref.ref(owner, lambda _: drop(key, None)))
        _trim()
    return graph


def _trim() -> None:
    sizes = {key: entry.size for key, entry in _entries.copy().items()}  # a callback may drop one at any time
    excess = sum(sizes.values()) - max(LEAST_SIZE, LARGEST_GRAPHS * max(sizes.values(), default=0))
    for index, (key, size) in enumerate(sizes.items()):
        if excess <= 0 and len(sizes) - index <= MOST_GRAPHS:
            break
        _entries.pop(key, None)
        excess -= size
