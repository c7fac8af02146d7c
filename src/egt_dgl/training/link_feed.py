"""Pairs of nodes, for link prediction."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from egt_dgl.datasets.edges import pair_keys
from egt_dgl.nn.models import Model
from egt_dgl.training.feeds import Batch
from egt_dgl.training.node_feed import NodeFeed

_STEPS = 5


class LinkFeed(NodeFeed):
    """Items index `pairs`. The data holds the training links alone.

    A held-out link carries no message, so a link that is being learned from carries none either:
    each epoch takes the training links a fifth at a time, beside as many random pairs.
    """

    def __init__(self, *arguments: Any, pairs: np.ndarray) -> None:
        super().__init__(*arguments)
        self.pairs = pairs
        self._messages = self.message_edges()
        self._keys = pair_keys(self._messages[0], self.data.num_nodes)

    def training(self, items: np.ndarray) -> Iterator[Batch]:
        n, (edges, edge_feat) = self.data.num_nodes, self._messages
        order = self.order.permutation(items)
        for links in (
            self.in_batches(order) if self.settings.batch_size else np.array_split(order, min(_STEPS, len(order)))
        ):
            kept = ~np.isin(self._keys, pair_keys(self.pairs[:, links], n))
            pairs = np.concatenate([self.pairs[:, links], self.order.integers(n, size=(2, len(links)))], axis=1)
            inputs = {
                "graph": self.adjacency(edges[:, kept], n),
                "edge_feat": None if edge_feat is None else edge_feat[self.tensor(kept)],
                "pairs": self.tensor(pairs),
                **self.node_inputs(None, training=True),
            }
            yield Batch(inputs, (torch.arange(2 * len(links), device=self.device) < len(links)).float()[:, None])

    def embed_nodes(self, model: Model) -> Tensor:
        return super().embed(model, np.arange(self.data.num_nodes))

    def embed(self, model: Model, items: np.ndarray) -> Tensor:
        first, second = self.embed_nodes(model)[self.tensor(self.pairs[:, items])]
        return first * second
