"""The harness trains, saves, loads and predicts, and scores the table of predictions with code of its own."""

import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.in_use.scenarios import SCENARIOS, Use
from egt_dgl import load_model, train
from egt_dgl.automl.predictor import Predictor
from egt_dgl.datasets import read_dataset


def measure(name: str, seed: int, size: int, **options: Any) -> pd.DataFrame:
    """Train on a scenario with these `options`, and return a row for each use.

    A row holds the `reported` score with its `low` and `high`, the score that was `found` on so many `items` with
    its standard `error`, and what the model `promised` of its probabilities or intervals beside what `held`.
    """
    started, scenario = time.process_time(), SCENARIOS[name](np.random.default_rng(seed), size)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        train(read_dataset(**scenario.training), seed=seed, **options).save(folder)
        model = load_model(folder)
        rows = [_reported(model, use) | _found(model, use) for use in scenario.uses]
    return pd.DataFrame(rows).assign(scenario=name, seed=seed, seconds=round(time.process_time() - started, 1))


def _reported(model: Predictor, use: Use) -> dict[str, Any]:
    metadata = model.metadata
    key = use.key if use.key in model.scores and (metadata.refitted or use.key != "test_with_all_labels") else "test"
    low, high = metadata.intervals[key]
    return {"use": use.name, "metric": metadata.metric, "reported": model.scores[key], "low": low, "high": high}


def _found(model: Predictor, use: Use) -> dict[str, float]:
    truth, metric = use.truth, model.metadata.metric
    sources = truth["source"].unique() if metric == "ndcg@20" else None
    table = model.predict(model.read(**use.files), top=20, ids=sources)
    if metric == "ndcg@20":
        gains = 1 / np.log2(2 + np.arange(20))
        hits = table.assign(gain=gains[table.groupby("source").cumcount()]).merge(truth).groupby("source")["gain"].sum()
        ideal = truth.groupby("source").size().map(lambda count: gains[:count].sum())
        return _scored(np.mean, 100 * (hits / ideal).fillna(0))
    table = table.set_index("id").loc[truth.index]
    if metric == "rmse":
        found = _scored(lambda errors: np.mean(errors**2) ** 0.5, table["prediction"] - truth)
        return found | {"promised": 0.9, "held": truth.between(table["low"], table["high"]).mean()}
    is_right = table["prediction"] == truth
    if metric == "rocauc":
        found = _scored(lambda *x: 100 * roc_auc_score(*x), truth == "yes", table["probability_yes"])
    else:
        found = _scored(np.mean, 100 * is_right)
    return found | {"promised": table.filter(like="probability").max(axis=1).mean(), "held": is_right.mean()}


def _scored(formula: Callable[..., float], *columns: pd.Series) -> dict[str, float]:
    """Apply the formula to the columns, and find its standard error by resampling their rows."""
    arrays, count = [x.to_numpy(float) for x in columns], len(columns[0])
    resampled = [
        formula(*(x[rows] for x in arrays)) for rows in np.random.default_rng(0).integers(count, size=(100, count))
    ]
    return {"found": formula(*arrays), "error": float(np.std(resampled)), "items": count}
