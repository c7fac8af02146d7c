"""Linear models, forests and boosted trees on a table with a row for each item.

Each plans its work to fit a budget. The constants are rough seconds on one core.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from egt_dgl.datasets.dataset import Dataset, Matrix, dense
from egt_dgl.methods import trees
from egt_dgl.methods.method import Arrays, Evidence, Skipped

_NEVER = -30.0  # the logit of a class that the known labels lack
_FEWEST_ROWS, _MOST_ROWS = 1000, 200_000
_MOST_CELLS = 10**8  # of a dense table that trees learn from
_MOST_TREES, _LEAF_VALUES = 300, 10**7  # in a forest
_MOST_ROUNDS = 100  # of boosting


class Problem(NamedTuple):
    """One target. The rows are in random order, so that the first few are a sample."""

    table: Matrix
    target: np.ndarray
    classes: int  # 0 for an amount
    seconds: float
    seed: int

    @property
    def outputs(self) -> int:
        return self.classes if self.classes > 2 else 1

    def within(self, rows: float) -> "Problem":
        """With as many rows as can be afforded."""
        if rows < min(len(self.target), _FEWEST_ROWS):
            raise Skipped("too many classes, targets or columns for its time")
        kept = slice(int(min(rows, _MOST_ROWS)))
        return self._replace(table=self.table[kept], target=self.target[kept])

    def best_columns(self, count: float) -> np.ndarray:
        """Those that say most of the target, each taken alone."""
        from sklearn.feature_selection import f_classif, f_regression

        if count >= self.table.shape[1]:
            return np.arange(self.table.shape[1])
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):  # some columns are constant
            merit = (f_classif if self.classes else f_regression)(self.table, self.target)[0]
        return np.sort(np.argsort(-np.nan_to_num(merit), kind="stable")[: int(count)])


class Learner(NamedTuple):
    fit: Callable[[Problem, float], Arrays]
    predict: Callable[[Arrays, Matrix], np.ndarray]  # a value; or logits, of which two classes may have just one
    options: Sequence[float] = (0,)


def _fit_linear(problem: Problem, freedom: float) -> Arrays:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    rows, columns = problem.table.shape
    filled = 3 * problem.table.nnz / rows if sparse.issparse(problem.table) else columns
    if columns * problem.outputs > 10**7:
        raise Skipped("too many classes and columns for its memory")
    problem = problem.within(problem.seconds / (2e-8 * (filled + 20) * (3 + problem.outputs)))
    model = LogisticRegression(C=freedom) if problem.classes else Ridge(1 / freedom, solver="lsqr", tol=1e-6)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(problem.table, problem.target)
    return _with_classes(model, weight=np.atleast_2d(model.coef_).T, bias=np.atleast_1d(model.intercept_))


def _fit_forest(problem: Problem, _: float) -> Arrays:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    columns = problem.best_columns(np.clip(4e5 * problem.seconds / len(problem.target), 64, 4096))
    tried = min(len(columns), round(len(columns) ** 0.5 * (1 if problem.classes else 3)))
    for_a_row = 4e-7 * (tried + problem.outputs)
    problem = problem.within(min(problem.seconds / (40 * for_a_row), _MOST_CELLS / len(columns)))
    rows = len(problem.target)
    count = int(min(problem.seconds / (rows * for_a_row), rows, _MOST_TREES))
    model = (RandomForestClassifier if problem.classes else RandomForestRegressor)(
        count,
        max_features=tried,
        min_samples_leaf=1 + count * rows * problem.outputs // (4 * _LEAF_VALUES),
        n_jobs=torch.get_num_threads(),
        random_state=problem.seed,
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of many classes on few rows
        model.fit(dense(problem.table[:, columns]), problem.target)
    return _with_classes(model, columns=columns, **trees.of_forest(model))


def _forest_outputs(arrays: Arrays, table: Matrix) -> np.ndarray:
    mean = trees.summed(arrays, table[:, arrays["columns"]])
    return np.log(mean + 0.5 / len(arrays["roots"])) if "classes" in arrays else mean


def _fit_boosting(problem: Problem, _: float) -> Arrays:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    rounds, leaves = min(_MOST_ROUNDS, len(problem.target) // 4 + 1), int(np.clip(len(problem.target) // 150, 4, 31))
    for_a_tree = problem.seconds / (rounds * problem.outputs) - 4e-5 * leaves
    problem = problem.within((for_a_tree / 8 - 5e-7 * leaves) / 6e-9)
    rows = len(problem.target)
    columns = problem.best_columns(min(for_a_tree / (6e-9 * rows + 5e-7 * leaves), _MOST_CELLS / rows))
    model = (HistGradientBoostingClassifier if problem.classes else HistGradientBoostingRegressor)(
        max_iter=rounds,
        max_leaf_nodes=leaves,
        min_samples_leaf=min(20, rows // 10 + 1),
        max_bins=63,
        max_features=0.5,
        l2_regularization=1,
        early_stopping=False,
        random_state=problem.seed,
    ).fit(dense(problem.table[:, columns]), problem.target)
    return _with_classes(model, columns=columns, **trees.of_boosting(model))


def _with_classes(model: object, **arrays: np.ndarray) -> Arrays:
    return arrays | ({"classes": model.classes_} if hasattr(model, "classes_") else {})


LINEAR = Learner(_fit_linear, lambda arrays, table: table @ arrays["weight"] + arrays["bias"], (2, 20))
FOREST = Learner(_fit_forest, _forest_outputs)
BOOSTING = Learner(_fit_boosting, lambda arrays, table: trees.summed(arrays, table[:, arrays["columns"]]))


@dataclass(frozen=True)
class OnTable:
    """A learner on a table. Each yes-or-no or regression target gets a model of its own, as each has its own gaps."""

    name: str
    learner: Learner
    table: Callable[[Evidence], Matrix]
    reported_as: str | None = None
    uses_labels: bool = False

    @property
    def options(self) -> Sequence[float]:
        return self.learner.options

    def fit(self, evidence: Evidence, option: float) -> Arrays:
        table, targets, found = evidence.cached(self.table), list(_targets(evidence.data, evidence.known)), Arrays()
        for index, (rows, target, classes) in enumerate(targets):
            if len(np.unique(target)) < 2:  # there is nothing to learn
                constant = {"classes": target[:1]} if classes else {"value": target[:1]}
                arrays = constant | {"constant": np.zeros(1, np.float32)}
            else:
                problem = Problem(table[rows], target, classes, evidence.seconds / len(targets), evidence.seed)
                arrays = self.learner.fit(problem, option)
            found |= {f"{index}.{key}": np.ascontiguousarray(x) for key, x in arrays.items()}
        return found

    def outputs(self, arrays: Arrays, option: float, evidence: Evidence, items: np.ndarray) -> np.ndarray:
        data, table = evidence.data, evidence.cached(self.table)[items]
        heads: dict[int, Arrays] = {}
        for name, array in arrays.items():
            index, key = name.split(".")
            heads.setdefault(int(index), {})[key] = array
        columns = []
        for _, head in sorted(heads.items()):
            if "constant" in head:
                found = np.full((len(items), 1), head.get("value", np.zeros(0)).sum(), np.float32)
            else:
                found = self.learner.predict(head, table)
            if data.objective == "classes":
                return _of_all_classes(found, head["classes"], len(data.label_names))
            columns.append(np.diff(_of_all_classes(found, head["classes"], 2)) if "classes" in head else found)
        return np.hstack(columns).astype(np.float32)


def _targets(data: Dataset, known: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """For each target: the items that have it, their values, and the number of classes."""
    if data.objective == "classes":
        yield known, data.labels[known], len(data.label_names)
        return
    for values in data.labels[known].T:
        has = ~np.isnan(values)
        yield (known[has], values[has].astype(int), 2) if data.objective == "binary" else (known[has], values[has], 0)


def _of_all_classes(logits: np.ndarray, present: np.ndarray, count: int) -> np.ndarray:
    if logits.shape[1] < len(present):
        logits = np.pad(logits, ((0, 0), (1, 0)))
    found = np.full((len(logits), count), _NEVER, np.float32)
    found[:, present] = (logits - logits.max(1, keepdims=True))[:, : len(present)]
    return found


def evened(evidence: Evidence, name: str, block: Matrix, each_column: bool = False) -> Matrix:
    """With rows of length 1 on average, so that one penalty suits all blocks; and centred, if dense in training.

    With `each_column`, the columns are first brought to one spread, and their outliers are cut.
    """
    if each_column:
        spread = evidence.fitted(f"{name} spread", lambda: block.std(0))
        centre = evidence.fitted(f"{name} centre", lambda: block.mean(0))
        return ((block - centre) / np.where(spread > 1e-6, spread, 1)).clip(-6, 6) / np.float32(block.shape[1] ** 0.5)
    centre = evidence.fitted(f"{name} centre", lambda: np.zeros(1) if sparse.issparse(block) else block.mean(0))
    block = dense(block) - centre if centre.any() else block
    values = block.data if sparse.issparse(block) else block
    length = evidence.fitted(f"{name} length", lambda: np.sqrt([np.square(values, dtype=float).sum() / block.shape[0]]))
    return block * np.float32(1 / length[0] if length[0] > 1e-6 else 1)
