"""A trained model with its preprocessing: it predicts on graphs that it has not seen, in the user's own names."""

import re
import warnings
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch
from scipy import sparse, special

from egt_dgl.datasets.dataset import Dataset, Features, by_density
from egt_dgl.datasets.options import OF_EDGES
from egt_dgl.datasets.sources import Source
from egt_dgl.datasets.tables.opening import WITH_NODES, suffix_of
from egt_dgl.errors import InputError, warn
from egt_dgl.nn.models.architectures import find_architecture
from egt_dgl.nn.models.model import MODEL_FOR_TASK, LinkModel, Model
from egt_dgl.settings import Settings
from egt_dgl.training import checkpoint
from egt_dgl.training.devices import parse_device
from egt_dgl.training.feeds import Loader
from egt_dgl.training.link_feed import pair_scores
from egt_dgl.training.metadata import Columns, ModelMetadata
from egt_dgl.training.problem import make_feed
from egt_dgl.training.suggestions import suggest_links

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

    def __init__(self, card: ModelMetadata, network: Model, split: pd.DataFrame | None = None) -> None:
        self.card, self.network, self.split = card, network, split

    @property
    def scores(self) -> dict[str, float | None]:
        """`validation` and `test`, and a `trivial` predictor's test score, in the metric `card.metric`.

        The baselines' test scores are `no_graph`, or for links `popularity` and `common_neighbours`, and those on
        validation `no_graph_validation` and so on. After a cross-validation, each score also has its mean and
        deviation over the folds: `test_mean`, `test_std`.
        """
        return self.card.scores

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each metric that suits the labels, with the columns `validation` and `test`."""
        return pd.DataFrame(self.card.metrics, dtype=float).T

    @property
    def by_class(self) -> pd.DataFrame:
        """A row for each class or target, with its scores on the test part."""
        return pd.DataFrame(self.card.by_class)

    @property
    def tried(self) -> pd.DataFrame:
        """After `auto`, a row for each model and recipe, with its validation score."""
        return pd.DataFrame(self.card.tried)

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False, with_split: bool = False) -> Path | None:
        """With `with_split`, `split` is saved beside the model, and its path is returned."""
        split = self.split if with_split else None
        return checkpoint.save(Path(folder), self.card, self.network.state_dict(), overwrite, split)

    def source(self, **options: Any) -> Source:
        source = Source.of_model(self.card.reading, self.card.reading_rules, options)
        if not source.has_tables:
            return source
        edges = source.path or source.edges
        lists_nodes = isinstance(edges, nx.Graph) or (isinstance(edges, Path) and suffix_of(edges) in WITH_NODES)
        needs_nodes = any(not name.startswith(OF_EDGES) for name in source.numeric + source.categorical)
        if needs_nodes and source.nodes is None and not lists_nodes:
            raise InputError("the model was trained on features from --nodes; give that table too")
        if source.feature_columns and source.features is None:
            raise InputError("the model was trained on features from --features; give that table too")
        return source

    def read(self, path: str | PathLike[str] | nx.Graph | None = None, **options: Any) -> Dataset:
        """As `read_dataset` or `from_networkx`, but with each column in the role that it had in training."""
        return self.source(path=path, **options).load(lenient=True)

    @torch.no_grad()
    def predict(self, data: Dataset, pairs: Any = None, *, top: int = 10) -> pd.DataFrame:
        """A row for each node or graph: its id, the prediction, and each class's probability.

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
        self, data: Dataset, pairs: Any = None, *, top: int = 10
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """What `predict` and `embeddings` give, for the cost of one."""
        vectors = self._embed(data)
        return self._predictions(data, vectors, pairs, top), _embedding_table(data, vectors)

    def _predictions(self, data: Dataset, vectors: torch.Tensor, pairs: Any, top: int) -> pd.DataFrame:
        if self.card.task == "link":
            return self._predict_links(data, vectors, pairs, top)
        if pairs is not None:
            raise InputError(f"pairs are for link models, but this is a {self.card.task} model")
        outputs = self.card.scalings.in_units(self.network.classifier(vectors))
        names = self.card.label_names
        if self.card.objective == "classes":
            columns = {"prediction": np.array(names, object)[outputs.argmax(1)]}
            columns |= {f"probability_{name}": x for name, x in zip(names, special.softmax(outputs, 1).T, strict=True)}
        else:
            kind, values = (
                ("probability", special.expit(outputs)) if self.card.objective == "binary" else ("prediction", outputs)
            )
            columns = {f"{kind}_{name}" if len(names) > 1 else kind: x for name, x in zip(names, values.T, strict=True)}
        return _by_item(data, columns)

    @torch.no_grad()
    def attention(self, data: Dataset) -> pd.DataFrame:
        """A row for each layer and edge, added self-loops included, with each head's weight."""
        if not find_architecture(self.card.model).traits.attention:
            raise InputError(f"{self.card.model} has no attention over edges; EGT, GT, GAT and GATv2 have")
        edges, weights = self._feed(data).attention(self.network)
        ends = {"graph": _ids(data, "graph")[data.graph_of_node[edges[0]]]} if data.task == "graph" else {}
        ends |= {"source": _ids(data, "node")[edges[0]], "target": _ids(data, "node")[edges[1]]}
        if data.num_sources is not None:
            ends |= {"source_side": data.sides[edges[0]], "target_side": data.sides[edges[1]]}
        layers = [
            pd.DataFrame(
                {
                    **ends,
                    "layer": index,
                    **{f"head_{i}": x for i, x in enumerate(layer[..., 0].cpu().numpy().T)},
                }
            )
            for index, layer in enumerate(weights, 1)
        ]
        return pd.concat(layers, ignore_index=True)

    def _feed(self, data: Dataset) -> Loader:
        card = self.card
        check_dataset(data)
        if (data.task == "graph") != (card.task == "graph"):
            raise InputError(f"this is a {card.task} model, but {data.name} is a {data.task} task")
        if bool(card.reading.get("bipartite")) != (data.num_sources is not None):
            raise InputError(f"the model and {data.name} must both be bipartite, or neither; see bipartite=")
        if card.reading.get("directed") is False and data.reading.get("directed") and not data.is_symmetric:
            warn(f"{data.name} has edges that run one way, but the model was trained with all running both ways")
        if card.reading.get("directed") and data.reading.get("directed") is False and card.task != "graph":
            warn(f"{data.name} was made undirected, but the model was trained on edges as listed; pass directed=True")
        edge_features, merged = None, card.reading_rules > 1
        if card.edge_features:
            edge_features = _aligned(data.edge_features, card.edge_features, f"{data.name}'s edges", merged)
        features = _aligned(data.features, card.features, f"{data.name}'s nodes", merged)
        data = card.scalings.apply(replace(data, features=features, edge_features=edge_features))
        settings = self.network.settings.updated({"noise": 0, "sampled_evaluation": False})
        device = next(self.network.eval().parameters()).device
        return make_feed(data, None, find_architecture(card.model), settings, (card.seed, 0), device)

    def _embed(self, data: Dataset) -> torch.Tensor:
        vectors = self._feed(data).embed(self.network, np.arange(len(data.item_ids)))
        if not vectors.isfinite().all():
            raise InputError(
                f"{data.name}: the model's output is not finite; its features lie far outside those of training"
            )
        return vectors

    def _predict_links(self, data: Dataset, nodes: torch.Tensor, pairs: Any, top: int) -> pd.DataFrame:
        def score(pairs: np.ndarray) -> np.ndarray:
            assert isinstance(self.network, LinkModel)
            return pair_scores(self.network, nodes, torch.from_numpy(pairs).to(nodes.device))[:, 0].cpu().numpy()

        if pairs is None:
            if top < 1:
                raise InputError(f"top must be 1 or more, not {top}")
            pairs, scores = suggest_links(data, self.network.settings.directed_scores, score, top)
        else:
            pairs = _checked_pairs(np.asarray(pairs), data)
            scores = score(pairs)
        source, target = data.item_ids[pairs]
        return pd.DataFrame({"source": source, "target": target, "probability": special.expit(scores)})


def _checked_pairs(pairs: np.ndarray, data: Dataset) -> np.ndarray:
    """As indices among all nodes."""
    first_target = data.num_sources or 0
    counts = np.array([[data.num_sources or data.num_nodes], [data.num_nodes - first_target]])
    if pairs.ndim != 2 or len(pairs) != 2 or pairs.dtype.kind not in "iu" or ((pairs < 0) | (pairs >= counts)).any():
        of_targets = f" for the sources, and to {counts[1, 0] - 1} for the targets" if first_target else ""
        raise InputError(f"pairs must be [2, pairs] node indices from 0 to {counts[0, 0] - 1}{of_targets}")
    return pairs.astype(np.int64) + np.array([[0], [first_target]])


def load_model(folder: str | PathLike[str], *, device: str = "cpu") -> TrainedModel:
    """A model that `egt train` or `TrainedModel.save` wrote. No code in it is run."""
    card, weights = checkpoint.load(Path(folder))
    place = parse_device(device)
    settings = Settings().updated(card.settings, str(folder))
    edge_feats = len(card.edge_features.names) if card.edge_features else None
    if settings.directed_scores:  # two further features say which way an edge runs
        edge_feats = (edge_feats or 0) + 2
    if settings.layers > len(weights):
        raise InputError(f"{folder}: the weights do not fit the layers that model.json describes")

    def build() -> Model:
        shape = len(card.features.names) + len(card.scalings.ids or ()), len(card.label_names)
        return MODEL_FOR_TASK[card.task](card.model, *shape, edge_feats=edge_feats, **card.settings)

    # First without memory, so that memory follows the weights, and not the sizes that the JSON claims.
    with torch.device("meta"), warnings.catch_warnings(action="ignore"):
        try:
            build().load_state_dict(weights, assign=True)
        except RuntimeError:
            raise InputError(f"{folder}: the weights do not fit the model that model.json describes") from None
    with torch.random.fork_rng(devices=[]):
        network = build()
    network.load_state_dict(weights)
    return TrainedModel(card, network.to(place).eval())


def _aligned(features: Features | None, trained: Columns, owner: str, merged: bool) -> Features:
    """The columns of training, by name. A category or long-form feature that is absent here is zero.

    With `merged`, the categories 1 and 1.0 are the same.
    """
    if features is not None and not features.values.shape[0]:  # such as the bonds of single atoms
        return Features(np.zeros((0, len(trained.names)), np.float32), trained.names, trained.numeric)
    names = pd.Index(list(features.names) if features else [])
    place = pd.Index(trained.names).get_indexer(names)
    if merged and (place < 0).any():
        by_short_name = {_POINT_ZERO.sub(r"\1", name): index for index, name in enumerate(trained.names)}
        place[place < 0] = [by_short_name.get(_POINT_ZERO.sub(r"\1", name), -1) for name in names[place < 0]]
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


def _ids(data: Dataset, kind: str) -> np.ndarray:
    ids, count = (data.graph_ids, len(data.sizes)) if kind == "graph" else (data.node_ids, data.num_nodes)
    return np.arange(count) if ids is None else ids


def _embedding_table(data: Dataset, vectors: torch.Tensor) -> pd.DataFrame:
    sides = {} if data.num_sources is None else {"side": data.sides}
    return _by_item(data, sides | {f"embedding_{i}": x for i, x in enumerate(vectors.cpu().numpy().T)})


def _by_item(data: Dataset, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """In the order of the user's file. A graph that was skipped keeps its row, with its id alone."""
    table = pd.DataFrame({"id": data.item_ids, **columns}).iloc[data.in_file_order].reset_index(drop=True)
    if not data.skipped:
        return table
    table.index = pd.Index(np.setdiff1d(np.arange(len(table) + len(data.skipped)), list(data.skipped)))
    return pd.concat([table, pd.DataFrame({"id": pd.Series(data.skipped)})]).sort_index()
