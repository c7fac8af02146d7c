"""A large graph is cut into blocks, which are sampled for training and complete for exact inference.

They are cut on the graph's device. The host reads sizes once for each hop of a mini-batch, and never for a sample
that covers every node.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from egt_dgl.attention.graph.adjacency import CSR, Adjacency
from egt_dgl.attention.graph.subgraph import Subgraph
from egt_dgl.tasks.draws import Draws
from egt_dgl.utils.indexing import Ranges, join_ranges, true_positions, upload

_NO_LIMIT = 2**62  # a fanout that takes every neighbour


class Block(NamedTuple):
    """A block is the bipartite graph on which one layer computes its destinations from their sources."""

    graph: Adjacency
    sources: Tensor  # node ids; the destinations come first
    positions: Tensor  # of its edges, for `Neighbourhoods.edge_ids`


class _Hop(NamedTuple):
    """Part of a sample is not random, and is planned once. A node is crowded if its degree exceeds the fanout."""

    seeds: Tensor
    fanout: int
    degrees: Tensor  # the seeds' neighbour counts
    edges: Ranges  # each seed's self-loop and first neighbours
    crowded: Tensor  # indices into the seeds


class Neighbourhoods:
    """The sampler draws blocks from a graph without self-loops. With `self_loops`, each destination gains one.

    Each node's sources are stored as one row of an array, its self-loop first.
    """

    def __init__(self, edges: np.ndarray, num_nodes: int, self_loops: bool, device: torch.device) -> None:
        self._loops, self._device = int(self_loops), device
        self._order = np.argsort(edges[1], kind="stable") if np.any(edges[1, 1:] < edges[1, :-1]) else None
        self._host_degrees = np.bincount(edges[1], minlength=num_nodes)
        self._host_start = np.concatenate([[0], (self._host_degrees + self._loops).cumsum()])
        sources = edges[0].astype(np.int32)
        self._sources = self._rows(sources if self._order is None else sources[self._order], np.arange(num_nodes))
        self._start, self._degrees = (torch.from_numpy(x).to(device) for x in (self._host_start, self._host_degrees))
        self._out_degrees = torch.from_numpy(np.bincount(edges[0], minlength=num_nodes) + self._loops).to(device)
        self._first_seen = torch.zeros(num_nodes, dtype=torch.int32, device=device)  # scratch; mps reduces no int64
        self._whole_hops: dict[int, _Hop] = {}

    def _rows(self, of_edges: np.ndarray, of_loops: np.ndarray | int) -> Tensor:
        if self._loops:
            of_edges = np.insert(of_edges, self._host_degrees.cumsum() - self._host_degrees, of_loops)
        return torch.from_numpy(of_edges).to(self._device)

    @cached_property
    def _edge_ids(self) -> Tensor:
        return self._rows(np.arange(self._host_degrees.sum()) if self._order is None else self._order, -1)

    def edge_ids(self, block: Block) -> Tensor:
        """Return the block's edges as columns of the graph's edge list, with -1 for an added self-loop."""
        return self._edge_ids.index_select(0, block.positions)

    def sample(self, seeds: np.ndarray, fanouts: Sequence[int], draws: Draws, rescale: bool) -> list[Block]:
        """Sample a block for each layer, the input side first. `fanouts` starts at the first hop from the seeds.

        Neighbours are drawn uniformly, without replacement. With `rescale`, each sampled edge stands for
        degree ÷ sample size edges.
        """
        blocks, hop = [], self._first_hop(seeds, fanouts[0])
        for next_fanout in fanouts[1:]:
            positions = self._choose(hop, draws)
            met, is_source, src = self._number(hop.seeds, positions)
            degrees = self._degrees.index_select(0, met) * is_source
            sizes = [is_source.sum(), degrees.clamp(max=next_fanout).sum(), (degrees > next_fanout).sum()]
            num_sources, num_neighbours, num_crowded = torch.stack(sizes).tolist()
            sources = met.index_select(0, true_positions(is_source, num_sources))
            blocks.append(self._block(hop, positions, src, sources, rescale))
            hop = self._hop(sources, next_fanout, num_neighbours, num_crowded)
        blocks.append(self._last_block(hop, self._choose(hop, draws), rescale))
        return blocks[::-1]

    def sample_all(self, fanouts: Sequence[int], draws: Draws, rescale: bool) -> list[Block]:
        """Sample with every node as a seed. Only the sources of the edges differ from one call to the next."""
        blocks = []
        for fanout in fanouts:
            if fanout not in self._whole_hops:
                self._whole_hops[fanout] = self._first_hop(np.arange(len(self._host_degrees)), fanout)
            hop = self._whole_hops[fanout]
            positions = self._choose(hop, draws)
            blocks.append(self._block(hop, positions, self._sources.index_select(0, positions), hop.seeds, rescale))
        return blocks[::-1]

    def chunks(self, size: int) -> Iterator[Block]:
        """Yield every node in order with all its in-edges, about `size` nodes plus edges at a time."""
        work = self._host_start + np.arange(len(self._host_start))
        cuts = np.searchsorted(work, np.arange(0, work[-1], size))
        for first, last in pairwise(sorted({*cuts, len(self._host_degrees)})):
            hop = self._first_hop(np.arange(first, last), _NO_LIMIT)
            yield self._last_block(hop, hop.edges.position, rescale=True)

    def _first_hop(self, seeds: np.ndarray, fanout: int) -> _Hop:
        degrees = self._host_degrees[seeds]
        sizes = int(degrees.clip(max=fanout).sum()), int((degrees > fanout).sum())
        return self._hop(upload(seeds.astype(np.int64), self._device), fanout, *sizes)

    def _hop(self, seeds: Tensor, fanout: int, num_neighbours: int, num_crowded: int) -> _Hop:
        degrees = self._degrees.index_select(0, seeds)
        lengths, total = degrees.clamp(max=fanout) + self._loops, num_neighbours + self._loops * len(seeds)
        edges = join_ranges(self._start.index_select(0, seeds), lengths, total)
        return _Hop(seeds, fanout, degrees, edges, true_positions(degrees > fanout, num_crowded))

    def _choose(self, hop: _Hop, draws: Draws) -> Tensor:
        """Return the sampled edges' positions, in which a crowded node's first neighbours give way to random ones."""
        if not len(hop.crowded):
            return hop.edges.position
        first = hop.edges.start.index_select(0, hop.crowded) + self._loops
        chosen = _distinct_below(hop.degrees.index_select(0, hop.crowded), hop.fanout, draws)
        chosen += hop.edges.position.index_select(0, first)
        places = first + torch.arange(hop.fanout, device=self._device)[:, None]
        return hop.edges.position.scatter(0, places.flatten(), chosen.flatten())

    def _number(self, seeds: Tensor, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the seeds and then each edge's source, which of these open a row of the block, and each edge's row."""
        met = torch.cat([seeds, self._sources.index_select(0, positions)])
        turn = torch.arange(len(met), dtype=torch.int32, device=self._device)
        first_seen = self._first_seen.scatter_reduce_(0, met, turn, "amin", include_self=False).index_select(0, met)
        is_source = first_seen == turn
        is_source[: len(seeds)].fill_(True)  # even a seed that is listed twice
        return met, is_source, is_source.cumsum(0).sub_(1).index_select(0, first_seen[len(seeds) :])

    def _last_block(self, hop: _Hop, positions: Tensor, rescale: bool) -> Block:
        met, is_source, src = self._number(hop.seeds, positions)
        sources = met.index_select(0, true_positions(is_source, int(is_source.sum())))
        return self._block(hop, positions, src, sources, rescale)

    def _block(self, hop: _Hop, positions: Tensor, src: Tensor, sources: Tensor, rescale: bool) -> Block:
        start, dst, _ = hop.edges
        by_dst = CSR(start, src.int(), torch.arange(len(src), dtype=torch.int32, device=self._device))
        if not rescale:
            return Block(Adjacency(src.long(), dst, len(sources), len(hop.seeds), by_dst=by_dst), sources, positions)
        weight = None
        if len(hop.crowded):
            weight = (hop.degrees / hop.fanout).clamp(min=1).index_select(0, dst)
            if self._loops:
                weight.index_fill_(0, start[:-1], 1)
        graph = Subgraph(
            src.long(),
            dst,
            len(sources),
            len(hop.seeds),
            whole_out_degrees=self._out_degrees.index_select(0, sources),
            whole_in_degrees=hop.degrees + self._loops,
            weight=weight,
            by_dst=by_dst,
        )
        return Block(graph, sources, positions)


def _distinct_below(limits: Tensor, count: int, draws: Draws) -> Tensor:
    """Draw `[count, len(limits)]` integers, each column a uniform set of distinct ones below its limit.

    This is Floyd's algorithm, on all columns at once: draw i goes up to `limit - count + i`, and if it
    meets an earlier draw it becomes that top value, which no earlier draw could reach.
    """
    tops = limits + torch.arange(-count, 0, device=limits.device)[:, None]
    chosen = draws.below(tops + 1)
    for index in range(count - 1):
        later = chosen[index + 1 :]
        torch.where(later == chosen[index], tops[index + 1 :], later, out=later)
    return chosen
