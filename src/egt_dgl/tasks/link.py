"""The link task: whether an edge joins a pair of nodes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.datasets.dataset import Dataset, Split
from egt_dgl.datasets.edges import both_ways
from egt_dgl.datasets.link_splits import has_directed_links, pair_space, split_links
from egt_dgl.datasets.splits import SplitData
from egt_dgl.errors import InputError
from egt_dgl.indexing import blocks_by_cost, true_positions, upload
from egt_dgl.nn.models.inputs import Inputs
from egt_dgl.nn.models.model import LinkModel, Model
from egt_dgl.settings import Settings
from egt_dgl.tasks.loader import Batch, Kept, Loader
from egt_dgl.tasks.node import LIGHT, NodeLoader
from egt_dgl.tasks.suggestions import suggest_links
from egt_dgl.tasks.task import Changes, Decode, Task

_STEPS, _PAIRS_AT_ONCE = 5, 2**14


class LinkLoader(NodeLoader):
    """Items index `pairs`. The data holds the training links alone.

    A held-out link carries no message, so a link that is being learned from carries none either:
    each epoch takes the training links a fifth at a time, beside as many other pairs. Up to half of those are the
    user's own non-links, and the rest are random.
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
        keys = self._space.keys(np.concatenate([pairs, edges], axis=1))
        link = np.unique(keys, return_inverse=True)[1]
        self._link_of_pair, link_of_edge = np.split(link, [pairs.shape[1]])
        self._edges_of_link = np.bincount(link_of_edge, minlength=link.max() + 1)
        self._link_of_edge = self.tensor(link_of_edge)
        self._evaluated_pairs: Kept[Tensor] = Kept()

    def training(self, items: np.ndarray) -> Iterator[Batch]:
        self._trains_whole = True
        is_link = self.data.labels[items, 0] == 1
        order, non_links = self.order.permutation(items[is_link]), self.order.permutation(items[~is_link])
        steps = self.in_batches(order) if self.settings.batch_size else np.array_split(order, min(_STEPS, len(order)))
        for linked, given in zip(steps, np.array_split(non_links, len(steps)), strict=True):
            links, given = self.pairs[:, linked], given[: (len(linked) + 1) // 2]
            if self.data.matches_non_links:
                random = self._space.with_other_targets(links[:, len(given) :], self.order)
            else:
                random = self._space.draw(len(linked) - len(given), self.order)
            pairs = upload(np.concatenate([links, self.pairs[:, given], random], axis=1), self.device)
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
        pairs = self._evaluated_pairs.get(items, lambda chosen: upload(self.pairs[:, chosen], self.device))
        return pair_scores(model, self.embed(model, self._all_nodes), pairs)


def pair_scores(model: Model, nodes: Tensor, pairs: Tensor) -> Tensor:
    """`[pairs, 1]`, from the nodes' vectors, in the memory of a few thousand pairs."""
    assert isinstance(model, LinkModel)
    sources = model.as_sources(nodes)
    vectors = (sources.index_select(0, x[0]) * nodes.index_select(0, x[1]) for x in pairs.split(_PAIRS_AT_ONCE, dim=1))
    return torch.cat([model.classifier(x) for x in vectors])


# Close to matrix factorisation. Deeper models learn the items' popularity, and then stall.
_SHALLOW = {**LIGHT, "layers": 1, "batch_norm": True, "table_embedding": False, "patience": 50}
_BIPARTITE: Mapping[str, Changes] = {
    "plain": {**_SHALLOW, "optimiser": "adamw", "weight_decay": 1},
    "decay": {**_SHALLOW, "feature_dropout": 0, "weight_decay": 1e-3, "learning_rate": 0.01},
    "deep": {},
}
_ONE_SIDE: Mapping[str, Changes] = {"plain": {}, "wide": {"width": 128}, "deep": {"layers": 3}}
_BASE = {"epochs": 200, "patience": 30, "learning_rate": 0.003, "feature_dropout": 0.2}


class LinkTask(Task):
    name, head, loader = "link", LinkModel, LinkLoader
    has_labels = False
    own_settings = ("directed_scores", "id_embedding")
    base_settings = _BASE
    other_models = ("GCN plain", "GraphSAGE plain", "EGT-softmax plain")
    baseline_titles: Mapping[str, str] = {"common_neighbours": "common neighbours", "popularity": "popularity"}
    to_save_memory = "take fewer links at a time with batch_size, use fewer layers"

    def recipes(self, data: Dataset) -> Mapping[str, Changes]:
        recipes = _ONE_SIDE if data.num_sources is None else _BIPARTITE
        directed = has_directed_links(data)
        return {name: {**recipe, "directed_scores": directed} for name, recipe in recipes.items()}

    def fitted_settings(self, data: Dataset, changes: Changes) -> Changes:
        return {"id_embedding": bool(data.num_sources)}

    def label_kind(self, data: Dataset) -> str:
        return "link"

    def split(self, data: Dataset, settings: Settings, seed: int, fold: int) -> SplitData:
        return split_links(data, settings, seed, fold)

    def split_table(self, data: Dataset, loader: Loader, split: Split) -> pd.DataFrame:
        """A row for each pair of nodes: whether an edge joins them, and its part."""
        items, parts = np.concatenate(split), np.repeat(Split._fields, [len(part) for part in split])
        (source, target), linked = data.item_ids[loader.pairs[:, items]], loader.data.labels[items, 0].astype(int)
        return pd.DataFrame({"source": source, "target": target, "link": linked, "split": parts})

    def new_items(self, data: Dataset, loader: Loader, split: Split, test: np.ndarray) -> np.ndarray | None:
        """The pairs whose source has no training link."""
        is_new = ~np.isin(loader.pairs[0, test], loader.data.edges)
        return is_new if data.matches_non_links and is_new.any() else None

    def known_and_new(self, data: Dataset) -> tuple[str, str]:
        sources = "sources" if data.num_sources is None else "users"
        return f"known {sources}", f"new {sources}"

    def training_nodes(self, data: Dataset, train: np.ndarray) -> np.ndarray:
        return np.arange(data.num_nodes)

    def baselines(self, loader: Loader, train: np.ndarray, items: np.ndarray) -> Iterator[tuple[str, str, np.ndarray]]:
        for name, outputs in link_rules(loader.data, loader.pairs[:, items], loader.settings.directed_scores):
            yield name, name, outputs

    def predict(
        self, network: Model, data: Dataset, vectors: Tensor, decode: Decode, pairs: ArrayLike | None, top: int
    ) -> pd.DataFrame:
        def score(pairs: np.ndarray) -> np.ndarray:
            return pair_scores(network, vectors, torch.from_numpy(pairs).to(vectors.device))[:, 0].cpu().numpy()

        if pairs is not None:
            pairs = _checked_pairs(np.asarray(pairs), data)
            scores = score(pairs)
        elif top < 1:
            raise InputError(f"top must be 1 or more, not {top}")
        else:
            pairs, scores = suggest_links(data, network.settings.directed_scores, score, top)
        source, target = data.item_ids[pairs]
        return pd.DataFrame({"source": source, "target": target, **decode(torch.from_numpy(scores)[:, None])})


def _checked_pairs(pairs: np.ndarray, data: Dataset) -> np.ndarray:
    """As indices among all nodes."""
    first_target = data.num_sources or 0
    counts = np.array([[data.num_sources or data.num_nodes], [data.num_nodes - first_target]])
    if pairs.ndim != 2 or len(pairs) != 2 or pairs.dtype.kind not in "iu" or ((pairs < 0) | (pairs >= counts)).any():
        of_targets = f" for the sources, and to {counts[1, 0] - 1} for the targets" if first_target else ""
        raise InputError(f"pairs must be [2, pairs] node indices from 0 to {counts[0, 0] - 1}{of_targets}")
    return pairs.astype(np.int64) + np.array([[0], [first_target]])


def link_rules(data: Dataset, pairs: np.ndarray, directed: bool) -> Iterator[tuple[str, np.ndarray]]:
    """Popularity, which is the product of the ends' degrees; and in a graph of one side, the common neighbours.

    If `directed`, the data's edges are followed by their reverses.
    """
    edges = data.edges[:, : data.edges.shape[1] // 2] if directed else data.edges
    linked = sparse.csr_matrix((np.ones(edges.shape[1], bool), tuple(edges)), (data.num_nodes,) * 2)
    near = linked + linked.T
    linked = linked if directed else near
    yield "popularity", ((1.0 + linked.getnnz(1)[pairs[0]]) * (1 + linked.getnnz(0)[pairs[1]]))[:, None]
    if data.num_sources is None:
        common = np.zeros((pairs.shape[1], 1))
        for block in blocks_by_cost(1 + near.getnnz(1)[pairs].sum(0), 2**22):
            common[block, 0] = near[pairs[0, block]].multiply(near[pairs[1, block]]).getnnz(1)
        yield "common_neighbours", common
