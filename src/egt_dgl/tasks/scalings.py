"""Preprocessing is all that is fitted to the training set, apart from the model."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.descriptors import graph_features
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.schema import listed
from egt_dgl.datasets.targets import canonical_id
from egt_dgl.errors import InputError, warn
from egt_dgl.settings import Settings
from egt_dgl.tasks.drift import Distribution
from egt_dgl.tasks.scaling import Scaling


@dataclass(frozen=True)
class Scalings:
    """The scalings standardise the features of nodes, edges and graphs, and numeric labels."""

    nodes: Scaling | None = None
    edges: Scaling | None = None
    targets: Scaling | None = None
    ids: list[str] | None = None  # with `id_embedding`, the nodes that each have a one-hot column of their own
    graphs: Scaling | None = None  # with `fingerprints`
    conditions: Scaling | None = None  # of the graphs' own columns, such as a solvent, which each node is given
    inputs: dict[str, Distribution] = field(default_factory=dict)  # with `clip_inputs`; see `_inputs` for the keys
    input_widths: list[int] | None = None  # for a network with a projection for each node type

    @classmethod
    def fit(cls, data: Dataset, train: np.ndarray, nodes: np.ndarray, settings: Settings) -> "Scalings":
        """Fit to the labels of the items `train`, and to the features of `nodes` and of the edges into them."""
        edges = None
        if data.edge_features:
            edges = Scaling.fit(data.edge_features, np.flatnonzero(np.isin(data.edges[1], nodes)), settings.keep_zeros)
        ids = node_names(data) if settings.id_embedding else None
        found = cls(Scaling.fit(data.features, nodes, settings.keep_zeros), edges, label_scaling(data, train), ids)
        if settings.clip_inputs:
            seen = _inputs(data, _seen_in_training(data, train))
            found = replace(found, inputs={key: Distribution.fit(x.values) for key, x in seen.items()})
        if own := data.graph.graph_features:
            own = replace(own, numeric=own.numeric or 0)
            found = replace(found, conditions=Scaling.fit(own, train, keep_zeros=True))
        if not settings.fingerprints:
            return found
        return replace(found, graphs=Scaling.fit(graph_features(found.of_features(data)), train, keep_zeros=True))

    @property
    def added_columns(self) -> int:
        """Return the number of columns that `apply` adds to the nodes' features."""
        return len(self.ids or ()) + (len(self.conditions.spread) if self.conditions else 0)

    @property
    def model_arguments(self) -> dict[str, Any]:
        """Return the arguments that a network needs for the columns that `apply` adds."""
        if self.input_widths:
            return {"input_widths": self.input_widths}
        return {"graph_feats": len(self.graphs.spread)} if self.graphs else {}

    def of_features(self, data: Dataset) -> Dataset:
        """Clip and scale the features of the nodes and the edges."""
        from egt_dgl.nn.models.embedding import NARROW  # which imports torch

        if "nodes" in self.inputs:
            data = data.with_features(self.inputs["nodes"].clip(data.features))
        if "edges" in self.inputs and data.edge_features:
            data = data.with_edges(data.edges, self.inputs["edges"].clip(data.edge_features), data.graph.edge_times)
        if "graphs" in self.inputs and data.graph.graph_features:
            data = data.with_collection(features=self.inputs["graphs"].clip(data.graph.graph_features))
        if self.nodes:
            data = data.with_features(self.nodes.apply(data.features, offset=True))
        if self.edges and data.edge_features:
            scaled = self.edges.apply(data.edge_features, offset=data.edge_features.width > NARROW)
            data = data.with_edges(data.edges, scaled, data.graph.edge_times)
        return data

    def apply(self, data: Dataset) -> Dataset:
        """Scale the features, and add the columns that only a network reads."""
        data = self.of_features(data)
        own = data.graph.graph_features
        if self.graphs:
            data = data.with_collection(features=_without_outliers(self.graphs.apply(graph_features(data))))
        if self.conditions and own:
            columns = sparse.csr_matrix(_without_outliers(self.conditions.apply(own)).values)[data.graph_of_node]
            data = data.with_features(data.features.with_columns(columns, own.names))
        if self.ids is not None:
            data = data.with_features(data.features.with_columns(_one_hot_ids(data, self.ids), self.ids))
        return data

    def drift(self, data: Dataset, items: np.ndarray | None = None) -> list[str]:
        """Return a sentence for each kind of input that has drifted since training.

        Args:
            data: New data, with the columns of training and not yet scaled.
            items: The nodes or graphs to look at, such as those without a known label. By default all.
        """
        if not self.inputs:
            return []
        if items is None or len(data.graph.node_types) > 1:  # one type's nodes would differ from all types' together
            items = np.arange(len(data.item_ids))
        now, graphs = _inputs(data, items), len(items) if data.graph.collection else None
        found = {key: self.inputs[key].drift(x, graphs) for key, x in now.items() if key in self.inputs}
        return [
            f"{data.name}: its {key} have drifted since training, so the reported scores may not hold: "
            + listed(changes, 3)
            for key, changes in found.items()
            if changes
        ]

    def standardised(self, labels: np.ndarray) -> np.ndarray:
        """Convert labels to the scale in which a model learns them."""
        return (
            labels
            if self.targets is None
            else ((labels - self.targets.centre) / self.targets.spread).astype(np.float32)
        )

    def in_units(self, outputs: np.ndarray) -> np.ndarray:
        """Convert a model's outputs to the unit of the labels."""
        return outputs if self.targets is None else outputs * np.array(self.targets.spread) + self.targets.centre


def label_scaling(data: Dataset, train: np.ndarray) -> Scaling | None:
    """Fit the standardisation of numeric labels to the training items, or return None if there are no such labels."""
    is_number = ~data.targets.binary_columns
    if data.objective == "classes" or not is_number.any():
        return None
    known = data.labels[train].astype(np.float64)
    if len(absent := np.flatnonzero(np.isnan(known).all(0))):
        name = data.label_names[int(absent[0])]
        raise InputError(f"{data.name}: the training set has no label of {name!r}; leave it out, or see --split")
    centre, spread = np.nanmean(known, axis=0), np.nanstd(known, axis=0)
    return Scaling(np.where(is_number, centre, 0).tolist(), np.where(is_number & (spread > 0), spread, 1).tolist())


def _seen_in_training(data: Dataset, train: np.ndarray) -> np.ndarray:
    """Return the items whose inputs training meets. In one graph those are all nodes, or all up to its last time."""
    if data.graph.collection:
        return train
    if (times := data.targets.times) is None:
        return np.arange(data.num_nodes)
    return np.flatnonzero(~(times > np.nan_to_num(times[train], nan=-np.inf).max()))


def _inputs(data: Dataset, items: np.ndarray) -> dict[str, Features]:
    """Return the features of these nodes or graphs and of the edges into them, and their degrees, by kind."""
    is_chosen = np.isin(data.graph_of_node if data.graph.collection else np.arange(data.num_nodes), items)
    nodes, degrees = np.flatnonzero(is_chosen), np.bincount(data.edges[1], minlength=data.num_nodes)
    found = {
        "nodes": data.features.rows(nodes),
        "edges": data.edge_features and data.edge_features.rows(np.flatnonzero(is_chosen[data.edges[1]])),
        "graphs": data.graph.graph_features and data.graph.graph_features.rows(items),
        "degrees": Features.measured(["log(1 + degree)"], np.log1p(degrees[nodes, None])),
    }
    return {key: x for key, x in found.items() if x is not None and x.values.shape[0]}


def _without_outliers(features: Features) -> Features:
    values = features.values.data if sparse.issparse(features.values) else features.values
    values.clip(-6, 6, out=values)
    return features


def node_names(data: Dataset) -> list[str]:
    """Return each node's id as text, after the name of its type if there are several types."""
    ids = [canonical_id(str(x)) for x in data.item_ids]
    if len(data.graph.node_types) == 1:
        return ids
    return [f"{kind} {x}" for kind, x in zip(data.graph.type_of_node, ids, strict=True)]


def _one_hot_ids(data: Dataset, known: list[str]) -> sparse.csr_matrix:
    names = node_names(data)
    columns = pd.Index(known).get_indexer(pd.Index(names))
    rows, new = np.flatnonzero(columns >= 0), np.flatnonzero(columns < 0)
    if len(new):
        warn(
            f"{data.name}: the model knows nodes by their ids, and has not seen {len(new):,}, such as {names[new[0]]!r}"
        )
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns[rows])), (len(names), len(known)))
