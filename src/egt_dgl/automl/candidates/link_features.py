"""These scorers of links read the nodes' features, and so they also serve sources and targets without any link."""

import numpy as np
from scipy import sparse

from egt_dgl.automl.candidates.base import MaskedData, cached_without_labels
from egt_dgl.automl.candidates.link_scorers import of_product
from egt_dgl.automl.candidates.link_structure import degrees, linked
from egt_dgl.datasets.features import Matrix, side_by_side
from egt_dgl.tasks.scorer import Scorer

_PRIOR_LINKS = 10  # by which the mean over a target's few sources is shrunk towards zero


def _unit_rows(values: Matrix) -> Matrix:
    lengths = np.sqrt(np.asarray((values.power(2) if sparse.issparse(values) else values**2).sum(1)).ravel())
    return sparse.diags(1 / lengths.clip(min=1e-12)) @ values


def varying_columns(data: MaskedData, nodes: range) -> np.ndarray:
    """Return the columns of the scaled features in which these nodes differ."""
    values = data.scaled.features.values[nodes.start : nodes.stop]
    spread = values.max(0) - values.min(0)
    return np.flatnonzero(spread.toarray() if sparse.issparse(spread) else spread)


def _profiles(data: MaskedData, nodes: range) -> Matrix:
    """Return a row of length 1 for each node, in the columns that tell `nodes` apart."""
    return _unit_rows(data.scaled.features.values[:, varying_columns(data, nodes)])


@cached_without_labels
def _targets_and_tastes(data: MaskedData) -> tuple[Matrix, Matrix]:
    """Return the targets' profiles, and the direction of the sum of those over each source's links."""
    profiles = _profiles(data, data.unscaled.destinations)
    return profiles, _unit_rows(linked(data) @ profiles)


def similar_features(data: MaskedData, _: float) -> Scorer:
    """Score a pair by the cosine of its ends' features."""
    unit = _unit_rows(data.scaled.features.without_offset().values)
    return of_product(data, unit.__getitem__, unit, 0.2)


def similar_targets(data: MaskedData, _: float) -> Scorer:
    """Score a target by how much its features are like those of the source's own targets."""
    profiles, tastes = _targets_and_tastes(data)
    return of_product(data, tastes.__getitem__, profiles, 1)


def similar_new_targets(data: MaskedData, _: float) -> Scorer:
    """Favour the targets that have no link yet, the more so the more they are like the source's own targets."""
    ones = np.ones((data.unscaled.num_nodes, 1), np.float32)
    profiles, tastes = (side_by_side([x, ones]) for x in _targets_and_tastes(data))
    return of_product(data, tastes.__getitem__, sparse.diags((degrees(data) == 0).astype(np.float32)) @ profiles, 2)


def similar_sources(data: MaskedData, _: float) -> Scorer:
    """Score a target by how much the source's features are like those of the sources that are linked to it."""
    profiles, sources = _profiles(data, data.unscaled.sources), linked(data).T.tocsr()
    means = sparse.diags(1 / (sources.getnnz(1) + _PRIOR_LINKS), dtype=np.float32) @ sources @ profiles
    return of_product(data, profiles.__getitem__, means, 0.2)
