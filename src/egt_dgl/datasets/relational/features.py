"""A table's columns become the features of its rows.

All that is fitted here, from a column's type to its scale, is fitted to the rows from before the held-out targets.
"""

import warnings
from collections.abc import Iterator

import numpy as np

from egt_dgl.datasets.features import Features
from egt_dgl.datasets.io.cells.numbers import is_missing, is_number
from egt_dgl.datasets.io.encode import Encoders, fit_encoders, infer_types
from egt_dgl.datasets.io.encode.features import Encoder, Numeric
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.relational.database import TARGETS, Rows
from egt_dgl.datasets.relational.joins import Joins
from egt_dgl.datasets.relational.scaling import TableScaling
from egt_dgl.datasets.relational.targets import with_roles
from egt_dgl.datasets.relational.times import read_times

_SAMPLE = 200_000  # the most rows of a table that anything is fitted to


def fit_features(name: str, table: Table, early: np.ndarray) -> tuple[Encoders, TableScaling]:
    """Give the remaining columns their types, and fit their encoders and scaling to the rows `early`.

    The further columns of a file of targets are features only if the user says so, as they often tell the outcome.
    """
    sample, indices = table.rows(early[:: len(early) // _SAMPLE + 1]), table.row_indices
    free = [x for x in table.unassigned if x not in indices and (name != TARGETS or table.type_of(x))]
    infer_types(sample, [*free, *table.schema.features])
    encoders = fit_encoders(with_roles(sample, "feature"))
    used = {x for x in table.schema.having("feature") if table.schema.columns[x].type != "date"}
    scaling = TableScaling.fit(_encoded(sample, encoders, used), len(early))
    for column in used - scaling.sources:
        table.schema.columns[column].note = "not used, as it is nearly constant or its values are rare"
    return encoders, scaling


def build_rows(
    name: str, table: Table, encoders: Encoders, scaling: TableScaling, joins: Joins, times: np.ndarray | None
) -> Rows:
    """Return the table's rows, followed by a blank one for each key that is referred to and that it lacks."""
    size, schema = joins.sizes[name], table.schema

    def padded(values: np.ndarray) -> np.ndarray:
        return np.pad(values, (0, size - len(values)), constant_values=np.nan) if size > len(values) else values

    dates = [x for x in schema.having("feature") if schema.columns[x].type == "date"]
    dates += schema.having("time") if any(x.target == name for x in joins.edges) else []
    key = schema.first("reference" if name == TARGETS else "id")
    ids = table[key].distinct[table[key].codes] if key else table.lines
    if size > len(table):
        ids = np.append(ids.astype(object), joins.keys[name][len(table) :])
    features = scaling.transform(_encoded(table, encoders, scaling.sources), size)
    ages = {x: padded(read_times(table, x)) for x in sorted(dates)}
    return Rows(name, features, ids, None if times is None else padded(times), ages)


def _encoded(table: Table, encoders: Encoders, columns: set[str]) -> Iterator[tuple[str, Features]]:
    """Yield the columns' features one at a time, in the order of their names."""
    for column in sorted(columns):
        encoder = encoders[column]
        assert isinstance(encoder, Encoder)
        if isinstance(encoder, Numeric) and encoder.length is None:
            _blank_text(table, column)
        with warnings.catch_warnings():  # later rows are expected to bring new categories
            warnings.filterwarnings("ignore", ".*categories unseen in training")
            features = encoder.transform(table, column)
        yield column, features


def _blank_text(table: Table, column: str) -> None:
    """Take text among numbers, such as "R" among positions, as missing. Later rows may bring any such text."""
    cells = table[column]
    if cells.plain_numbers() is None:
        is_text = ~(is_number(cells.values) | is_missing(cells.values))[cells.codes]
        if 2 * is_text.sum() > len(table) and table.is_for_model:
            table.refuse(is_text, column, "is not a number, and neither are most others; in training they were")
        if is_text.any():
            example, count = cells.cell(int(is_text.argmax())), is_text.sum()
            table.schema.columns[column].note = f"numeric, with text such as {example!r} as missing in {count:,} rows"
            table[column] = cells.blanked(is_text)
