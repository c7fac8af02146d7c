"""New data, brought into the form that a model was trained on."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from egt_dgl.automl.ensemble import NETWORK
from egt_dgl.automl.metadata import Columns, ModelMetadata
from egt_dgl.datasets.dataset import Dataset, Features, by_density
from egt_dgl.datasets.edges import coalesce
from egt_dgl.errors import InputError, warn
from egt_dgl.tasks import find_task

_POINT_ZERO = re.compile(r"([=:]-?(?:0|[1-9][0-9]*))\.0$")


def as_in_training(data: Dataset, metadata: ModelMetadata) -> Dataset:
    """Unscaled, and with every label unknown."""
    if find_task(data.task).many_graphs != find_task(metadata.task).many_graphs:
        raise InputError(f"this is a {metadata.task} model, but {data.name} is a {data.task} task")
    if bool(metadata.reading.get("bipartite")) != (data.num_sources is not None):
        raise InputError(f"the model and {data.name} must both be bipartite, or neither; see bipartite=")
    if metadata.from_smiles and data.smiles is None:
        raise InputError(f"the model was trained on SMILES, which {data.name} lacks; see --smiles")
    scores_from_links = find_task(metadata.task).predicts_links and metadata.members.keys() - {NETWORK}
    if scores_from_links and 2 * data.edges.shape[1] < metadata.edges:
        warn(f"{data.name} has under half the links of training; the model scores from them, so give all")
    data, edge_features, reading = _directed_as_in_training(data, metadata), None, metadata.reading
    if metadata.edge_features:
        edge_features = _aligned(data.edge_features, metadata.edge_features, f"{data.name}'s edges", reading)
    items, names = len(data.item_ids), metadata.label_names
    return replace(
        data,
        features=_aligned(data.features, metadata.features, f"{data.name}'s nodes", reading),
        edge_features=edge_features,
        smiles=data.smiles if metadata.from_smiles else None,
        objective=metadata.objective,
        label_names=names,
        labels=np.full(items, -1)
        if metadata.objective == "classes"
        else np.full((items, len(names)), np.nan, np.float32),
    )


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


def _aligned(features: Features | None, trained: Columns, owner: str, reading: Mapping[str, object]) -> Features:
    """The columns of training, by name. A category or long-form feature that is absent here is zero.

    Unless the model's `reading` says otherwise, the categories 1 and 1.0 are the same, and so are Red and red.
    """

    def spelling(name: str) -> str:
        name = name if reading.get("exact_ids") else _POINT_ZERO.sub(r"\1", name)
        return name if reading.get("exact_case") else name.casefold()

    if features is not None and not features.values.shape[0]:  # such as the bonds of single atoms
        return Features(np.zeros((0, len(trained.names)), np.float32), trained.names, trained.numeric)
    names = pd.Index(list(features.names) if features else [])
    place = pd.Index(trained.names).get_indexer(names)
    if (place < 0).any():
        by_spelling = {spelling(name): index for index, name in enumerate(trained.names)}
        place[place < 0] = [by_spelling.get(spelling(name), -1) for name in names[place < 0]]
    optional = trained.categorical or trained.numeric is not None
    needed = trained.names[: trained.numeric or 0] if optional else trained.names
    absent = [name for name in needed if name not in names]
    if features is None or absent or not (place >= 0).any() or (not optional and (place < 0).any()):
        cause = f"lack the feature {absent[0]!r}" if absent else "have other features"
        raise InputError(
            f"{owner} {cause}: they have {len(names):,}, and the model was trained on {len(trained.names):,}"
        )
    if (place < 0).any():
        new = names[place < 0]
        warn(f"{owner}: {len(new):,} categories or features unseen in training are ignored, such as {new[0]!r}")
    values = features.values
    if list(names) != trained.names:
        kept = np.flatnonzero(place >= 0)
        move = sparse.csr_matrix(
            (np.ones(len(kept), np.float32), (kept, place[kept])), (len(names), len(trained.names))
        )
        values = by_density(sparse.csr_matrix(values) @ move)
    return Features(values, trained.names, trained.numeric, trained.categorical)
