"""The quick candidates for links nearly all store nothing, and score from the graph at hand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from egt_dgl.automl.candidates import link_features, link_history, link_structure
from egt_dgl.automl.candidates.base import Candidate, MaskedData, Skipped
from egt_dgl.automl.candidates.link_rules import PathRules
from egt_dgl.automl.candidates.link_scorers import space_of, whatever_the_relation
from egt_dgl.tasks.scorer import Scorer

_MOST_PATHS = 2 * 10**9  # of two hops, in the whole graph

Check = Callable[[MaskedData], str | None]
"""A check returns the reason why a candidate does not suit the data, or None if it does."""


def _one_side(data: MaskedData) -> str | None:
    return "users and items have no common neighbours" if data.unscaled.is_bipartite else None


def _few_paths(data: MaskedData) -> str | None:
    return (
        "too many paths for its time"
        if np.square(link_structure.degrees(data), dtype=float).sum() > _MOST_PATHS
        else None
    )


def _direction(data: MaskedData) -> str | None:
    return None if data.directed else "the links have no direction"


def _sides_or_direction(data: MaskedData) -> str | None:
    return None if data.unscaled.is_bipartite else _direction(data)


def _shared_features(data: MaskedData) -> str | None:
    has_none = data.scaled.features.are_constant or data.unscaled.is_bipartite
    return "the two ends have no features in common" if has_none else None


def _source_features(data: MaskedData) -> str | None:
    return None if len(link_features.varying_columns(data, data.unscaled.sources)) else "the sources have no features"


def _target_features(data: MaskedData) -> str | None:
    has_some = len(link_features.varying_columns(data, data.unscaled.destinations))
    return None if has_some else "the targets have no features"


def _times(data: MaskedData) -> str | None:
    return None if link_history.history(data)[1].any() else "the links have no times"


def _repeats(data: MaskedData) -> str | None:
    keys = space_of(data).keys(link_history.history(data)[0])
    return None if len(np.unique(keys)) < len(keys) else "the links do not repeat"


@dataclass(frozen=True, eq=False, kw_only=True)
class Heuristic(Candidate):
    """A heuristic scores links by a fixed rule.

    Attributes:
        scorer: Builds the scores from the graph and the hyperparameter.
        needs: The checks that the data must pass.
        knows_relations: Whether the scorer tells relations apart.
        serves_new_sources: Whether its scores mean something for a source without any link.
    """

    scorer: Callable[[MaskedData, float], Scorer]
    needs: Sequence[Check] = ()
    knows_relations: bool = False
    serves_new_sources: bool = False

    def fit(self, data: MaskedData) -> Self:
        """Check that the rule applies; there is nothing to learn."""
        for check in self.needs:
            if reason := check(data):
                raise Skipped(reason)
        return self

    def predict(self, data: MaskedData, items: np.ndarray) -> Scorer:
        """Return a scorer for all pairs of nodes, whatever the `items`."""
        scorer = self.scorer(data, self.hyperparameter)
        return scorer if self.knows_relations else whatever_the_relation(data, scorer)


@dataclass(frozen=True, eq=False, kw_only=True)
class TimedHeuristic(Heuristic):
    """A timed heuristic has an age as its hyperparameter. The grid gives it as a share of the training links."""

    knows_relations: bool = True

    def fit(self, data: MaskedData) -> Self:
        """Turn the share into a number of links, which keeps its meaning as the graph grows."""
        return replace(super().fit(data), hyperparameter=self.hyperparameter * len(link_history.history(data)[1]))


_AGES = (0.003, 0.02, 0.12)

CANDIDATES: Sequence[Candidate] = (
    Heuristic(
        name="popularity",
        scorer=link_structure.popularity,
        baseline="popularity",
        knows_relations=True,
        serves_new_sources=True,
    ),
    TimedHeuristic(
        name="recent popularity",
        scorer=link_history.recent_popularity,
        needs=[_times],
        grid=_AGES,
        serves_new_sources=True,
    ),
    TimedHeuristic(name="most frequent", scorer=link_history.most_frequent, needs=[_repeats], baseline="most_frequent"),
    TimedHeuristic(
        name="most recent", scorer=link_history.most_recent, needs=[_repeats], baseline="most_recent", grid=[1]
    ),
    TimedHeuristic(name="frequent and recent", scorer=link_history.frequent_and_recent, needs=[_repeats], grid=_AGES),
    TimedHeuristic(
        name="recent reverse links",
        scorer=partial(link_history.frequent_and_recent, reverse=True),
        needs=[_times, _direction],
        grid=_AGES,
    ),
    Heuristic(
        name="similar features",
        scorer=link_features.similar_features,
        needs=[_shared_features],
        serves_new_sources=True,
    ),
    Heuristic(
        name="similar sources",
        scorer=link_features.similar_sources,
        needs=[_source_features, _sides_or_direction],
        serves_new_sources=True,
    ),
    Heuristic(
        name="similar targets", scorer=link_features.similar_targets, needs=[_target_features, _sides_or_direction]
    ),
    Heuristic(
        name="similar new targets",
        scorer=link_features.similar_new_targets,
        needs=[_times, _target_features],
        serves_new_sources=True,
    ),
    Heuristic(
        name="common neighbours",
        scorer=partial(link_structure.two_hops, np.ones_like, 0.5),
        needs=[_one_side],
        baseline="common_neighbours",
    ),
    Heuristic(
        name="Adamic–Adar",
        scorer=partial(link_structure.two_hops, lambda degree: 1 / np.log(degree), 0.2),
        needs=[_one_side],
    ),
    Heuristic(
        name="resource allocation", scorer=partial(link_structure.two_hops, np.reciprocal, 0.02), needs=[_one_side]
    ),
    Heuristic(name="paths of three links", scorer=link_structure.three_hops, needs=[_few_paths]),
    Heuristic(name="the reverse link", scorer=link_structure.reverse_link, needs=[_direction]),
    Heuristic(name="EASE", scorer=link_structure.ease, needs=[_sides_or_direction, _few_paths], grid=(30, 150, 500)),
    PathRules(name="rules of relations"),
)

TIMED = {x.name for x in CANDIDATES if isinstance(x, TimedHeuristic)}
FOR_NEW_SOURCES = {x.name for x in CANDIDATES if isinstance(x, Heuristic) and x.serves_new_sources}
OWN_HISTORY = {x.baseline: x.name for x in CANDIDATES if x.name in TIMED and x.baseline}
"""These baselines, by their keys among the scores, are what a model must beat where links repeat."""
