"""NumPy archives: the gnn-benchmark layout, and GraphSAINT's folders (Flickr). Neither needs pickle."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset, Features, class_labels
from egt_dgl.datasets.formats.checks import check_finite, reading
from egt_dgl.datasets.formats.columns import MAX_FEATURES
from egt_dgl.errors import InputError


def read_npz(path: Path) -> Dataset:
    with reading(path), path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        adjacency = _csr(archive, "adj_")
        if "attr_data" in archive:
            features = _csr(archive, "attr_")
        else:
            features = archive["attr_matrix"] if "attr_matrix" in archive else None  # noqa: SIM401
        labels = archive["labels"] if "labels" in archive else None  # noqa: SIM401
        return node_dataset(path, path.stem, adjacency, features, labels)


def read_graphsaint(folder: Path) -> Dataset:
    path = folder / "adj_full.npz"
    with reading(path), path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        adjacency = _csr(archive, "")
    with reading(folder / "feats.npy"):
        features = np.load(folder / "feats.npy", allow_pickle=False)
    with reading(folder / "class_map.json"):
        classes = json.loads((folder / "class_map.json").read_bytes())
        labels = np.array([classes[str(node)] for node in range(adjacency.shape[0])], np.int64)
    with reading(folder):
        return node_dataset(folder, folder.name, adjacency, features, labels)


def _csr(archive: Any, prefix: str) -> sparse.csr_matrix:
    parts = tuple(archive[prefix + key] for key in ("data", "indices", "indptr"))
    matrix = sparse.csr_matrix(parts, shape=tuple(archive[prefix + "shape"]))
    matrix.check_format(full_check=True)
    return matrix


def node_dataset(path: Path, name: str, adjacency: Any, values: Any, labels: np.ndarray | None) -> Dataset:
    """Entry (i, j) of `adjacency` is an edge i → j. A negative label is unknown."""
    n = adjacency.shape[0]
    if adjacency.shape != (n, n):
        raise InputError(f"{path}: the adjacency matrix has shape {adjacency.shape}, which is not square")
    if values is not None and (values.ndim != 2 or values.shape[0] != n or not values.shape[1]):
        raise InputError(f"{path}: the features have shape {values.shape}, but there are {n:,} nodes")
    if values is not None and values.shape[1] > MAX_FEATURES:
        raise InputError(f"{path}: claims {values.shape[1]:,} features; the limit is {MAX_FEATURES:,}")
    if labels is not None and labels.shape != (n,):
        raise InputError(f"{path}: the labels have shape {labels.shape}, but there are {n:,} nodes")
    features = Features.constant(n) if values is None else Features.stored(values)
    check_finite(path, features.values)
    codes, names = np.full(n, -1), list[str]()
    if labels is not None:
        known = labels >= 0 if labels.dtype.kind in "iuf" else np.ones(n, bool)
        codes[known], names = class_labels(labels[known])
    return Dataset(name, "node", np.array(adjacency.nonzero(), np.int64), features, codes, names)
