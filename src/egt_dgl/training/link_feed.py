"""Pairs of nodes, for link prediction."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.link_splits import pair_space
from egt_dgl.indexing import true_positions, upload
from egt_dgl.nn.models.architectures import Architecture
from egt_dgl.nn.models.inputs import Inputs
from egt_dgl.nn.models.model import LinkModel, Model
from egt_dgl.settings import Settings
from egt_dgl.training.feeds import Batch, Kept
from egt_dgl.training.node_feed import NodeLoader

_STEPS, _PAIRS_AT_ONCE = 5, 2**14


class LinkLoader(NodeLoader):
    """Items index `pairs`. The data holds the training links alone.

    A held-out link carries no message, so a link that is being learned from carries none either:
    each epoch takes the training links a fifth at a time, beside as many random pairs.
    """

    def __init__(
        self,
        data: Dataset,
        architecture: Architecture,
        settings: Settings,
        seed: tuple[int, ...],
        device: torch.device,
        pairs: np.ndarray,
    ) -> None:
        super().__init__(data, architecture, settings, seed, device)
        self.pairs, self._all_nodes = pairs, np.arange(data.num_nodes)
        # A link is a pair of nodes, and may stand for any number of edges.
        self._space, edges = pair_space(data, settings), self.message_edges()[0].copy()
        if settings.directed_scores:  # the edges' reverses follow them, and belong to the same links
            count = self.data.edges.shape[1] // 2
            edges[:, count : 2 * count] = edges[:, :count]
        keys = self._space.keys(np.concatenate([pairs, edges], axis=1))
        link = np.unique(keys, return_inverse=True)[1]
        self._link_of_pair, link_of_edge = np.split(link, [pairs.shape[1]])
        self._edges_of_link = np.bincount(link_of_edge, minlength=link.max() + 1)
        self._link_of_edge = self.tensor(link_of_edge)
        self._evaluated_pairs: Kept[Tensor] = Kept()

    def training(self, items: np.ndarray) -> Iterator[Batch]:
        self._trains_whole = True
        order = self.order.permutation(items)
        steps = self.in_batches(order) if self.settings.batch_size else np.array_split(order, min(_STEPS, len(order)))
        for linked in steps:
            random = self._space.draw(len(linked), self.order)
            pairs = upload(np.concatenate([self.pairs[:, linked], random], axis=1), self.device)
            labels = (torch.arange(2 * len(linked), device=self.device) < len(linked)).float()[:, None]
            yield self.batch(replace(self._without(np.unique(self._link_of_pair[linked])), pairs=pairs), labels)

    def _without(self, links: np.ndarray) -> Inputs:
        whole, edge_feat = self.whole_graph.graphs[0], self.whole_graph.edge_feat
        carries = torch.ones(len(self._edges_of_link), dtype=torch.bool, device=self.device)
        carries.index_fill_(0, upload(links, self.device), False)
        count = whole.num_edges - int(self._edges_of_link[links].sum())
        kept = true_positions(carries.index_select(0, self._link_of_edge), count)
        graph = Adjacency(
            whole.src.index_select(0, kept), whole.dst.index_select(0, kept), whole.num_src, whole.num_dst
        )
        return self.on_graph(graph, self.nodes, edge_feat[0][kept] if edge_feat else None)

    def training_repeats(self, items: np.ndarray) -> bool:
        return False

    def outputs(self, model: Model, items: np.ndarray) -> Tensor:
        assert isinstance(model, LinkModel)
        pairs = self._evaluated_pairs.get(items, lambda chosen: upload(self.pairs[:, chosen], self.device))
        return pair_scores(model, self.embed(model, self._all_nodes), pairs)


def pair_scores(model: LinkModel, nodes: Tensor, pairs: Tensor) -> Tensor:
    """`[pairs, 1]`, from the nodes' vectors, in the memory of a few thousand pairs."""
    sources = model.as_sources(nodes)
    vectors = (sources.index_select(0, x[0]) * nodes.index_select(0, x[1]) for x in pairs.split(_PAIRS_AT_ONCE, dim=1))
    return torch.cat([model.classifier(x) for x in vectors])
