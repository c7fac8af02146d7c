"""A predictor is a trained model with its preprocessing. It predicts on new graphs, in the user's own names."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from egt_dgl.automl import checkpoint
from egt_dgl.automl.alignment import as_in_training, model_source
from egt_dgl.automl.candidates import CANDIDATES
from egt_dgl.automl.candidates.base import Arrays, MaskedData
from egt_dgl.automl.candidates.network import Network
from egt_dgl.automl.ensemble import NETWORK
from egt_dgl.automl.explanations import explanations
from egt_dgl.automl.known_labels import item_hashes, known_labels
from egt_dgl.automl.link_prediction import LinkPrediction
from egt_dgl.automl.metadata import ModelMetadata, Scores
from egt_dgl.automl.network_tables import attention_table, embedding_table
from egt_dgl.automl.own_activation import settings_with
from egt_dgl.automl.prediction import Prediction
from egt_dgl.automl.scoring import score_labels, score_links
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.schema import Schema
from egt_dgl.datasets.sources import Source, check_reading
from egt_dgl.datasets.targets import canonical_id
from egt_dgl.errors import InputError
from egt_dgl.nn.models.model import Model
from egt_dgl.settings import Settings
from egt_dgl.tasks import find_task
from egt_dgl.tasks.known_links import for_prediction
from egt_dgl.tasks.new_nodes import with_new_nodes
from egt_dgl.training.devices import announce, choose_device
from egt_dgl.training.memory import memory_advice
from egt_dgl.utils.files import csv_text

if TYPE_CHECKING:
    import networkx as nx

KNOWN, SEEN, SHARED = "known labels", "seen", "shared"
"""These groups of a model's arrays hold its remembered labels, the `item_hashes` of the graphs or rows that it
learned from, and `MaskedData.shared`. The other groups are the candidates' states."""


def check_dataset(data: object) -> None:
    """Refuse anything but a `Dataset`, and say where to get one."""
    if not isinstance(data, Dataset):
        raise TypeError(
            "data must be a Dataset, from egt_dgl.datasets.read_dataset, from_arrays, from_dgl, from_networkx or "
            f"from_pyg, not {type(data).__name__}"
        )


class Predictor:
    """A predictor is the trained model that `train` and `load_model` return.

    Attributes:
        metadata: All that is saved in model.json. `metadata.delivered` says in words what predicts.
        network: The torch module, which gives the embeddings and the attention even where a baseline predicts. It is
            None if its training failed.
        arrays: What the other candidates learned, and the labels that a node model remembers.
        split: After `train`, a table that says which split each item was in.
    """

    def __init__(
        self,
        metadata: ModelMetadata,
        network: Model | None,
        arrays: Mapping[str, Arrays],
        split: pd.DataFrame | None = None,
    ) -> None:
        self.metadata, self.network, self.arrays, self.split = metadata, network, arrays, split
        self._task = find_task(metadata.task)

    @property
    def scores(self) -> Scores:
        """Return the `validation` and `test` scores and a `trivial` predictor's test score, in `metadata.metric`.

        The baselines' test scores are `no_graph`, or for links `popularity` and `common_neighbours`, and those on
        validation `no_graph_validation` and so on. A node model that reads its neighbours' labels also has
        `test_without_labels`, for nodes with no label nearby, and `test_with_all_labels`, for the blank nodes of a
        refitted model, which see the held-out labels too. After a cross-validation, each score also has its mean
        and deviation over the folds: `test_mean`, `test_std`. Where the test split has new users, or repeats graphs of
        another split, `test_known` and `test_new` score the two groups apart. A score that is undefined is None.
        """
        return self.metadata.scores

    @property
    def schema(self) -> Schema | None:
        """Return the schema by which the tables of training were read."""
        return self.metadata.data_schema

    @property
    def metrics(self) -> pd.DataFrame:
        """Return a row for each metric that suits the labels: `validation`, `test`, and its `low` and `high`."""
        return pd.DataFrame(self.metadata.metrics, dtype=float).T

    @property
    def by_class(self) -> pd.DataFrame:
        """Return a row for each class or target, with its scores on the test split."""
        return pd.DataFrame(self.metadata.by_class)

    @property
    def tried(self) -> pd.DataFrame:
        """Return a row for each candidate, with its scores, its time and its weight in the ensemble."""
        return pd.DataFrame(self.metadata.tried)

    def save(
        self,
        folder: str | PathLike[str],
        *,
        overwrite: bool = False,
        with_split: bool = False,
        with_report: bool = False,
    ) -> Path | None:
        """Save the model to a folder, from which `load_model` reads it. Nothing is pickled.

        Args:
            folder: Is created if it does not exist.
            overwrite: Replace a model that is already there.
            with_split: Save `split` beside the model, as CSV.
            with_report: Save the `report` beside the model.

        Returns:
            The path of the split, if it was saved.
        """
        beside = {"split": csv_text(self.split)} if with_split and self.split is not None else {}
        beside |= {"report": self.report()} if with_report else {}
        weights = {f"{group}/{key}": torch.tensor(x) for group, own in self.arrays.items() for key, x in own.items()}
        weights |= self.network.state_dict() if self.network else {}
        return checkpoint.save(Path(folder), self.metadata, weights, overwrite, **beside).get("split")

    def report(self) -> str:
        """Return a self-contained HTML page: all that was tried, the curves, the errors, and how the data was read."""
        from egt_dgl.automl.report.page import page  # matplotlib is slow to import

        return page(self.metadata)

    def source(self, **options: Any) -> Source:
        """Describe new files, by the options of `read_dataset`, to be read as those of the training were."""
        return model_source(self.metadata.reading, options)

    def read(self, path: "str | PathLike[str] | nx.Graph | None" = None, **options: Any) -> Dataset:
        """Read data as `read_dataset` or `from_networkx` do, with each column in the role that it had in training."""
        return self.source(path=path, **options).load()

    @torch.no_grad()
    def predict(
        self,
        data: Dataset,
        pairs: ArrayLike | None = None,
        *,
        top: int = 10,
        ids: Sequence[object] | None = None,
        remembered_labels: bool | None = None,
    ) -> pd.DataFrame:
        """Predict for the nodes, graphs or links of `data`.

        A node model takes labels as inputs: those in `data`, and those of its training, by id. Each node's
        probabilities and interval suit the labels within its own reach, and its own label is never among them.

        Args:
            data: What `read` returned, or any `Dataset` with the features of training.
            pairs: For a link model, the `[2, pairs]` indices to score, into the data's nodes or into the two sides of
                a bipartite graph. A third row may number the relations, in the order of the setting `relations`.
            top: For a link model without `pairs`, the number of links to suggest for each source and relation.
            ids: The only nodes, graphs or sources to predict for. Nodes then cost what their neighbourhoods do.
                A source that `data` lacks is taken for a new one, with a warning.
            remembered_labels: Whether the nodes' ids mean what they meant in training. By default they do, unless
                the nodes have nothing in common with those, in which case a warning says so.

        Returns:
            A row for each node or graph, with its id, the prediction, and each class's probability or a 90% interval.
            Of very many classes, the three likeliest are given. A graph that could not be read has a `reason`
            instead. For links, a row for each pair.
        """
        check_dataset(data)
        with memory_advice(data):
            data = with_new_nodes(data, [ids] if isinstance(ids, str) else ids) if ids is not None else data
            prediction = self.prediction(data, remembered_labels, is_local=ids is not None)
            return prediction.table(None if ids is None else find_items(data, ids), pairs, top)

    @torch.no_grad()
    def evaluate(
        self,
        data: Dataset,
        pairs: ArrayLike | None = None,
        *,
        ids: Sequence[object] | None = None,
        remembered_labels: bool | None = None,
    ) -> pd.DataFrame:
        """Score the model on labels that it has not learned from, such as next month's.

        It predicts as `predict` would for `data` without its labels, so those are no inputs.

        Args:
            data: Labelled data, from `read`. The items whose labels the model learned from are left out. For a link
                model, this is the graph as it was before the new links.
            pairs: For a link model, the new links, as for `predict`. Each is ranked among all targets.
            ids: The only nodes or graphs to score, whether or not the model learned from them.
            remembered_labels: As for `predict`.

        Returns:
            A row for each metric, with its `score`, the `low` and `high` ends of its 95% interval, the test score
            that the training `reported`, and the number of `items` that were scored.
        """
        check_dataset(data)
        if self._task.predicts_links != (pairs is not None):
            raise InputError("a link model, and no other, is scored on new links: pass those as --pairs (pairs=)")
        blank = data.with_labels(np.full_like(data.labels, -1 if data.objective == "classes" else np.nan))
        with memory_advice(data):
            prediction = self.prediction(blank, remembered_labels)
            if isinstance(prediction, LinkPrediction):
                return score_links(prediction, np.asarray(pairs))
            seen = prediction.data.known
            if SEEN in self.arrays:
                seen = np.flatnonzero(np.isin(item_hashes(prediction.data.unscaled), self.arrays[SEEN]["ids"]))
            items = np.setdiff1d(np.arange(len(data.labels)), seen) if ids is None else np.unique(find_items(data, ids))
            return score_labels(prediction, data, items)

    @torch.no_grad()
    def embeddings(self, data: Dataset) -> pd.DataFrame:
        """Return the vector of the network's last layer for each node, or its readout for each graph."""
        return embedding_table(self.prediction(data))

    @torch.no_grad()
    def explain(self, data: Dataset, ids: Sequence[object], *, top: int = 5) -> pd.DataFrame:
        """Find for each of the nodes `ids` the `top` neighbours and columns that weigh most in its prediction.

        Returns:
            A row for each neighbour and column. Its `effect` is how much lower the probability of the predicted class
            is without it, or else the first target's probability or value.
        """
        return explanations(self.prediction(data), find_items(data, ids), top)

    @torch.no_grad()
    def attention(self, data: Dataset) -> pd.DataFrame:
        """Return a row for each layer and edge, added self-loops included, with each head's weight."""
        return attention_table(self.prediction(data))

    def prediction(self, data: Dataset, remembered_labels: bool | None = None, is_local: bool = False) -> Prediction:
        """Bring `data` into the form of training and gather its known labels, which every method here starts with."""
        check_dataset(data)
        metadata, data, network = self.metadata, as_in_training(data, self.metadata), None
        data = replace(data, reading={**data.reading, "rdkit_counts": metadata.rdkit_counts})
        data = for_prediction(data, metadata.plain_settings) if self._task.predicts_links else data
        fields = {"scalings": metadata.scalings, "shared": self.arrays.get(SHARED, {}), "seed": metadata.seed}
        fields |= {"directed": metadata.plain_settings.directed_scores, "is_local": is_local and KNOWN in self.arrays}
        masked = MaskedData.of(data, np.zeros(0, np.int64), **fields)
        if KNOWN in self.arrays:
            masked = masked.with_labels(*known_labels(self.arrays[KNOWN], data, remembered_labels))
        if self.network:
            uses_labels = self.network.settings.label_inputs
            network = Network(
                model=metadata.model, module=self.network, scalings=metadata.scalings, uses_labels=uses_labels
            )
        return (LinkPrediction if self._task.predicts_links else Prediction)(metadata, network, self.arrays, masked)


def find_items(data: Dataset, ids: Sequence[object]) -> np.ndarray:
    """Return the indices of the nodes, graphs or link sources with these ids, in their order."""
    wanted = pd.Index([canonical_id(str(x)) for x in ([ids] if isinstance(ids, str) else ids)], dtype=object)
    own = data.item_ids[data.sources] if data.links else data.item_ids
    names = pd.Index([canonical_id(str(x)) for x in own], dtype=object)
    if len(absent := wanted.difference(names, sort=False)) or not len(wanted):
        raise InputError(f"{data.name} has no id {absent[0]!r}" if len(absent) else "ids must name at least one id")
    return names.get_indexer_for(wanted) + (data.sources.start if data.links else 0)


def load_model(folder: str | PathLike[str], *, device: str = "auto", activation: object = None) -> Predictor:
    """Load a model that `egt train` or `Predictor.save` wrote. No code in it is run.

    Args:
        folder: The folder that holds model.json.
        device: Where the network runs, as for `train`.
        activation: The function, the module or "file.py:name" again, if the model was trained with your own.
    """
    (metadata, weights), where = checkpoint.load(Path(folder)), str(Path(folder, "model.json"))
    try:
        check_reading(metadata.reading)
    except InputError as error:
        raise InputError(f"{where}: reading: {error}") from None
    names = {x.name for x in CANDIDATES[find_task(metadata.task).unit]} | ({NETWORK} if metadata.epoch else set())
    if unknown := metadata.members.keys() - names:
        raise InputError(f"{where}: its ensemble has the unknown member {min(unknown)!r}")
    place = choose_device(device)
    announce(place, "auto")
    settings = settings_with(activation, metadata, where)
    arrays: dict[str, Arrays] = {}
    for name in [name for name in weights if "/" in name]:
        group, key = name.rsplit("/", 1)
        arrays.setdefault(group, {})[key] = weights.pop(name).numpy()
    network = _network(folder, metadata, settings, weights).to(place).eval() if metadata.epoch else None
    return Predictor(metadata, network, arrays)


def _network(folder: object, metadata: ModelMetadata, settings: Settings, weights: dict[str, torch.Tensor]) -> Model:
    edge_feats = len(metadata.edge_features.names) if metadata.edge_features else None
    if settings.directed_scores:  # two further features say which way an edge runs
        edge_feats = (edge_feats or 0) + 2
    if settings.layers > len(weights):
        raise InputError(f"{folder}: the weights do not fit the layers that model.json describes")

    def build() -> Model:
        shape = len(metadata.features.names) + metadata.scalings.added_columns, len(metadata.label_names)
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
    return network
