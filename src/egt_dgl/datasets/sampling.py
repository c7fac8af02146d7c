"""Blocks of a large graph: sampled with DGL for training, or complete for exact inference."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from egt_dgl.attention.adjacency import Adjacency, Whole
from egt_dgl.errors import import_dgl


class Block(NamedTuple):
    graph: Adjacency
    sources: Tensor  # node ids; the destinations come first
    edge_ids: Tensor  # -1 for an added self-loop


class Neighbourhoods:
    """Cuts blocks out of a graph without self-loops, and adds those afterwards if `self_loops` is set."""

    def __init__(self, edges: np.ndarray, num_nodes: int, self_loops: bool) -> None:
        self.self_loops = self_loops
        self._order = None
        if np.any(edges[1, 1:] < edges[1, :-1]):
            self._order = torch.from_numpy(np.argsort(edges[1], kind="stable"))
        self._sources = torch.from_numpy(edges[0] if self._order is None else edges[0][self._order])
        self._out_degrees, self._in_degrees = (torch.from_numpy(np.bincount(x, minlength=num_nodes)) for x in edges)
        self._start = torch.cat([torch.zeros(1, dtype=torch.int64), self._in_degrees.cumsum(0)])
        self._place = torch.full((num_nodes,), -1)

    @cached_property
    def _dgl(self) -> Any:
        parts = self._start, self._sources, torch.arange(len(self._sources))
        return import_dgl().graph(("csc", parts), num_nodes=len(self._place))

    def sample(self, seeds: Tensor, fanouts: Sequence[int], seed: int, rescale: bool) -> list[Block]:
        """A block for each layer, the input side first. `fanouts` starts at the first hop from the seeds.

        With `rescale`, each sampled edge stands for degree ÷ sample size edges.
        """
        dgl, blocks = import_dgl(), []
        threads = dgl.utils.get_num_threads()
        dgl.utils.set_num_threads(1)  # one seed gives other samples at other thread counts
        try:
            dgl.seed(seed)
            for fanout in fanouts:
                frontier = dgl.sampling.sample_neighbors(self._dgl, seeds, fanout)
                src, dst = frontier.edges()
                weight = (self._in_degrees[dst] / fanout).clamp(min=1) if rescale else None
                blocks.append(self._block(seeds, src, dst, frontier.edata[dgl.EID], weight, whole=rescale))
                seeds = blocks[-1].sources
        finally:
            dgl.utils.set_num_threads(threads)
        return blocks[::-1]

    def chunks(self, size: int) -> Iterator[Block]:
        """Every node in order with all its in-edges, about `size` nodes plus edges at a time."""
        work = self._start + torch.arange(len(self._start))
        cuts = torch.searchsorted(work, torch.arange(0, int(work[-1]), size)).tolist()
        cuts = sorted({*cuts, len(self._place)})
        for first, last in pairwise(cuts):
            seeds, ids = (
                torch.arange(first, last),
                torch.arange(int(self._start[first]), int(self._start[last])),
            )
            dst = seeds.repeat_interleave(self._in_degrees[first:last])
            yield self._block(seeds, self._sources[ids], dst, ids, None, whole=True)

    def _block(self, seeds: Tensor, src: Tensor, dst: Tensor, ids: Tensor, weight: Tensor | None, whole: bool) -> Block:
        place, own = self._place, torch.arange(len(seeds))
        place[seeds] = own
        sources = torch.cat([seeds, src[place[src] < 0].unique()])
        place[sources] = torch.arange(len(sources))
        src, dst = place[src], place[dst]
        place[sources] = -1
        ids = ids if self._order is None else self._order[ids]
        if self.self_loops:
            src, dst, ids = (
                torch.cat([src, own]),
                torch.cat([dst, own]),
                torch.cat([ids, torch.full_like(own, -1)]),
            )
            weight = None if weight is None else torch.cat([weight, weight.new_ones(len(own))])
        degrees = self._out_degrees[sources] + self.self_loops, self._in_degrees[seeds] + self.self_loops
        graph = Adjacency(src, dst, len(sources), len(seeds), Whole(*degrees, weight) if whole else None)
        return Block(graph, sources, ids)
