"""Generated graphs of the sizes of real ones, so that the GPU benchmarks need no files."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.features import Features

CLASSES = 8


def symmetric_edges(nodes: int, count: int, crowding: float) -> Tensor:
    """In order of destination. The larger `crowding`, the more edges meet at the first nodes."""
    half = (torch.rand(2, count // 2) ** torch.tensor([[1], [crowding]]) * nodes).long().clamp(max=nodes - 1)
    edges = torch.cat([half, half.flip(0)], 1)
    return edges[:, edges[1].argsort(stable=True)]


def node_set(name: str, nodes: int, edges: int, features: int, density: float) -> Dataset:
    rng = np.random.default_rng(0)
    values = sparse.csr_matrix(rng.random((nodes, features), np.float32) < density, dtype=np.float32)
    return _dataset(name, symmetric_edges(nodes, edges, 2).numpy(), values, rng.integers(CLASSES, size=nodes))


def graph_set(name: str, graphs: int, size: int, kinds: int) -> Dataset:
    """Rings of about `size` nodes, each node of one of some `kinds`."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(size // 2, 3 * size // 2, graphs)
    first, length = np.repeat(sizes.cumsum() - sizes, sizes), np.repeat(sizes, sizes)
    node = np.arange(sizes.sum())
    neighbours = first[:, None] + (node - first + [[-1], [1]]).T % length[:, None]
    edges = np.stack([neighbours.ravel(), node.repeat(2)])
    values = np.eye(kinds, dtype=np.float32)[rng.integers(kinds, size=len(node))]
    return _dataset(name, edges, values, rng.integers(CLASSES, size=graphs), node_ptr=np.r_[0, sizes.cumsum()])


def _dataset(name: str, edges: np.ndarray, values: Any, labels: np.ndarray, node_ptr: Any = None) -> Dataset:
    data = Dataset.unlabelled(name, edges, Features.stored(values), node_ptr)
    return data.with_labels(labels, [str(label) for label in range(CLASSES)])
