"""The quick candidates for several tables are boosted trees and linear models on aggregates along the keys."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from egt_dgl.automl.candidates.base import Arrays, MaskedData, Skipped
from egt_dgl.automl.candidates.learners import LINEAR, Learner, Problem, fit_lightgbm, import_lightgbm, predict_lightgbm
from egt_dgl.automl.candidates.tabular import TabularCandidate
from egt_dgl.datasets.relational.aggregates import COUNTS, EARLIER_LABELS, OTHERS, OWN_ROW, aggregates
from egt_dgl.datasets.relational.paths import Paths

_MOST_CELLS = 6 * 10**7  # of a table that is learned from or predicted at once
_RAREST = 0.002  # the share of the training rows in which a column must differ from its median
_SELECTED, _SELECTED_ON = 64, 20_000  # columns that boosting keeps of a wide table, and the rows that choose them
_ALL = (OWN_ROW, COUNTS, EARLIER_LABELS, OTHERS)


def _groups(data: MaskedData) -> np.ndarray:
    """Return the group of each aggregate."""

    def find() -> np.ndarray:
        return np.array([x.group for x in aggregates(Paths(data.unscaled, np.arange(1)))])

    return data.fitted("groups", find, np.int64)


def _aggregates(data: MaskedData, items: np.ndarray) -> np.ndarray:
    """Return `[items, aggregates]`. The last two tables are kept, as every candidate asks for the same."""
    kept, key = data.label_free_cache.setdefault(_aggregates, {}), items.tobytes()
    if key not in kept:
        for old in list(kept)[:-1]:
            del kept[old]
        table = np.empty((len(items), len(_groups(data))), np.float32, order="F")
        for column, found in zip(table.T, aggregates(Paths(data.unscaled, items)), strict=True):
            column[:] = found.values
        kept[key] = table
    return kept[key]


def _varying(table: np.ndarray) -> np.ndarray:
    columns = (np.nan_to_num(x, nan=np.inf) for x in table.T)
    return np.array([np.mean(x != np.quantile(x, 0.5, method="lower")) > _RAREST for x in columns])


def _table(data: MaskedData, items: np.ndarray, groups: Collection[int]) -> np.ndarray:
    """Return the aggregates of these groups, without those that hardly varied in training."""
    table = _aggregates(data, items)
    is_used = data.fitted("varying", lambda: _varying(table), bool) & np.isin(_groups(data), list(groups))
    if not is_used.any():
        raise Skipped("the tables have nothing of this kind")
    return table[:, is_used]


def _standardised(data: MaskedData, items: np.ndarray, groups: Collection[int]) -> np.ndarray:
    """Return `_table` with damped, standardised and bounded values, and the mean in place of a missing one."""
    table, name = np.arcsinh(_table(data, items, groups)), "".join(map(str, groups))
    centre = data.fitted(f"centre {name}", lambda: np.array([np.nanmean(x, dtype=float) for x in table.T]))
    spread = data.fitted(f"spread {name}", lambda: np.array([np.nanstd(x, dtype=float) + 1e-3 for x in table.T]))
    table -= centre
    table /= spread
    return np.nan_to_num(table, copy=False).clip(-4, 4, out=table) / np.float32(table.shape[1] ** 0.5)


def _fit_boosting(problem: Problem, rounds: float, *, rows_per_leaf: int = 800, **parameters: Any) -> Arrays:
    """Fit small trees on a few columns each, as the aggregates are many and much alike."""
    rows, columns = problem.table.shape
    leaves = int(np.clip(rows // rows_per_leaf, 4, 25_000 // rows_per_leaf))
    shape = {"num_leaves": leaves, "min_data_in_leaf": min(rows_per_leaf // 20, rows // 10 + 1), "max_bin": 63}
    pace = {"learning_rate": 0.05, "feature_fraction": min(1, max(0.15, 10 / columns)), "lambda_l2": 10}
    return fit_lightgbm(problem, int(rounds / problem.outputs**0.5), **shape | pace | parameters)


def _fit_on_best_columns(problem: Problem, rounds: float, **parameters: Any) -> Arrays:
    """Fit boosted trees. Of a wide table, they get only the columns from which a few quick trees gain most."""
    if problem.table.shape[1] <= 2 * _SELECTED:
        return _fit_boosting(problem, rounds, **parameters)
    quick: dict[str, Any] = {"num_leaves": 15, "max_bin": 31, "learning_rate": 0.1, "feature_fraction": 0.3}
    trees = _fit_boosting(problem.subsample(_SELECTED_ON), 60, **quick)["booster"]
    gains = import_lightgbm().Booster(model_str=trees.tobytes().decode()).feature_importance("gain")
    columns = np.sort(np.argsort(-gains, kind="stable")[:_SELECTED])
    parameters |= {"feature_fraction": 0.3, "bagging_fraction": 0.7, "bagging_freq": 1}
    problem = problem._replace(table=problem.table[:, columns])
    return _fit_boosting(problem, rounds, **parameters) | {"columns": columns}


def _predict_linear(state: Arrays, table: np.ndarray) -> np.ndarray:
    """Add the columns up in one order, as a matrix product's rounding may depend on the other rows."""
    outputs = np.tile(state["bias"].astype(np.float64), (len(table), 1))
    for column, weights in zip(table.T, state["weight"], strict=True):
        outputs += column[:, None] * weights
    return outputs


BOOSTING = Learner(_fit_on_best_columns, predict_lightgbm, (100, 300))
RANDOMISED = Learner(partial(_fit_boosting, rows_per_leaf=400, extra_trees=True), predict_lightgbm, (200,))
RIDGE = Learner(LINEAR.fit, _predict_linear, (0.05, 0.5))


@dataclass(frozen=True, eq=False, kw_only=True)
class OnAggregates(TabularCandidate):
    """This candidate learns from as many targets as fit into memory, and predicts for that many at a time."""

    def fit(self, data: MaskedData, time_factor: float = 1) -> Self:
        """Fit the learner. Boosted trees minimise the absolute error if that is the metric."""
        learner, data = self.learner, data.keeping(slice(_MOST_CELLS // len(_groups(data))))
        if data.unscaled.metric == "mae" and learner is not RIDGE:
            fit: Callable[..., Arrays] = learner.fit
            learner = learner._replace(fit=partial(fit, objective="l1"))
        return replace(self, state=TabularCandidate.fit(replace(self, learner=learner), data, time_factor).state)

    def predict(self, data: MaskedData, items: np.ndarray) -> np.ndarray:
        """Return the outputs for `items`."""
        parts = np.array_split(items, 1 + len(items) * len(_groups(data)) // _MOST_CELLS)
        return np.vstack([TabularCandidate.predict(self, data, part) for part in parts])


def _candidate(name: str, learner: Learner, *groups: int, baseline: str | None = None) -> OnAggregates:
    table = partial(_standardised if learner is RIDGE else _table, groups=groups)
    return OnAggregates(name=name, learner=learner, table=table, baseline=baseline, budget=lambda _: 60)


CANDIDATES = (
    _candidate("boosting on the own row", BOOSTING, OWN_ROW, baseline="no_graph"),
    _candidate("boosting on the own row and counts", BOOSTING, OWN_ROW, COUNTS, baseline="no_graph"),
    _candidate("linear on the own row and counts", RIDGE, OWN_ROW, COUNTS, baseline="no_graph"),
    _candidate("linear on earlier labels", RIDGE, EARLIER_LABELS),
    _candidate("linear on aggregates", RIDGE, *_ALL),
    _candidate("boosting on aggregates", BOOSTING, *_ALL),
    _candidate("randomised boosting on aggregates", RANDOMISED, *_ALL),
)
