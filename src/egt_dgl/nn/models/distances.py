"""Shortest-path distances within graphs, and the batches in which Graphormer reads them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor
from torch.nn import functional as F

from egt_dgl.attention.all_pairs.pairs import Pairs
from egt_dgl.utils.indexing import upload

# A pair's code is its distance, capped, or one of these two.
MAX_DISTANCE = 20
UNREACHABLE, TOKEN = MAX_DISTANCE + 1, MAX_DISTANCE + 2
_MOST_PAIRS = 2**22  # of one part, unless it is a single graph


def shortest_paths(edges: np.ndarray, sizes: np.ndarray) -> list[Tensor]:
    """Return a matrix for each graph, whose entry (u, v) codes the distance from v to u."""
    n, ends, codes = sizes.sum(), sizes.cumsum(), []
    adjacency = sparse.csr_matrix((np.ones(edges.shape[1]), (edges[1], edges[0])), shape=(n, n))
    for start, end in zip(ends - sizes, ends, strict=True):
        hops = np.zeros((0, 0))
        if end > start:
            hops = csgraph.shortest_path(adjacency[start:end, start:end], "D", unweighted=True)
        codes.append(torch.from_numpy(np.where(np.isinf(hops), UNREACHABLE, hops.clip(max=MAX_DISTANCE))).byte())
    return codes


class Part(NamedTuple):
    """A run of consecutive graphs of a batch. Each has a row for its token, and then one for each node."""

    rows: Tensor  # 0 for a token, and for a node 1 + its number in the batch
    pairs: Pairs  # of all rows within each graph
    codes: Tensor  # uint8 [pairs]
    token_pairs: Pairs  # with the tokens as the only queries


class Distances:
    """The codes of many graphs, on the device."""

    def __init__(self, codes: Sequence[Tensor], device: torch.device) -> None:
        self._sizes = np.array([len(square) + 1 for square in codes], np.int64)
        with_tokens = [F.pad(square, (1, 0, 1, 0), value=TOKEN).flatten() for square in codes]
        self._codes = torch.cat(with_tokens).to(device, torch.uint8).split((self._sizes**2).tolist())

    def parts(self, graphs: np.ndarray) -> list[Part]:
        """Cut the batch that lays these graphs end to end into parts whose bias fits in memory."""
        sizes, cuts, pairs = self._sizes[graphs], [0], 0
        for index, size in enumerate(sizes.tolist()):
            if pairs and pairs + size**2 > _MOST_PAIRS:
                cuts, pairs = [*cuts, index], 0
            pairs += size**2
        spans = pairwise([*cuts, len(graphs)])
        return [self._part(graphs[start:end], int(sizes[:start].sum()) - start) for start, end in spans]

    def _part(self, graphs: np.ndarray, first_node: int) -> Part:
        sizes, codes = self._sizes[graphs], torch.cat([self._codes[graph] for graph in graphs.tolist()])
        starts = np.concatenate([[0], sizes.cumsum()])
        is_node = np.ones(starts[-1], np.int64)
        is_node[starts[:-1]] = 0
        columns = (first_node + is_node.cumsum()) * is_node, starts, np.arange(len(starts))
        rows, ptr, token_ptr = upload(np.concatenate(columns), codes.device).split([len(x) for x in columns])
        pairs = Pairs(ptr, ptr, [(size, size) for size in sizes.tolist()])
        return Part(rows, pairs, codes, Pairs(token_ptr, ptr, [(1, size) for size in sizes.tolist()]))
