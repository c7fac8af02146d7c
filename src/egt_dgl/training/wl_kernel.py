"""This module trains the Weisfeiler-Lehman subtree kernel with an SVM (Shervashidze et al.

2011) on a study's splits.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from sklearn.metrics import hinge_loss
from sklearn.svm import SVC

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.features import dense
from egt_dgl.datasets.splits import split_items
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings

_ROUNDS = 5
_PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3)


def check_kernel(data: Dataset, settings: Settings) -> None:
    """Refuse data and settings on which the kernel cannot be trained."""
    if settings.metric not in (None, "accuracy") or settings.class_weights:
        raise InputError("WL-SVM is scored by accuracy, without class weights; leave it out of this study")
    if not data.graph.collection or data.metric != "accuracy" or not data.features.categorical:
        raise InputError(f"WL-SVM classifies graphs with categorical node features, and {data.name} is not such a set")


def refinements(edges: np.ndarray, colours: list[int], rounds: int) -> Iterator[list[int]]:
    """Yield the nodes' colours after each round. A node's next colour encodes its own and those of its neighbours."""
    neighbours: list[list[int]] = [[] for _ in colours]
    for src, dst in edges.T.tolist():
        neighbours[dst].append(src)
    for _ in range(rounds):
        colours = numbered(
            [(own, *sorted(colours[v] for v in near)) for own, near in zip(colours, neighbours, strict=True)]
        )
        yield colours


def numbered(keys: list[tuple[int, ...]]) -> list[int]:
    """Number the distinct keys in order of appearance, and return each key's number."""
    numbers: dict[tuple[int, ...], int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def _grams(data: Dataset) -> Iterator[np.ndarray]:
    """Yield, after each round, the cosines between the graphs' counts of all colours so far.

    Repeated edges count once.
    """
    tags = np.unique(dense(data.features.values), axis=0, return_inverse=True)[1].ravel().tolist()
    products = _products(data, tags)
    for colours in refinements(np.unique(data.edges, axis=1), tags, _ROUNDS):
        products += _products(data, colours)
        yield products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))


def _products(data: Dataset, colours: list[int]) -> np.ndarray:
    counts = sparse.csr_matrix((np.ones(data.num_nodes), (data.graph_of_node, colours)))
    return (counts @ counts.T).toarray()


def fit_kernel(data: Dataset, settings: Settings, seed: int, fold: int) -> dict[str, list[float]]:
    """Return training curves in which each pair of a number of rounds and an SVM penalty stands for an epoch."""
    split, curves = split_items(data, settings, seed, fold), defaultdict(list)
    for between_all in _grams(data):
        gram = between_all[:, split.train]
        for penalty in _PENALTIES:
            svm = SVC(C=penalty, kernel="precomputed").fit(gram[split.train], data.labels[split.train])
            for name, items in split._asdict().items():
                curves[name].append(100 * svm.score(gram[items], data.labels[items]))
            margins = svm.decision_function(gram[split.validation])
            curves["validation_loss"].append(hinge_loss(data.labels[split.validation], margins, labels=svm.classes_))
    return {key: [float(f"{x:.5g}") for x in values] for key, values in curves.items()}
