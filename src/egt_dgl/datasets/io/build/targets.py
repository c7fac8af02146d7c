"""The labels, the split and the times of a table become the targets of a data set."""

from dataclasses import replace

import numpy as np

from egt_dgl.datasets.io.cells.splits import read_splits
from egt_dgl.datasets.io.encode import Encoders, times, transform_labels
from egt_dgl.datasets.io.table import Table
from egt_dgl.datasets.targets import Targets


def build_targets(table: Table, encoders: Encoders, rows: np.ndarray) -> Targets:
    """Return the targets of a table of nodes or graphs.

    Args:
        table: The table that holds the labels.
        encoders: Its fitted encoders.
        rows: The table's row for each node or graph, or -1 for one that it lacks.
    """
    targets = transform_labels(table, encoders)
    labels = targets.labels[rows]
    labels[rows < 0] = -1 if targets.objective == "classes" else np.nan
    targets = replace(targets, labels=labels)
    if column := table.schema.first("time"):
        targets = replace(targets, times=np.append(times(table, column), np.nan)[rows])
    return replace(targets, splits=tuple(read_splits(table, table.schema.having("split"), rows, targets.labelled)))
