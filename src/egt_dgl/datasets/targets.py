"""What is to be predicted on a graph: labels of nodes or of graphs, or links."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

Objective = Literal["classes", "binary", "regression", "mixed"]
"""The kind of labels: one class of several, binary labels, numbers, or binary labels beside numbers."""

_USUAL_METRIC = {"classes": "accuracy", "binary": "rocauc", "regression": "rmse", "mixed": "rank-correlation"}
_POINT_ZERO = re.compile(r"-?(0|[1-9][0-9]*)\.0")


class Split(NamedTuple):
    """The indices of the nodes, graphs or pairs in the training, validation and test sets."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @classmethod
    def of(cls, items: np.ndarray, sets: np.ndarray) -> "Split":
        """Divide the items by their `sets`, where 0 is training, 1 validation, 2 test, and anything else none."""
        return cls(*(items[sets == index] for index in range(3)))


class GivenLinks(NamedTuple):
    """The user's own split of the links, in which each has either a set or a time. A link may be listed repeatedly."""

    pairs: np.ndarray  # [2, pairs]
    part: np.ndarray | None = None  # an index into `Split`
    time: np.ndarray | None = None
    linked: np.ndarray | None = None  # false for a pair that the user gives as a non-link


class Relations(NamedTuple):
    """The type of each link, as in a knowledge graph. `GivenLinks.pairs` and `Links.non_links` then have three rows."""

    names: tuple[str, ...]  # those of the graph's edge types, in their order
    triples: np.ndarray  # [3, links]: the source, the target, and an index into `names`


@dataclass(frozen=True, eq=False)
class Links:
    """The request to predict links. The graph's own edges are the positive examples.

    Attributes:
        given: A split that replaces the random one.
        non_links: `[2, pairs]` pairs of nodes that the user gives as unlinked.
        source: The node type at which a link starts, by default the first.
        target: The node type at which a link ends, by default the last.
        relations: Set if a link's type is predicted too.
    """

    given: GivenLinks | None = None
    non_links: np.ndarray | None = None
    source: str | None = None
    target: str | None = None
    relations: Relations | None = None


@dataclass(frozen=True, eq=False)
class Targets:
    """A row for each node or graph about which a prediction is made, with its label where that is known.

    Attributes:
        labels: For "classes", `[rows]` int64 indices into `names`, with -1 for unknown. Otherwise `[rows, names]`
            floats, with NaN for unknown. They are float64 where float32 would blur them, as it does timestamps.
        names: The names of the classes, or of the label columns.
        objective: The kind of labels.
        metric: The metric that is used unless the user chooses another.
        splits: The official splits. Without any, the task draws its own.
        evaluator: The name of the OGB data set that prescribes `metric`.
        plain_split: Whether random splits are drawn as in the paper, where repeated graphs may fall into different
            sets and non-links are uniform.
        times: Each row's time, as for `NodeType`. Unless there are official splits, the split follows it.
        node_type: The type whose nodes the rows are. With None they are all nodes, or the graphs of a collection.
        keys: The columns that identify each row in a table of predictions, in place of its id.
        is_binary: For "mixed", which of the columns are binary labels. The others are numbers.
        links: Set if links are predicted. The rows are then pairs of nodes, which only the split decides.
    """

    labels: np.ndarray
    names: Sequence[str] = ()
    objective: Objective = "classes"
    metric: str = "accuracy"
    splits: tuple[Split, ...] = ()
    evaluator: str | None = None
    plain_split: bool = False
    times: np.ndarray | None = None
    node_type: str | None = None
    keys: pd.DataFrame | None = None
    is_binary: tuple[bool, ...] = ()
    links: Links | None = None

    @classmethod
    def of(
        cls, labels: np.ndarray, names: Sequence[str], objective: Objective, is_binary: Sequence[bool] = ()
    ) -> "Targets":
        """Return targets with these labels, in the dtype and with the metric that are usual for the objective."""
        labels = labels.astype(np.int64) if objective == "classes" else label_floats(labels)
        return cls(labels, names, objective, _USUAL_METRIC[objective], is_binary=tuple(is_binary))

    @classmethod
    def unknown(cls, count: int) -> "Targets":
        """Return `count` rows without labels."""
        return cls(np.full(count, -1))

    @classmethod
    def of_links(cls, links: Links) -> "Targets":
        """Return the targets of link prediction, which has no rows until it is split."""
        return cls(np.zeros((0, 1), np.float32), ["link"], "binary", "rocauc", links=links)

    @property
    def labelled(self) -> np.ndarray:
        """A mask of the rows that have any label."""
        return self.labels >= 0 if self.objective == "classes" else ~np.isnan(self.labels).all(1)

    @property
    def binary_columns(self) -> np.ndarray:
        """A mask of the label columns that are binary, and not numbers."""
        return np.array(self.is_binary or [self.objective == "binary"] * len(self.names), bool)


def label_floats(labels: np.ndarray) -> np.ndarray:
    """Convert `[rows, targets]` labels to float32, or to float64 if rounding would show beside a target's spread."""
    for column in labels.astype(np.float64).T:
        if len(values := np.unique(column[~np.isnan(column)])):
            with np.errstate(over="ignore"):
                errors = np.abs(values.astype(np.float32) - values)
            if np.isinf(errors).any() or np.median(errors) > 1e-4 * np.ptp(np.quantile(values, [0.25, 0.75])):
                return labels.astype(np.float64)
    return labels.astype(np.float32)


def canonical_id(text: str) -> str:
    """Spell an id, class or category for comparison, where 1.0 is a 1 that went through a column of floats."""
    return text[:-2] if text.endswith(".0") and _POINT_ZERO.fullmatch(text) else text


def known_classes(numbers: np.ndarray) -> np.ndarray:
    """Return a mask of the known classes. A negative class is unknown, unless the classes are just -1 and 1."""
    is_signed = (numbers == 1).any() and np.isin(numbers[numbers == numbers], (-1, 1)).all()
    return numbers >= -int(is_signed)


def class_labels(values: ArrayLike) -> tuple[np.ndarray, list[str]]:
    """Return each value's index among the sorted distinct values, and those values as text."""
    names, codes = np.unique(values, return_inverse=True)
    return codes.astype(np.int64), [str(name) for name in names]
