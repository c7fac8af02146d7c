"""scikit-learn's learners without the graph, to set beside a model. Their outputs are as a model's: logits, or values.

The learners are imported late, as that takes a second which predicting should not pay.
"""

import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from egt_dgl.datasets.dataset import Dataset, Matrix, dense

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_MOST_ROWS = 50_000  # of the training part; of more, a random sample is learned from
_MOST_WORK = 10**7  # features plus rows, times outputs; beyond it the baseline is left out
_TREES_UP_TO = 5_000  # features times outputs
_NEVER = -30.0  # the logit of a class that the training part lacks


def without_graph(
    data: Dataset,
    of_items: Callable[[Dataset, np.ndarray], Matrix],
    train: np.ndarray,
    items: np.ndarray,
    balanced: bool,
) -> Iterator[tuple[str, np.ndarray]]:
    """The name of each learner, and its outputs for `items`. `of_items` gives the items' features."""
    from sklearn import ensemble, exceptions, linear_model

    if len(train) > _MOST_ROWS:
        train = np.random.default_rng(0).choice(train, _MOST_ROWS, replace=False)
    width, outputs = data.features.width, len(data.label_names)
    if (width + len(train)) * outputs > _MOST_WORK:
        return
    features = of_items(data, train)
    known, labels, asked = features[train], data.labels[train], features[items]
    if data.objective == "regression":
        name, linear = "ridge regression", [linear_model.Ridge(penalty) for penalty in (1, 100)]
        trees = ensemble.HistGradientBoostingRegressor(early_stopping=False, random_state=0)
    else:
        name, weights = "logistic regression", "balanced" if balanced else None
        linear = [linear_model.LogisticRegression(C=c, class_weight=weights, max_iter=200) for c in (0.03, 1, 30)]
        trees = ensemble.HistGradientBoostingClassifier(early_stopping=False, class_weight=weights, random_state=0)
    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
        found = [_outputs(learner, data, known, labels, asked) for learner in linear]
    yield from ((name, outputs) for outputs in found)
    if width * outputs <= _TREES_UP_TO and width * (len(train) + len(items)) <= 5 * _MOST_WORK:
        yield "gradient boosting", _outputs(trees, data, dense(known), labels, dense(asked))


def _outputs(learner: "BaseEstimator", data: Dataset, known: Matrix, labels: np.ndarray, asked: Matrix) -> np.ndarray:
    if data.objective == "classes":
        return _log_probabilities(learner, known, labels, asked, len(data.label_names))
    outputs = np.zeros((asked.shape[0], labels.shape[1]))
    for target, values in enumerate(labels.T):
        rows = np.flatnonzero(~np.isnan(values))
        if data.objective == "binary":
            no, yes = _log_probabilities(learner, known[rows], values[rows].astype(int), asked, 2).T
            outputs[:, target] = yes - no
        elif len(rows):
            outputs[:, target] = learner.fit(known[rows], values[rows]).predict(asked)
    return outputs


def _log_probabilities(
    learner: "BaseEstimator", known: Matrix, classes: np.ndarray, asked: Matrix, count: int
) -> np.ndarray:
    outputs, present = np.full((asked.shape[0], count), _NEVER), np.unique(classes)
    if len(present) < 2:
        outputs[:, present] = 0
    else:
        chances = learner.fit(known, classes).predict_proba(asked).astype(np.float64)
        outputs[:, present] = np.log(chances.clip(min=np.exp(_NEVER)))
    return outputs
