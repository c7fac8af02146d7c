"""runs.csv and summary.csv."""

from typing import Any

import pandas as pd

from egt_dgl.metrics import METRICS
from egt_dgl.reports.results import Group, StudyResults, point_text

_SUMMARY = "dataset model accuracy std runs paper gin fold_best train epoch reference settings expected metric score"
_RUNS = "dataset model seed fold accuracy validation gin fold_best train epoch settings metric score"
_FACTS = ("seconds", "cpu_seconds", "backend", "device", "commit", "id")


def _rounded(value: float, metric: str) -> float:
    """Percentages and counts to two decimals; amounts of any size to four digits."""
    is_amount = metric == "change" or (metric in METRICS and not METRICS[metric].unit.endswith("%"))
    return float(f"{value:.4g}") if is_amount else round(value, 2)


def _sweep_columns(results: StudyResults) -> list[str]:
    return [*results.layout["sweep"], "point"] if results.layout["sweep"] else []


def _shared(results: StudyResults, group: Group) -> dict[str, Any]:
    names = {"dataset": group.dataset, "model": group.model, "metric": group.metric, "settings": group.variant}
    return {**names, **{key: group.settings[key] for key in results.layout["sweep"]}, "point": point_text(group.point)}


def summary(results: StudyResults) -> pd.DataFrame:
    rows = []
    for group in sorted(results.groups, key=lambda group: group.variant):
        figures = {**group.scores.mean(), "std": group.scores["score"].std()}
        row = {**{key: _rounded(x, group.metric) for key, x in figures.items()}, **_shared(results, group)}
        row["accuracy"] = row["score"] if group.metric == "accuracy" else None
        row["paper"] = results.paper.get((group.dataset, group.model))
        row["reference"] = results.reference.get((group.dataset, group.model, row["point"]))
        rows.append({**row, "runs": len(group.records), "expected": group.expected})
    return pd.DataFrame(rows, columns=[*_SUMMARY.split(), *_sweep_columns(results)])


def runs(results: StudyResults) -> pd.DataFrame:
    """A run that several points of a sweep share has a row for each."""
    rows = []
    for group in sorted(results.groups, key=lambda group: group.variant):
        for record, row in zip(group.records, group.scores.reset_index().to_dict("records"), strict=True):
            scores = {str(key): value for key, value in row.items()}
            accuracy = scores["score"] if group.metric == "accuracy" else None
            facts = {key: record[key] for key in _FACTS}
            rows.append({**scores, "accuracy": accuracy, **_shared(results, group), **facts})
    return pd.DataFrame(rows, columns=[*_RUNS.split(), *_sweep_columns(results), *_FACTS]).astype({"epoch": "Int64"})
