"""Shortest-path distances within graphs, and the padded groups of graphs in which Graphormer reads them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor
from torch.nn import functional as F

from egt_dgl.indexing import upload

# A pair's code is its distance, capped, or one of these three.
MAX_DISTANCE = 20
UNREACHABLE, TOKEN, PADDING = range(MAX_DISTANCE + 1, MAX_DISTANCE + 4)


def shortest_paths(edges: np.ndarray, sizes: np.ndarray) -> list[Tensor]:
    """For each graph, entry (u, v) codes the distance from v to u."""
    n, ends, codes = sizes.sum(), sizes.cumsum(), []
    adjacency = sparse.csr_matrix((np.ones(edges.shape[1]), (edges[1], edges[0])), shape=(n, n))
    for start, end in zip(ends - sizes, ends, strict=True):
        hops = np.zeros((0, 0))
        if end > start:
            hops = csgraph.shortest_path(adjacency[start:end, start:end], "D", unweighted=True)
        codes.append(torch.from_numpy(np.where(np.isinf(hops), UNREACHABLE, hops.clip(max=MAX_DISTANCE))).byte())
    return codes


class Group(NamedTuple):
    """Graphs of similar sizes, padded to the largest."""

    nodes: Tensor  # [graphs, size], rows of the batch; any row stands in for padding
    codes: Tensor  # uint8 [graphs, size + 1, size + 1], the graph token first


class Padded(NamedTuple):
    groups: list[Group]
    place: Tensor  # where each graph of the batch stands among the groups' graphs
    pairs: int  # of nodes within one graph, over the whole batch


class Distances:
    """The codes of many graphs, as one array on the device."""

    def __init__(self, codes: Sequence[Tensor], device: torch.device) -> None:
        self._sizes = np.array([len(square) for square in codes], np.int64)
        self._first = (self._sizes**2).cumsum() - self._sizes**2
        self._codes = torch.cat([square.flatten() for square in codes]).to(device, torch.uint8)

    def padded(self, graphs: np.ndarray) -> Padded:
        """For the batch that lays these graphs end to end."""
        sizes = self._sizes[graphs]
        order = sizes.argsort(kind="stable")
        columns = np.stack([sizes, sizes.cumsum() - sizes, self._first[graphs]])[:, order]
        table = upload(np.vstack([columns, order.argsort()]), self._codes.device)
        ascending = columns[0].tolist()
        cuts = _group_cuts(ascending, self._codes.is_cpu)
        groups = [self._group(table[:3, start:end, None], ascending[end - 1]) for start, end in pairwise(cuts)]
        return Padded(groups, table[3], int((sizes**2).sum()))

    def _group(self, columns: Tensor, size: int) -> Group:
        sizes, first_node, first_code = columns
        node = torch.arange(size, device=sizes.device)
        real = node < sizes
        pair = ((first_code + node * sizes)[:, :, None] + node) * (real[:, :, None] & real[:, None])
        codes = F.pad(self._codes.index_select(0, pair.flatten()).view_as(pair), (1, 0, 1, 0), value=TOKEN)
        codes[:, :, 1:].masked_fill_(~real[:, None], PADDING)
        return Group((first_node + node) * real, codes)


def _group_cuts(ascending: Sequence[int], on_cpu: bool) -> list[int]:
    """On the CPU a group loses little to padding and fits the cache. A GPU loses more to many small launches."""
    ratio, slack, max_pairs = (1.15, 3, 2**17) if on_cpu else (2, 32, 2**22)
    cuts = [0]
    for index, size in enumerate(ascending):
        if size > ratio * ascending[cuts[-1]] + slack or (index - cuts[-1]) * size**2 > max_pairs:
            cuts.append(index)
    return [*cuts, len(ascending)]
