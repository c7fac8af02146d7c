"""Scaling of features and regression targets, fitted on the training part."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from egt_dgl.datasets.dataset import Features, by_density, dense


@dataclass(frozen=True)
class Scaling:
    """`(x - centre) / spread`. Only the leading columns have a centre, so that the rest stay sparse."""

    centre: list[float]
    spread: list[float]

    @classmethod
    def fit(cls, features: Features, rows: np.ndarray) -> "Scaling | None":
        if features.numeric is None or not len(rows):
            return None
        values, numeric = features.values[rows], features.numeric
        centre, spread = [], []
        if numeric:
            measured = dense(values[:, :numeric]).astype(np.float64)
            measured[:, np.isnan(measured).all(0)] = 0
            scaler = StandardScaler().fit(measured)
            centre, spread = scaler.mean_.tolist(), scaler.scale_.tolist()
        if numeric < features.width:
            spread += MaxAbsScaler().fit(values[:, numeric:]).scale_.tolist()
        return cls(centre, spread)

    def apply(self, features: Features) -> Features:
        """A missing measurement becomes the training mean."""
        numeric, spread = len(self.centre), np.array(self.spread, np.float32)
        values = dense(features.values[:, :numeric]) - np.array(self.centre, np.float32)
        values = np.nan_to_num(np.divide(values, spread[:numeric], out=values), copy=False)
        if numeric < features.width:
            rest = sparse.csr_matrix(features.values[:, numeric:]) @ sparse.diags(1 / spread[numeric:])
            values = by_density(sparse.hstack([sparse.csr_matrix(values), rest], format="csr"))
        return replace(features, values=values, numeric=None)
