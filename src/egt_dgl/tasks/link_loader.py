"""The loader of the link task hides the links that a step learns from and draws their negatives."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.datasets.edges import both_ways
from egt_dgl.datasets.ranking import no_candidates
from egt_dgl.nn.models.inputs import Inputs
from egt_dgl.nn.models.model import LinkModel, Model
from egt_dgl.nn.models.ranking_decoder import CommonNeighbours, LinkEvidence, Negatives, RankingDecoder
from egt_dgl.tasks.known_links import known_links, pair_space
from egt_dgl.tasks.loader import Batch
from egt_dgl.tasks.node_loader import NodeLoader
from egt_dgl.tasks.ranking import cells
from egt_dgl.tasks.scorer import Scorer
from egt_dgl.utils.indexing import true_positions, upload

_STEPS, _PAIRS_AT_ONCE = 5, 2**13
_NEGATIVES_AT_ONCE, _FEWEST_NEGATIVES = 2**19, 128


class LinkLoader(NodeLoader):
    """A link loader's items are indices into `pairs`, and its graph holds the training links alone.

    A held-out link carries no message, so a link that is being learned from carries none either:
    each epoch takes the training links a fifth at a time. The ranking decoder sets them against a sample of the
    targets. The MLP sets them beside as many other pairs, of which up to half are the user's own non-links.
    """

    def __post_init__(self) -> None:
        settings, pairs = self.settings, self.pairs
        if settings.directed_scores:  # a node must know of the links that leave it too
            self.data = both_ways(self.data)
        super().__post_init__()
        self._all_nodes = np.arange(self.data.num_nodes)
        if not pairs.size:  # it only predicts
            return
        # A link is a pair of nodes, and may stand for any number of edges.
        self._space, edges = pair_space(self.data, settings), self.message_edges()[0].copy()
        if settings.directed_scores:  # the edges' reverses follow them, and belong to the same links
            count = self.data.edges.shape[1] // 2
            edges[:, count : 2 * count] = edges[:, :count]
        keys = self._space.keys(np.concatenate([pairs % self.data.num_nodes, edges], axis=1))
        link = np.unique(keys, return_inverse=True)[1]
        self._edges, (self._link_of_pair, self._link_of_edge) = edges, np.split(link, [pairs.shape[1]])
        self._edges_of_link = np.bincount(self._link_of_edge, minlength=link.max() + 1)
        self._link_of_edge_there = self.tensor(self._link_of_edge)
        self._known = self._space.matrix(known_links(self.data, self._space) if settings.relations else edges)

    def training(self, items: np.ndarray) -> Iterator[Batch]:
        """Yield the steps of one epoch, each on the graph without the links that it learns from."""
        self._trains_whole = True
        is_link = self.data.labels[items, 0] == 1
        order, non_links = self.order.permutation(items[is_link]), self.order.permutation(items[~is_link])
        steps = self.in_batches(order) if self.settings.batch_size else np.array_split(order, min(_STEPS, len(order)))
        for linked, given in zip(steps, np.array_split(non_links, len(steps)), strict=True):
            carries = np.ones(len(self._edges_of_link), bool)
            carries[self._link_of_pair[linked]] = False
            inputs, links = self._on_links(carries), self.pairs[:, linked]
            if self.settings.ranking_decoder:
                yield self._among_targets(inputs, links, self._edges[:, carries[self._link_of_edge]])
            else:
                yield self._beside_non_links(inputs, links, self.pairs[:, given[: (len(linked) + 1) // 2]])

    def _on_links(self, carries: np.ndarray) -> Inputs:
        whole, edge_feat = self.whole_graph.graphs[0], self.whole_graph.edge_feat
        is_kept = upload(carries, self.device).index_select(0, self._link_of_edge_there)
        kept = true_positions(is_kept, int(self._edges_of_link[carries].sum()))
        graph = Adjacency(
            whole.src.index_select(0, kept), whole.dst.index_select(0, kept), whole.num_src, whole.num_dst
        )
        return self.on_graph(graph, self.nodes, edge_feat[0][kept] if edge_feat else None)

    def _beside_non_links(self, inputs: Inputs, links: np.ndarray, given: np.ndarray) -> Batch:
        count = links.shape[1]
        if self.data.matches_non_links:
            random = self._space.with_other_targets(links[:, given.shape[1] :], self.order)
        else:
            random = self._space.draw(count - given.shape[1], self.order)
        pairs = upload(np.concatenate([links, given, random], axis=1), self.device)
        labels = (torch.arange(2 * count, device=self.device) < count).float()[:, None]
        return self.batch(replace(inputs, pairs=pairs), labels)

    def _among_targets(self, inputs: Inputs, links: np.ndarray, edges: np.ndarray) -> Batch:
        """Set each link against one sample of the targets, which all sources of the step share."""
        if self._space.is_undirected:
            ends = links % self.data.num_nodes
            links = links - ends + self.order.permuted(ends, axis=0)
        sources, row = np.unique(links[0], return_inverse=True)
        first, count = self.data.destinations.start, len(self.data.destinations)
        size = min(count, max(_FEWEST_NEGATIVES, _NEGATIVES_AT_ONCE // len(sources)))
        targets = first + self.order.choice(count, size, replace=False)
        common = CommonNeighbours(edges, self.data.num_nodes, self.device, self.data.is_bipartite)
        taken = torch.stack(cells(no_candidates(self._known, sources)[:, targets], self.device))
        negatives = Negatives(common.grid(sources, targets), upload(row, self.device), taken, math.log(size / count))
        evidence = LinkEvidence(common.log_degrees, common.of_pairs(links), negatives)
        inputs = replace(inputs, pairs=upload(links, self.device), evidence=evidence)
        return self.batch(inputs, torch.ones(links.shape[1], 1, device=self.device))

    @cached_property
    def _common(self) -> CommonNeighbours:
        return CommonNeighbours(self.data.edges, self.data.num_nodes, self.device, self.data.is_bipartite)

    def training_repeats(self, items: np.ndarray) -> bool:
        """Say no, as each step has a graph of its own."""
        return False

    def evaluation_repeats(self) -> bool:
        """Say no, as common neighbours are counted on the host."""
        return False

    def outputs(self, model: Model, items: np.ndarray) -> Tensor:
        """Return the `[items, 1]` scores of the pairs."""
        return self.scorer(model).pairs(self.pairs[:, items])[:, None]

    def scorer(self, model: Model, nodes: Tensor | None = None) -> Scorer:
        """Return the model's scores of links, from the embeddings of all `nodes`, which are computed unless given."""
        assert isinstance(model, LinkModel)
        nodes = self.embed(model, self._all_nodes) if nodes is None else nodes
        if self.settings.ranking_decoder:
            return self._by_decoder(model.decoder, nodes)
        return self._by_mlp(model, nodes)

    def _by_decoder(self, decoder: RankingDecoder, nodes: Tensor) -> Scorer:
        common, span = self._common, self.data.destinations
        ends, targets = decoder.ends(nodes, common.log_degrees), np.arange(span.start, span.stop)
        return Scorer(
            _in_blocks(lambda pairs: decoder.of_pairs(ends, upload(pairs, self.device), common.of_pairs(pairs))),
            lambda sources: decoder.of_grid(ends[0], ends[1][span.start : span.stop], common.grid(sources, targets)),
        )

    def _by_mlp(self, model: LinkModel, nodes: Tensor) -> Scorer:
        as_sources, span = model.as_sources(nodes), self.data.destinations
        targets = nodes[span.start : span.stop]

        def of_pairs(pairs: np.ndarray) -> Tensor:
            source, target = upload(pairs, self.device)
            return model.classifier(as_sources.index_select(0, source) * nodes.index_select(0, target))[:, 0]

        def of_rows(sources: np.ndarray) -> Tensor:
            vectors = as_sources.index_select(0, upload(sources, self.device))[:, None]
            rows = (
                torch.cat([model.classifier((x * y).flatten(0, 1)).view(len(x), -1) for y in targets.split(width)], 1)
                for x in vectors.split(_PAIRS_AT_ONCE // width)
            )
            return torch.cat(list(rows))

        width = min(len(targets), _PAIRS_AT_ONCE)
        return Scorer(_in_blocks(of_pairs), of_rows)


def _in_blocks(score: Callable[[np.ndarray], Tensor]) -> Callable[[np.ndarray], Tensor]:
    """Make a function that scores pairs take any number of them in bounded memory."""
    return lambda pairs: torch.cat([score(x) for x in np.array_split(pairs, 1 + pairs.shape[1] // _PAIRS_AT_ONCE, 1)])
