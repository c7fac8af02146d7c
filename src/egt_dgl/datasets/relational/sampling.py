"""A network's inputs: each target's own features, and its latest rows along each path with their ages."""

from typing import NamedTuple

import numpy as np

from egt_dgl.datasets.relational.aggregates import WINDOWS, counts, own_columns
from egt_dgl.datasets.relational.database import take
from egt_dgl.datasets.relational.paths import History, Paths

_OWN_COLUMNS, _PARENT_COLUMNS = 32, 8
_ROWS = 80  # that a target attends to. Its paths share them, but each has between 4 and 16


class Sample(NamedTuple):
    """The rows that some targets attend to. All features are float32.

    Attributes:
        ages: `[edges, width]`, the encoded age of each edge.
        rows: For each path, `[its rows, its width]`.
        edges: `[2, edges]`, from the rows, numbered end to end, to the targets.
    """

    ages: np.ndarray
    rows: list[np.ndarray]
    edges: np.ndarray


def own_features(paths: Paths, with_counts: bool) -> np.ndarray:
    """Return `[targets, width]`: the columns of the rows that the targets lead to, and perhaps the counts of rows."""
    own = [x.values for x in own_columns(paths)]
    own += [x.values for history in paths.histories if with_counts for x in counts(history, paths.period)]
    return _encoded(np.column_stack([np.ones(len(paths.times)), *own]))


def sample_latest(paths: Paths, pad: bool = False) -> Sample:
    """Take each target's latest rows from before its date.

    Args:
        paths: What the targets can see.
        pad: Whether absent rows keep their places. Every matrix product then has the same shape whatever the other
            targets' histories are, so that those cannot change a target's rounding.
    """
    rows, edges, ages, first = [], [np.zeros((2, 0), np.int64)], [np.zeros((2, 0))], 0
    near = [x for x in paths.histories if x.is_near]
    size = int(np.clip(_ROWS // max(len(near), 1), 4, 16))
    for history in near:
        positions = history.end[:, None] - 1 - np.arange(size)
        is_there = positions >= history.start[:, None]
        targets, ranks = np.nonzero(is_there)
        chosen = np.where(is_there, positions, -1).ravel() if pad else positions[is_there]
        rows.append(_encoded(_row_features(history, take(history.timeline.rows, chosen, -1))))
        edges.append(np.stack([first + (targets * size + ranks if pad else np.arange(len(targets))), targets]))
        age = np.nan_to_num(history.now[targets], neginf=0) - history.timeline.times(positions[is_there])
        ages.append(np.stack([np.nan_to_num(age / paths.period, posinf=0), ranks]))
        first += len(chosen)
    return Sample(_encoded_ages(*np.hstack(ages)), rows, np.hstack(edges))


def _row_features(history: History, rows: np.ndarray) -> np.ndarray:
    """Return a constant, the rows' own columns, and those of the rows that they refer to."""
    blocks = [np.ones((len(rows), 1), np.float32), take(history.table.features.values[:, :_OWN_COLUMNS], rows)]
    for reference in history.onward:
        blocks.append(take(reference.parent.features.values[:, :_PARENT_COLUMNS], history.parents(reference, rows)))
    return np.hstack(blocks)


def _encoded(values: np.ndarray) -> np.ndarray:
    """Damp large values, and put beside each column whether it is missing."""
    missing = np.isnan(values)
    return np.hstack([np.arcsinh(np.where(missing, 0, values)), missing], dtype=np.float32)


def _encoded_ages(ages: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return how far each edge lies within each window, the log of its age in periods, and its place from the end."""
    columns = np.exp(-ages[:, None] / np.array(WINDOWS)), np.log1p(ages) / 3, 1 / (1 + ranks)
    return np.column_stack(columns).astype(np.float32)
