"""Linear models, random forests and boosted trees learn here from a table with a row for each item.

Each learner plans its rows, columns and trees to fit a budget; the constants are rough seconds on one core. What it
learns is kept as arrays, so that nothing is pickled. The libraries are imported late, as they are slow to import.
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from egt_dgl.automl.candidates import trees
from egt_dgl.automl.candidates.base import Arrays, Skipped
from egt_dgl.datasets.features import Matrix, dense
from egt_dgl.errors import MissingPackage

_FEWEST_ROWS, _MOST_ROWS = 1000, 200_000
_MOST_CELLS = 10**8  # of a dense table that trees learn from
_MOST_TREES, _LEAF_VALUES = 300, 10**7  # in a forest
_MOST_ROUNDS = 100  # of boosting


class Problem(NamedTuple):
    """A problem is one target to learn. The rows are in random order, so that the first few are a sample."""

    table: Matrix
    target: np.ndarray  # numbers, or classes that count from 0 without a gap
    classes: int  # 0 for a numeric target
    seconds: float
    seed: int

    @property
    def outputs(self) -> int:
        """Return the number of columns that a learner gives; two classes need only one."""
        return self.classes if self.classes > 2 else 1

    def subsample(self, rows: float) -> "Problem":
        """Keep as many rows as can be afforded, and one more of each class that those would lack."""
        if rows < min(len(self.target), _FEWEST_ROWS):
            raise Skipped("too many classes, targets or columns for its time")
        kept = np.arange(int(min(rows, _MOST_ROWS, len(self.target))))
        kept = np.union1d(kept, np.unique(self.target, return_index=True)[1]) if self.classes else kept
        return self._replace(table=self.table[kept], target=self.target[kept])

    def best_columns(self, count: float) -> np.ndarray:
        """Select the `count` columns with the highest univariate F-statistic."""
        from sklearn.feature_selection import f_classif, f_regression

        if count >= self.table.shape[1]:
            return np.arange(self.table.shape[1])
        table = self.table if sparse.issparse(self.table) else np.nan_to_num(self.table)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):  # some columns are constant
            statistic = (f_classif if self.classes else f_regression)(table, self.target)[0]
        return np.sort(np.argsort(-np.nan_to_num(statistic), kind="stable")[: int(count)])


class Learner(NamedTuple):
    """A learner fits one target with a value from its `grid`, and predicts `[rows, outputs]` values or logits."""

    fit: Callable[[Problem, float], Arrays]
    predict: Callable[[Arrays, Matrix], np.ndarray]
    grid: Sequence[float] = (0,)


def _fit_linear(problem: Problem, C: float) -> Arrays:
    """Fit a logistic or a ridge regression whose L2 penalty has the inverse strength `C`.

    Weighting every row by `C` does just that, and needs no argument that scikit-learn's versions spell differently.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    rows, columns = problem.table.shape
    filled = 3 * problem.table.nnz / rows if sparse.issparse(problem.table) else columns
    if columns * problem.outputs > 10**7:
        raise Skipped("too many classes and columns for its memory")
    problem = problem.subsample(problem.seconds / (2e-8 * (filled + 20) * (3 + problem.outputs)))
    model = LogisticRegression() if problem.classes else Ridge(solver="lsqr", tol=1e-6)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(problem.table, problem.target, sample_weight=np.full(len(problem.target), C, np.float32))
    return {"weight": np.atleast_2d(model.coef_).T, "bias": np.atleast_1d(model.intercept_)}


def _fit_forest(problem: Problem, _: float) -> Arrays:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    columns = problem.best_columns(np.clip(4e5 * problem.seconds / len(problem.target), 64, 4096))
    tried = min(len(columns), round(len(columns) ** 0.5 * (1 if problem.classes else 3)))
    for_a_row = 4e-7 * (tried + problem.outputs)
    problem = problem.subsample(min(problem.seconds / (40 * for_a_row), _MOST_CELLS / len(columns)))
    rows = len(problem.target)
    count = int(min(problem.seconds / (rows * for_a_row), rows, _MOST_TREES))
    model = (RandomForestClassifier if problem.classes else RandomForestRegressor)(
        count,
        max_features=tried,
        min_samples_leaf=1 + count * rows * problem.outputs // (4 * _LEAF_VALUES),
        n_jobs=torch.get_num_threads(),
        random_state=problem.seed,
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about many classes on few rows
        model.fit(dense(problem.table[:, columns]), problem.target)
    return {"columns": columns, **trees.flatten(model)}


def _predict_forest(state: Arrays, table: Matrix) -> np.ndarray:
    mean = trees.sum_of_leaves(state, table[:, state["columns"]])
    return np.log(mean + 0.5 / len(state["roots"])) if "classes" in state else mean


def _fit_boosting(problem: Problem, _: float) -> Arrays:
    rounds, leaves = min(_MOST_ROUNDS, len(problem.target) // 4 + 1), int(np.clip(len(problem.target) // 150, 4, 31))
    for_a_tree = problem.seconds / (rounds * problem.outputs) - 4e-5 * leaves
    problem = problem.subsample((for_a_tree / 8 - 5e-7 * leaves) / 6e-9)
    rows = len(problem.target)
    columns = problem.best_columns(min(for_a_tree / (6e-9 * rows + 5e-7 * leaves), _MOST_CELLS / rows))
    shape = {"num_leaves": leaves, "min_data_in_leaf": min(20, rows // 10 + 1), "max_bin": 63, "min_data_in_bin": 1}
    problem = problem._replace(table=problem.table[:, columns])
    return fit_lightgbm(problem, rounds, **shape, feature_fraction_bynode=0.5, lambda_l2=1) | {"columns": columns}


def fit_lightgbm(problem: Problem, rounds: int, **parameters: Any) -> Arrays:
    """Fit boosted trees with LightGBM's `parameters`, and return their text as a state for `predict_lightgbm`."""
    lightgbm, objective = import_lightgbm(), {0: "regression", 2: "binary"}.get(problem.classes, "multiclass")
    fixed = {"num_class": problem.outputs, "seed": problem.seed % 2**31, "deterministic": True, "force_col_wise": True}
    parameters = {"objective": objective, **fixed, "num_threads": lightgbm_threads(), "verbosity": -1, **parameters}
    booster = lightgbm.train(parameters, lightgbm.Dataset(problem.table, problem.target), rounds)
    return {"booster": np.frombuffer(booster.model_to_string().encode(), np.uint8)}


def predict_lightgbm(state: Arrays, table: Matrix) -> np.ndarray:
    """Return the raw scores of saved boosted trees, `[rows, outputs]`."""
    table = table[:, state["columns"]] if "columns" in state else table
    if "roots" in state:  # they are saved as a forest's trees are
        return trees.sum_of_leaves(state, table) + state["start"]
    booster = import_lightgbm().Booster(model_str=state["booster"].tobytes().decode())
    return booster.predict(table, raw_score=True, num_threads=lightgbm_threads()).reshape(table.shape[0], -1)


def import_lightgbm() -> ModuleType:
    """Import LightGBM, whose wheels leave the OpenMP library to the system."""
    try:
        import lightgbm
    except OSError as error:
        advice = "install libomp (on macOS: brew install libomp) or libgomp"
        raise MissingPackage(f"LightGBM cannot be loaded without OpenMP; {advice}") from error
    return lightgbm


def lightgbm_threads() -> int:
    """Return torch's number of threads, but one on macOS, where two copies of OpenMP crash if both start threads."""
    return 1 if sys.platform == "darwin" else torch.get_num_threads()


LINEAR = Learner(_fit_linear, lambda state, table: table @ state["weight"] + state["bias"], (2, 20))
FOREST = Learner(_fit_forest, _predict_forest)
BOOSTING = Learner(_fit_boosting, predict_lightgbm)
