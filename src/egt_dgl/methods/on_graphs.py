"""Methods for graphs and molecules: learners on fingerprints and descriptors, and on the nodes' features alone."""

from collections.abc import Sequence

from egt_dgl.datasets.dataset import Matrix, dense, side_by_side
from egt_dgl.datasets.descriptors import graph_descriptors, summed_features
from egt_dgl.methods.learners import BOOSTING, FOREST, LINEAR, OnTable, evened
from egt_dgl.methods.method import Evidence, Method

_NARROW = 512


def _sums(evidence: Evidence) -> Matrix:
    sums = summed_features(evidence.data)
    is_narrow = sums.shape[1] <= _NARROW
    return evened(evidence, "sums", dense(sums) if is_narrow else sums, each_column=is_narrow)


def _fingerprints(evidence: Evidence) -> Matrix:
    amounts, counts = graph_descriptors(evidence.data)
    return side_by_side([evened(evidence, "amounts", amounts, each_column=True), evened(evidence, "counts", counts)])


METHODS: Sequence[Method] = (
    OnTable("linear on summed features", LINEAR, _sums, reported_as="no_graph"),
    OnTable("boosting on summed features", BOOSTING, _sums, reported_as="no_graph"),
    OnTable("linear on fingerprints", LINEAR, _fingerprints),
    OnTable("forest on fingerprints", FOREST, _fingerprints),
    OnTable("boosting on fingerprints", BOOSTING, _fingerprints),
)
