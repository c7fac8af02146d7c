"""From a data set to a model's inputs, batch by batch. There is a feed for each task."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.preprocessing import normalize
from torch import Tensor

from egt_dgl.attention.adjacency import Adjacency
from egt_dgl.datasets.dataset import Dataset, dense
from egt_dgl.datasets.edges import add_edges, add_noise, without_loops
from egt_dgl.datasets.encodings import laplacian_encoding
from egt_dgl.nn.architectures import Architecture
from egt_dgl.nn.embedding import as_inputs
from egt_dgl.nn.models import Model
from egt_dgl.settings import Settings

# Separate random streams, so that every model meets the same noise, samples and order.
NOISE, ORDER, SIGNS, EVALUATION = range(4)


class Batch(NamedTuple):
    inputs: dict[str, Any]
    labels: Tensor


class Feed:
    """Holds the graph as the model sees it, with noise added and features normalised if the settings say so."""

    def __init__(
        self,
        data: Dataset,
        architecture: Architecture,
        settings: Settings,
        seed: tuple[int, ...],
        device: torch.device,
    ) -> None:
        self.settings, self.seed, self.device, self.architecture = settings, seed, device, architecture
        data = without_loops(data if architecture.traits.edge_feat else replace(data, edge_features=None))
        if settings.noise:
            data = add_noise(data, settings.noise, self.stream(NOISE))
        self.data = data
        values = data.features.values
        self.features = as_inputs(normalize(values, "l1") if settings.normalise_features else values).to(device)
        self.labels = torch.from_numpy(data.labels).to(device)
        self.positions = None
        if architecture.positions and settings.eigenvectors:
            encoding = laplacian_encoding(data.edges, data.sizes, settings.eigenvectors)
            self.positions = torch.from_numpy(encoding).to(device)
        self.order, self._signs = self.stream(ORDER), self.stream(SIGNS)

    def stream(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, purpose])

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def message_edges(self) -> tuple[np.ndarray, Tensor | None]:
        """The edges with their self-loops, and their features."""
        data = self.data
        if self.settings.self_loops:
            data = add_edges(data, np.tile(np.arange(data.num_nodes), (2, 1)))
        if data.edge_features is None:
            return data.edges, None
        return data.edges, self.tensor(dense(data.edge_features.values))

    def node_inputs(self, nodes: Tensor | None, training: bool) -> dict[str, Any]:
        """Features and positions of `nodes`, or of all."""
        feat, positions = self.features, self.positions
        if nodes is not None:
            nodes = nodes.to(self.device)
            feat, positions = feat[nodes], None if positions is None else positions[nodes]
        # An eigenvector's sign is arbitrary. GT flips it in training; NAGphormer's tokens are fixed.
        if training and positions is not None and self.architecture.layer:
            positions = positions * self.tensor(self._signs.choice(np.array([-1, 1], np.float32), positions.shape[1]))
        return {"feat": feat, "positions": positions}

    def adjacency(self, edges: np.ndarray, num_nodes: int) -> Adjacency:
        return Adjacency(self.tensor(edges[0]), self.tensor(edges[1]), num_nodes, num_nodes)

    def in_batches(self, items: np.ndarray) -> list[np.ndarray]:
        size = self.settings.batch_size or len(items)
        return [items[start : start + size] for start in range(0, len(items), size)]

    def training(self, items: np.ndarray) -> Iterator[Batch]:
        """One epoch over `items`, in a new order each time."""
        raise NotImplementedError

    def embed(self, model: Model, items: np.ndarray) -> Tensor:
        """What the classifier reads for each of `items`. The same weights give the same result each time."""
        raise NotImplementedError
