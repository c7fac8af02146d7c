"""The version of what each model computes, on which the validity of a stored run depends.

Every model starts at version 1. A change of meaning, listed here, gives the models that it concerns their next
version, but only in the runs that it touches: all others stay done. Other rounding, another backend, or other random
draws from the same distribution are no change of meaning. `tests/model_versions` holds each version to stored numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass

from egt_dgl.settings import DEFAULTS, Values


@dataclass(frozen=True)
class Change:
    what: str
    models: tuple[str, ...]
    touches: Callable[[Values, bool], bool]
    """Takes a run's settings, and whether its data has edge features."""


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
"""Oldest first. Only ever append: a model's versions are counted along this list."""


def model_version(model: str, settings: Values, edge_features: bool) -> int:
    """The version that the last change to touch such a run gave the built-in `model`. Defaults may be left out."""
    version, settings = 1, {**DEFAULTS, **settings}
    changes = [change for change in CHANGES if model in change.models]
    for number, change in enumerate(changes, 2):
        if change.touches(settings, edge_features):
            version = number
    return version
