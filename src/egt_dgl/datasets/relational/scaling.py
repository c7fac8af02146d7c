"""The choice and standardisation of a table's encoded columns, fitted to rows from before the held-out targets."""

from collections.abc import Iterable, Iterator

import numpy as np
from pydantic import BaseModel
from scipy import sparse

from egt_dgl.datasets.features import Features, dense

GRID, LIMIT = 2.0**-14, 128
"""Values are multiples of `GRID` up to `LIMIT`, so that float64 sums of four billion of them are exact in any order."""

_MOST_NUMBERS, _MOST_INDICATORS = 256, 64
_MOST_CELLS = 4 * 10**7  # of a table's indicators
_RAREST = 0.005  # the share of rows that an indicator must mark, and leave unmarked


class ScaledColumn(BaseModel):
    """The feature `name`, which is number `index` among those that a table's column `source` is encoded as."""

    name: str
    source: str
    index: int
    centre: float = 0
    spread: float = 1


class TableScaling(BaseModel):
    """The features of a table that are used: its `numbers`, and the `indicators` of categories and words."""

    numbers: list[ScaledColumn] = []
    indicators: list[ScaledColumn] = []

    @classmethod
    def fit(cls, sample: Iterable[tuple[str, Features]], rows: int) -> "TableScaling":
        """Leave out the constant features, and order the indicators by how evenly they split the rows.

        Args:
            sample: Each column's name and features, for some rows.
            rows: How many rows those stand for. A longer table keeps fewer indicators.
        """
        numbers, indicators = list[ScaledColumn](), list[tuple[float, ScaledColumn]]()
        for source, features in sample:
            if features.numeric:
                numbers += _numbers(source, features)
                continue
            shares = sparse.csr_matrix(features.values).getnnz(0) / max(features.values.shape[0], 1)
            evenness = np.minimum(shares, 1 - shares)
            indicators += [
                (evenness[x], ScaledColumn(name=features.names[x], source=source, index=x))
                for x in np.flatnonzero(evenness >= _RAREST).tolist()
            ]
        indicators.sort(key=lambda x: -x[0])
        most = int(np.clip(_MOST_CELLS // max(rows, 1), 8, _MOST_INDICATORS))
        return cls(numbers=numbers[:_MOST_NUMBERS], indicators=[x for _, x in indicators[:most]])

    @property
    def sources(self) -> set[str]:
        """The table's columns that are used."""
        return {x.source for x in self.numbers + self.indicators}

    def transform(self, encoded: Iterable[tuple[str, Features]], size: int) -> Features:
        """Return `[size, features]` dense values, whose rows beyond the encoded ones are missing throughout.

        Subtracting the result's `offset` undoes the centring, as a sum needs.
        """
        columns = self.numbers + self.indicators
        values = np.full((size, len(columns)), np.nan, np.float32, order="F")
        for source, features in encoded:
            for place, x in ((place, x) for place, x in enumerate(columns) if x.source == source):
                scaled = (dense(features.values[:, [x.index]])[:, 0].astype(np.float64) - x.centre) / x.spread
                values[: len(scaled), place] = (scaled.clip(-LIMIT, LIMIT) / GRID).round() * GRID
        offset = np.array([-x.centre / x.spread for x in columns])
        return Features(values, [x.name for x in columns], len(self.numbers), offset=offset)


def _numbers(source: str, features: Features) -> Iterator[ScaledColumn]:
    for index, name in enumerate(features.names[:_MOST_NUMBERS]):
        column = dense(features.values[:, [index]]).astype(np.float64)
        known = column[~np.isnan(column)]
        if len(known) and (np.ptp(known) or len(known) < len(column)):
            usual = known.clip(*np.quantile(known, [0.001, 0.999]))  # an outlier would coarsen the grid
            spread = (usual.std() if np.ptp(usual) else known.std()) or 1
            yield ScaledColumn(name=name, source=source, index=index, centre=usual.mean(), spread=spread)
