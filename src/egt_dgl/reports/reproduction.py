"""This module gathers the results of the built-in studies in one folder."""

from collections.abc import Iterable, Mapping

from egt_dgl.records.runs import Point, fingerprints
from egt_dgl.reports.effects import Sample, Samples
from egt_dgl.reports.results import Group, StudyResults

GRAPH_SETS = ("MUTAG", "PTC", "PROTEINS", "NCI1")
NODE_SETS = ("Pubmed", "Cora", "CS", "Physics", "Computer", "Photo")

PLANNED_SEEDS = {"table4": 10, "table5": 10, "noise": 10, "table2": 3, "table2-controls": 3, "ablation": 3}
"""In these studies the analysis asks for more seeds than the paper used. `make reference` runs this many."""


class Reproduction:
    """A reproduction gives access to the runs of all built-in studies, so that claims can span several."""

    def __init__(self, studies: Mapping[str, StudyResults]) -> None:
        self.studies = {name: results for name, results in studies.items() if results.layout.built_in}

    def group(self, study: str, dataset: str, model: str, point: Point | None = None) -> Group | None:
        """Return a cell's runs at the study's own settings, unless they were made on outdated data."""
        group = self.studies[study].find(dataset, model, point) if study in self.studies else None
        if group is None:
            return None
        # Some claims pair one study with another, so all must be on the data that the latest of them saw.
        # A set with its published split is other data of the same name, and outdates nothing on random splits.
        own_split = bool(self.studies[study].latest_on[dataset]["own_split"])
        seen = (results.latest_on[dataset] for results in self.studies.values() if dataset in results.latest_on)
        latest = max((x for x in seen if bool(x["own_split"]) == own_split), key=lambda record: record["finished"])
        return group if fingerprints(latest) & fingerprints(group.records[0]) else None

    def complete(self, study: str, dataset: str, model: str) -> Group | None:
        """Return the runs of a model on a data set, or None unless all of them have finished."""
        group = self.group(study, dataset, model)
        return group if group and group.complete else None

    def all_complete(self, study: str) -> list[Group]:
        """Return every group of a study whose runs have all finished."""
        groups = self.studies[study].complete if study in self.studies else []
        return [group for group in groups if self.group(study, group.dataset, group.model, group.point)]

    def samples(self, study: str, datasets: Iterable[str], model: str, point: Point | None = None) -> Samples:
        """Return a model's scores on each data set, which are empty where it has not been run."""
        samples = Samples(dict.fromkeys(datasets, Sample({}, 0, 1)))
        for name in samples:
            if group := self.group(study, name, model, point):
                train, _, test = group.shares
                samples[name] = Sample(group.scores["score"].to_dict(), test / train, self.planned(study, group))
        return samples

    def planned(self, study: str, group: Group) -> int:
        """Return the number of runs that the analysis asks for in this cell."""
        seeds = self.studies[study].layout.seeds
        return group.expected * PLANNED_SEEDS.get(study, seeds) // seeds
