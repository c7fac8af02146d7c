"""A loader turns a data set into a model's inputs, batch by batch.

A loader moves the data to the device once, and cuts its batches there. The host shuffles the items and knows
the sizes, so it has nothing to wait for.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.descriptors import degree_profile
from egt_dgl.datasets.edges import add_edges, add_noise, without_loops
from egt_dgl.datasets.encodings import laplacian_encoding, random_walk_encoding
from egt_dgl.datasets.features import Matrix, dense
from egt_dgl.nn.fused.sparse_linear import SparseRows
from egt_dgl.nn.models.architectures import Architecture
from egt_dgl.nn.models.embedding import NARROW, NodeFeatures, Nodes, for_cpu, for_gpu
from egt_dgl.nn.models.inputs import Inputs
from egt_dgl.nn.models.model import Model
from egt_dgl.nn.models.pooling import BatchIndex
from egt_dgl.nn.parts import EdgeFeatures
from egt_dgl.settings import Settings
from egt_dgl.tasks.draws import Draws

# Separate random streams, so that every model meets the same noise, samples and order.
NOISE, ORDER, SIGNS, EVALUATION, SAMPLES = range(5)

Built = TypeVar("Built")


class Batch(NamedTuple):
    """A batch holds the inputs and labels of one training step."""

    inputs: Inputs
    labels: Tensor
    scored: Tensor | None = None  # the outputs that `labels` belong to; by default all


class Kept(Generic[Built]):
    """The cache keeps what was built for each array of items. It drops nothing, as a CUDA graph may still read that."""

    def __init__(self) -> None:
        self._built: dict[int, tuple[np.ndarray, Built]] = {}

    def get(self, items: np.ndarray, build: Callable[[np.ndarray], Built]) -> Built:
        """Return `build(items)`, which is computed once for each array object."""
        if id(items) not in self._built:
            self._built[id(items)] = items, build(items)
        return self._built[id(items)][1]


def node_features(values: Matrix, device: torch.device) -> NodeFeatures:
    """Move a feature matrix to the device, in the form that is fastest there."""
    return for_cpu(values) if device.type == "cpu" else for_gpu(values, device)


@dataclass(eq=False)
class Loader:
    """A loader holds the data on the device, with noise added and features normalised if the settings say so."""

    data: Dataset
    architecture: Architecture
    settings: Settings
    seed: tuple[int, ...]
    device: torch.device
    pairs: np.ndarray = field(default_factory=lambda: np.zeros((2, 0), np.int64))  # where the items are pairs
    known_labels: np.ndarray | None = None  # under `label_inputs`, a `label_matrix`

    def __post_init__(self) -> None:
        self.labels = self.tensor(self.data.labels)
        self.order = self.stream(ORDER)
        self.draws = {
            "signs": Draws(self.stream(SIGNS), self.device),
            "samples": Draws(self.stream(SAMPLES), self.device),
        }
        """The streams of draws and `order` are all the random state that an epoch moves on."""
        self.load_graph()

    def load_graph(self) -> None:
        """Move the graph's homogeneous view to the device. A loader that reads the types apart overrides this."""
        data, architecture, settings, device = self.data, self.architecture, self.settings, self.device
        data = without_loops(data if architecture.traits.edge_feat else data.with_edges(data.edges))
        if settings.noise:
            data = add_noise(data, settings.noise, self.stream(NOISE))
        self.data = data
        values, offset = data.features.values, data.features.offset
        if settings.normalise_features:
            from sklearn.preprocessing import normalize  # takes a second, and is seldom needed

            values, offset = normalize(data.features.without_offset().values, "l1"), None
        self.features = node_features(values, device)
        self.graph_features = data.graph.graph_features if settings.fingerprints else None
        self.fingerprints = Nodes(node_features(self.graph_features.values, device)) if self.graph_features else None
        self._offset = None if offset is None else self.tensor(offset)
        self._eigenvectors, encodings = settings.eigenvectors if architecture.positions else 0, []
        if self._eigenvectors:
            encodings.append(laplacian_encoding(data.edges, data.sizes, self._eigenvectors))
        if settings.random_walks:
            encodings.append(random_walk_encoding(data.edges, data.sizes, settings.random_walks))
        self.positions = self.tensor(np.hstack(encodings)) if encodings else None
        extra = [degree_profile(data.edges, data.num_nodes) / 2 - 1] if settings.degree_profile else []
        extra += [] if self.known_labels is None else [self.known_labels]
        self.extra = self.tensor(np.hstack(extra)) if extra else None

    def stream(self, purpose: int) -> np.random.Generator:
        """Return the random generator for one purpose, such as `ORDER`."""
        return np.random.default_rng([*self.seed, purpose])

    def tensor(self, array: np.ndarray) -> Tensor:
        """Move an array to the device. Unlike `upload` this waits for the device, so it suits what is moved once."""
        stays = array.dtype == np.float64 and self.device.type == "mps"  # which has no float64
        return torch.from_numpy(array).to("cpu" if stays else self.device)

    def labels_of(self, items: Tensor) -> Tensor:
        """Return the labels of items whose indices are on the device."""
        return self.labels.index_select(0, items.to(self.labels.device))

    def precision(self, allow_mixed: bool = True) -> AbstractContextManager[None]:
        """Return the context in which the model computes in the precision of the settings."""
        mixed = allow_mixed and self.settings.precision == "bf16"
        if self.device.type == "mps" and not mixed and torch.__version__ < "2.5":  # which has no autocast there
            return nullcontext()
        # The cache of cast weights would outlive a step inside a caller's own autocast, and cannot be captured.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False)

    @property
    def nodes(self) -> Nodes:
        """Return all inputs that have a row for each node."""
        return Nodes(self.features, self.positions, self._offset, self.extra)

    @property
    def sparse_edge_features(self) -> bool:
        """Say whether the edge features stay sparse on the device."""
        features = self.data.edge_features
        return features is not None and sparse.issparse(features.values) and features.width > NARROW

    def message_edges(self) -> tuple[np.ndarray, EdgeFeatures | None]:
        """Return the edges with their self-loops, and their features."""
        data = self.data
        if self.settings.self_loops:
            data = add_edges(data, np.tile(np.arange(data.num_nodes), (2, 1)))
        features = data.edge_features
        if features is None:
            return data.edges, None
        if not self.sparse_edge_features:
            return data.edges, self.tensor(dense(features.without_offset().values))
        if features.offset is None:
            return data.edges, SparseRows.from_scipy(features.values).to(self.device)
        marked = sparse.hstack([features.values, sparse.csr_matrix(features.rows_with_offset()[:, None])])
        rows = replace(SparseRows.from_scipy(marked), columns=features.width, offset=torch.from_numpy(features.offset))
        return data.edges, rows.to(self.device)

    def adjacency(self, edges: np.ndarray, num_nodes: int) -> Adjacency:
        """Check the edges and move them to the device."""
        if edges.size and not 0 <= edges.min() <= edges.max() < num_nodes:
            raise ValueError(f"{self.data.name}: its edges must join node ids from 0 to {num_nodes - 1}")
        src, dst = (self.tensor(np.ascontiguousarray(end, np.int64)) for end in edges)
        longest_row = max(int(np.bincount(end).max(initial=0)) for end in edges)
        return Adjacency(src, dst, num_nodes, num_nodes, longest_row=longest_row)

    def on_graph(self, graph: Adjacency, nodes: Nodes, edge_feat: EdgeFeatures | None) -> Inputs:
        """Return inputs in which every layer works on the same graph."""
        depth = self.settings.layers
        return Inputs([graph] * depth, nodes, None if edge_feat is None else [edge_feat] * depth)

    def batch(self, inputs: Inputs, labels: Tensor) -> Batch:
        """Make a batch. An eigenvector's sign is arbitrary, so GT gets random signs; NAGphormer's tokens are fixed."""
        positions = inputs.nodes.positions
        if positions is None or not self._eigenvectors or not self.architecture.layer:
            return Batch(inputs, labels)
        signs = 2 * self.draws["signs"].below(torch.full((self._eigenvectors,), 2, device=self.device)) - 1
        signs = torch.nn.functional.pad(signs, (0, self.settings.random_walks), value=1)
        return Batch(replace(inputs, nodes=replace(inputs.nodes, positions=positions * signs)), labels)

    def fits_one_batch(self, items: np.ndarray) -> bool:
        """Tell whether one batch holds all the items."""
        return not self.settings.batch_size or len(items) <= self.settings.batch_size

    def in_batches(self, items: np.ndarray) -> list[np.ndarray]:
        """Cut the items into batches, in their order."""
        size = self.settings.batch_size or len(items)
        return [items[start : start + size] for start in range(0, len(items), size)]

    def training(self, items: np.ndarray) -> Iterator[Batch]:
        """Yield the batches of one epoch over `items`. Several batches come in a new order each time."""
        raise NotImplementedError

    def embed(self, model: Model, items: np.ndarray) -> Tensor:
        """Return what the classifier reads for each of `items`. The same weights always give the same result."""
        raise NotImplementedError

    def embed_all(self, model: Model, known: np.ndarray) -> Tensor:
        """Embed every item. The `known` ones, whose labels are inputs, do not see their own."""
        return self.embed(model, np.arange(len(self.data.item_ids)))

    def outputs(self, model: Model, items: np.ndarray) -> Tensor:
        """Return the model's `[items, outputs]` logits or standardised values."""
        return model.classifier(self.embed(model, items))

    def training_repeats(self, items: np.ndarray) -> bool:
        """Tell whether each epoch after the first asks the same of the device, so that a CUDA graph can replay it."""
        return False

    def evaluation_repeats(self) -> bool:
        """Tell whether a CUDA graph can replay `embed`."""
        return not self.sparse_edge_features

    def attention(self, model: Model) -> tuple[np.ndarray, list[Tensor]]:
        """Return the edges with their self-loops, and each layer's `[edges, heads, 1]` attention weights."""
        edges, edge_feat = self.message_edges()
        inputs = self.on_graph(self.adjacency(edges, self.data.num_nodes), self.nodes, edge_feat)
        if self.data.graph.collection:
            batch_index = BatchIndex(self.tensor(self.data.sizes), self.tensor(self.data.graph_of_node))
            inputs = replace(inputs, batch_index=batch_index)
        weights: list[Tensor] = []
        model.encoder(inputs, weights)
        return edges, weights
