"""A trained model with its preprocessing: it predicts on graphs that it has not seen, in the user's own names."""

import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from egt_dgl.automl import checkpoint
from egt_dgl.automl.alignment import as_in_training
from egt_dgl.automl.explanations import explanations
from egt_dgl.automl.known_labels import recall
from egt_dgl.automl.metadata import ModelMetadata, Scores
from egt_dgl.automl.own_activation import settings_with
from egt_dgl.automl.prediction import Prediction
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.schema import Schema
from egt_dgl.datasets.sources import Source
from egt_dgl.errors import InputError
from egt_dgl.methods.method import Arrays
from egt_dgl.nn.models.architectures import find_architecture
from egt_dgl.nn.models.model import Model
from egt_dgl.tasks import find_task
from egt_dgl.tasks.task import item_table
from egt_dgl.training.devices import announce, choose_device
from egt_dgl.training.memory import memory_advice
from egt_dgl.utils.files import csv_text

if TYPE_CHECKING:
    import networkx as nx

KNOWN = "known labels"


def check_dataset(data: object) -> None:
    if not isinstance(data, Dataset):
        raise TypeError(
            "data must be a Dataset, from egt_dgl.datasets.read_dataset, from_arrays, from_dgl, from_networkx or "
            f"from_pyg, not {type(data).__name__}"
        )


class TrainedModel:
    """From `train` or `load_model`.

    `metadata.delivered` says what predicts. `network` is the torch module, which gives the embeddings and the attention
    even where a cheap method predicts, and `arrays` holds what those methods learned.
    After `train`, `split` is a table of the part that each item was in.
    """

    def __init__(
        self, metadata: ModelMetadata, network: Model, arrays: Mapping[str, Arrays], split: pd.DataFrame | None = None
    ) -> None:
        self.metadata, self.network, self.arrays, self.split = metadata, network, arrays, split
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
        """A row for each metric that suits the labels, with `validation`, `test`, and its `low` and `high`."""
        return pd.DataFrame(self.metadata.metrics, dtype=float).T

    @property
    def by_class(self) -> pd.DataFrame:
        """A row for each class or target, with its scores on the test part."""
        return pd.DataFrame(self.metadata.by_class)

    @property
    def tried(self) -> pd.DataFrame:
        """A row for each network and cheap method, with its scores, its time, and its weight in what is delivered."""
        return pd.DataFrame(self.metadata.tried)

    def save(
        self,
        folder: str | PathLike[str],
        *,
        overwrite: bool = False,
        with_split: bool = False,
        with_report: bool = False,
    ) -> Path | None:
        """`split` and the `report` are saved beside the model on request. The path of the first is returned."""
        beside = {"split": csv_text(self.split)} if with_split and self.split is not None else {}
        beside |= {"report": self.report()} if with_report else {}
        learned = {f"{group}/{key}": torch.tensor(x) for group, own in self.arrays.items() for key, x in own.items()}
        weights = self.network.state_dict() | learned
        return checkpoint.save(Path(folder), self.metadata, weights, overwrite, **beside).get("split")

    def report(self) -> str:
        """A self-contained HTML page: all that was tried, the curves, the errors, and how each column was read."""
        from egt_dgl.automl.page import page  # matplotlib is slow to import

        return page(self.metadata)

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
        with memory_advice(data):
            return self._run(data).table(pairs, top)

    @torch.no_grad()
    def embeddings(self, data: Dataset) -> pd.DataFrame:
        """The network's last layer's vector for each node, or its readout for each graph."""
        with memory_advice(data):
            return _embedding_table(data, self._run(data).vectors)

    @torch.no_grad()
    def predict_with_embeddings(
        self, data: Dataset, pairs: ArrayLike | None = None, *, top: int = 10
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """What `predict` and `embeddings` give, for the cost of one."""
        with memory_advice(data):
            run = self._run(data)
            return run.table(pairs, top), _embedding_table(data, run.vectors)

    @torch.no_grad()
    def explain(self, data: Dataset, ids: Sequence[object], *, top: int = 5) -> pd.DataFrame:
        """For each of these nodes, the `top` neighbours and the `top` columns that weigh most in its prediction.

        `effect` is how much lower the probability of the predicted class is without it; or of a first target, its
        probability or value.
        """
        if self._task.many_graphs or not self._task.has_labels:
            raise InputError(f"only a node's prediction can be explained, but this is a {self.metadata.task} model")
        with memory_advice(data):
            return explanations(self._run(data), ids, top)

    def known_labels(self, data: Dataset) -> int:
        """How many labels of its training the model uses as inputs on `data`. On another graph it uses none."""
        return len(self._run(data).known)

    @torch.no_grad()
    def attention(self, data: Dataset) -> pd.DataFrame:
        """A row for each layer and edge, added self-loops included, with each head's weight."""
        if not find_architecture(self.metadata.model).traits.attention:
            raise InputError(f"{self.metadata.model} has no attention over edges; EGT, GT, GAT and GATv2 have")
        with memory_advice(data):
            edges, weights = self._run(data).loader.attention(self.network)
        source, target = edges if data.node_ids is None else data.node_ids[edges]
        ends = {"graph": data.item_ids[data.graph_of_node[edges[0]]]} if self._task.many_graphs else {}
        ends |= {"source": source, "target": target}
        if data.num_sources is not None:
            ends |= {"source_side": data.sides[edges[0]], "target_side": data.sides[edges[1]]}
        layers = [pd.DataFrame({**ends, "layer": i, **_numbered("head", x[..., 0])}) for i, x in enumerate(weights, 1)]
        return pd.concat(layers, ignore_index=True)

    def _run(self, data: Dataset) -> Prediction:
        check_dataset(data)
        data, known = as_in_training(data, self.metadata), np.zeros(0, np.int64)
        if KNOWN in self.arrays:
            known, labels = recall(self.arrays[KNOWN], data)
            data.labels[known] = labels
        blend = self.metadata.blend if len(known) else self.metadata.blend_without_labels or self.metadata.blend
        return Prediction(self.metadata, self.network.eval(), self.arrays, blend, data, known)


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
    arrays: dict[str, Arrays] = {}
    for name in [name for name in weights if "/" in name]:
        group, key = name.split("/", 1)
        arrays.setdefault(group, {})[key] = weights.pop(name).numpy()
    edge_feats = len(metadata.edge_features.names) if metadata.edge_features else None
    if settings.directed_scores:  # two further features say which way an edge runs
        edge_feats = (edge_feats or 0) + 2
    if settings.layers > len(weights):
        raise InputError(f"{folder}: the weights do not fit the layers that model.json describes")

    def build() -> Model:
        shape = len(metadata.features.names) + len(metadata.scalings.ids or ()), len(metadata.label_names)
        options = {**metadata.scalings.model_arguments, **dict(settings)}
        return find_task(metadata.task).head(metadata.model, *shape, edge_feats=edge_feats, **options)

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
    return TrainedModel(metadata, network.to(place).eval(), arrays)


def _embedding_table(data: Dataset, vectors: torch.Tensor) -> pd.DataFrame:
    sides = {} if data.num_sources is None else {"side": data.sides}
    return item_table(data, sides | _numbered("embedding", vectors))


def _numbered(name: str, columns: torch.Tensor) -> dict[str, np.ndarray]:
    return {f"{name}_{index}": x for index, x in enumerate(columns.cpu().numpy().T)}
