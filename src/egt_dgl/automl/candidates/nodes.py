"""The quick candidates for nodes learn from features, their means over neighbours, and the neighbours' labels."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from egt_dgl.automl.candidates.base import Candidate, MaskedData, Skipped, cached, cached_without_labels
from egt_dgl.automl.candidates.learners import BOOSTING, FOREST, LINEAR
from egt_dgl.automl.candidates.propagation import LabelPropagation, directed_means, neighbour_labels, neighbour_mean
from egt_dgl.automl.candidates.tabular import TabularCandidate, standardise
from egt_dgl.datasets.descriptors import degree_profile
from egt_dgl.datasets.features import Matrix, dense, side_by_side

_COMPONENTS, _MOST_CELLS = 256, 5 * 10**7  # of the features that are averaged over neighbours
_TREE_COMPONENTS = 64  # of each hop's means, for trees to split on
_UNEVEN = 100  # Where one column's values are this many times another's, all columns are brought to one size.


@cached_without_labels
def _all_features(data: MaskedData) -> Matrix:
    if data.scaled.features.are_constant:
        raise Skipped("there are no features")
    values = data.scaled.features.without_offset().values
    if "features centre" not in data.shared:
        sizes = _column_sizes(values)
        if sizes.max() > _UNEVEN * sizes.min(where=sizes > 0, initial=np.inf):
            data.fitted("features sizes", lambda: np.where(sizes > 0, sizes, 1))
    if "features sizes" in data.shared:
        values = values @ sparse.diags(1 / data.shared["features sizes"])
    return standardise(data, "features", values)


def _column_sizes(values: Matrix) -> np.ndarray:
    """Return the typical size of each column's entries that are not zero, about its mean if it is dense."""
    if sparse.issparse(values):
        return np.sqrt(np.bincount(values.indices, values.data**2.0, values.shape[1]) / values.getnnz(0).clip(min=1))
    return values.std(0, float) / np.sqrt((values != 0).mean(0).clip(min=1e-9))


@cached_without_labels
def _components(data: MaskedData) -> np.ndarray:
    """Return the features, or their principal components if they are many."""
    if data.scaled.features.are_constant:
        return np.zeros((data.scaled.num_nodes, 0), np.float32)
    values = _all_features(data)

    def basis() -> np.ndarray:
        from sklearn.utils.extmath import randomized_svd

        count = int(np.clip(_MOST_CELLS // (10 * max(values.shape)), 16, _COMPONENTS))
        if values.shape[1] <= count:
            return np.eye(values.shape[1])
        return randomized_svd(values[:: 1 + values.shape[0] // 50_000], count, n_iter=2, random_state=0)[2].T

    return dense(values @ data.fitted("basis", basis))


@cached_without_labels
def degree_columns(data: MaskedData) -> np.ndarray:
    """Return the standardised degree profile of every node."""
    graph = data.unscaled
    return standardise(data, "degrees", degree_profile(graph.edges, graph.num_nodes), each_column=True)


@cached_without_labels
def _all_hop_means(data: MaskedData) -> list[np.ndarray]:
    """Return blocks of features: the components, their means over one and over two hops, and the degree profile."""
    own = _components(data)
    if data.unscaled.num_nodes * own.shape[1] > 2 * _MOST_CELLS and "degrees centre" not in data.shared:
        raise Skipped("too many nodes for its memory")
    hops = [mean @ own for mean in directed_means(data)]
    hops.append(neighbour_mean(data) @ hops[0])
    return [own, *(standardise(data, f"hop {index}", x) for index, x in enumerate(hops)), degree_columns(data)]


@cached
def _subgraph(data: MaskedData, nodes: np.ndarray) -> tuple[MaskedData, np.ndarray] | None:
    """Cut out two hops around `nodes`. The whole graph is None, as a cache that held its owner would never be freed."""
    found = data.around(nodes, 1)
    return None if found[0] is data else found


def _within_two_hops(data: MaskedData, nodes: np.ndarray) -> tuple[MaskedData, np.ndarray]:
    return _subgraph(data, nodes) or (data, nodes)


def _features(data: MaskedData, nodes: np.ndarray) -> Matrix:
    data, nodes = _within_two_hops(data, nodes)
    return _all_features(data)[nodes]


def _hop_means(data: MaskedData, nodes: np.ndarray) -> np.ndarray:
    data, nodes = _within_two_hops(data, nodes)
    return np.hstack([block[nodes] for block in _all_hop_means(data)])


def _hop_means_and_labels(data: MaskedData, nodes: np.ndarray) -> np.ndarray:
    return np.hstack([_hop_means(data, nodes), standardise(data, "labels", neighbour_labels(data, nodes))])


def _for_trees(data: MaskedData, nodes: np.ndarray) -> Matrix:
    """Return the features themselves, the leading components of their hop means, and the neighbours' labels."""
    local, rows = _within_two_hops(data, nodes)
    own = [] if data.unscaled.features.are_constant else [_features(data, nodes)]
    hops = [block[rows, :_TREE_COMPONENTS] for block in _all_hop_means(local)[1:]]
    return side_by_side([*own, *hops, neighbour_labels(data, nodes)])


CANDIDATES: Sequence[Candidate] = (
    TabularCandidate(
        name="linear on features", learner=LINEAR, table=_features, baseline="no_graph", is_inductive=True
    ),
    TabularCandidate(
        name="boosting on features", learner=BOOSTING, table=_features, baseline="no_graph", is_inductive=True
    ),
    LabelPropagation(name="label propagation", grid=(0.5, 0.9, 1), uses_labels=True, is_inductive=True),
    TabularCandidate(name="linear on hop means", learner=LINEAR, table=_hop_means, is_cross_fitted=True),
    TabularCandidate(
        name="linear on hop means and labels",
        learner=LINEAR,
        table=_hop_means_and_labels,
        uses_labels=True,
        is_cross_fitted=True,
    ),
    TabularCandidate(name="forest on hop means and labels", learner=FOREST, table=_for_trees, uses_labels=True),
    TabularCandidate(name="boosting on hop means and labels", learner=BOOSTING, table=_for_trees, uses_labels=True),
)
