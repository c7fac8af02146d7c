"""Decision trees are saved and evaluated here as flat arrays, as scikit-learn itself would need pickle."""

from typing import Any

import numpy as np

from egt_dgl.automl.candidates.base import Arrays
from egt_dgl.datasets.features import Matrix, dense

_CELLS_AT_ONCE = 2**20


def flatten(forest: Any) -> Arrays:
    """Return a fitted random forest as arrays, whose `sum_of_leaves` is its value or its classes' probabilities.

    Only the inner nodes are listed. A row goes to the first of a node's `children` if its value in `column` is at
    most `threshold`. A child that is a leaf has the number -1 less its row in `values`.
    """
    trees = [estimator.tree_ for estimator in forest.estimators_]
    left, right, column, threshold, value = (
        np.concatenate([getattr(tree, name) for tree in trees])
        for name in ("children_left", "children_right", "feature", "threshold", "value")
    )
    sizes, is_inner = [tree.node_count for tree in trees], left >= 0
    first = np.cumsum([0, *sizes[:-1]])
    number = np.where(is_inner, np.cumsum(is_inner) - 1, -np.cumsum(~is_inner, dtype=int)).astype(np.int32)
    children = np.column_stack([left, right]) + first.repeat(sizes)[:, None]
    return {
        "roots": number[first],
        "column": column[is_inner].astype(np.int32),
        "threshold": threshold[is_inner],
        "children": number[children[is_inner]],
        "values": (value[~is_inner, 0] / len(trees)).astype(np.float32),
    }


def sum_of_leaves(trees: Arrays, table: Matrix) -> np.ndarray:
    """Add up the leaves that each row of the table reaches, `[rows, outputs]`."""
    roots, values, children = trees["roots"], trees["values"], trees["children"].ravel()
    found = np.zeros((table.shape[0], values.shape[1]), np.float32)
    step = max(1, _CELLS_AT_ONCE // max(len(roots) * values.shape[1], table.shape[1]))
    for start in range(0, len(found), step):
        block = np.ascontiguousarray(dense(table[start : start + step]))
        node, first_cell = np.tile(roots, len(block)), (np.arange(len(block)) * block.shape[1]).repeat(len(roots))
        walking = np.flatnonzero(node >= 0)
        while len(walking):
            at = node[walking]
            goes_right = block.ravel()[first_cell[walking] + trees["column"][at]] > trees["threshold"][at]
            node[walking] = child = children[2 * at + goes_right]
            if ((child >= 0) & (child <= at)).any():
                raise ValueError("a saved tree leads back to its own root")
            walking = walking[child >= 0]
        found[start : start + step] = values[-1 - node].reshape(len(block), len(roots), -1).sum(1)
    return found
