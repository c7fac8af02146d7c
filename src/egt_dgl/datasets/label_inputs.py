"""This module encodes known labels as columns that a model can take as inputs."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from torch import Tensor

from egt_dgl.datasets.dataset import Dataset

MOST_LABEL_INPUTS = 256
"""With more classes or targets, labels are no inputs."""

Rows = TypeVar("Rows", np.ndarray, Tensor)


def label_matrix(data: Dataset, known: np.ndarray) -> np.ndarray:
    """Encode the labels of the `known` nodes as `[nodes, outputs + 1]`, with zeros for all other nodes.

    A class is one-hot, a binary label is 1 or -1, and a number is itself. The last column marks the known nodes.
    """
    matrix, labels = np.zeros((data.num_nodes, len(data.label_names) + 1), np.float32), data.labels[known]
    if data.objective == "classes":
        matrix[known, labels] = 1
    else:
        matrix[known, :-1] = np.nan_to_num(np.where(data.targets.binary_columns, 2 * labels - 1, labels))
    matrix[known, -1] = 1
    return matrix


def out_of_fold(compute: Callable[[np.ndarray], Rows], known: np.ndarray, wanted: np.ndarray, folds: int) -> Rows:
    """A row for each node, from `compute(hidden)`, which must leave out the labels of the `hidden` nodes.

    The known nodes among the `wanted` get their rows a fold at a time. The folds follow the order of `known`.
    """
    rows = compute(known[:0])
    for hidden in (known[fold::folds] for fold in range(folds)):
        if np.isin(hidden, wanted).any():
            rows[hidden] = compute(hidden)[hidden]
    return rows
