"""The built-in studies of one folder, taken together."""

from collections.abc import Mapping
from typing import Any

from egt_dgl.records import fingerprints
from egt_dgl.reports.effects import Sample
from egt_dgl.reports.results import Group, StudyResults
from egt_dgl.reports.splits import shares

GRAPH_SETS = ("MUTAG", "PTC", "PROTEINS", "NCI1")
NODE_SETS = ("Pubmed", "Cora", "CS", "Physics", "Computer", "Photo")

PLANNED_SEEDS = {"table4": 10, "table5": 10, "noise": 10, "table2": 3, "table2-controls": 3, "ablation": 3}
"""Where the analysis asks for more than the study's own, which are the paper's. `make reference` runs so many."""


class Reproduction:
    def __init__(self, studies: Mapping[str, StudyResults]) -> None:
        self.studies = {name: results for name, results in studies.items() if results.layout["built_in"]}

    def group(self, study: str, dataset: str, model: str, point: tuple[str, Any] | None = None) -> Group | None:
        """A cell's runs at the study's own settings."""
        group = self.studies[study].find(dataset, model, point) if study in self.studies else None
        if group is None:
            return None
        # Some claims pair one study with another, so all must be on the data that the latest of them saw.
        # A set with its published split is other data of the same name, and outdates nothing on random splits.
        own_split = self.studies[study].latest_on[dataset].get("own_split", False)
        seen = (results.latest_on[dataset] for results in self.studies.values() if dataset in results.latest_on)
        alike = (record for record in seen if record.get("own_split", False) == own_split)
        latest = max(alike, key=lambda record: record["finished"])
        return group if fingerprints(latest) & fingerprints(group.records[0]) else None

    def complete(self, study: str, dataset: str, model: str) -> Group | None:
        group = self.group(study, dataset, model)
        return group if group and group.complete else None

    def sample(self, study: str, dataset: str, model: str, point: tuple[str, Any] | None = None) -> Sample:
        """A cell's scores; empty if it has not been run."""
        group = self.group(study, dataset, model, point)
        if group is None:
            return Sample({}, 0, 1)
        train, _, test = shares(group.settings)
        values = {(run["seed"], run["fold"]): x for run, x in zip(group.records, group.scores["score"], strict=True)}
        return Sample(values, test / train, self.planned(study, group))

    def planned(self, study: str, group: Group) -> int:
        """The runs that the analysis asks for in this cell."""
        seeds = self.studies[study].layout["seeds"]
        return group.expected * PLANNED_SEEDS.get(study, seeds) // seeds
