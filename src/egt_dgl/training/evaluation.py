"""What is reported of a trained model: every metric that suits it, a table by class, and the baselines' scores."""

from typing import NamedTuple

import numpy as np
import torch

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.metrics import METRICS, Confusion, usual_metrics
from egt_dgl.nn.models.model import Model
from egt_dgl.tasks import find_task
from egt_dgl.tasks.objectives import OBJECTIVES, constant_outputs
from egt_dgl.training.metadata import Row, Scores
from egt_dgl.training.metrics import score
from egt_dgl.training.preparation import PreparedData

_MOST_SORTED = 2 * 10**7  # items times outputs, above which ROC-AUC and average precision are not reported unasked


class Evaluation(NamedTuple):
    """`ModelMetadata` describes these."""

    scores: Scores
    metrics: dict[str, Scores]
    by_class: list[Row]
    no_graph: str | None


@torch.no_grad()
def evaluate(network: Model, prepared: PreparedData, with_baselines: bool = True) -> Evaluation:
    loader, data, split = prepared.loader, prepared.loader.data, prepared.split
    task, items = find_task(data.task), np.unique(np.concatenate([*split[1:], *(prepared.ranked or ())[1:]]))

    def on_part(outputs: np.ndarray, part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outputs[np.searchsorted(items, part)], data.labels[part]

    def scored(outputs: np.ndarray, metric: str = data.metric) -> Scores:
        parts = prepared.split_for(metric)
        return {part: score(metric, *on_part(outputs, getattr(parts, part))) for part in ("validation", "test")}

    with loader.precision():
        outputs = prepared.scalings.in_units(loader.outputs(network, items))
    others = [
        x for x in usual_metrics(task.label_kind(data)) if x not in ("rocauc", "ap") or outputs.size < _MOST_SORTED
    ]
    metrics = {name: scored(outputs, name) for name in dict.fromkeys([data.metric, *others])}
    scores = {**metrics[data.metric], "trivial": scored(constant_outputs(data, split.train, len(items)))["test"]}
    tried: dict[str, list[tuple[str, Scores]]] = {}
    for key, name, guesses in task.baselines(loader, split.train, items) if with_baselines else ():
        tried.setdefault(key, []).append((name, scored(guesses)))
    names, sign = {}, METRICS[data.metric].direction
    for key, entries in tried.items():
        names[key], best = max(entries, key=lambda entry: sign * (entry[1]["validation"] or 0))
        scores |= {key: best["test"], f"{key}_validation": best["validation"]}
    by_class = _by_class(data, *on_part(outputs, split.test)) if task.has_labels else []
    return Evaluation(scores, metrics, by_class, names.get("no_graph"))


def _by_class(data: Dataset, outputs: np.ndarray, labels: np.ndarray) -> list[Row]:
    """`items` counts a class's members, a yes-or-no target's yeses, or a regression target's known values."""
    columns: dict[str, list[str | float | None]] = {"name": list(data.label_names)}
    if data.objective == "regression":
        columns["items"] = (~np.isnan(labels)).sum(0).tolist()
    else:
        counts = Confusion.of(torch.from_numpy(outputs), torch.from_numpy(labels))
        columns["items"] = counts.actual.long().tolist()
        for key in ("precision", "recall", "f1"):
            columns[key] = [None if np.isnan(x) else round(100 * x, 3) for x in getattr(counts, key).tolist()]
    for metric in OBJECTIVES[data.objective].target_metrics:
        columns[metric] = [score(metric, outputs[:, [i]], labels[:, [i]]) for i in range(labels.shape[1])]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
