"""All that is fitted to the training part, apart from the model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset, Features, canonical_id
from egt_dgl.datasets.descriptors import graph_features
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
    graphs: Scaling | None = None  # with `fingerprints`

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
        ids = node_names(data) if settings.id_embedding else None
        found = cls(Scaling.fit(data.features, nodes, settings.keep_zeros), edges, targets, ids)
        if not settings.fingerprints:
            return found
        return replace(found, graphs=Scaling.fit(graph_features(found.of_features(data)), train, keep_zeros=True))

    @property
    def model_arguments(self) -> dict[str, Any]:
        return {"graph_feats": len(self.graphs.spread)} if self.graphs else {}

    def of_features(self, data: Dataset) -> Dataset:
        if self.nodes:
            data = replace(data, features=self.nodes.apply(data.features, offset=True))
        if self.edges and data.edge_features:
            scaled = self.edges.apply(data.edge_features, offset=data.edge_features.width > NARROW)
            data = replace(data, edge_features=scaled)
        return data

    def apply(self, data: Dataset) -> Dataset:
        """With the columns that only a network reads."""
        data = self.of_features(data)
        if self.graphs:
            data = replace(data, graph_features=_without_outliers(self.graphs.apply(graph_features(data))))
        if self.ids is not None:
            data = replace(data, features=data.features.with_columns(_one_hot_ids(data, self.ids), self.ids))
        return data

    def standardised(self, labels: np.ndarray) -> np.ndarray:
        return (
            labels
            if self.targets is None
            else ((labels - self.targets.centre) / self.targets.spread).astype(np.float32)
        )

    def in_units(self, outputs: np.ndarray) -> np.ndarray:
        return outputs if self.targets is None else outputs * np.array(self.targets.spread) + self.targets.centre


def _without_outliers(features: Features) -> Features:
    values = features.values.data if sparse.issparse(features.values) else features.values
    values.clip(-6, 6, out=values)
    return features


def node_names(data: Dataset) -> list[str]:
    ids = [canonical_id(str(x)) for x in data.item_ids]
    return ids if data.num_sources is None else [f"{side} {x}" for side, x in zip(data.sides, ids, strict=True)]


def _one_hot_ids(data: Dataset, known: list[str]) -> sparse.csr_matrix:
    names = node_names(data)
    columns = pd.Index(known).get_indexer(pd.Index(names))
    rows, new = np.flatnonzero(columns >= 0), np.flatnonzero(columns < 0)
    if len(new):
        warn(
            f"{data.name}: the model knows nodes by their ids, and has not seen {len(new):,}, such as {names[new[0]]!r}"
        )
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns[rows])), (len(names), len(known)))
