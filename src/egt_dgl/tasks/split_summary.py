"""Describe a split, and what in it could flatter a score. No training is needed for that."""

from dataclasses import dataclass

import numpy as np

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.schema import listed
from egt_dgl.datasets.targets import Split
from egt_dgl.tasks.label_copies import label_copies


@dataclass(frozen=True)
class SplitSummary:
    """A split's summary is printed before training, and saved with the model.

    Attributes:
        kind: How the split was made, such as "a scaffold split".
        items: What is split, such as "nodes" or "links".
        sizes: The size of the training, validation and test sets.
        repeated: How many held-out items have a copy in an earlier set.
        notes: Anything else that the user should know, a line each.
    """

    kind: str
    items: str
    sizes: dict[str, int]
    repeated: int
    notes: list[str]

    @property
    def leaks(self) -> list[str]:
        """Return the notes on what flatters the scores, of which `train` warns."""
        return [note for note in self.notes if note.startswith("leak: ")]

    def lines(self) -> list[str]:
        """Return the description as lines of text."""
        train, validation, test = self.sizes.values()
        sizes = f"{train:,} {self.items} to train on, {validation:,} for validation, {test:,} to test"
        return [f"{self.kind.capitalize()}: {sizes}", *(f"  {note}" for note in self.notes)]


def sizes_of(split: Split) -> dict[str, int]:
    """Return the size of each set, by its name."""
    return {name: len(items) for name, items in split._asdict().items()}


def has_copy_in(data: Dataset, items: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a mask of the `items` that are among the `others`, or are copies of one."""
    return np.isin(items, others) if data.copies is None else np.isin(data.copies[items], data.copies[others])


def repeats(data: Dataset, split: Split, noun: str) -> tuple[int, list[str]]:
    """Count the held-out items that have a copy in an earlier set, and return a note on any repeats."""
    if data.copies is None:
        return 0, []
    in_validation = int(has_copy_in(data, split.validation, split.train).sum())
    in_test = int(has_copy_in(data, split.test, np.concatenate(split[:2])).sum())
    if in_validation + in_test:
        return in_validation + in_test, [
            f"leak: {in_test:,} of the {len(split.test):,} test {noun} and {in_validation:,} of the "
            f"{len(split.validation):,} validation {noun} are repeated from an earlier set, which flatters "
            "the scores; --split random keeps repeats together"
        ]
    count = int(data.labelled.sum()) - len(np.unique(data.copies[data.labelled]))
    return 0, [f"{count:,} {noun} are copies of others, and are kept in the same set"] * bool(count)


def copied_labels(data: Dataset) -> list[str]:
    """Return a note if any column gives a label away."""
    found = [f"{name!r}" + (f" (for {target!r})" if target else "") for name, target in label_copies(data)]
    subject = f"the column {found[0]}" if len(found) == 1 else f"each of the columns {listed(found, 5)}"
    advice = "if it is not known before the label is, leave it out with --ignore"
    return [f"leak: {subject} alone predicts the label almost without error; {advice}"] * bool(found)


def absent_labels(data: Dataset, split: Split) -> list[str]:
    """Return a note for each set that lacks some of the classes, or all labels of some target."""

    def present(items: np.ndarray) -> np.ndarray:
        labels = data.labels[items]
        return np.unique(labels) if data.objective == "classes" else np.flatnonzero(~np.isnan(labels).all(0))

    notes, nouns = [], ("class", "classes") if data.objective == "classes" else ("target", "targets")
    for name, part in split._asdict().items():
        if absent := [repr(data.label_names[x]) for x in np.setdiff1d(present(data.labelled), present(part))]:
            notes.append(f"the {name} set lacks the {nouns[len(absent) > 1]} {listed(absent, 5)}")
    return notes


def undated(data: Dataset) -> list[str]:
    """Return a note if a split by time meets labels without a time."""
    times = data.targets.times
    count = 0 if times is None or data.splits else int(np.isnan(times[data.labelled]).sum())
    return [f"{count:,} labelled rows have no time, and are trained on"] * bool(count)
