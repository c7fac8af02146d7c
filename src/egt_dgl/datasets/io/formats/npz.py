"""Read NumPy archives: gnn-benchmark's, the heterophilous sets', SciPy's matrices and GraphSAINT's."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile
from scipy import sparse

from egt_dgl.datasets.ambiguity import ambiguous
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.edges import COALESCE_BYTES
from egt_dgl.datasets.features import Features, Matrix
from egt_dgl.datasets.io.files import check_finite, check_ids, reading, unpacked_size
from egt_dgl.datasets.limits import MAX_FEATURES, check_limit, check_numbering
from egt_dgl.datasets.masks import find_parts, splits_of
from egt_dgl.datasets.memory import check_memory
from egt_dgl.datasets.targets import canonical_id, class_labels, known_classes
from egt_dgl.errors import InputError

_COPIES, _BYTES_PER_NODE = 2, 50


@contextmanager
def open_archive(path: Path) -> Iterator[NpzFile]:
    """Open an archive that fits into memory, without unpickling anything."""
    with reading(path), path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
        check_memory(path, _COPIES * unpacked_size(path, arrays=True))
        yield archive


def read_npz(path: Path) -> Dataset:
    """Read an archive in any of the known layouts as a node task."""
    with open_archive(path) as archive:
        if "adj_shape" in archive:
            features = _sparse(archive, "attr_") if "attr_shape" in archive else archive.get("attr_matrix")
            labels = archive.get("labels")
            data = node_dataset(path, path.stem, _sparse(archive, "adj_"), features, labels)
            return data if labels is None else _with_class_names(data, archive)
        if "edges" in archive and "node_features" in archive:
            return _heterophilous(path, archive)
        if "format" in archive:
            return node_dataset(path, path.stem, read_matrix(path), None, None)
        found = ", ".join(f"{key} {np.shape(array)}" for key, array in archive.items())  # refuses pickled objects
        raise InputError(f"{path}: needs the arrays adj_*, or edges and node_features, but has: {found}")


def read_matrix(path: Path) -> sparse.spmatrix:
    """Read what `scipy.sparse.save_npz` wrote, in any of its formats."""
    with open_archive(path) as archive:
        if "shape" not in archive:
            raise InputError(f"{path}: is not one of SciPy's sparse matrices; a whole data set goes to --data")
        matrix = sparse.load_npz(path) if "format" in archive else _sparse(archive, "")
        if matrix.format in ("csr", "csc", "bsr"):
            matrix.check_format(full_check=True)
        return matrix


def read_graphsaint(folder: Path) -> Dataset:
    """Read a folder in GraphSAINT's layout, such as Flickr's."""
    adjacency, path = read_matrix(folder / "adj_full.npz"), folder / "feats.npy"
    with reading(path, expansion=_COPIES), path.open("rb") as file:
        features = np.lib.format.read_array(file, allow_pickle=False)
    with reading(folder / "class_map.json"):
        classes = json.loads((folder / "class_map.json").read_bytes())
        labels = np.array([classes[str(node)] for node in range(adjacency.shape[0])], np.int64)
    with reading(folder):
        return node_dataset(folder, folder.name, adjacency, features, labels)


def _sparse(archive: NpzFile, prefix: str) -> sparse.spmatrix:
    """Build a COO or CSR matrix from its arrays."""
    shape = tuple(archive[prefix + "shape"])
    if prefix + "row" in archive:
        row, column = archive[prefix + "row"], archive[prefix + "col"]
        return sparse.coo_matrix((archive.get(prefix + "data", np.ones(len(row))), (row, column)), shape=shape)
    matrix = sparse.csr_matrix(tuple(archive[prefix + key] for key in ("data", "indices", "indptr")), shape=shape)
    matrix.check_format(full_check=True)
    return matrix


def _heterophilous(path: Path, archive: NpzFile) -> Dataset:
    """Read the layout of Platonov et al. 2023, who score two classes by ROC-AUC."""
    edges, features, labels = archive["edges"], archive["node_features"], archive.get("node_labels")
    edges = edges.T if edges.ndim == 2 and edges.shape[1] != 2 == len(edges) else edges
    if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype.kind not in "iu":
        raise InputError(f"{path}: the edges are {edges.dtype} in the shape {edges.shape}, not [edges, 2] node indices")
    check_ids(path, edges, len(features))
    adjacency = sparse.coo_matrix((np.ones(len(edges), bool), tuple(edges.T)), shape=(len(features), len(features)))
    data = node_dataset(path, path.stem, adjacency, features, labels)
    if data.labelled.any():
        data = data.with_splits(splits_of(find_parts(archive.get, ("{}_masks", "{}_mask")), data.labelled, str(path)))
    return data.with_targets(metric="rocauc") if len(data.label_names) == 2 else data


def _with_class_names(data: Dataset, archive: NpzFile) -> Dataset:
    """Name the classes by `class_names`. The numbers stay if the names are pickled, or do not fit them."""
    if "class_names" not in archive:
        return data
    try:
        stored = archive["class_names"]
    except ValueError:
        return replace(data, notes=["the class names are pickled objects, which are not read"])
    names = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in stored.ravel().tolist()]
    numbers = [canonical_id(name) for name in data.label_names]
    if len(set(names)) < len(names) or not all(x.isdecimal() and int(x) < len(names) for x in numbers):
        return replace(data, notes=["the class names do not fit the labels, and are not used"])
    return data.with_targets(names=[names[int(number)] for number in numbers])


def node_dataset(
    path: Path, name: str, adjacency: sparse.spmatrix, values: Matrix | None, labels: np.ndarray | None
) -> Dataset:
    """Build a node task, where entry (i, j) of `adjacency` is an edge i → j and a negative label is unknown."""
    n = adjacency.shape[0]
    if adjacency.shape != (n, n):
        raise InputError(f"{path}: the adjacency matrix has shape {adjacency.shape}, which is not square")
    if values is not None and (values.ndim != 2 or values.shape[0] != n or not values.shape[1]):
        raise InputError(f"{path}: the features have shape {values.shape}, but there are {n:,} nodes")
    if values is not None:
        check_limit(path, values.shape[1], MAX_FEATURES, "features")
    if labels is not None and labels.shape not in ((n,), (n, 1)):
        raise InputError(f"{path}: the labels have shape {labels.shape}, but there are {n:,} nodes")
    check_memory(path, _BYTES_PER_NODE * n + COALESCE_BYTES * adjacency.nnz)
    if labels is None and not isinstance(values, np.ndarray):
        check_numbering(path, n, adjacency.nnz)
    features = Features.constant(n) if values is None else Features.stored(values)
    check_finite(path, features.values)
    codes, names = np.full(n, -1), list[str]()
    if labels is not None:
        labels = labels.ravel()
        if labels.dtype.kind == "f" and np.nansum(labels % 1):
            ambiguous(f"{path}: its labels are classes, but hold fractions; for regression, see from_arrays or --nodes")
        known = known_classes(labels) if labels.dtype.kind in "iuf" else np.ones(n, bool)
        codes[known], names = class_labels(labels[known])
    return Dataset.unlabelled(name, np.array(adjacency.nonzero(), np.int64), features).with_labels(codes, names)
