"""What is reported of a trained model: every metric that suits it, a table by class, and the baselines' scores."""

from typing import NamedTuple

import numpy as np
import torch

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.metrics import METRICS, Confusion, usual_metrics
from egt_dgl.nn.models.model import Model
from egt_dgl.tasks import find_task
from egt_dgl.tasks.objectives import OBJECTIVES, constant_outputs
from egt_dgl.training.memory import has_many_classes, likeliest_classes
from egt_dgl.training.metadata import Row, Scores
from egt_dgl.training.metrics import has_one_class, score
from egt_dgl.training.preparation import PreparedData

_MOST_SORTED = 2 * 10**7  # items times outputs, above which ROC-AUC and average precision are not reported unasked


class Evaluation(NamedTuple):
    """`ModelMetadata` describes these."""

    scores: Scores
    metrics: dict[str, Scores]
    by_class: list[Row]
    no_graph: str | None


@torch.no_grad()
def evaluate(network: Model, prepared: PreparedData, as_read: Dataset, with_baselines: bool = True) -> Evaluation:
    """`as_read` is the data before it was prepared."""
    loader, data, split = prepared.loader, prepared.loader.data, prepared.split
    task, items = find_task(data.task), np.unique(np.concatenate([*split[1:], *(prepared.ranked or ())[1:]]))

    def on_part(outputs: np.ndarray, part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outputs[np.searchsorted(items, part)], data.labels[part]

    def defined_score(outputs: np.ndarray, metric: str, part: np.ndarray) -> float | None:
        """On a single class, a constant would get full marks. Only the accuracies of folds add up all the same."""
        needs_two = data.objective != "regression" and not (metric == "accuracy" and loader.settings.folds)
        if not len(part) or (needs_two and has_one_class(data.labels[part])):
            return None
        return score(metric, *on_part(outputs, part))

    def scored(outputs: np.ndarray, metric: str = data.metric) -> Scores:
        parts = prepared.split_for(metric)
        return {part: defined_score(outputs, metric, getattr(parts, part)) for part in ("validation", "test")}

    test = prepared.split_for(data.metric).test
    is_new = task.new_items(as_read, loader, split, test)

    def apart(key: str, outputs: np.ndarray) -> Scores:
        groups = {} if is_new is None else {"known": test[~is_new], "new": test[is_new]}
        return {f"{key}_{name}": defined_score(outputs, data.metric, part) for name, part in groups.items()}

    constant, kinds = constant_outputs(data, split.train), usual_metrics(task.label_kind(data))
    in_blocks = has_many_classes(data.objective, int(data.labelled.sum()), len(constant))
    with loader.precision():
        if in_blocks:
            outputs = likeliest_classes(network.classifier, loader.embed(network, items), 1)[0][:, 0]
        else:
            outputs = prepared.scalings.in_units(loader.outputs(network, items))
    trivial = np.full(len(items), constant.argmax()) if in_blocks else np.tile(constant, (len(items), 1))
    can_sort = outputs.size < _MOST_SORTED and not in_blocks
    others = [name for name in kinds if can_sort or name not in ("rocauc", "ap")]
    metrics = {name: scored(outputs, name) for name in dict.fromkeys([data.metric, *others])}
    scores = {**metrics[data.metric], "trivial": scored(trivial)["test"], **apart("test", outputs)}
    tried: dict[str, list[tuple[str, Scores, np.ndarray]]] = {}
    for key, name, guesses in task.baselines(loader, split.train, items) if with_baselines and not in_blocks else ():
        tried.setdefault(key, []).append((name, scored(guesses), guesses))
    names, sign = {}, METRICS[data.metric].direction
    for key, entries in tried.items():
        names[key], best, guesses = max(entries, key=lambda entry: sign * (entry[1]["validation"] or 0))
        scores |= {key: best["test"], f"{key}_validation": best["validation"], **apart(key, guesses)}
    by_class = _by_class(data, *on_part(outputs, split.test)) if task.has_labels and scores["test"] is not None else []
    return Evaluation(scores, metrics, by_class, names.get("no_graph"))


def _by_class(data: Dataset, outputs: np.ndarray, labels: np.ndarray) -> list[Row]:
    """`items` counts a class's members, a yes-or-no target's yeses, or a regression target's known values."""
    columns: dict[str, list[str | float | None]] = {"name": list(data.label_names)}
    if data.objective == "regression":
        columns["items"] = (~np.isnan(labels)).sum(0).tolist()
    else:
        counts = Confusion.of(torch.from_numpy(outputs), torch.from_numpy(labels))
        columns["name"] = columns["name"][: len(counts.actual)]  # of very many classes, the last may not occur
        columns["items"] = counts.actual.long().tolist()
        for key in ("precision", "recall", "f1"):
            columns[key] = [None if np.isnan(x) else round(100 * x, 3) for x in getattr(counts, key).tolist()]
    for metric in OBJECTIVES[data.objective].target_metrics:
        columns[metric] = [score(metric, outputs[:, [i]], labels[:, [i]]) for i in range(labels.shape[1])]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
