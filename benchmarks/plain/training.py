"""The plain training loop: fused Adam, the library's own batching, and one read from the device in an epoch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.plain.features import fastest_product
from benchmarks.plain.models import PlainModel
from egt_dgl.datasets.features import dense
from egt_dgl.training.preparation import PreparedData


class Training:
    """Starts from the weights of `ours`, on the data, split and settings of `prepared`."""

    def __init__(
        self, name: str, library: Any, prepared: PreparedData, ours: nn.Module, compiled: bool = False
    ) -> None:
        data, self.settings, self.device = prepared.loader.data, prepared.loader.settings, prepared.loader.device
        self.library, self.split, self.labels = library, prepared.split, prepared.loader.labels
        self.model = PlainModel(name, library, data, self.settings).to(self.device)
        self.model.copy_from(ours)
        self.encode = torch.compile(self.model, dynamic=self.model.on_graphs) if compiled else self.model
        self.optimiser = torch.optim.Adam(self.model.parameters(), self.settings.learning_rate, fused=True)

        edges, x = prepared.loader.message_edges()[0], torch.from_numpy(dense(data.features.values))
        edges, ends = edges[:, np.lexsort(edges)], np.cumsum([0, *data.sizes])
        cuts = np.searchsorted(edges[1], ends)
        graphs = [
            library.graph(torch.from_numpy(edges[:, cuts[i] : cuts[i + 1]] - ends[i]), x[ends[i] : ends[i + 1]])
            for i in range(len(data.sizes))
        ]
        self.held_out = np.concatenate([self.split.validation, self.split.test])
        if self.model.on_graphs:
            self.graphs = graphs
            self.held_out_batches = list(self.batches(self.held_out))
        else:
            self.whole, x = library.batch(graphs, self.device)
            self.product = fastest_product(x, self.settings.width)
            self.rows = [prepared.loader.tensor(items) for items in (self.split.train, self.held_out)]

    def batches(self, items: np.ndarray) -> Iterator[tuple[Any, Tensor, Tensor]]:
        size = self.settings.batch_size or len(items)
        for part in (items[start : start + size] for start in range(0, len(items), size)):
            graph, x = self.library.batch([self.graphs[i] for i in part], self.device)
            yield graph, x, self.labels[part]

    def outputs(self, training: bool) -> Iterator[tuple[Tensor, Tensor]]:
        """Each batch's outputs and labels, for the training part or the held-out ones."""
        model = self.model.train(training)
        if not model.on_graphs:
            rows = self.rows[0 if training else 1]
            yield model.classifier(self.encode(self.whole, self.product(model.weight), 1)[rows]), self.labels[rows]
            return
        batches = self.batches(np.random.permutation(self.split.train)) if training else self.held_out_batches
        for graph, x, labels in batches:
            yield model.classifier(self.encode(graph, x @ model.weight, len(labels))), labels

    def epoch(self) -> float:
        for output, labels in self.outputs(training=True):
            self.optimiser.zero_grad()
            nn.functional.cross_entropy(output, labels).backward()
            self.optimiser.step()
        with torch.no_grad():
            right = [output.argmax(1) == labels for output, labels in self.outputs(training=False)]
        return torch.cat(right).float().mean().item()
