"""Methods for nodes: label propagation, and learners on features, hop means and the neighbours' labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from egt_dgl.datasets.dataset import Matrix, dense, side_by_side
from egt_dgl.datasets.descriptors import degree_profile
from egt_dgl.datasets.label_inputs import MOST_LABEL_INPUTS, label_matrix, out_of_fold
from egt_dgl.methods.learners import BOOSTING, FOREST, LINEAR, OnTable, evened
from egt_dgl.methods.method import Arrays, Evidence, Method, Skipped

_COMPONENTS, _MOST_CELLS = 256, 5 * 10**7  # of the features that are averaged over neighbours
_FOLDS, _STEPS = 10, 20


def own_features(evidence: Evidence) -> Matrix:
    if evidence.data.features.are_constant:
        raise Skipped("there are no features")
    return evened(evidence, "features", evidence.data.features.without_offset().values)


def _components(evidence: Evidence) -> np.ndarray:
    """The features; or if they are many, their main directions."""
    if evidence.data.features.are_constant:
        return np.zeros((evidence.data.num_nodes, 0), np.float32)
    values = evidence.cached(own_features)

    def basis() -> np.ndarray:
        from sklearn.utils.extmath import randomized_svd

        count = int(np.clip(_MOST_CELLS // (10 * max(values.shape)), 16, _COMPONENTS))
        if values.shape[1] <= count:
            return np.eye(values.shape[1])
        return randomized_svd(values[:: 1 + values.shape[0] // 50_000], count, n_iter=2, random_state=0)[2].T

    return dense(values @ evidence.fitted("basis", basis))


def _adjacency(evidence: Evidence) -> sparse.csr_matrix:
    """Row v holds the sources of the edges into v."""
    source, target = evidence.data.edges
    size = (evidence.data.num_nodes,) * 2
    return sparse.csr_matrix(((source != target).astype(np.float32), (target, source)), size)


def _means(adjacency: sparse.csr_matrix) -> sparse.csr_matrix:
    return sparse.csr_matrix(adjacency.multiply(1 / adjacency.sum(1).A.clip(min=1)))


def _either_way(evidence: Evidence) -> sparse.csr_matrix:
    adjacency = evidence.cached(_adjacency)
    return adjacency.maximum(adjacency.T)


def _means_either_way(evidence: Evidence) -> sparse.csr_matrix:
    return _means(evidence.cached(_either_way))


def _directions(evidence: Evidence) -> list[sparse.csr_matrix]:
    """Means over the neighbours that send to a node, and in a directed graph also over those that it sends to."""
    adjacency = evidence.cached(_adjacency)
    is_directed = evidence.fitted("directed", lambda: np.array([(adjacency != adjacency.T).nnz > 0]))[0]
    return [_means(adjacency), _means(adjacency.T.tocsr())] if is_directed else [_means(adjacency)]


def _hop_means(evidence: Evidence) -> list[np.ndarray]:
    data, own = evidence.data, evidence.cached(_components)
    if data.num_nodes * own.shape[1] > 2 * _MOST_CELLS and "degrees centre" not in evidence.shared:
        raise Skipped("too many nodes for its memory")
    hops = [mean @ own for mean in evidence.cached(_directions)]
    hops.append(evidence.cached(_means_either_way) @ hops[0])
    profile = evened(evidence, "degrees", degree_profile(data.edges, data.num_nodes), each_column=True)
    return [*(evened(evidence, f"hop {index}", x) for index, x in enumerate(hops)), profile]


def _known_labels(evidence: Evidence) -> np.ndarray:
    data = evidence.data
    if "prior" not in evidence.shared and (
        len(data.label_names) > MOST_LABEL_INPUTS
        or 1e-7 * (data.edges.shape[1] + data.num_nodes) * len(data.label_names) > 2 * evidence.seconds
    ):
        raise Skipped("too many classes or targets for its time")
    labels = label_matrix(data, evidence.known)
    evidence.fitted("prior", lambda: labels[evidence.known, :-1].mean(0))
    return labels


def _without(evidence: Evidence, hidden: np.ndarray) -> np.ndarray:
    labels = evidence.cached(_known_labels).copy()
    labels[hidden] = 0
    return labels


def _shares(evidence: Evidence, sums: np.ndarray, doubt: float) -> np.ndarray:
    """The mean of the labels that were summed. Where their weight is below `doubt`, it nears the mean of all."""
    return (sums[:, :-1] + doubt * evidence.shared["prior"]) / (sums[:, -1:] + np.float32(doubt))


def _symmetric(evidence: Evidence) -> sparse.csr_matrix:
    near = evidence.cached(_either_way)
    root = sparse.diags(near.sum(1).A.ravel().clip(min=1) ** -0.5)
    return sparse.csr_matrix(root @ near @ root)


def _propagated(evidence: Evidence, labels: np.ndarray, reach: float, steps: int) -> np.ndarray:
    """Label spreading (Zhou et al. 2004); or at a `reach` of 1, propagation with fixed labels (Zhu et al. 2003)."""
    step = evidence.cached(_means_either_way) if reach == 1 else evidence.cached(_symmetric) * np.float32(reach)
    found = labels
    for _ in range(steps):
        found = np.where(labels[:, -1:] > 0, labels, step @ found) if reach == 1 else step @ found + labels
    return found


def _neighbours_labels(evidence: Evidence) -> np.ndarray:
    near = evidence.cached(_means_either_way)
    degrees = evidence.cached(_either_way).sum(1).A

    def compute(hidden: np.ndarray) -> np.ndarray:
        labels = _without(evidence, hidden)
        first = [_shares(evidence, (mean @ labels) * degrees, 0.5) for mean in evidence.cached(_directions)]
        second = _shares(evidence, near @ (near @ labels), 0.01)
        return np.hstack([*first, second, _shares(evidence, _propagated(evidence, labels, 0.8, 6), 0.01)])

    return out_of_fold(compute, evidence.known, evidence.known, _FOLDS)


def _linear_table(evidence: Evidence) -> np.ndarray:
    return np.hstack([evidence.cached(_components), *evidence.cached(_hop_means)])


def _linear_table_with_labels(evidence: Evidence) -> np.ndarray:
    return np.hstack([evidence.cached(_linear_table), evened(evidence, "labels", evidence.cached(_neighbours_labels))])


def _tree_table(evidence: Evidence) -> Matrix:
    """Trees split on the features themselves, and on the main directions of the hop means."""
    own = [] if evidence.data.features.are_constant else [evidence.cached(own_features)]
    hops = [x[:, :64] for x in evidence.cached(_hop_means)]
    return side_by_side([*own, *hops, evidence.cached(_neighbours_labels)])


@dataclass(frozen=True)
class LabelPropagation:
    name: str = "label propagation"
    options: Sequence[float] = (0.5, 0.9, 1)
    reported_as: str | None = None
    uses_labels: bool = True

    def fit(self, evidence: Evidence, option: float) -> Arrays:
        evidence.cached(_known_labels)
        return {}

    def outputs(self, arrays: Arrays, option: float, evidence: Evidence, items: np.ndarray) -> np.ndarray:
        def compute(hidden: np.ndarray) -> np.ndarray:
            return _propagated(evidence, _without(evidence, hidden), option, _STEPS)

        shares = _shares(evidence, out_of_fold(compute, evidence.known, items, _FOLDS)[items], 1e-6)
        if evidence.data.objective == "regression":
            return shares
        return np.log(shares + 0.005) if evidence.data.objective == "classes" else 2 * np.arctanh(0.99 * shares)


METHODS: Sequence[Method] = (
    OnTable("linear on features", LINEAR, own_features, reported_as="no_graph"),
    OnTable("boosting on features", BOOSTING, own_features, reported_as="no_graph"),
    LabelPropagation(),
    OnTable("linear on hop means", LINEAR, _linear_table),
    OnTable("linear on hop means and labels", LINEAR, _linear_table_with_labels, uses_labels=True),
    OnTable("forest on hop means and labels", FOREST, _tree_table, uses_labels=True),
    OnTable("boosting on hop means and labels", BOOSTING, _tree_table, uses_labels=True),
)
