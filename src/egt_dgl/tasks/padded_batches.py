"""Pad all batches of graphs to one shape, so that one CUDA graph can replay the step for any of them."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from egt_dgl.attention.graph.adjacency import CSR, Adjacency
from egt_dgl.nn.models.pooling import PaddedBatchIndex
from egt_dgl.tasks.graph_loader import GraphLoader
from egt_dgl.tasks.loader import Batch
from egt_dgl.utils.indexing import upload

_FILLERS = 32  # graphs among which the spare nodes are shared out, so that none is a long sum
_DEVIATIONS = 4  # of a batch's size above its mean; about one batch in some thousands is larger


class PaddedBatches:
    """Padding makes any `size` of the training graphs a batch with fixed numbers of nodes and edges.

    Filler graphs take up the difference. Their edges are self-loops, no readout or BatchNorm counts their nodes, and
    so the outputs and gradients are those of the batch without them.
    """

    def __init__(self, loader: GraphLoader, items: np.ndarray, size: int) -> None:
        """Make room for nearly every batch of `size` among the graphs `items`."""
        self._loader, self._size = loader, size
        _, _, nodes, _, edges = loader.ranges[:, items]
        self._nodes, self._edges = _room(nodes, size) + _FILLERS, _room(edges, size)
        self._ranges = torch.zeros((len(loader.ranges), size + _FILLERS), dtype=torch.int64, device=loader.device)

    def load(self, graphs: np.ndarray) -> bool:
        """Make these graphs the ones that `cut` returns. Return False, and change nothing, if they do not fit."""
        ranges = self._loader.ranges[:, graphs]
        _, _, nodes, _, edges = ranges.sum(1)
        if not 1 < nodes <= self._nodes - _FILLERS or edges > self._edges:  # one node has no variance
            return False
        fillers = np.zeros((len(ranges), _FILLERS), np.int64)
        fillers[2], fillers[4] = _shares(self._nodes - nodes), _shares(self._edges - edges)
        self._ranges.copy_(upload(np.hstack([ranges, fillers]), self._ranges.device))
        return True

    def cut(self) -> Batch:
        """Return the batch that was loaded last. The host takes no part, so a CUDA graph may record this."""
        loader, size, ranges = self._loader, self._size, self._ranges
        graph, nodes, edges = loader.subgraph(ranges, self._nodes, self._edges)
        graph = _with_filler_loops(graph, nodes.start[size], edges.start[size])
        inputs = replace(
            loader.inputs(graph, nodes, edges, ranges[0, :size]),
            batch_index=PaddedBatchIndex(ranges[2], nodes.owner, _FILLERS),
            is_real=(nodes.owner < size).float()[:, None],
        )
        return loader.batch(inputs, loader.labels_of(ranges[0, :size]))


def _room(counts: np.ndarray, size: int) -> int:
    """Return a number that the sum of `size` of the counts seldom exceeds."""
    likely = size * counts.mean() + _DEVIATIONS * counts.std() * math.sqrt(size)
    return min(math.ceil(likely), int(np.sort(counts)[-size:].sum()))


def _shares(total: int) -> np.ndarray:
    return np.diff(np.arange(_FILLERS + 1) * total // _FILLERS)


def _with_filler_loops(graph: Adjacency, real_nodes: Tensor, real_edges: Tensor) -> Adjacency:
    """Replace the edges after the real ones by self-loops, spread evenly over the nodes after the real ones."""
    by_dst, by_src, count = graph.rows("dst"), graph.rows("src"), graph.num_dst
    ids, nodes = (torch.arange(size, device=graph.src.device) for size in (graph.num_edges, count + 1))
    is_real, spare_edges = ids < real_edges, (graph.num_edges - real_edges).clamp(min=1)
    loops = real_nodes + (ids - real_edges) * (count - real_nodes) // spare_edges
    src, dst = graph.src.where(is_real, loops), graph.dst.where(is_real, loops)
    starts = torch.searchsorted(dst, nodes)
    return replace(
        graph,
        src=src,
        dst=dst,
        by_dst=CSR(starts, src.int(), by_dst.edge),
        by_src=CSR(
            by_src.indptr.where(nodes < real_nodes, starts),
            by_src.indices.where(is_real, loops.int()),
            by_src.edge.where(is_real, by_dst.edge),
        ),
    )
