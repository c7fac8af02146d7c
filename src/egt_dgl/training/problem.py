"""A data set made ready for one run: split, scaled, and joined to a feed."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset, Split
from egt_dgl.datasets.edges import both_ways
from egt_dgl.datasets.link_splits import split_links
from egt_dgl.datasets.masks import check_disjoint
from egt_dgl.datasets.scaling import Scaling
from egt_dgl.datasets.splits import split_items
from egt_dgl.datasets.tables.table import without_point_zero
from egt_dgl.errors import InputError, warn
from egt_dgl.metrics import METRICS
from egt_dgl.nn.models.architectures import Architecture
from egt_dgl.nn.models.embedding import NARROW
from egt_dgl.nn.models.graphormer import check_sizes
from egt_dgl.nn.models.model import MODEL_FOR_TASK, Model
from egt_dgl.settings import Settings
from egt_dgl.training.feeds import Loader
from egt_dgl.training.graph_feed import GraphLoader
from egt_dgl.training.link_feed import LinkLoader
from egt_dgl.training.metrics import check_metric, metric_of
from egt_dgl.training.node_feed import NodeLoader

_ONLY_FOR = {
    "virtual_node": "graph",
    "random_walks": "graph",
    "fanouts": "node",
    "noise": "node",
    "directed_scores": "link",
    "id_embedding": "link",
}


@dataclass(frozen=True)
class Scalings:
    """All that is fitted to the training part, apart from the model."""

    nodes: Scaling | None = None
    edges: Scaling | None = None
    targets: Scaling | None = None
    ids: list[str] | None = None  # with `id_embedding`, the nodes that each have a one-hot column of their own

    @classmethod
    def fit(cls, data: Dataset, train: np.ndarray, settings: Settings) -> "Scalings":
        nodes = np.arange(data.num_nodes) if data.task == "link" else train
        if data.task == "graph":
            nodes = np.flatnonzero(np.isin(data.graph_of_node, train))
        edges = None
        if data.edge_features:
            edges = Scaling.fit(data.edge_features, np.flatnonzero(np.isin(data.edges[1], nodes)), settings.keep_zeros)
        targets = None
        if data.objective == "regression":
            known = data.labels[train].astype(np.float64)
            spread = np.nanstd(known, axis=0)
            targets = Scaling(np.nanmean(known, axis=0).tolist(), np.where(spread > 0, spread, 1).tolist())
        ids = _node_names(data) if settings.id_embedding else None
        return cls(Scaling.fit(data.features, nodes, settings.keep_zeros), edges, targets, ids)

    def apply(self, data: Dataset) -> Dataset:
        if self.nodes:
            data = replace(data, features=self.nodes.apply(data.features, offset=True))
        if self.edges and data.edge_features:
            scaled = self.edges.apply(data.edge_features, offset=data.edge_features.width > NARROW)
            data = replace(data, edge_features=scaled)
        if self.ids is not None:
            data = replace(data, features=data.features.with_columns(_one_hot_ids(data, self.ids), self.ids))
        return data

    def in_units(self, outputs: torch.Tensor) -> np.ndarray:
        values = outputs.detach().float().cpu().numpy()
        return values if self.targets is None else values * np.array(self.targets.spread) + self.targets.centre


def _node_names(data: Dataset) -> list[str]:
    ids = [without_point_zero(str(x)) for x in data.item_ids]
    return ids if data.num_sources is None else [f"{side} {x}" for side, x in zip(data.sides, ids, strict=True)]


def _one_hot_ids(data: Dataset, known: list[str]) -> sparse.csr_matrix:
    names = _node_names(data)
    columns = pd.Index(known).get_indexer(pd.Index(names))
    rows, new = np.flatnonzero(columns >= 0), np.flatnonzero(columns < 0)
    if len(new):
        warn(
            f"{data.name}: the model knows nodes by their ids, and has not seen {len(new):,}, such as {names[new[0]]!r}"
        )
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns[rows])), (len(names), len(known)))


@dataclass(frozen=True)
class Problem:
    feed: Loader
    split: Split
    scalings: Scalings
    ranked: Split | None = None  # for links, the parts as a ranking metric takes them

    def split_for(self, metric: str) -> Split:
        return self.ranked if self.ranked and METRICS[metric].among_rivals else self.split

    @classmethod
    def prepare(
        cls,
        data: Dataset,
        architecture: Architecture,
        settings: Settings,
        seed: int,
        fold: int,
        device: torch.device,
    ) -> "Problem":
        check_fit(data, architecture, settings, "this model")
        data, pairs, ranked = replace(data, metric=metric_of(data, settings)), None, None
        if data.task == "link":
            data, pairs, split, ranked = split_links(data, settings, seed, fold)
        else:
            split = split_items(data, settings, seed, fold)
        scalings = Scalings.fit(data, split.train, settings)
        feed = make_feed(scalings.apply(data), pairs, architecture, settings, (seed, fold), device)
        return cls(feed, split, scalings, ranked)

    def new_model(self, backend: str = "auto") -> Model:
        """A fresh model, whose weights follow from the seed and the fold."""
        feed, data = self.feed, self.feed.data
        torch.manual_seed(int(np.random.SeedSequence(feed.seed).generate_state(1)[0]))
        model = MODEL_FOR_TASK[data.task](
            feed.architecture,
            data.features.width,
            len(data.label_names),
            categorical=data.features.categorical,
            edge_feats=data.edge_features.width if data.edge_features else None,
            backend=backend,
            **feed.settings.changes(),
        )
        return model.to(feed.device)


def make_feed(
    data: Dataset,
    pairs: np.ndarray | None,
    architecture: Architecture,
    settings: Settings,
    seed: tuple[int, ...],
    device: torch.device,
) -> Loader:
    if settings.directed_scores:  # a node must know of the links that leave it too
        data = both_ways(data)
    if pairs is not None:
        return LinkLoader(data, architecture, settings, seed, device, pairs)
    return (GraphLoader if data.task == "graph" else NodeLoader)(data, architecture, settings, seed, device)


def check_fit(data: Dataset, architecture: Architecture, settings: Settings, model: str, labels: bool = True) -> None:
    """Refuse what cannot train, before any training."""
    if data.task not in architecture.tasks:
        raise InputError(
            f"{model} is for {' and '.join(architecture.tasks)} tasks, but {data.name} is a {data.task} task"
        )
    for key, task in _ONLY_FOR.items():
        if getattr(settings, key) and data.task != task:
            raise InputError(f"the setting {key} is for {task} tasks, but {data.name} is a {data.task} task")
    check_metric(data, settings)
    if settings.directed_scores and data.is_symmetric:
        raise InputError(
            f"directed_scores needs links that run one way, but all of {data.name}'s run both; see --directed"
        )
    if settings.folds and (data.split or data.given_links):
        raise InputError(f"{data.name} has a fixed split, so it takes no folds; use seeds, or --split random")
    if architecture.distances:
        check_sizes(data.sizes)
    if not labels or data.task == "link":
        return
    if not data.labelled.any():
        raise InputError(f"{data.name} has no labels to train on")
    if data.objective == "classes" and len(data.label_names) < 2:
        raise InputError(f"{data.name} has a single class, {data.label_names[0]!r}; training needs at least two")
    for index, split in enumerate(data.splits):
        where = f"{data.name}, split {index}" if data.further_splits else data.name
        check_disjoint(split, where)
        for name, items in split._asdict().items():
            if not len(items):
                raise InputError(f"{where}: its {name} part has no labelled {data.task}; see --split")
