"""Encode known labels as columns that a model can take as inputs."""

import numpy as np

from egt_dgl.datasets.dataset import Dataset

MOST_LABEL_INPUTS = 256
"""With more classes or targets, labels are no inputs."""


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
