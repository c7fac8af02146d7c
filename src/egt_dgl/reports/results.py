"""This module sorts a study's records into cells, and scores them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from egt_dgl.metrics import METRICS
from egt_dgl.records.model_versions import model_version
from egt_dgl.records.runs import Cell, Point, Record, SettingValues, best_epoch, fingerprints, read_layout, read_records
from egt_dgl.settings import DEFAULTS

_SCORES = ["seed", "fold", "score", "validation", "gin", "fold_best", "train", "epoch"]


@dataclass(frozen=True)
class Group:
    """A group holds the runs that may be averaged, which are those of one cell under the same conditions."""

    dataset: str
    model: str
    point: Point | None
    variant: str  # how the runs differ from what the study asks for; empty if they do not
    expected: int
    records: list[Record]
    rule: str  # the scoring rule that gives `score`
    paper: float | None
    reference: float | None  # our own published figure

    @property
    def settings(self) -> SettingValues:
        """The settings of the runs, with the defaults filled in."""
        return {**DEFAULTS, **self.records[0]["settings"]}

    @property
    def metric(self) -> str:
        """The name of the metric that scores the runs."""
        return self.records[0]["metric"]

    @property
    def complete(self) -> bool:
        """Whether every planned run has finished."""
        return len(self.records) >= self.expected

    @property
    def mean(self) -> float:
        """The mean test score of the runs."""
        return self.scores["score"].mean()

    @property
    def shares(self) -> tuple[float, float, float]:
        """These are the shares of the training, validation and test sets in a random split."""
        folds, validation, test = (self.settings[key] for key in ("folds", "validation", "test"))
        if folds:
            return (1 - 1 / folds) * (1 - validation), (1 - 1 / folds) * validation, 1 / folds
        return 1 - validation - test, validation, test

    @cached_property
    def scores(self) -> pd.DataFrame:
        """This table has a row for each run, by seed and fold, and a column for each scoring rule."""
        scores = pd.DataFrame(map(_score_run, self.records), columns=_SCORES).set_index(["seed", "fold"])
        if scores["epoch"].isna().all():
            return scores
        # Each round of a cross-validation chooses its own epoch. Runs without folds choose one together.
        rounds = groupby(self.records, lambda record: record["seed"] if self.settings["folds"] else 0)
        scores["gin"] = np.concatenate([_at_best_mean(list(records)) for _, records in rounds])
        return scores if self.rule == "validation" else scores.assign(score=scores[self.rule])


def _at_best_mean(records: list[Record]) -> np.ndarray:
    """Return each run's test score at the epoch where the mean of those scores is best."""
    shortest = min(len(record["curves"]["test"]) for record in records)
    tests = np.array([record["curves"]["test"][:shortest] for record in records])
    return tests[:, (METRICS[records[0]["metric"]].direction * tests.mean(0)).argmax()]


def _score_run(record: Record) -> dict[str, float]:
    curves, run = record["curves"], {"seed": record["seed"], "fold": record["fold"]}
    if "validation" not in curves:  # a measurement of an untrained model
        return {**run, "score": curves["test"][0]}
    epoch, best = best_epoch(curves, record["metric"]), max if METRICS[record["metric"]].direction > 0 else min
    chosen = {"score": curves["test"][epoch], "validation": curves["validation"][epoch], "epoch": epoch + 1}
    return {**run, **chosen, "fold_best": best(curves["test"]), "train": curves["train"][-1]}


class StudyResults:
    """The results hold all that is in a study's folder. The `groups` at the study's own settings come first."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.layout, self.records = folder, read_layout(folder), read_records(folder)
        self.title = self.layout.title or folder.name
        self.records.sort(key=lambda record: record["finished"])
        self.latest_on = {record["dataset"]: record for record in self.records}
        self._latest_code = {record["model"]: record["code"] for record in self.records}
        by_names, claimed = defaultdict(list), set()
        for record in self.records:
            by_names[record["dataset"], record["model"]].append(record)
        self.groups: list[Group] = []
        for cell in self.layout.cells:
            records = [x for x in by_names[cell[:2]] if _changes(x, cell).keys().isdisjoint(self.layout.sweep)]
            self.groups += self._groups(cell, records)
            claimed |= {record["id"] for record in records}
        for names, records in sorted(by_names.items()):
            strays = [record for record in records if record["id"] not in claimed]
            self.groups += self._groups(Cell(*names, None, {}), strays, "not in the study")
        self.groups.sort(key=lambda group: group.variant)

    def _groups(self, cell: Cell, records: list[Record], *notes: str) -> list[Group]:
        alike, groups = defaultdict(list), []
        for record in records:
            changes = [f"{key}={value}" for key, value in _changes(record, cell).items()]
            alike[(*notes, *changes, *self._outdated(record))].append(record)
        figures = self.paper.get(cell[:2]), self._reference.get((*cell[:2], point_text(cell.point)))
        for differences, same in alike.items():
            for place, runs in _by_backend_and_device(same):
                expected = self.layout.seeds * (runs[0]["settings"].get("folds") or runs[0]["splits"] or 1)
                expected = min(expected, self.layout.max_runs.get(cell.dataset, expected))
                variant = "; ".join([*differences, *place])
                groups.append(Group(*cell[:3], variant, expected, runs, self.layout.rule, *figures))
        return groups

    def _outdated(self, record: Record) -> list[str]:
        """Return the reasons why a run must not be compared with the study's latest runs."""
        latest, notes = self.latest_on[record["dataset"]], []
        if not fingerprints(record) & fingerprints(latest):
            notes.append(f"earlier data ({record['data']})")
        if record["code"] != self._latest_code[record["model"]]:
            notes.append(f"earlier model code ({record['code']})")
        edge_features = (latest if record["edge_features"] is None else record)["edge_features"]
        if record["maths"] != (current := model_version(record["code"], record["settings"], bool(edge_features))):
            notes.append(f"model version {record['maths']}, not {current}")
        return notes

    def find(self, dataset: str, model: str, point: Point | None = None) -> Group | None:
        """Return the cell's runs at the study's own settings."""
        wanted = dataset, model, point, ""
        return next((g for g in self.groups if (g.dataset, g.model, g.point, g.variant) == wanted), None)

    @property
    def complete(self) -> list[Group]:
        """These are the cells that have all their runs, at the study's own settings."""
        return [group for group in self.groups if group.complete and not group.variant]

    @property
    def unfinished(self) -> list[Cell]:
        """The cells of the study's table that still lack runs."""
        done = [(group.dataset, group.model, group.point) for group in self.complete]
        return [cell for cell in self.layout.cells if cell[:3] not in done]

    @cached_property
    def paper(self) -> dict[tuple[str, str], float]:
        """The accuracies that the paper reports for this study, by data set and model."""
        table = pd.read_csv(str(files("egt_dgl.experiments") / "reported.csv"), index_col=["dataset", "model"])
        return table.loc[table["table"] == self.layout.paper_table, "accuracy"].to_dict()

    @cached_property
    def _reference(self) -> dict[tuple[str, str, str], float]:
        path = Path(str(files("egt_dgl.reference") / self.folder.name / "summary.csv"))
        if not self.layout.built_in or not path.exists() or self.folder.resolve().parent.name == "reference":
            return {}
        table = pd.read_csv(path, keep_default_na=False).query("settings == '' and runs >= expected")
        keys = zip(table["dataset"], table["model"], table.get("point", [""] * len(table)), strict=True)
        return dict(zip(keys, table["score"], strict=True))


def _changes(record: Record, cell: Cell) -> SettingValues:
    """Return the settings in which a run differs from its cell."""
    wanted = {**DEFAULTS, **cell.settings}
    if "scaffold_shares" not in cell.settings:  # they then follow from the other shares, if the data has scaffolds
        wanted["scaffold_shares"] = record["settings"].get("scaffold_shares", wanted["scaffold_shares"])
    return {key: value for key, value in {**DEFAULTS, **record["settings"]}.items() if value != wanted.get(key)}


def _by_backend_and_device(oldest_first: list[Record]) -> list[tuple[list[str], list[Record]]]:
    """Group otherwise equal runs by backend and device, and say how each group differs from the main one.

    The main group is the fullest. Backends and devices differ only in rounding and random draws, so it takes the runs
    that it lacks from the others. A group that then has nothing more to show is left out.
    """
    sets: dict[tuple[str, str], dict[tuple[int, int], Record]] = defaultdict(dict)
    for record in oldest_first:  # of repeated runs, the last counts
        sets[f"backend={record['backend']}", f"device={record['device']}"][record["seed"], record["fold"]] = record
    ranked = sorted(sets, key=lambda x: (len(sets[x]), max(r["finished"] for r in sets[x].values())), reverse=True)
    lead, shown = sets[ranked[0]], ranked[:1]
    for place in ranked[1:]:
        if sets[place].keys() & lead.keys():
            shown.append(place)
        lead.update(sets[place] | lead)
    notes = {place: [x for x in place if x not in ranked[0]] for place in shown}
    return [(notes[place], [sets[place][run] for run in sorted(sets[place])]) for place in shown]


def label(model: str, point: Point | None) -> str:
    """Return a model's name, followed by its point of a sweep if it has one."""
    return f"{model}, {point_text(point)}" if point else model


def point_text(point: Point | None) -> str:
    """Format a point of a sweep as `setting=value`."""
    return f"{point[0]}={point[1]}" if point else ""
