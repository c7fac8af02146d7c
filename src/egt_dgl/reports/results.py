"""A study's records, sorted into cells and scored."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from egt_dgl.model_versions import model_version
from egt_dgl.records import Record, best_epoch, direction, fingerprints, read_layout, read_records
from egt_dgl.settings import DEFAULTS


@dataclass(frozen=True)
class Group:
    """Runs that may be averaged: one cell of the study, under the same conditions."""

    dataset: str
    model: str
    point: tuple[str, Any] | None
    variant: str  # how the runs differ from what the study asks for; empty if they do not
    expected: int
    records: list[Record]
    rule: str  # the scoring rule that gives `score`

    @property
    def settings(self) -> dict[str, Any]:
        return {**DEFAULTS, **self.records[0]["settings"]}

    @property
    def metric(self) -> str:
        return self.records[0]["metric"]

    @property
    def complete(self) -> bool:
        return len(self.records) >= self.expected

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each run, by seed and fold, and a column for each scoring rule."""
        scores = pd.DataFrame(map(_score_run, self.records)).set_index(["seed", "fold"])
        if scores["epoch"].isna().all():
            return scores.assign(gin=np.nan)
        # Each round of a cross-validation chooses its own epoch. Runs without folds choose one together.
        rounds = groupby(self.records, lambda record: record["seed"] if self.settings["folds"] else 0)
        scores["gin"] = np.concatenate([_at_best_mean(list(records)) for _, records in rounds])
        return scores if self.rule == "validation" else scores.assign(score=scores[self.rule])


def _at_best_mean(records: list[Record]) -> np.ndarray:
    """Each run's test score at the epoch where their mean is best."""
    shortest = min(len(record["curves"]["test"]) for record in records)
    tests = np.array([record["curves"]["test"][:shortest] for record in records])
    return tests[:, (direction(records[0]["metric"]) * tests.mean(0)).argmax()]


def _score_run(record: Record) -> dict[str, Any]:
    curves = record["curves"]
    scores = dict.fromkeys(("validation", "fold_best", "train", "epoch"), np.nan)
    epoch = 0
    if "validation" in curves:  # a measurement of an untrained model has none
        epoch, sign = best_epoch(curves, record["metric"]), direction(record["metric"])
        scores = {
            "validation": curves["validation"][epoch],
            "fold_best": sign * max(sign * x for x in curves["test"]),
            "train": curves["train"][-1],
            "epoch": epoch + 1,
        }
    return {"seed": record["seed"], "fold": record["fold"], "score": curves["test"][epoch], **scores}


class StudyResults:
    """All that a study's folder holds."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.layout = folder, read_layout(folder)
        self.title: str = self.layout["title"] or folder.name
        self.rule: str = self.layout.get("rule", "validation")
        self.records = sorted(read_records(folder), key=lambda record: (record["seed"], record["fold"]))
        self.cells = [{**cell, "point": cell["point"] and tuple(cell["point"])} for cell in self.layout["cells"]]
        by_age = sorted(self.records, key=lambda record: record["finished"])
        self.latest_on = {record["dataset"]: record for record in by_age}
        self._latest_code = {record["model"]: record["code"] for record in by_age}
        self.groups: list[Group] = []
        strays = {record["id"]: record for record in self.records}
        for cell in self.cells:
            records = [record for record in self.records if self._belongs(record, cell)]
            self.groups += self._groups(cell, records, [])
            for record in records:
                strays.pop(record["id"], None)
        for dataset, model in sorted({(record["dataset"], record["model"]) for record in strays.values()}):
            cell = {"dataset": dataset, "model": model, "point": None, "settings": {}}
            records = [x for x in strays.values() if (x["dataset"], x["model"]) == (dataset, model)]
            self.groups += self._groups(cell, records, ["not in the study"])

    def _belongs(self, record: Record, cell: dict[str, Any]) -> bool:
        if (record["dataset"], record["model"]) != (cell["dataset"], cell["model"]):
            return False
        return not _changes(record, cell).keys() & set(self.layout["sweep"])

    def _groups(self, cell: dict[str, Any], records: list[Record], notes: list[str]) -> list[Group]:
        alike = defaultdict(list)
        for record in records:
            changes = [f"{key}={value}" for key, value in _changes(record, cell).items()]
            alike[(*notes, *changes, *self._outdated(record))].append(record)
        groups = []
        for differences, same in alike.items():
            for place, members in _by_place(same):
                first = members[0]
                expected = self.layout["seeds"] * (first["settings"].get("folds") or first.get("splits") or 1)
                expected = min(expected, self.layout.get("max_runs", {}).get(cell["dataset"], expected))
                variant = "; ".join([*differences, *place])
                place_in_study = cell["dataset"], cell["model"], cell["point"]
                groups.append(Group(*place_in_study, variant, expected, members, self.rule))
        return sorted(groups, key=lambda group: group.variant)

    def _outdated(self, record: Record) -> list[str]:
        """Why a run must not stand beside the study's latest, in any of its cells."""
        latest, notes = self.latest_on[record["dataset"]], []
        if not fingerprints(record) & fingerprints(latest):
            notes.append(f"earlier data ({record['data']})")
        if record["code"] != self._latest_code[record["model"]]:
            notes.append(f"earlier model code ({record['code']})")
        # Release 0.1.0 did not record edge features, but any later run on the data set does.
        edge_features = record.get("edge_features", latest.get("edge_features", False))
        current = model_version(record["code"], record["settings"], bool(edge_features))
        if record["maths"] != current:
            notes.append(f"meaning {record['maths']} of the model, not {current}")
        return notes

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


def _changes(record: Record, cell: dict[str, Any]) -> dict[str, Any]:
    """The settings in which a run differs from its cell."""
    wanted = {**DEFAULTS, **cell["settings"]}
    return {key: value for key, value in {**DEFAULTS, **record["settings"]}.items() if value != wanted.get(key)}


def _by_place(records: list[Record]) -> list[tuple[list[str], list[Record]]]:
    """Sorts equal runs by backend and device. Each set comes with how it differs from the leading one.

    The fullest set leads. Backends differ in rounding only, so it takes the runs that it lacks from the others on its
    device; a set that then has nothing more to show is left out.
    """
    sets: dict[tuple[str, str], dict[tuple[int, int], Record]] = defaultdict(dict)
    for record in sorted(records, key=lambda record: record["finished"]):  # of repeated runs, the last counts
        sets[record["backend"], record["device"]][record["seed"], record["fold"]] = record
    ranked = sorted(sets, key=lambda x: (len(sets[x]), max(r["finished"] for r in sets[x].values())), reverse=True)
    (lead_backend, lead_device), lead = ranked[0], sets[ranked[0]]
    shown: list[tuple[list[str], dict[tuple[int, int], Record]]] = [([], lead)]
    for backend, device in ranked[1:]:
        runs, notes = sets[backend, device], []
        if backend != lead_backend:
            notes.append(f"backend={backend}")
        if device != lead_device:
            notes.append(f"device={device}")
        if device != lead_device or runs.keys() & lead.keys():
            shown.append((notes, runs))
        if device == lead_device:
            lead.update({key: record for key, record in runs.items() if key not in lead})
    return [(notes, [runs[key] for key in sorted(runs)]) for notes, runs in shown]


def point_text(point: tuple[str, Any] | None) -> str:
    return f"{point[0]}={point[1]}" if point else ""
