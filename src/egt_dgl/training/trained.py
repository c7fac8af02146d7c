"""A trained model with its preprocessing: it predicts on graphs that it has not seen, in the user's own names."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset, Features, by_density
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.schema import Schema
from egt_dgl.datasets.sources import Source
from egt_dgl.devices import announce, choose_device
from egt_dgl.errors import InputError, warn
from egt_dgl.nn.models.architectures import find_architecture
from egt_dgl.nn.models.model import Model
from egt_dgl.tasks import find_task
from egt_dgl.tasks.loader import Loader
from egt_dgl.tasks.objectives import OBJECTIVES
from egt_dgl.tasks.task import item_table
from egt_dgl.training import checkpoint
from egt_dgl.training.memory import has_many_classes, likeliest_classes, memory_advice
from egt_dgl.training.metadata import Columns, ModelMetadata, Scores
from egt_dgl.training.own_activation import settings_with

if TYPE_CHECKING:
    import networkx as nx

_POINT_ZERO = re.compile(r"([=:]-?(?:0|[1-9][0-9]*))\.0$")


def check_dataset(data: object) -> None:
    if not isinstance(data, Dataset):
        raise TypeError(
            "data must be a Dataset, from egt_dgl.datasets.read_dataset, from_arrays, from_dgl, from_networkx or "
            f"from_pyg, not {type(data).__name__}"
        )


class TrainedModel:
    """From `train` or `load_model`.

    `network` is the torch module. After `train`, `split` is a table of the part that each item was in.
    """

    def __init__(self, metadata: ModelMetadata, network: Model, split: pd.DataFrame | None = None) -> None:
        self.metadata, self.network, self.split = metadata, network, split
        self._task = find_task(metadata.task)

    @property
    def scores(self) -> Scores:
        """`validation` and `test`, and a `trivial` predictor's test score, in the metric `metadata.metric`.

        The baselines' test scores are `no_graph`, or for links `popularity` and `common_neighbours`, and those on
        validation `no_graph_validation` and so on. After a cross-validation, each score also has its mean and
        deviation over the folds: `test_mean`, `test_std`. Where the test part has new users, or repeats graphs of
        another part, `test_known` and `test_new` score the two groups apart. A score that is undefined is None.
        """
        return self.metadata.scores

    @property
    def schema(self) -> Schema | None:
        """What the tables of its training were taken to mean."""
        return self.metadata.data_schema

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each metric that suits the labels, with the columns `validation` and `test`."""
        return pd.DataFrame(self.metadata.metrics, dtype=float).T

    @property
    def by_class(self) -> pd.DataFrame:
        """A row for each class or target, with its scores on the test part."""
        return pd.DataFrame(self.metadata.by_class)

    @property
    def tried(self) -> pd.DataFrame:
        """After `auto`, a row for each model and recipe, with its validation score."""
        return pd.DataFrame(self.metadata.tried)

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False, with_split: bool = False) -> Path | None:
        """With `with_split`, `split` is saved beside the model, and its path is returned."""
        split = self.split if with_split else None
        return checkpoint.save(Path(folder), self.metadata, self.network.state_dict(), overwrite, split)

    def source(self, **options: Any) -> Source:
        return Source.for_model(self.metadata.reading, options)

    def read(self, path: "str | PathLike[str] | nx.Graph | None" = None, **options: Any) -> Dataset:
        """As `read_dataset` or `from_networkx`, but with each column in the role that it had in training."""
        return self.source(path=path, **options).load()

    @torch.no_grad()
    def predict(self, data: Dataset, pairs: ArrayLike | None = None, *, top: int = 10) -> pd.DataFrame:
        """A row for each node or graph: its id, the prediction, and each class's probability.

        Of very many classes, the three likeliest are given. A graph that could not be read has a `reason` instead.

        A link model scores `pairs`, `[2, pairs]` indices into the data's nodes, or into the two sides of a
        bipartite graph. Without them it gives each node's, or each source's, `top` likeliest new links.
        """
        return self._predictions(data, self._embed(data), pairs, top)

    @torch.no_grad()
    def embeddings(self, data: Dataset) -> pd.DataFrame:
        """The last layer's vector for each node, or the readout for each graph."""
        return _embedding_table(data, self._embed(data))

    @torch.no_grad()
    def predict_with_embeddings(
        self, data: Dataset, pairs: ArrayLike | None = None, *, top: int = 10
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """What `predict` and `embeddings` give, for the cost of one."""
        vectors = self._embed(data)
        return self._predictions(data, vectors, pairs, top), _embedding_table(data, vectors)

    def _predictions(self, data: Dataset, vectors: torch.Tensor, pairs: ArrayLike | None, top: int) -> pd.DataFrame:
        def decode(outputs: torch.Tensor) -> dict[str, np.ndarray]:
            values = self.metadata.scalings.in_units(outputs)
            return OBJECTIVES[self.metadata.objective].columns(values, self.metadata.label_names)

        names = np.array(self.metadata.label_names, object)
        with memory_advice(data):
            if pairs is None and has_many_classes(self.metadata.objective, len(vectors), len(names)):
                classes, chances = likeliest_classes(self.network.classifier, vectors, 3)
                columns: dict[str, np.ndarray] = {}
                for rank, end in enumerate(("", "_2", "_3")):
                    columns |= {f"prediction{end}": names[classes[:, rank]], f"probability{end}": chances[:, rank]}
                return item_table(data, columns)
            return self._task.predict(self.network, data, vectors, decode, pairs, top)

    @torch.no_grad()
    def attention(self, data: Dataset) -> pd.DataFrame:
        """A row for each layer and edge, added self-loops included, with each head's weight."""
        if not find_architecture(self.metadata.model).traits.attention:
            raise InputError(f"{self.metadata.model} has no attention over edges; EGT, GT, GAT and GATv2 have")
        with memory_advice(data):
            edges, weights = self._loader(data).attention(self.network)
        source, target = edges if data.node_ids is None else data.node_ids[edges]
        ends = {"graph": data.item_ids[data.graph_of_node[edges[0]]]} if self._task.many_graphs else {}
        ends |= {"source": source, "target": target}
        if data.num_sources is not None:
            ends |= {"source_side": data.sides[edges[0]], "target_side": data.sides[edges[1]]}
        layers = [pd.DataFrame({**ends, "layer": i, **_numbered("head", x[..., 0])}) for i, x in enumerate(weights, 1)]
        return pd.concat(layers, ignore_index=True)

    def _loader(self, data: Dataset) -> Loader:
        metadata = self.metadata
        check_dataset(data)
        if find_task(data.task).many_graphs != self._task.many_graphs:
            raise InputError(f"this is a {metadata.task} model, but {data.name} is a {data.task} task")
        if bool(metadata.reading.get("bipartite")) != (data.num_sources is not None):
            raise InputError(f"the model and {data.name} must both be bipartite, or neither; see bipartite=")
        data = _directed_as_in_training(data, metadata)
        edge_features, reading = None, metadata.reading
        if metadata.edge_features:
            edge_features = _aligned(data.edge_features, metadata.edge_features, f"{data.name}'s edges", reading)
        features = _aligned(data.features, metadata.features, f"{data.name}'s nodes", reading)
        data = metadata.scalings.apply(replace(data, features=features, edge_features=edge_features))
        settings = self.network.settings.updated({"noise": 0, "sampled_evaluation": False})
        device = next(self.network.eval().parameters()).device
        return self._task.loader(data, find_architecture(metadata.model), settings, (metadata.seed, 0), device)

    def _embed(self, data: Dataset) -> torch.Tensor:
        with memory_advice(data):
            vectors = self._loader(data).embed(self.network, np.arange(len(data.item_ids)))
        if not vectors.isfinite().all():
            raise InputError(
                f"{data.name}: the model's output is not finite; its features lie far outside those of training"
            )
        return vectors


def load_model(folder: str | PathLike[str], *, device: str = "auto", activation: object = None) -> TrainedModel:
    """A model that `egt train` or `TrainedModel.save` wrote. No code in it is run. `device` is as for `train`.

    A model that was trained with your own `activation` needs that again: the function, the module or "file.py:name".
    """
    (metadata, weights), where = checkpoint.load(Path(folder)), str(Path(folder, "model.json"))
    try:
        Source.of(**metadata.reading)
    except InputError as error:
        raise InputError(f"{where}: reading: {error}") from None
    place = choose_device(device)
    announce(place, "auto")
    settings = settings_with(activation, metadata, where)
    edge_feats = len(metadata.edge_features.names) if metadata.edge_features else None
    if settings.directed_scores:  # two further features say which way an edge runs
        edge_feats = (edge_feats or 0) + 2
    if settings.layers > len(weights):
        raise InputError(f"{folder}: the weights do not fit the layers that model.json describes")

    def build() -> Model:
        shape = len(metadata.features.names) + len(metadata.scalings.ids or ()), len(metadata.label_names)
        return find_task(metadata.task).head(metadata.model, *shape, edge_feats=edge_feats, **dict(settings))

    # First without memory, so that memory follows the weights, and not the sizes that the JSON claims.
    with torch.device("meta"), warnings.catch_warnings(action="ignore"):
        try:
            build().load_state_dict(weights, assign=True)
        except (RuntimeError, InputError) as error:
            cause = str(error).splitlines()[-1].strip()[:200]
            raise InputError(f"{folder}: the weights do not fit the model that model.json describes: {cause}") from None
    with torch.random.fork_rng(devices=[]):
        network = build()
    network.load_state_dict(weights)
    return TrainedModel(metadata, network.to(place).eval())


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


def _embedding_table(data: Dataset, vectors: torch.Tensor) -> pd.DataFrame:
    sides = {} if data.num_sources is None else {"side": data.sides}
    return item_table(data, sides | _numbered("embedding", vectors))


def _numbered(name: str, columns: torch.Tensor) -> dict[str, np.ndarray]:
    return {f"{name}_{index}": x for index, x in enumerate(columns.cpu().numpy().T)}
