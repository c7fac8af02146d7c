"""Hashes of a data set's contents, by which run records and tuning journals know their data."""

import hashlib

import numpy as np
from scipy import sparse

_CELLS_AT_ONCE = 2**22


class Fingerprint:
    """A hash that is equal for equal values, whatever their dtype, and whether a matrix is sparse or dense."""

    def __init__(self, about: object) -> None:
        self._digest = hashlib.sha256(repr(about).encode())
        self.update = self._digest.update

    def __str__(self) -> str:
        return self._digest.hexdigest()[:16]

    def add_array(self, array: np.ndarray) -> None:
        """Add an array's shape and values."""
        self.update(repr(array.shape).encode())
        self.update(_bytes(array.astype(np.int64) if array.dtype.kind in "iu" else _floats(array)))

    def add_matrix(self, matrix: np.ndarray | sparse.csr_matrix, *about: object) -> None:
        """Add a matrix's shape and non-zero entries, and anything `about` it."""
        self.update(repr((tuple(map(int, matrix.shape)), *about)).encode())
        counts, columns, values = (hashlib.sha256() for _ in range(3))
        rows = max(1, matrix.shape[0] if sparse.issparse(matrix) else _CELLS_AT_ONCE // max(1, matrix.shape[1]))
        for start in range(0, matrix.shape[0], rows):
            entries = sparse.csr_matrix(matrix[start : start + rows], dtype=np.float32, copy=True)
            entries.sum_duplicates()  # which also sorts each row
            entries.eliminate_zeros()
            counts.update(_bytes(np.diff(entries.indptr).astype(np.int64)))
            columns.update(_bytes(entries.indices.astype(np.int64)))
            values.update(_bytes(_floats(entries.data)))
        self.update(counts.digest() + columns.digest() + values.digest())


def _floats(array: np.ndarray) -> np.ndarray:
    """Convert to float32 with a single kind of NaN, as its sign bit differs between processors."""
    return np.where(np.isnan(array), np.nan, array).astype(np.float32)


def _bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
