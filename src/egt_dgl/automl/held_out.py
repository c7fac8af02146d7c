"""A held-out split scores results, and the validation split also calibrates and combines them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from egt_dgl.automl.calibration import fit_scale
from egt_dgl.automl.conformal import fit_margins
from egt_dgl.automl.ensemble import (
    Ensemble,
    Member,
    Outputs,
    Result,
    average,
    binary_targets,
    fit_weights,
    losses,
    scale_logits,
    weighted_members,
)
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.splits import item_groups
from egt_dgl.metrics import METRICS
from egt_dgl.settings import Settings
from egt_dgl.tasks.objectives import constant_outputs
from egt_dgl.tasks.scalings import Scalings
from egt_dgl.training.memory import has_many_classes
from egt_dgl.training.metrics import class_weights, has_one_class, score
from egt_dgl.training.preparation import PreparedData

_ADJUSTMENTS = (0, 0.25, 0.5, 0.75, 1)  # multiples of the log of the class weights
_BALANCED = ("balanced-accuracy", "macro-f1")
_MOST_CLUSTERS, _PERIODS = 50, 10


class Answers(NamedTuple):
    """Answers are the two arguments of a metric's formula."""

    outputs: np.ndarray
    labels: np.ndarray


def few_clusters(groups: np.ndarray) -> np.ndarray:
    """Merge many groups into so few clusters that each can be left out in turn, and return each item's cluster."""
    return pd.factorize(groups)[0] % _MOST_CLUSTERS


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A held-out split has the labelled items on which results are scored. A result has a row for each of them.

    Attributes:
        data: The unscaled data with all its labels. Its metric is the one that decides.
        items: The indices of the held-out items.
        scalings: The scaling of numeric targets, in which outputs are given.
        settings: The settings of the training.
        train: The training items, whose labels give the class weights and the trivial prediction.
    """

    data: Dataset
    items: np.ndarray
    scalings: Scalings
    settings: Settings
    train: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def of(cls, prepared: PreparedData, part: str) -> Self:
        """Take the split named `part`, "validation" or "test", of a training's data."""
        items, settings = getattr(prepared.split, part), prepared.loader.settings
        return cls(prepared.unscaled, items, prepared.scalings, settings, prepared.split.train)

    @property
    def metric(self) -> str:
        """Return the name of the metric by which candidates are selected."""
        return self.data.metric

    @cached_property
    def labels(self) -> np.ndarray:
        """Return the items' labels, with numeric targets standardised."""
        return self.scalings.standardised(self.data.labels[self.items])

    @property
    def is_binary(self) -> np.ndarray | None:
        """Return a mask of the binary targets, or None for classes."""
        return binary_targets(self.data.targets)

    @property
    def has_many_classes(self) -> bool:
        """Say whether all items' logits would not fit into memory, so that only the likeliest class is kept."""
        return has_many_classes(self.data.objective, int(self.data.labelled.sum()), len(self.data.label_names))

    def clusterings(self, metric: str) -> list[np.ndarray]:
        """Number the clusters of this metric's answers, once for each way in which answers share their luck."""
        return self._item_clusterings

    @cached_property
    def _item_clusterings(self) -> list[np.ndarray]:
        """Cluster the items by their group, such as a scaffold, and by their period."""
        found, groups, times = [], item_groups(self.data), self.data.targets.times
        if groups is not None and len(np.unique(groups[self.items])) < len(self.items):
            found.append(few_clusters(groups[self.items]))
        if times is not None:
            earlier = np.searchsorted(np.sort(times[self.items]), times[self.items])
            found.append(earlier * _PERIODS // len(self.items))
        return found

    def subset(self, rows: np.ndarray | slice) -> Self:
        """Return a split of only these rows."""
        return replace(self, items=self.items[rows])

    def calibrated(self, result: Result) -> Answers:
        """Return the calibrated logits or standardised values, with labels in the same scale."""
        return Answers(result.outputs, self.labels)

    def answers(self, result: Result, metric: str) -> Answers:
        """Return what `metric` is computed from, in the user's units."""
        outputs = result.adjusted if metric in ("accuracy", *_BALANCED) else result.outputs
        return Answers(self.scalings.in_units(outputs), self.data.labels[self.items])

    def score(self, result: Result, metric: str | None = None) -> float | None:
        """Score a result, by default in the metric that decides."""
        return self.score_of(self.answers(result, metric or self.metric), metric or self.metric)

    def score_of(self, answers: Answers, metric: str) -> float | None:
        """Score answers, or return None on a single class, where a constant would get full marks.

        The accuracies of folds are the exception, as they add up all the same.
        """
        is_defined = self.data.objective in ("regression", "mixed") or METRICS[metric].is_ranking
        is_defined |= metric == "accuracy" and bool(self.settings.folds)
        if not len(answers.labels) or (not is_defined and has_one_class(answers.labels)):
            return None
        return score(metric, *answers)

    def selection_score(self, result: Result) -> tuple[float, float]:
        """Return a key that is higher for a better result: by its score, and among equal ones by its loss."""
        found = score(self.metric, *self.answers(result, self.metric))
        return -np.inf if found is None else METRICS[self.metric].direction * found, -self.losses(result).mean()

    def losses(self, result: Result) -> np.ndarray:
        """Return a loss for each held-out label."""
        return losses(*self.calibrated(result), self.is_binary)

    def by_answer(self, is_new: np.ndarray) -> np.ndarray:
        """Turn a mask of the items into one of the metric's answers, which for labels are the same."""
        return is_new

    def trivial(self) -> Result:
        """Return the result of the best constant on the training split."""
        constant = self.scalings.standardised(constant_outputs(self.data, self.train))
        return Result(np.repeat([constant.argmax() if self.has_many_classes else constant], len(self.items), 0))

    def calibrate(self, member: Member, outputs: Outputs) -> Result:
        """Calibrate one candidate's raw `outputs` on these items."""
        own = Ensemble(members=[member]).combine({member.name: outputs}, self.is_binary)
        if not np.isfinite(own).all():
            raise FloatingPointError("its outputs are not finite")
        member = member.model_copy(update={"scale": fit_scale(own, self.labels, self.is_binary)})
        return self._finish(Ensemble(members=[member]), scale_logits(own, member.scale, self.is_binary))

    def combine(self, results: Sequence[Result]) -> Result:
        """Fit and calibrate an ensemble of results that each have one member."""
        stacked = np.stack([x.outputs for x in results])
        weights = fit_weights(stacked, self.labels, self.is_binary)
        if np.count_nonzero(weights) == 1:
            return results[int(weights.argmax())]
        outputs = average(stacked[weights > 0], weights[weights > 0].astype(np.float32), self.is_binary)
        ensemble = Ensemble(members=weighted_members(results, weights))
        ensemble.scale = fit_scale(outputs, self.labels, self.is_binary)
        return self._finish(ensemble, scale_logits(outputs, ensemble.scale, self.is_binary))

    def _finish(self, ensemble: Ensemble, outputs: np.ndarray) -> Result:
        """Add intervals for numeric targets, or else the logit adjustment that the metric calls for."""
        if self.is_binary is not None and not self.is_binary.all():
            return Result(outputs, [ensemble.model_copy(update={"margins": fit_margins(outputs, self.labels)})])
        factors: Sequence[float] = _ADJUSTMENTS if self.metric in _BALANCED else [int(self.settings.class_weights)]
        logs = np.log(class_weights(self.data, self.train)) if any(factors) else np.zeros(0)
        adjustments: list[list[float]] = [(factor * logs).tolist() if factor else [] for factor in factors]
        results = [Result(outputs, [ensemble.model_copy(update={"logit_adjustment": x})]) for x in adjustments]
        return max(results, key=self.selection_score) if results[1:] else results[0]
