"""What a split is made of, and what in it could flatter a score. It needs no training, and no torch."""

from dataclasses import dataclass

import numpy as np

from egt_dgl.datasets.dataset import Dataset, Split
from egt_dgl.datasets.link_splits import has_directed_links, link_parts
from egt_dgl.datasets.schema import listed
from egt_dgl.datasets.splits import official_splits, split_defaults, split_items, with_plain_split
from egt_dgl.errors import InputError
from egt_dgl.settings import LinkSettings, Settings, SplitSettings, Values, check_keys


@dataclass(frozen=True)
class SplitSummary:
    kind: str  # such as "a scaffold split"
    items: str  # what is split: "nodes", "graphs", "molecules" or "links"
    sizes: dict[str, int]
    repeated: int  # the held-out items that have a copy in an earlier part
    notes: list[str]

    def lines(self) -> list[str]:
        train, validation, test = self.sizes.values()
        sizes = f"{train:,} {self.items} to train on, {validation:,} for validation, {test:,} to test"
        return [f"{self.kind.capitalize()}: {sizes}", *(f"  {note}" for note in self.notes)]


def summarise_split(data: Dataset, changes: Values, seed: int = 0) -> SplitSummary:
    """Of the split that `train` makes with these settings; of several, the first."""
    check_keys(changes, Settings.model_fields, "settings")
    own = {key: x for key, x in changes.items() if key in SplitSettings.model_fields | LinkSettings.model_fields}
    directed = data.task == "link" and has_directed_links(data)
    settings = Settings().updated({"directed_scores": directed, **split_defaults(data, own), **own})
    return summary_of(with_plain_split(data, False), settings, seed)


def summary_of(data: Dataset, settings: Settings, seed: int) -> SplitSummary:
    check_folds(data, settings)
    if data.task == "link":
        return _of_links(data, settings, seed)
    if not data.labelled.any():
        raise InputError(f"{data.name} has no labels to train on")
    fold = next(iter(official_splits(data, settings)), 0)
    split, notes, repeated = split_items(data, settings, seed, fold), [], 0
    items = "nodes" if data.node_ptr is None else "graphs" if data.smiles is None else "molecules"
    if data.copies is not None:
        in_validation = int(has_copy_in(data, split.validation, split.train).sum())
        in_test = int(has_copy_in(data, split.test, np.concatenate(split[:2])).sum())
        labelled = data.copies[data.labelled]
        if repeated := in_validation + in_test:
            notes.append(
                f"leak: {in_test:,} of the {len(split.test):,} test {items} and {in_validation:,} of the "
                f"{len(split.validation):,} validation {items} are repeated from an earlier part, which flatters "
                "the scores; --split random keeps repeats together"
            )
        elif count := len(labelled) - len(np.unique(labelled)):
            notes.append(f"{count:,} {items} repeat another, and stay in its part")
    if data.objective == "classes":
        for name, part in split._asdict().items():
            absent = [repr(data.label_names[x]) for x in np.setdiff1d(data.labels[data.labelled], data.labels[part])]
            notes += [f"the {name} part lacks the class{'es' * (len(absent) > 1)} {listed(absent, 5)}"] * bool(absent)
    return SplitSummary(split_kind(data, settings), items, _sizes(split), repeated, notes)


def has_copy_in(data: Dataset, items: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.isin(items, others) if data.copies is None else np.isin(data.copies[items], data.copies[others])


def check_folds(data: Dataset, settings: Settings) -> None:
    if settings.folds and (data.split or data.given_links):
        raise InputError(f"{data.name} has a fixed split, so it takes no folds; use seeds, or --split random")


def split_kind(data: Dataset, settings: Settings) -> str:
    if data.given_links and data.given_links.time is not None:
        return "a split by time"
    if data.further_splits:
        used, last = official_splits(data, settings)[0], len(data.further_splits)
        return f"split {used} of the given 0 to {last}"
    if data.split or data.given_links:
        return "the given split" if data.scaffolds is None else "a scaffold split"
    return f"the first of {settings.folds} folds" if settings.folds else "a random split"


def _of_links(data: Dataset, settings: Settings, seed: int) -> SplitSummary:
    parts = link_parts(data, settings, seed)
    notes, given = list(parts.notes), [pairs.shape[1] for pairs in parts.non_links]
    if any(given):
        notes.append("the given non-links: {:,} to train on, {:,} for validation, {:,} to test".format(*given))
    if not all(given[1:]):
        how = "have the same sources as its links" if data.matches_non_links else "are random unlinked pairs"
        notes.append(f"a held-out part's non-links{', where none are given,' * any(given)} {how}")
    if data.matches_non_links and (new := int(parts.is_new[parts.links[0, parts.split.test]].sum())):
        source = "source" if data.num_sources is None else "user"
        notes.append(
            f"{new:,} of the {len(parts.split.test):,} test links have a new {source}: one with no training link"
        )
    return SplitSummary(split_kind(data, settings), "links", _sizes(parts.split), 0, notes)


def _sizes(split: Split) -> dict[str, int]:
    return {name: len(items) for name, items in split._asdict().items()}
