"""What is reported of a training: the scores of all that was tried, their intervals, and how the errors fall."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import special

from egt_dgl.automl.contest import Contest
from egt_dgl.automl.held_out import Answers, HeldOut, Result
from egt_dgl.automl.intervals import Interval, interval
from egt_dgl.automl.metadata import Diagnostics, Row, Scores
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.methods.blend import NETWORK
from egt_dgl.metrics import METRICS, Confusion, usual_metrics
from egt_dgl.tasks import find_task
from egt_dgl.tasks.objectives import OBJECTIVES
from egt_dgl.training.metrics import score

_MOST_SORTED = 2 * 10**7  # items times outputs, above which ROC-AUC and average precision are not reported unasked
_BINS, _MOST_CONFUSED, _MOST_POINTS = 10, 20, 500


@torch.no_grad()
def evaluate(contest: Contest, network: Result, delivered: Result, trials: Sequence[Row]) -> dict[str, Any]:
    """Fields of `ModelMetadata`. `trials` are the networks' rows, and `network` is that which is "kept"."""
    held_out, data = contest.held_out, contest.held_out.data
    task, metric, is_new = find_task(data.task), held_out.metric, held_out.is_new()
    scores: Scores = {}
    intervals: dict[str, Interval | None] = {}

    def report(key: str, result: Result) -> None:
        answers = held_out.answers(result, metric, "test")
        groups = {} if is_new is None or key == "trivial" else {"known": ~is_new, "new": is_new}
        parts = {f"{key}_{name}": _rows(answers, rows, metric) for name, rows in groups.items()}
        for name, part in {key: answers, **parts}.items():
            scores[name], intervals[name] = _with_interval(held_out, part, metric)

    scores["validation"] = held_out.score(delivered, "validation")
    report("test", delivered)
    report("trivial", held_out.trivial())
    best: dict[str, Result] = {}
    for attempt in contest.attempts:
        if (key := attempt.method.reported_as) and attempt.result:
            best[key] = max(best.get(key, attempt.result), attempt.result, key=held_out.merit)
    for key, result in best.items():
        report(key, result)
        scores[f"{key}_validation"] = held_out.score(result, "validation")
    lead, baseline = None, best.get(task.without_graph)
    if baseline and scores["test"] is not None:
        lead = interval(metric, *(held_out.answers(x, metric, "test") for x in (delivered, baseline)))
    can_sort = held_out.takes_methods and len(held_out.items) * len(data.label_names) < _MOST_SORTED
    names = [metric, *(x for x in usual_metrics(task.label_kind(data)) if can_sort or x not in ("rocauc", "ap"))]
    has_table = task.has_labels and scores["test"] is not None
    return {
        "scores": scores,
        "intervals": {key: found for key, found in intervals.items() if found},
        "metrics": {name: _scores(held_out, delivered, name) for name in dict.fromkeys(names)},
        "by_class": _by_class(data, held_out, delivered) if has_table else [],
        "no_graph": baseline and baseline.blend.members[0].name,
        "lead_of_graph": lead,
        "tried": _tried(contest, network, delivered, trials),
        "diagnostics": _diagnostics(held_out, delivered),
    }


def _rows(answers: Answers, rows: np.ndarray, metric: str) -> Answers:
    labels = answers.labels[rows]
    return Answers(
        answers.outputs[rows], np.unique(labels, return_inverse=True)[1] if METRICS[metric].is_ranking else labels
    )


def _with_interval(held_out: HeldOut, answers: Answers, metric: str) -> tuple[float | None, Interval | None]:
    value = held_out.score_of(answers, metric)
    return value, None if value is None else interval(metric, answers)


def _scores(held_out: HeldOut, result: Result, metric: str) -> Scores:
    test, found = _with_interval(held_out, held_out.answers(result, metric, "test"), metric)
    low, high = found or (None, None)
    return {"validation": held_out.score(result, "validation", metric), "test": test, "low": low, "high": high}


def _tried(contest: Contest, network: Result, delivered: Result, trials: Sequence[Row]) -> list[Row]:
    """The networks, the cheap methods, and the blend if there is one. `weight` is the share in what is delivered."""
    held_out, weights = contest.held_out, {member.name: member.weight for member in delivered.blend.members}

    def row(name: str, result: Result | None, **known: object) -> Row:
        found = _scores(held_out, result, held_out.metric) if result else {}
        blank = dict.fromkeys(("model", "recipe", "validation", "test", "low", "high", "epochs", "seconds", "end"))
        return {**blank, **known, **found, "kept": name in weights, "weight": round(weights.get(name, 0), 3)}

    rows = [row(NETWORK, network, **trial) if trial["kept"] else row("", None, **trial) for trial in trials]
    for x in contest.attempts:
        end = f"skipped: {x.skipped}" if x.skipped else "finished"
        rows.append(row(x.method.name, x.result, model=x.method.name, seconds=round(x.seconds, 1), end=end))
    if len(weights) > 1:
        rows.append(row("", delivered, model="blend", end="finished") | {"kept": True})
    return rows


def _by_class(data: Dataset, held_out: HeldOut, result: Result) -> list[Row]:
    """`items` counts a class's members, a yes-or-no target's yeses, or a regression target's known values."""
    columns: dict[str, list[str | float | None]] = {"name": list(data.label_names)}
    outputs, labels = held_out.answers(result, "accuracy", "test")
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


def _diagnostics(held_out: HeldOut, result: Result) -> Diagnostics:
    """On the test part."""
    if not held_out.takes_methods:
        return Diagnostics()
    (outputs, labels), objective = held_out.calibrated(result, "test"), held_out.data.objective
    if objective == "regression":
        is_within = (np.abs(outputs - labels) <= result.blend.margins)[~np.isnan(labels)]
        points = np.column_stack([x[:, 0] for x in held_out.answers(result, "rmse", "test")])
        points = points[~np.isnan(points[:, 1])][:: 1 + len(points) // _MOST_POINTS]
        return Diagnostics(coverage=is_within.mean() if is_within.size else None, points=points.tolist())
    if objective == "binary":
        known = ~np.isnan(labels)
        return _calibration(special.expit(outputs[known]), labels[known])
    found = _calibration(special.softmax(outputs, 1).max(1), outputs.argmax(1) == labels)
    chosen, counts = (
        held_out.answers(result, "accuracy", "test").outputs.argmax(1),
        np.bincount(labels, minlength=outputs.shape[1]),
    )
    shown = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CONFUSED])
    found.confused = shown.tolist()
    found.confusion = [np.bincount(chosen[labels == x], minlength=len(counts))[shown].tolist() for x in shown]
    return found


def _calibration(chances: np.ndarray, came_true: np.ndarray) -> Diagnostics:
    bins = (chances * _BINS).astype(int).clip(max=_BINS - 1)
    counts, said, true = (np.bincount(bins, x, _BINS) for x in (None, chances, came_true))
    rows = [(int(n), round(x / n, 4), round(y / n, 4)) for n, x, y in zip(counts, said, true, strict=True) if n]
    return Diagnostics(calibration_error=round(np.abs(said - true).sum() / max(1, len(chances)), 4), reliability=rows)
