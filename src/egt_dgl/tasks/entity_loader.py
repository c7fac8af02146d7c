"""The loader of the entity task, which samples each target's latest rows as of its date."""

from collections.abc import Iterator
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.datasets.relational.paths import Paths
from egt_dgl.datasets.relational.sampling import sample_latest
from egt_dgl.errors import InputError
from egt_dgl.nn.models.embedding import Nodes
from egt_dgl.nn.models.entity import EntityInputs
from egt_dgl.nn.models.model import Model
from egt_dgl.tasks.loader import Batch, Loader

_LATEST = 16  # rows of each path
_TARGETS_IN_AN_EPOCH, _TARGETS_AT_ONCE = 16_384, 256


class EntityLoader(Loader):
    """The tables stay on the host, where the rows of each batch are gathered."""

    def load_graph(self) -> None:
        """Leave the graph where it is, as a batch reads little of it."""

    def _inputs(self, items: np.ndarray, pad: bool) -> EntityInputs:
        settings = self.settings
        sample = sample_latest(Paths(self.data, items), _LATEST, settings.degree_profile, pad)
        graph = Adjacency(*self.tensor(sample.edges), sum(map(len, sample.rows)), len(items))
        graphs, ages = [graph] * settings.layers, [self.tensor(sample.ages)] * settings.layers
        return EntityInputs(graphs, Nodes(self.tensor(sample.own)), ages, sampled=list(map(self.tensor, sample.rows)))

    def training(self, items: np.ndarray) -> Iterator[Batch]:
        """Yield the batches of an epoch, which takes a new sample of the targets if there are many."""
        for chosen in self.in_batches(self.order.permutation(items)[:_TARGETS_IN_AN_EPOCH]):
            yield Batch(self._inputs(chosen, pad=False), self.labels_of(self.tensor(chosen)))

    def embed(self, model: Model, items: np.ndarray) -> Tensor:
        """Return what the classifier reads for each of `items`, from batches that all have one shape."""
        batches = np.pad(items, (0, -len(items) % _TARGETS_AT_ONCE), "edge").reshape(-1, _TARGETS_AT_ONCE)
        return torch.cat([model.encode(self._inputs(batch, pad=True)) for batch in batches])[: len(items)]

    def evaluation_repeats(self) -> bool:
        """Tell that no CUDA graph can replay `embed`, as the host gathers the rows."""
        return False

    def attention(self, model: Model) -> NoReturn:
        """Refuse, since a row has another weight for each date on which it is seen."""
        raise InputError("a model of several tables has no weight for each edge; ask it to explain a prediction")
