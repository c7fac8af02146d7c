"""All that is fitted to the training part, apart from the model."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset, canonical_id
from egt_dgl.errors import warn
from egt_dgl.nn.models.embedding import NARROW
from egt_dgl.settings import Settings
from egt_dgl.tasks.scaling import Scaling


@dataclass(frozen=True)
class Scalings:
    nodes: Scaling | None = None
    edges: Scaling | None = None
    targets: Scaling | None = None
    ids: list[str] | None = None  # with `id_embedding`, the nodes that each have a one-hot column of their own

    @classmethod
    def fit(cls, data: Dataset, train: np.ndarray, nodes: np.ndarray, settings: Settings) -> "Scalings":
        """To the labels of the items `train`, and to the features of `nodes` and of the edges into them."""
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
    ids = [canonical_id(str(x)) for x in data.item_ids]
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
