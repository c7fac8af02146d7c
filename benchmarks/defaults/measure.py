"""Measure one data set with one seed and one kind of run, on one thread."""

import time
import warnings
from typing import Any

import numpy as np
import torch

from benchmarks.defaults import simple
from benchmarks.defaults.sets import Options
from egt_dgl import train
from egt_dgl.automl.recipes import settings_for
from egt_dgl.datasets import Dataset, read_dataset
from egt_dgl.datasets.splits import with_plain_split
from egt_dgl.metrics import METRICS
from egt_dgl.studies.run import one_thread
from egt_dgl.tasks import find_task
from egt_dgl.tasks.ranking import ranks
from egt_dgl.tasks.scorer import Scorer
from egt_dgl.training.metrics import better_metric, score
from egt_dgl.utils import machine

DEFAULT, AUTO, SIMPLE = "egt train", "auto", "simple"
LINK_METRIC = "recall@20"

Row = dict[str, Any]


def measure(kind: str, options: Options, seed: int, device: str, minutes: float) -> list[Row]:
    """Return a row for each method of this `kind`, on the data that `options` name."""
    machine.keep_freed_memory()
    with one_thread(), warnings.catch_warnings(action="ignore"):
        data = with_plain_split(read_dataset(**options), False)  # type: ignore[arg-type]
        changes: dict[str, Any] = {"split_seed": seed} if data.splits[1:] else {}
        if kind == SIMPLE:
            return _simple(data, changes, seed)
        started = time.process_time()
        changes |= {"auto": True, "minutes": minutes} if kind == AUTO else {}
        model = train(data, seed=seed, device=device, **changes)
    metric = LINK_METRIC if data.task == "link" else model.metadata.metric
    validation, test = model.metrics.loc[metric, ["validation", "test"]]
    row = {
        "method": kind,
        "metric": metric,
        "validation": validation,
        "test": test,
        "delivered": model.metadata.delivered,
    }
    row |= {"calibration_error": model.metadata.diagnostics.calibration_error}
    return [{**row, "seconds": round(time.process_time() - started, 1)}]


def _simple(data: Dataset, changes: dict[str, Any], seed: int) -> list[Row]:
    """Score the simple methods on the split of `train`. Each method's option is chosen by validation."""
    metric = better_metric(data, settings_for(data, changes), seed) or data.metric
    settings = settings_for(data, {**changes, "metric": metric})
    data, split, _, rankings = find_task(data.task).split(data, settings, seed, changes.get("split_seed", 0))
    metric, best = LINK_METRIC if rankings else metric, dict[str, Row]()

    def scored(outputs: np.ndarray, part: str) -> float | None:
        if not rankings:
            return score(metric, outputs[getattr(split, part)], data.labels[getattr(split, part)])
        scorer = Scorer(
            lambda pairs: torch.from_numpy(outputs[tuple(pairs)]), lambda rows: torch.from_numpy(outputs[rows])
        )
        return score(metric, *(x.numpy() for x in ranks(scorer, rankings[part])))

    for name, outputs in simple.METHODS[data.task](data, split.train):
        row: Row = {
            "method": name,
            "metric": metric,
            **{part: scored(outputs, part) for part in ("validation", "test")},
        }
        best[name] = max(best.get(name, row), row, key=lambda x: METRICS[metric].direction * x["validation"])
    return list(best.values())
