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
def _all_sums(data: MaskedData) -> Matrix:
    sums = summed_features(data.scaled)
    is_narrow = sums.shape[1] <= _NARROW
    return standardise(data, "sums", dense(sums) if is_narrow else sums, each_column=is_narrow)


@cached_without_labels
def _all_fingerprints(data: MaskedData) -> Matrix:
    numbers, counts = graph_descriptors(data.scaled)
    return side_by_side([standardise(data, "amounts", numbers, each_column=True), standardise(data, "counts", counts)])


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
