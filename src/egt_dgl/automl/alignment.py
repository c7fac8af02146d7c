"""New data is brought into the form that a model was trained on.

Tables that the model reads itself have that form already, through its saved encoders. Arrays, whole data sets and
tables that were read without the model have their features and labels matched by name here.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.automl.ensemble import NETWORK
from egt_dgl.automl.metadata import Columns, ModelMetadata
from egt_dgl.compat.reading import FormerSource
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.features import Features, by_density
from egt_dgl.datasets.sources import Source
from egt_dgl.datasets.targets import canonical_id
from egt_dgl.errors import InputError, warn
from egt_dgl.tasks import find_task


def model_source(reading: Mapping[str, Any], options: Mapping[str, object]) -> Source:
    """Return the source that reads the data which `options` name, as the model with this `reading` does."""
    return (FormerSource if "former" in reading else Source).for_model(reading, options)


def as_in_training(data: Dataset, metadata: ModelMetadata) -> Dataset:
    """Return the data with the model's features and labels, in their order and not yet scaled.

    A label that the model does not know, such as a new class, becomes unknown.
    """
    task = find_task(metadata.task)
    if find_task(data.task).many_graphs != task.many_graphs or (data.task == "entity") != (task.name == "entity"):
        raise InputError(f"this is a {metadata.task} model, but {data.name} is a {data.task} task")
    if task.name == "entity":  # its tables are only ever read by the model
        if data.reading.get("relational") != metadata.reading.get("relational"):
            raise InputError(
                f"{data.name} was not read as the model's own tables were; read it with the model's `read`"
            )
        return with_trained_labels(data, metadata)
    if bool(metadata.reading.get("bipartite")) != data.is_bipartite:
        raise InputError(f"the model and {data.name} must both be bipartite, or neither; see bipartite=")
    if metadata.from_smiles and data.smiles is None:
        raise InputError(f"the model was trained on SMILES, which {data.name} lacks; see --smiles")
    if task.predicts_links and metadata.members.keys() - {NETWORK} and 2 * data.edges.shape[1] < metadata.edges:
        warn(f"{data.name} has under half the links of training; the model scores from them, so give all")
    if metadata.from_smiles and "former" in metadata.reading and "former" not in data.reading:
        warn(f"the model's release coded chirality otherwise; read {data.name} with the model's own `read`")
    data = _directed_as_in_training(data, metadata)

    def aligned(features: Features | None, trained: Columns | None, owner: str) -> Features | None:
        return _aligned(features, trained, f"{data.name}'s {owner}", metadata.reading) if trained else None

    edge_features = aligned(data.edge_features, metadata.edge_features, "edges")
    data = data.with_edges(data.edges, edge_features, data.graph.edge_times)
    data = data.with_features(_aligned(data.features, metadata.features, f"{data.name}'s nodes", metadata.reading))
    if graphs := data.graph.collection:
        features = aligned(graphs.features, metadata.graph_features, "graphs")
        data = data.with_collection(features=features, smiles=graphs.smiles if metadata.from_smiles else None)
    return with_trained_labels(data, metadata)


def with_trained_labels(data: Dataset, metadata: ModelMetadata) -> Dataset:
    """Return the data with its labels matched to the model's by name. All others are unknown."""
    names, rows, is_classes = metadata.label_names, len(data.item_ids), metadata.objective == "classes"
    labels = np.full(rows, -1) if is_classes else np.full((rows, len(names)), np.nan)
    if not data.links and (data.objective == "classes") == is_classes and data.labelled.any():
        place = _places(list(data.label_names), names, {})
        if is_classes:
            labels = np.append(place, -1)[data.labels]
        else:
            labels[:, place[place >= 0]] = data.labels[:, place >= 0]
    return data.with_labels(labels, names, metadata.objective, metadata.is_binary).with_targets(metric=metadata.metric)


def _directed_as_in_training(data: Dataset, metadata: ModelMetadata) -> Dataset:
    trained, now = metadata.reading.get("directed"), data.reading.get("directed")
    if trained is False and now and not data.is_symmetric:
        warn(f"{data.name} has edges that run one way; their reverses are added, as they were in training")
        return coalesce(data, keep_repeats=True)
    if trained and now is False and metadata.one_way_edges is not False:
        message = f"{data.name} was made undirected, but the model was trained on edges as listed; pass directed=True"
        if metadata.one_way_edges:
            raise InputError(message)
        warn(message)  # the model does not say whether any of its edges ran one way
    return data


def _places(names: list[str], trained: list[str], reading: Mapping[str, Any]) -> np.ndarray:
    """Return where each name stands among the `trained`, or -1. Unless stated otherwise, 1.0 is 1 and Red is red."""
    place = pd.Index(trained, dtype=object).get_indexer(pd.Index(names, dtype=object))
    if (place < 0).any():
        tables = reading.get("schema", {}).get("tables", {}).values()
        exact_case, exact_ids = any(x.get("exact_case") for x in tables), reading.get("former", {}).get("as_typed")

        def spelling(name: str) -> str:
            start = max(name.rfind("="), name.rfind(":")) + 1
            name = name if exact_ids else name[:start] + canonical_id(name[start:])
            return name if exact_case else name.casefold()

        known = {spelling(name): index for index, name in enumerate(trained)}
        place[place < 0] = [known.get(spelling(names[index]), -1) for index in np.flatnonzero(place < 0)]
    return place


def _aligned(features: Features | None, trained: Columns, owner: str, reading: Mapping[str, Any]) -> Features:
    """Return the columns of training, matched by name. A category or long-form feature that is absent is zero."""
    if features is not None and not features.values.shape[0]:  # such as the bonds of single atoms
        return Features(np.zeros((0, len(trained.names)), np.float32), trained.names, trained.numeric)
    names = list(features.names) if features else []
    place, optional = _places(names, trained.names, reading), trained.categorical or trained.numeric is not None
    needed, present = trained.names[: trained.numeric or 0] if optional else trained.names, set(names)
    absent = [name for name in needed if name not in present]
    if features is None or absent or not (place >= 0).any() or (not optional and (place < 0).any()):
        cause = f"lack the feature {absent[0]!r}" if absent else "have other features"
        raise InputError(
            f"{owner} {cause}: they have {len(names):,}, and the model was trained on {len(trained.names):,}"
        )
    if new := [name for name, index in zip(names, place, strict=True) if index < 0]:
        warn(f"{owner}: {len(new):,} categories or features unseen in training are ignored, such as {new[0]!r}")
    values = features.values
    if names != trained.names:
        kept = np.flatnonzero(place >= 0)
        move = sparse.csr_matrix(
            (np.ones(len(kept), np.float32), (kept, place[kept])), (len(names), len(trained.names))
        )
        values = by_density(sparse.csr_matrix(values) @ move)
    return Features(values, trained.names, trained.numeric, trained.categorical)
