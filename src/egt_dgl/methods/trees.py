"""Decision trees as flat arrays, in which a forest and boosted trees are saved and evaluated alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from egt_dgl.datasets.dataset import Matrix, dense
from egt_dgl.methods.method import Arrays

_CELLS_AT_ONCE = 2**20


class Tree(NamedTuple):
    """A row goes left if its value in `column` is at most `threshold`."""

    is_leaf: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray  # [nodes, outputs]


def of_forest(forest: Any) -> Arrays:
    """The sum of the trees is the forest's prediction, or its classes' probabilities."""
    trees = [estimator.tree_ for estimator in forest.estimators_]
    return _joined(
        [
            Tree(
                x.children_left < 0,
                x.feature,
                x.threshold,
                x.children_left,
                x.children_right,
                x.value[:, 0] / len(trees),
            )
            for x in trees
        ]
    )


def of_boosting(boosting: Any) -> Arrays:
    """The sum of the trees and `start` is the prediction, or the logits. scikit-learn has no public view of these."""
    trees = []
    for stage in boosting._predictors:
        for output, nodes in zip(np.eye(len(stage)), (predictor.nodes for predictor in stage), strict=True):
            shape = (nodes[key] for key in ("feature_idx", "num_threshold", "left", "right"))
            trees.append(Tree(nodes["is_leaf"] > 0, *shape, nodes["value"][:, None] * output))  # type: ignore[call-arg]
    return {**_joined(trees), "start": boosting._baseline_prediction.ravel().astype(np.float32)}


def _joined(trees: Sequence[Tree]) -> Arrays:
    """Only the forks are listed. A child that is a leaf has the number -1 - its row in `values`."""
    whole = Tree(*map(np.concatenate, zip(*trees, strict=True)))
    sizes = [len(tree.is_leaf) for tree in trees]
    first, forks = np.cumsum([0, *sizes[:-1]]), ~whole.is_leaf
    number = np.where(forks, np.cumsum(forks) - 1, -np.cumsum(whole.is_leaf)).astype(np.int32)
    children = np.column_stack([whole.left, whole.right]).astype(np.int64) + first.repeat(sizes)[:, None]
    return {
        "roots": number[first],
        "column": whole.column[forks].astype(np.int32),
        "threshold": whole.threshold[forks].astype(np.float64),
        "children": number[children[forks]],
        "values": whole.value[whole.is_leaf].astype(np.float32),
    }


def summed(trees: Arrays, table: Matrix) -> np.ndarray:
    """`[rows, outputs]`: for each row of the table, the sum of the leaves that it reaches."""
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
    return found + trees.get("start", 0)
