"""Score a predictor and all that was tried, with intervals, and find how the errors fall."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import special

from egt_dgl.automl.candidates.links import OWN_HISTORY
from egt_dgl.automl.ensemble import NETWORK, Result
from egt_dgl.automl.held_out import Answers, HeldOut
from egt_dgl.automl.label_conditions import Conditions, with_held_out_labels
from egt_dgl.automl.link_ensemble import HeldOutLinks
from egt_dgl.automl.metadata import Diagnostics, Row, Scores
from egt_dgl.automl.prediction import Prediction
from egt_dgl.automl.report.intervals import Interval, interval, labels_of_rows, lead_interval
from egt_dgl.automl.selection import Attempt
from egt_dgl.metrics import Confusion, usual_metrics
from egt_dgl.tasks import find_task
from egt_dgl.tasks.objectives import OBJECTIVES
from egt_dgl.training.metrics import score

_MOST_SORTED = 2 * 10**7  # items times outputs, above which ROC-AUC and average precision are not reported unasked
_BINS, _MOST_CONFUSED, _MOST_POINTS = 10, 20, 500


class MemberFailed(Exception):
    """A selected candidate cannot predict for the test split, so the selection has to be repeated without it."""


def evaluate(
    prediction: Prediction,
    on_validation: Result,
    validation: HeldOut,
    test: HeldOut,
    attempts: Sequence[Attempt],
    trials: Sequence[Row],
    is_new: np.ndarray | None,
    conditions: Conditions,
) -> dict[str, Any]:
    """Return the fields of `ModelMetadata` that report on a training.

    Args:
        prediction: The predictor at work on the data of its training, with all the candidates that were fitted.
            Under a split of links by time, that data includes the validation links.
        on_validation: The predictor's result on the validation split, from the data of its training alone.
        validation: The validation split.
        test: The test split.
        attempts: The network that was kept, and then the other candidates.
        trials: A row for each network that was trained, of which one is "kept".
        is_new: A mask of the test items that are scored apart from the others; see `Task.new_items`.
        conditions: How a node model's ensemble for nodes with no label nearby is to be scored.

    Raises:
        MemberFailed: A member of the predictor failed on the test split. Its attempt then holds the error.
    """
    singly, baselines = _each_alone(prediction, attempts, validation, test), dict[str, str]()
    if prediction.metadata.members.keys() - singly.keys():
        raise MemberFailed
    task, metric, ensembles = find_task(test.data.task), test.metric, prediction.metadata.ensembles
    groups = {} if is_new is None else {"known": ~test.by_answer(is_new), "new": test.by_answer(is_new)}
    groups |= test.further_groups() if isinstance(test, HeldOutLinks) else {}
    scores: Scores = {}
    intervals: dict[str, Interval | None] = {}

    def report(key: str, result: Result, groups: dict[str, np.ndarray]) -> None:
        answers = test.answers(result, metric)
        scores[key], intervals[key] = _with_interval(test, answers, metric)
        for name, rows in groups.items():
            scores[f"{key}_{name}"], intervals[f"{key}_{name}"] = _with_interval(test, answers, metric, rows)

    on_test = prediction.result(test.items)
    scores["validation"] = validation.score(on_validation)
    report("test", on_test, groups)
    report("trivial", test.trivial(), {})
    if ensembles[1:]:
        inductive, nodes = replace(prediction, stand_ins=conditions.stand_ins), conditions.nodes
        for key, part in {"validation_without_labels": validation, "test_without_labels": test}.items():
            part = part if nodes is None else part.subset(np.isin(part.items, nodes))
            answers = part.answers(inductive.result(part.items, ensembles[-1:]), metric)
            scores[key], intervals[key] = _with_interval(part, answers, metric)
        in_use = replace(prediction, data=with_held_out_labels(prediction.data, validation, test))
        report("test_with_all_labels", in_use.result(test.items), {})
    for candidate in (x.candidate for x in attempts if x.candidate.name in singly):
        if kind := candidate.baseline:
            rivals = baselines.get(kind, candidate.name), candidate.name
            baselines[kind] = max(rivals, key=lambda name: validation.selection_score(singly[name][0]))
    for key, name in baselines.items():
        report(key, singly[name][1], groups)
        scores[f"{key}_validation"] = validation.score(singly[name][0])
    simple = [baselines[key] for key in (task.without_graph, *OWN_HISTORY) if key in baselines]
    lead, no_graph = None, max(simple, key=lambda name: validation.selection_score(singly[name][0]), default=None)
    if no_graph and scores["test"] is not None:
        ours, theirs = (test.answers(x, metric) for x in (on_test, singly[no_graph][1]))
        lead = lead_interval(metric, ours, theirs, test.clusterings(metric))

    def both(results: Sequence[Result], metric: str) -> Scores:
        if results[1] is on_test and metric == test.metric:  # which was resampled above
            found = _with_ends(scores["test"], intervals["test"])
        else:
            found = score_with_interval(test, results[1], metric)
        return {"validation": validation.score(results[0], metric), "test": found.pop("score"), **found}

    metrics = {name: both((on_validation, on_test), name) for name in reported_metrics(test)}
    of_candidates = {name: both(results, metric) for name, results in singly.items()}
    weights = {member.name: member.weight for member in ensembles[0].members}
    return {
        "scores": scores,
        "intervals": {key: found for key, found in intervals.items() if found},
        "metrics": metrics,
        "by_class": _by_class(test, on_test) if not task.predicts_links and scores["test"] is not None else [],
        "no_graph": no_graph,
        "lead_of_graph": lead,
        "tried": _tried(trials, attempts[1:], of_candidates | {"ensemble": metrics[metric]}, weights),
        "diagnostics": diagnostics(test, on_test),
    }


def reported_metrics(part: HeldOut) -> list[str]:
    """List the metric that decides, and then the others that suit the labels and can be afforded."""
    can_sort = not part.has_many_classes and 2 * len(part.items) * len(part.data.label_names) < _MOST_SORTED
    others = usual_metrics(find_task(part.data.task).label_kind(part.data))
    return list(dict.fromkeys([part.metric, *(x for x in others if can_sort or x not in ("rocauc", "ap"))]))


def score_with_interval(part: HeldOut, result: Result, metric: str) -> Scores:
    """Return a result's `score` with the `low` and `high` ends of its 95% interval."""
    return _with_ends(*_with_interval(part, part.answers(result, metric), metric))


def _with_ends(value: float | None, found: Interval | None) -> Scores:
    return dict(zip(("score", "low", "high"), (value, *(found or (None, None))), strict=True))


def _with_interval(
    held_out: HeldOut, answers: Answers, metric: str, rows: np.ndarray | slice = slice(None)
) -> tuple[float | None, Interval | None]:
    """Return the score of these rows of the answers, and its interval."""
    answers = Answers(answers.outputs[rows], labels_of_rows(metric, answers, rows))
    value = held_out.score_of(answers, metric)
    clusterings = [x[rows] for x in held_out.clusterings(metric)]
    return value, None if value is None else interval(metric, answers, clusterings)


def _each_alone(
    prediction: Prediction, attempts: Sequence[Attempt], validation: HeldOut, test: HeldOut
) -> dict[str, tuple[Result, Result]]:
    """Return each candidate's results on validation and on test. One that fails there is marked so, and left out."""
    found = {}
    for attempt in attempts:
        if result := attempt.result:
            try:
                on_test = prediction.result(test.items, result.ensembles)
                test.score(on_test)  # Links are only ranked now.
            except attempt.candidate.recoverable as error:
                attempt.result, attempt.error = None, error.with_traceback(None)
                continue
            if validation.has_many_classes:  # Its own result is of a sample.
                result = prediction.result(validation.items, result.ensembles)
            found[attempt.candidate.name] = result, on_test
    return found


def _tried(
    trials: Sequence[Row], attempts: Sequence[Attempt], scores: dict[str, Scores], weights: dict[str, float]
) -> list[Row]:
    """Return a row for each network, each other candidate, and the ensemble if there is one."""

    def row(name: str, **known: object) -> Row:
        blank = dict.fromkeys(("model", "recipe", "validation", "test", "low", "high", "epochs", "seconds", "end"))
        return blank | known | scores.get(name, {}) | {"kept": name in weights, "weight": weights.get(name, 0.0)}

    rows = [row(NETWORK if trial["kept"] else "", **trial) for trial in trials]
    rows += [row(x.candidate.name, model=x.candidate.name, seconds=round(x.seconds, 1), end=x.end) for x in attempts]
    return [*rows, row("ensemble", model="ensemble", end="finished") | {"kept": True}] if len(weights) > 1 else rows


def _by_class(test: HeldOut, result: Result) -> list[Row]:
    """Return a row for each class or target. Its `items` are a class's members, the positives, or the known values."""
    data, (outputs, labels) = test.data, test.answers(result, "accuracy")
    columns: dict[str, list[str | float | None]] = {"name": list(data.label_names)}
    if data.objective in ("regression", "mixed"):
        columns["items"] = (~np.isnan(labels)).sum(0).tolist()
    else:
        counts = Confusion.of(torch.from_numpy(outputs), torch.from_numpy(labels))
        columns["name"] = columns["name"][: len(counts.actual)]  # of very many classes, the last may not occur
        columns["items"] = counts.actual.long().tolist()
        for key in ("precision", "recall", "f1"):
            columns[key] = [None if np.isnan(x) else round(100 * x, 3) for x in getattr(counts, key).tolist()]
    for metric in OBJECTIVES[data.objective].target_metrics:
        columns[metric] = [score(metric, outputs[:, [i]], labels[:, [i]]) for i in range(labels.shape[1])]
    if data.objective == "mixed":
        for metric, suits in (("rocauc", data.targets.binary_columns), ("rmse", ~data.targets.binary_columns)):
            columns[metric] = [
                score(metric, outputs[:, [i]], labels[:, [i]]) if x else None for i, x in enumerate(suits)
            ]
    if data.objective in ("regression", "mixed"):
        known, held = (~np.isnan(labels)).sum(0) * ~data.targets.binary_columns, _is_within(test, result).sum(0)
        columns["coverage"] = [round(100 * x / n, 3) if n else None for x, n in zip(held, known, strict=True)]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _is_within(held_out: HeldOut, result: Result) -> np.ndarray:
    """Return a mask of the labels that lie within their prediction intervals."""
    outputs, labels = held_out.calibrated(result)
    return np.abs(outputs - labels) <= result.per_item("margins")


def diagnostics(held_out: HeldOut, result: Result) -> Diagnostics:
    """Find how well the probabilities or intervals hold, and which classes are confused."""
    if held_out.has_many_classes:
        return Diagnostics()
    (outputs, labels), objective = held_out.calibrated(result), held_out.data.objective
    if objective == "regression":
        is_within = _is_within(held_out, result)[~np.isnan(labels)]
        points = np.column_stack([x[:, 0] for x in held_out.answers(result, "rmse")])
        points = points[~np.isnan(points[:, 1])][:: 1 + len(points) // _MOST_POINTS]
        return Diagnostics(coverage=is_within.mean() if is_within.size else None, points=points.tolist())
    copies = held_out.items if held_out.data.copies is None else held_out.data.copies[held_out.items]
    is_first = ~pd.Index(copies).duplicated()  # A copy is no further evidence of calibration.
    if objective != "classes":
        is_binary, is_known = held_out.data.targets.binary_columns, ~np.isnan(labels) & is_first[:, None]
        found = _calibration(special.expit(outputs[is_known & is_binary]), labels[is_known & is_binary])
        if (numbers := is_known & ~is_binary).any():
            found.coverage = _is_within(held_out, result)[numbers].mean()
        return found
    found = _calibration(special.softmax(outputs, 1).max(1)[is_first], (outputs.argmax(1) == labels)[is_first])
    chosen, counts = (
        held_out.answers(result, "accuracy").outputs.argmax(1),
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
