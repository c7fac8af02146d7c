"""The quick candidates for graphs and molecules learn from fingerprints and descriptors, or from summed features."""

from collections.abc import Sequence

import numpy as np

from egt_dgl.automl.candidates.base import Candidate, MaskedData, cached_without_labels
from egt_dgl.automl.candidates.learners import BOOSTING, FOREST, LINEAR
from egt_dgl.automl.candidates.tabular import TabularCandidate, standardise
from egt_dgl.datasets.descriptors import graph_descriptors, summed_features
from egt_dgl.datasets.features import Matrix, dense, side_by_side

_NARROW = 512  # columns, up to which summed features are made dense and standardised one by one


@cached_without_labels
def _own_features(data: MaskedData) -> list[Matrix]:
    """Return the columns of the table of graphs, such as a solvent, as a block of numbers and one of the others."""
    if (own := data.scaled.graph.graph_features) is None:
        return []
    numbers = dense(own.values[:, : own.width if own.numeric is None else own.numeric])
    means = data.fitted("own means", lambda: np.ma.masked_invalid(numbers).mean(0).filled(0))
    blocks = np.where(np.isnan(numbers), means, numbers), own.values[:, numbers.shape[1] :]
    return [standardise(data, f"own {i}", x, each_column=not i) for i, x in enumerate(blocks) if x.shape[1]]


@cached_without_labels
def _all_sums(data: MaskedData) -> Matrix:
    sums = summed_features(data.scaled)
    is_narrow = sums.shape[1] <= _NARROW
    sums = standardise(data, "sums", dense(sums) if is_narrow else sums, each_column=is_narrow)
    return side_by_side([sums, *own]) if (own := _own_features(data)) else sums


@cached_without_labels
def _all_fingerprints(data: MaskedData) -> Matrix:
    numbers, counts = graph_descriptors(data.scaled)
    blocks = standardise(data, "amounts", numbers, each_column=True), standardise(data, "counts", counts)
    return side_by_side([*blocks, *_own_features(data)])


def _sums(data: MaskedData, graphs: np.ndarray) -> Matrix:
    return _all_sums(data)[graphs]


def _fingerprints(data: MaskedData, graphs: np.ndarray) -> Matrix:
    return _all_fingerprints(data)[graphs]


CANDIDATES: Sequence[Candidate] = (
    TabularCandidate(name="linear on summed features", learner=LINEAR, table=_sums, baseline="no_graph"),
    TabularCandidate(name="boosting on summed features", learner=BOOSTING, table=_sums, baseline="no_graph"),
    TabularCandidate(name="linear on fingerprints", learner=LINEAR, table=_fingerprints),
    TabularCandidate(name="forest on fingerprints", learner=FOREST, table=_fingerprints),
    TabularCandidate(name="boosting on fingerprints", learner=BOOSTING, table=_fingerprints),
)
