"""Feature matrices, which are stored sparse or dense."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

SIDES = ("source", "target")
"""The names of the two node types of a bipartite graph."""

SPARSE_BELOW = 0.4
"""The share of non-zero entries under which a sparse matrix multiplies faster than a dense one."""

Matrix = Any
"""A float32 NumPy matrix, or a SciPy CSR matrix."""


@dataclass(frozen=True, eq=False)
class Features:
    """A matrix with a row for each node, edge or graph, and what its columns mean.

    Attributes:
        values: The `[rows, columns]` matrix.
        names: The name of each column.
        numeric: How many of the first columns are measurements, which a run standardises. NaN there means missing.
            With None, all values are used as they are stored.
        categorical: Whether all columns are one-hot.
        offset: A number for each column. The features are then `values - offset`, so centred columns can stay sparse.
        has_offset: For each row, whether the offset applies to it. None means that it applies to all.
    """

    values: Matrix
    names: Sequence[str]
    numeric: int | None = None
    categorical: bool = False
    offset: np.ndarray | None = None
    has_offset: np.ndarray | None = None

    @classmethod
    def stored(cls, values: Matrix) -> "Features":
        """Wrap a matrix that is to be used as it is, with numbers for column names."""
        return cls(by_density(values), [str(column) for column in range(values.shape[1])])

    @classmethod
    def constant(cls, rows: int) -> "Features":
        """Return one column of ones, which stands in where the data has no features."""
        return cls(np.ones((rows, 1), np.float32), ["(constant)"], categorical=True)

    @classmethod
    def one_hot(cls, name: str, values: ArrayLike) -> "Features":
        """Encode the values with one column for each distinct value."""
        return cls.of_codes(name, *np.unique(values, return_inverse=True))

    @classmethod
    def of_codes(cls, name: str, categories: np.ndarray, codes: np.ndarray) -> "Features":
        """Encode indices into `categories` with one column for each category."""
        parts = np.ones(len(codes), np.float32), codes, np.arange(len(codes) + 1)
        matrix = sparse.csr_matrix(parts, shape=(len(codes), len(categories)))
        return cls(matrix, [f"{name}={category}" for category in categories], categorical=True)

    @classmethod
    def of_sides(cls, num_sources: int, num_targets: int) -> "Features":
        """Encode which of a bipartite graph's two types each node has."""
        return cls.of_codes("(side)", np.array(SIDES), np.repeat([0, 1], [num_sources, num_targets]))

    @classmethod
    def measured(cls, names: Sequence[str], values: np.ndarray) -> "Features":
        """Wrap a matrix whose columns are all to be standardised."""
        return cls(values.astype(np.float32), list(names), numeric=len(names))

    @classmethod
    def join(cls, parts: Sequence["Features"]) -> "Features":
        """Put the parts side by side, with all measurements first."""
        if len(parts) == 1:
            return parts[0]
        parts = sorted(parts, key=lambda part: not part.numeric)
        scaled = [part.numeric for part in parts if part.numeric is not None]
        return cls(
            side_by_side([part.values for part in parts]),
            [name for part in parts for name in part.names],
            sum(scaled) if scaled else None,
            all(part.categorical for part in parts),
        )

    @classmethod
    def join_any(cls, parts: Sequence["Features"]) -> "Features | None":
        """Join the parts, or return None if there are none."""
        return cls.join(parts) if parts else None

    @classmethod
    def of_types(cls, parts: Mapping[str, "Features | None"], counts: Sequence[int]) -> "Features":
        """Lay the rows of several types end to end. Each type keeps its own columns, and a one-hot code names it."""
        codes = np.arange(len(parts)).repeat(counts)
        within = np.concatenate([np.arange(count) for count in counts])
        blocks = [
            part._named_after(name).rows_or_blank(np.where(codes == code, within, -1))
            for code, (name, part) in enumerate(parts.items())
            if part is not None and not part.are_constant
        ]
        pieces = [piece for block in blocks for piece in block.measurements_apart()]
        return cls.join([*pieces, cls.of_codes("(type)", np.array(list(parts)), codes)])

    def _named_after(self, kind: str) -> "Features":
        return replace(self, names=[f"{kind} {name.removeprefix(f'{kind} ')}" for name in self.names])

    def measurements_apart(self) -> list["Features"]:
        """Cut the features into their measurements and their other columns, as `join` needs them."""
        if not self.numeric or self.numeric == self.width:
            return [self]
        cuts = (slice(self.numeric), self.numeric), (slice(self.numeric, None), 0)
        return [Features(self.values[:, cut], self.names[cut], numeric) for cut, numeric in cuts]

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.values.shape[1]

    @property
    def are_constant(self) -> bool:
        """Whether the columns only stand in for features that the data lacks."""
        return all(name.partition("=")[0] in ("(constant)", "(side)", "(type)") for name in self.names)

    def rows(self, index: np.ndarray | slice) -> "Features":
        """Select rows."""
        has_offset = None if self.has_offset is None else self.has_offset[index]
        return replace(self, values=self.values[index], has_offset=has_offset)

    def rows_or_blank(self, index: np.ndarray) -> "Features":
        """Select rows, where -1 gives a row whose measurements are missing and whose other columns are zero."""
        if index.min(initial=0) >= 0:
            return self.rows(index)
        blank = np.where(np.arange(self.width) < (self.numeric or 0), np.nan, 0)
        values = sparse.vstack([sparse.csr_matrix(self.values), sparse.csr_matrix(blank)], "csr")
        return replace(self, values=by_density(values[index]))

    def with_columns(self, values: Matrix, names: Sequence[str]) -> "Features":
        """Append columns that are used as they are."""
        joined = sparse.hstack([sparse.csr_matrix(self.values), sparse.csr_matrix(values)], "csr", np.float32)
        offset = None if self.offset is None else np.pad(self.offset, (0, len(names)))
        return replace(self, values=joined, names=[*self.names, *names], offset=offset)

    def rows_with_offset(self) -> np.ndarray:
        """Return a mask of the rows to which the offset applies."""
        return np.ones(self.values.shape[0], bool) if self.has_offset is None else self.has_offset

    def without_offset(self) -> "Features":
        """Return the same features with the offset subtracted, which makes them dense."""
        if self.offset is None:
            return self
        values = dense(self.values) - self.rows_with_offset()[:, None] * self.offset
        return replace(self, values=values, offset=None, has_offset=None)


def dense(values: Matrix) -> np.ndarray:
    """Return the matrix as a NumPy array."""
    return values.toarray() if sparse.issparse(values) else values


def _count_nonzero(values: Matrix) -> int:
    return values.nnz if sparse.issparse(values) else int(np.count_nonzero(values))


def by_density(values: Matrix) -> Matrix:
    """Store the matrix sparse or dense, whichever multiplies faster."""
    if _count_nonzero(values) < SPARSE_BELOW * values.shape[0] * values.shape[1]:
        return sparse.csr_matrix(values, dtype=np.float32)
    return np.ascontiguousarray(dense(values), dtype=np.float32)


def side_by_side(blocks: Sequence[Matrix]) -> Matrix:
    """Join the blocks' columns, directly in the form that `by_density` would choose."""
    if sum(map(_count_nonzero, blocks)) < SPARSE_BELOW * sum(block.shape[0] * block.shape[1] for block in blocks):
        return sparse.hstack([sparse.csr_matrix(block) for block in blocks], "csr", np.float32)
    return np.hstack([dense(block) for block in blocks], dtype=np.float32)
