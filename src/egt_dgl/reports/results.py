"""A study's records, sorted into cells and scored."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from egt_dgl.records import Record, best_epoch, direction, read_layout, read_records
from egt_dgl.settings import DEFAULTS

_CONDITIONS = ("backend", "device", "data", "code", "maths")
_OLDER = {"data": "earlier data", "code": "earlier model code", "maths": "earlier egt_dgl"}


@dataclass(frozen=True)
class Group:
    """Runs that may be averaged: one cell of the study, under the same conditions."""

    dataset: str
    model: str
    point: tuple[str, Any] | None
    variant: str  # how the runs differ from what the study asks for; empty if they do not
    expected: int
    records: list[Record]

    @property
    def metric(self) -> str:
        return self.records[0]["metric"]

    @property
    def complete(self) -> bool:
        return len(self.records) >= self.expected

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each run, by seed and fold. `gin` takes the best epoch of the test curve averaged over the runs."""
        scores = pd.DataFrame(map(_score_run, self.records)).set_index(["seed", "fold"])
        shortest = min(len(record["curves"]["test"]) for record in self.records)
        tests = np.array([record["curves"]["test"][:shortest] for record in self.records])
        best = tests[:, (direction(self.metric) * tests.mean(0)).argmax()]
        return scores.assign(gin=np.where(scores["epoch"].notna(), best, np.nan))


def _score_run(record: Record) -> dict[str, Any]:
    curves, sign = record["curves"], direction(record["metric"])
    scores = dict.fromkeys(("validation", "fold_best", "train", "epoch"), np.nan)
    epoch = 0
    if "validation" in curves:  # a measurement of an untrained model has none
        epoch = best_epoch(curves, record["metric"])
        scores = {
            "validation": curves["validation"][epoch],
            "fold_best": sign * max(sign * x for x in curves["test"]),
            "train": curves["train"][-1],
            "epoch": epoch + 1,
        }
    return {"seed": record["seed"], "fold": record["fold"], "score": curves["test"][epoch], **scores}


class Results:
    """All that a study's folder holds."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.layout = folder, read_layout(folder)
        self.title: str = self.layout["title"] or folder.name
        self.records = sorted(read_records(folder), key=lambda record: (record["seed"], record["fold"]))
        self.cells = [{**cell, "point": cell["point"] and tuple(cell["point"])} for cell in self.layout["cells"]]
        self.groups = [group for cell in self.cells for group in self._groups(cell)]
        placed = {record["id"] for group in self.groups for record in group.records}
        left = [record for record in self.records if record["id"] not in placed]
        for dataset, model in sorted({(record["dataset"], record["model"]) for record in left}):
            cell = {"dataset": dataset, "model": model, "point": None, "settings": {}}
            self.groups += self._groups(cell, left)

    def _groups(self, cell: dict[str, Any], strays: list[Record] | None = None) -> list[Group]:
        wanted, found = {**DEFAULTS, **cell["settings"]}, defaultdict(list)
        for record in strays or self.records:
            if (record["dataset"], record["model"]) != (cell["dataset"], cell["model"]):
                continue
            changed = {key: x for key, x in {**DEFAULTS, **record["settings"]}.items() if x != wanted.get(key)}
            if strays or not changed.keys() & set(self.layout["sweep"]):
                notes = ["not in the study"] * bool(strays) + [f"{key}={x}" for key, x in changed.items()]
                found[tuple(notes), tuple(record[key] for key in _CONDITIONS)].append(record)
        groups = []
        for (changes, _), records in found.items():
            rivals = [other for (same, _), other in found.items() if same == changes]
            variant = "; ".join([*changes, *_differences(records, rivals)])
            expected = self.layout["seeds"] * (records[0]["settings"].get("folds") or 1)
            groups.append(Group(cell["dataset"], cell["model"], cell["point"], variant, expected, records))
        return sorted(groups, key=lambda group: group.variant)

    def find(self, dataset: str, model: str, point: tuple[str, Any] | None = None) -> Group | None:
        """The cell's runs at the study's own settings."""
        wanted = dataset, model, point, ""
        return next((g for g in self.groups if (g.dataset, g.model, g.point, g.variant) == wanted), None)

    @cached_property
    def paper(self) -> dict[tuple[str, str], float]:
        table = pd.read_csv(str(files("egt_dgl.experiments") / "reported.csv"))
        table = table[table["table"] == self.layout["paper_table"]]
        return dict(zip(zip(table["dataset"], table["model"], strict=True), table["accuracy"], strict=True))

    @cached_property
    def reference(self) -> dict[tuple[str, str, str], float]:
        """Our own published figures, by data set, model and `point_text`."""
        path = Path(str(files("egt_dgl.reference") / self.folder.name / "summary.csv"))
        if not self.layout["built_in"] or not path.exists() or self.folder.resolve().parent.name == "reference":
            return {}
        table = pd.read_csv(path, keep_default_na=False)
        table = table[(table["settings"] == "") & (table["runs"] >= table["expected"])]
        keys = zip(table["dataset"], table["model"], table.get("point", [""] * len(table)), strict=True)
        return dict(zip(keys, table["score"], strict=True))


def _differences(records: list[Record], rivals: list[list[Record]]) -> list[str]:
    """Of runs at equal settings, those on the latest data and code count; among them the fullest set leads."""
    latest = max((record for rival in rivals for record in rival), key=lambda record: record["finished"])

    def rank(rival: list[Record]) -> tuple[bool, int, str]:
        current = all(rival[0][key] == latest[key] for key in _OLDER)
        return current, len(rival), max(record["finished"] for record in rival)

    own, lead = records[0], max(rivals, key=rank)[0]
    return [
        f"{_OLDER[key]} ({own[key]})" if key in _OLDER else f"{key}={own[key]}"
        for key in _CONDITIONS
        if own[key] != lead[key]
    ]


def point_text(point: tuple[str, Any] | None) -> str:
    return f"{point[0]}={point[1]}" if point else ""
