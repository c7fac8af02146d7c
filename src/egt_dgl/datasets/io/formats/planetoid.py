"""Planetoid's ind.NAME.* files are pickles, of which only arrays and containers are rebuilt here."""

import codecs
import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.io.files import check_ids, read_numbers, reading
from egt_dgl.datasets.io.formats.npz import node_dataset
from egt_dgl.datasets.targets import Split
from egt_dgl.errors import InputError

PARTS = ("allx", "ally", "tx", "ty", "graph", "test.index")
_PER_CLASS, _VALIDATION = 20, 500


class _Csr:
    """A stand-in that receives a pickled matrix's attributes, so that none of SciPy's code runs on them unchecked."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    _shape: tuple[int, int]


_ALLOWED = {
    ("numpy", "_reconstruct"): np.zeros(0).__reduce__()[0],
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("scipy", "csr_matrix"): _Csr,
    ("collections", "defaultdict"): defaultdict,
    ("__builtin__", "list"): list,
    ("builtins", "list"): list,
    ("_codecs", "encode"): lambda text, _: codecs.latin_1_encode(text)[0],
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if (module.partition(".")[0], name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which no Planetoid file needs")
        return _ALLOWED[module.partition(".")[0], name]


def _load(path: Path) -> Any:
    with reading(path, pickles=True), path.open("rb") as file:
        value = _Unpickler(file, encoding="latin1").load()
        if isinstance(value, _Csr):
            value = sparse.csr_matrix((value.data, value.indices, value.indptr), shape=value._shape)
            value.check_format(full_check=True)
        return value


def read_planetoid(stem: Path, *, public_split: bool = False) -> Dataset:
    """Read the files FOLDER/ind.NAME.*. A node that `test.index` skips, as in Citeseer, has no features or label."""
    files = {part: Path(f"{stem}.{part}") for part in PARTS}
    allx, ally, tx, ty, graph = (_load(files[part]) for part in PARTS[:-1])
    with reading(stem):
        index = read_numbers(files["test.index"], rows=tx.shape[0], whole=True)[:, 0]
        n, known = max(len(graph), allx.shape[0] + len(index)), allx.shape[0]
        check_ids(files["test.index"], index, n - known, "test node", first=known)
        if len(np.unique(index)) != len(index):
            raise InputError(f"{files['test.index']}: lists a node twice")
        row = np.full(n, known + len(index))
        row[:known], row[index] = np.arange(known), np.arange(known, known + len(index))
        features = sparse.vstack([allx, tx, sparse.csr_matrix((1, allx.shape[1]))], format="csr")[row]
        hot = np.concatenate([ally, ty, np.zeros_like(ally[:1])])[row]
        edges = np.array([(u, v) for u, others in graph.items() for v in others], np.int64).reshape(-1, 2).T
        check_ids(files["graph"], edges, n)
        adjacency = sparse.coo_matrix((np.ones(edges.shape[1]), tuple(edges)), shape=(n, n))
        labels = np.where(hot.any(1), hot.argmax(1), -1)
        data = node_dataset(stem, stem.name.removeprefix("ind."), adjacency, features, labels)
    return data.with_splits([_public_split(stem, data, known, index)]) if public_split else data


def _public_split(stem: Path, data: Dataset, known: int, test: np.ndarray) -> Split:
    """Split as Yang et al. 2016: the first twenty of each class, the next 500, and those of `test.index`."""
    count = _PER_CLASS * len(data.label_names)
    if count >= known or (np.bincount(data.labels[:count] + 1)[1:] != _PER_CLASS).any():
        raise InputError(f"{stem}: has no public split, as its first nodes are not {_PER_CLASS} of each class")
    parts = np.arange(count), np.arange(count, min(count + _VALIDATION, known)), np.sort(test)
    return Split(*(part[data.labelled[part]] for part in parts))
