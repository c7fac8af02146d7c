"""This module gives each model a version, on which the validity of a stored run depends.

Every model starts at version 1. When what a model computes is changed, the change is listed here. The model then gets
its next version, but only in the runs that the change affects, so all others stay done. Different rounding, another
backend, or other random draws from the same distribution do not count as a change. `tests/model_versions` checks each
version against stored numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass

from egt_dgl.settings import DEFAULTS, Values


@dataclass(frozen=True)
class Change:
    """A change to what some models compute invalidates the runs that it affects."""

    what: str
    models: tuple[str, ...]
    affects: Callable[[Values, bool], bool]
    """It is given a run's settings, and whether the run's data has edge features."""


def _rescaled(settings: Values) -> bool:
    return bool(settings["fanouts"]) and settings["rescale"]


CHANGES = (
    Change(
        "a sample is rescaled when the edges have features",
        ("GIN",),
        lambda settings, edge_features: edge_features and _rescaled(settings),
    ),
    Change(
        "on a rescaled sample, times-degree takes the degree in the whole graph",
        ("EGT", "EGT-softmax", "EGT-tanh"),
        lambda settings, _: settings["aggregate"] == "times-degree" and _rescaled(settings),
    ),
    Change(
        "a held-out link is ranked among all targets, not among 100",
        ("GCN", "GAT", "GATv2", "GraphSAGE", "GIN", "GT", "NAGphormer", "EGT", "EGT-softmax", "EGT-tanh", "MLP"),
        lambda settings, _: str(settings["metric"]).startswith(("mrr", "hits@")),
    ),
)
"""The oldest comes first. Only ever append, because a model's versions are counted along this list."""


def model_version(model: str, settings: Values, edge_features: bool) -> int:
    """Return the version of a built-in model after the last change that affects such a run.

    Settings that have their default values may be left out.
    """
    version, settings = 1, {**DEFAULTS, **settings}
    changes = [change for change in CHANGES if model in change.models]
    for number, change in enumerate(changes, 2):
        if change.affects(settings, edge_features):
            version = number
    return version
