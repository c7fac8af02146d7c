"""The loader of the entity task, which samples each target's latest rows as of its date."""

from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.datasets.relational.paths import Paths
from egt_dgl.datasets.relational.sampling import own_features, sample_latest
from egt_dgl.errors import InputError
from egt_dgl.nn.models.embedding import Nodes
from egt_dgl.nn.models.entity import EntityInputs
from egt_dgl.nn.models.model import Model
from egt_dgl.tasks.loader import Batch, Loader

_TARGETS_IN_AN_EPOCH, _TARGETS_AT_ONCE, _BATCHES_AT_ONCE = 16_384, 256, 32


class EntityLoader(Loader):
    """The tables stay on the host, where the rows of each batch are gathered."""

    def load_graph(self) -> None:
        """Leave the graph where it is, as a batch reads little of it."""

    def _inputs(self, batches: Sequence[np.ndarray], pad: bool) -> Iterator[EntityInputs]:
        """Yield the inputs of each batch of targets. Their own features are computed for many batches at once."""
        layers = self.settings.layers
        for start in range(0, len(batches), _BATCHES_AT_ONCE):
            group = batches[start : start + _BATCHES_AT_ONCE]
            features = self.tensor(own_features(Paths(self.data, np.concatenate(group)), self.settings.degree_profile))
            for items, own in zip(group, features.split(list(map(len, group))), strict=True):
                sample = sample_latest(Paths(self.data, items), pad)
                sources, targets = self.tensor(sample.edges)
                graph = Adjacency(sources, targets, sum(map(len, sample.rows)), len(items))
                ages, rows = self.tensor(sample.ages), list(map(self.tensor, sample.rows))
                yield EntityInputs([graph] * layers, Nodes(own), [ages] * layers, sampled=rows)

    def training(self, items: np.ndarray) -> Iterator[Batch]:
        """Yield the batches of an epoch, which takes a new sample of the targets if there are many."""
        batches = list(self.in_batches(self.order.permutation(items)[:_TARGETS_IN_AN_EPOCH]))
        for chosen, inputs in zip(batches, self._inputs(batches, pad=False), strict=True):
            yield Batch(inputs, self.labels_of(self.tensor(chosen)))

    def embed(self, model: Model, items: np.ndarray) -> Tensor:
        """Return what the classifier reads for each of `items`, from batches that all have one shape."""
        batches = np.pad(items, (0, -len(items) % _TARGETS_AT_ONCE), "edge").reshape(-1, _TARGETS_AT_ONCE)
        return torch.cat([model.encode(x) for x in self._inputs(list(batches), pad=True)])[: len(items)]

    def evaluation_repeats(self) -> bool:
        """Tell that no CUDA graph can replay `embed`, as the host gathers the rows."""
        return False

    def attention(self, model: Model) -> NoReturn:
        """Refuse, since a row has another weight for each date on which it is seen."""
        raise InputError("a model of several tables has no weight for each edge; ask it to explain a prediction")
