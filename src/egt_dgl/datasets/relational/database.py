"""The typed graph of several tables, in which rows are nodes and references are edges."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from egt_dgl.datasets.features import Features
from egt_dgl.datasets.graph import Graph, NodeType
from egt_dgl.datasets.targets import Targets

TARGETS = "targets"
"""The name of the table of targets. Its rows are questions, so they are never part of an entity's history."""

LABELS = "earlier labels"
"""The name of the table of known labels, each of which is dated by when it became known."""

DAY = 86_400


@dataclass(frozen=True, eq=False)
class Rows(NodeType):
    """The rows of one table.

    The features are dense and standardised, with NaN for a missing value. A row whose time is NaN is never visible.

    Attributes:
        dates: The columns of dates, in seconds since 1970. A model sees their age on the target's date.
    """

    dates: Mapping[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Database(Graph):
    """A graph whose node types are `Rows`, and in which each edge type leads from a row to the one that it names."""

    @cached_property
    def features(self) -> Features:
        """The columns that all nodes have, which are none, as every model reads the tables apart."""
        return Features(np.zeros((self.num_nodes, 0), np.float32), [])

    @cached_property
    def edge_features(self) -> None:
        """A reference has no features."""


@dataclass(frozen=True, eq=False)
class DatedTargets(Targets):
    """Targets that each ask about an entity or an event as of a date.

    Attributes:
        horizon: How long after its date a label becomes known.
        period: The length of time of which the aggregates' windows are multiples.
        span: How long a time the targets of training cover.
        as_of: The time from which each target looks back. It is its date, if the targets have dates.
        is_dated: Whether they have. If not, `as_of` puts them into a random order after all rows.
    """

    horizon: float = 0
    period: float = 1
    span: float = 0
    as_of: np.ndarray = field(default_factory=lambda: np.zeros(0))
    is_dated: bool = True


def take(values: np.ndarray, rows: np.ndarray, blank: float = np.nan) -> np.ndarray:
    """Return `values[rows]`, with `blank` where a row is -1."""
    if not len(values):
        return np.full((len(rows), *values.shape[1:]), blank, values.dtype)
    found = values[rows]
    found[rows < 0] = blank
    return found
