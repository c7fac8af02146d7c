"""Batches of whole graphs, cut from index arrays that are built once."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from egt_dgl.nn.graphormer import shortest_paths
from egt_dgl.nn.models import Model
from egt_dgl.training.feeds import Batch, Feed


class GraphFeed(Feed):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        edges, edge_feat = self.message_edges()
        order = np.argsort(edges[1], kind="stable")
        self._edges, self._edge_feat = edges[:, order], None if edge_feat is None else edge_feat[order]
        self._node_ptr = np.concatenate([[0], self.data.sizes.cumsum()])
        self._edge_ptr = np.searchsorted(self._edges[1], self._node_ptr)
        self._distances = shortest_paths(edges, self.data.sizes) if self.architecture.distances else None
        self._evaluated: tuple[np.ndarray, list[dict[str, Any]]] | None = None

    def inputs(self, graphs: np.ndarray, training: bool = False) -> dict[str, Any]:
        nodes, sizes, shift = _ranges(self._node_ptr, graphs)
        ids, counts, _ = _ranges(self._edge_ptr, graphs)
        edges = self._edges.take(ids, axis=1) - shift.repeat(counts)
        return {
            "graph": self.adjacency(edges, len(nodes)),
            "sizes": self.tensor(sizes),
            "edge_feat": None if self._edge_feat is None else self._edge_feat[self.tensor(ids)],
            "distances": self._distances and [self._distances[i] for i in graphs],
            **self.node_inputs(torch.from_numpy(nodes), training),
        }

    def training(self, items: np.ndarray) -> Iterator[Batch]:
        for graphs in self.in_batches(self.order.permutation(items)):
            yield Batch(self.inputs(graphs, training=True), self.labels[graphs])

    def embed(self, model: Model, items: np.ndarray) -> Tensor:
        if self._evaluated is None or self._evaluated[0] is not items:
            self._evaluated = items, [self.inputs(graphs) for graphs in self.in_batches(items)]
        return torch.cat([model.embed(**inputs) for inputs in self._evaluated[1]])


def _ranges(pointers: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The chosen ranges end to end, their lengths, and how far each has moved towards zero."""
    lengths = pointers[chosen + 1] - pointers[chosen]
    shift = pointers[chosen] - (lengths.cumsum() - lengths)
    return np.arange(lengths.sum()) + shift.repeat(lengths), lengths, shift
