"""Known labels as inputs. A node's own label never reaches its own row."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from torch import Tensor

from egt_dgl.datasets.dataset import Dataset

MOST_LABEL_INPUTS = 256
"""With more classes or targets, labels are no inputs."""

Rows = TypeVar("Rows", np.ndarray, Tensor)


def label_matrix(data: Dataset, known: np.ndarray) -> np.ndarray:
    """`[nodes, outputs + 1]`: a one-hot class, 1 for yes and -1 for no, or an amount; then a 1. Zero unless `known`."""
    matrix, labels = np.zeros((data.num_nodes, len(data.label_names) + 1), np.float32), data.labels[known]
    if data.objective == "classes":
        matrix[known, labels] = 1
    else:
        matrix[known, :-1] = np.nan_to_num(2 * labels - 1 if data.objective == "binary" else labels)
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
