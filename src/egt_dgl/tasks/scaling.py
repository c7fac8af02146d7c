"""Standardise one matrix of features or targets, by statistics of the training set."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from egt_dgl.datasets.features import SPARSE_BELOW, Features, by_density, dense


@dataclass(frozen=True)
class Scaling:
    """A scaling is the map `(x - centre) / spread`, in which only the leading columns have a centre."""

    centre: list[float]
    spread: list[float]

    @classmethod
    def fit(cls, features: Features, rows: np.ndarray, keep_zeros: bool = False) -> "Scaling | None":
        """Fit the scaling to these rows, or return None for features that are used as they are stored.

        With `keep_zeros`, a column of mostly zeros is not centred, and its other values get a mean square of 1.
        Standardised, the ones in a column of a rare word would be huge.
        """
        from sklearn.preprocessing import MaxAbsScaler, StandardScaler  # too slow for predicting to import

        if features.numeric is None or not len(rows):
            return None
        values, numeric = features.values[rows], features.numeric
        centre, spread = [], []
        if numeric:
            measured = values[:, :numeric].astype(np.float64)
            if sparse.issparse(measured):
                gaps = np.bincount(measured.indices[np.isnan(measured.data)], minlength=numeric)
                measured.data[(gaps == len(rows))[measured.indices]] = 0
            else:
                measured[:, np.isnan(measured).all(0)] = 0
            scaler = StandardScaler(with_mean=False).fit(measured)  # which finds the means all the same
            means, scales = scaler.mean_, scaler.scale_
            if keep_zeros:
                filled = np.asarray((abs(measured) > 0).sum(0)).ravel() / scaler.n_samples_seen_
                typical = np.sqrt((scaler.var_ + means**2) / np.where(filled > 0, filled, 1))
                scales = np.where((filled > 0) & (filled < SPARSE_BELOW), typical, scales)
                means = np.where(filled < SPARSE_BELOW, 0, means)
            centre, spread = means.tolist(), scales.tolist()
        if numeric < features.width:
            spread += MaxAbsScaler().fit(values[:, numeric:]).scale_.tolist()
        return cls(centre, spread)

    def apply(self, features: Features, *, offset: bool = False) -> Features:
        """Scale the features. A missing measurement becomes the training mean.

        With `offset`, columns of mostly zeros stay sparse: their centre goes into the result's `offset`.
        """
        numeric, spread = len(self.centre), np.array(self.spread, np.float32)
        centre = np.zeros(features.width, np.float32)
        centre[:numeric] = self.centre
        # Well-filled columns are centred here: that costs little, and an offset would lose digits of a large mean.
        is_centred = np.arange(features.width) < numeric
        if offset and sparse.issparse(features.values):
            is_centred &= features.values.getnnz(0) >= SPARSE_BELOW * features.values.shape[0]
        centred, rest = np.flatnonzero(is_centred), np.flatnonzero(~is_centred)
        values = np.ascontiguousarray(dense(features.values[:, centred]))
        values -= centre[centred]
        values = np.nan_to_num(np.divide(values, spread[centred], out=values), copy=False)
        if not len(rest):
            return replace(features, values=values, numeric=None)
        others = sparse.csr_matrix(features.values[:, rest])
        others.data = np.where(np.isnan(others.data), centre[rest][others.indices], others.data)
        joined = sparse.hstack([sparse.csr_matrix(values), others @ sparse.diags(1 / spread[rest])], format="csr")
        if len(centred) and centred[-1] > rest[0]:
            joined = joined[:, np.argsort(np.concatenate([centred, rest]))].sorted_indices()
        shift = np.where(is_centred, np.float32(0), centre / spread)
        scaled = replace(features, values=by_density(joined), numeric=None, offset=shift if shift.any() else None)
        return scaled if sparse.issparse(scaled.values) else scaled.without_offset()
