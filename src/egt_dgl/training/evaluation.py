"""What is reported of a trained model: every metric that suits it, a table by class, and the baselines' scores."""

from typing import Any, NamedTuple

import numpy as np
import torch

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.metrics import METRICS, Confusion, usual_metrics
from egt_dgl.nn.models.model import Model
from egt_dgl.training.baselines import constant_outputs, link_rules, without_graph
from egt_dgl.training.link_feed import LinkLoader
from egt_dgl.training.metrics import kind_of_label, score
from egt_dgl.training.problem import Problem

Scores = dict[str, float | None]
_MOST_SORTED = 2 * 10**7  # items times outputs, above which ROC-AUC and average precision are not reported unasked


class Evaluation(NamedTuple):
    scores: Scores  # in the run's metric: the model's, and the baselines'
    metrics: dict[str, Scores]  # for each metric, on validation and test
    by_class: list[dict[str, Any]]  # on test
    no_graph: str | None  # the learner behind the score of that name


class _HeldOut:
    """Scores outputs for `items`, which are all those of the held-out parts."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._labels = problem, problem.feed.data.labels
        self.items = np.unique(np.concatenate([*problem.split[1:], *(problem.ranked or ())[1:]]))

    def of(self, outputs: np.ndarray, part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outputs[np.searchsorted(self.items, part)], self._labels[part]

    def scores(self, metric: str, outputs: np.ndarray) -> Scores:
        split = self._problem.split_for(metric)
        return {part: score(metric, *self.of(outputs, getattr(split, part))) for part in ("validation", "test")}


@torch.no_grad()
def evaluate(network: Model, problem: Problem, with_baselines: bool = True) -> Evaluation:
    feed, data, held_out = problem.feed, problem.feed.data, _HeldOut(problem)
    with feed.precision():
        outputs = problem.scalings.in_units(feed.outputs(network, held_out.items))
    others = [x for x in usual_metrics(kind_of_label(data)) if x not in ("rocauc", "ap") or outputs.size < _MOST_SORTED]
    metrics = {name: held_out.scores(name, outputs) for name in dict.fromkeys([data.metric, *others])}
    trivial = constant_outputs(data, problem.split.train, len(outputs))
    scores, learner = {**metrics[data.metric], "trivial": held_out.scores(data.metric, trivial)["test"]}, None
    baselines: dict[str, Scores] = {}
    if with_baselines and isinstance(feed, LinkLoader):
        rules = link_rules(data, feed.pairs[:, held_out.items], feed.settings.directed_scores)
        baselines = {name: held_out.scores(data.metric, found) for name, found in rules}
    elif with_baselines:
        balanced = feed.settings.class_weights or data.metric == "balanced-accuracy"
        learned = without_graph(data, problem.split.train, held_out.items, balanced)
        if tried := [(name, held_out.scores(data.metric, found)) for name, found in learned]:
            sign = METRICS[data.metric].direction
            learner, baselines["no_graph"] = max(tried, key=lambda entry: sign * (entry[1]["validation"] or 0))
    for name, found in baselines.items():
        scores |= {name: found["test"], f"{name}_validation": found["validation"]}
    by_class = [] if data.task == "link" else _by_class(data, *held_out.of(outputs, problem.split.test))
    return Evaluation(scores, metrics, by_class, learner)


def _by_class(data: Dataset, outputs: np.ndarray, labels: np.ndarray) -> list[dict[str, Any]]:
    """`items` counts a class's members, a yes-or-no target's yeses, or an amount's known values."""
    columns: dict[str, list[Any]] = {"name": list(data.label_names)}
    if data.objective == "regression":
        columns["items"] = (~np.isnan(labels)).sum(0).tolist()
    else:
        counts = Confusion.of(torch.from_numpy(outputs), torch.from_numpy(labels))
        columns["items"] = counts.actual.long().tolist()
        for key in ("precision", "recall", "f1"):
            columns[key] = [None if np.isnan(x) else round(100 * x, 3) for x in getattr(counts, key).tolist()]
    for metric in {"classes": (), "binary": ("rocauc", "ap"), "regression": ("rmse", "mae")}[data.objective]:
        columns[metric] = [score(metric, outputs[:, [i]], labels[:, [i]]) for i in range(labels.shape[1])]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
