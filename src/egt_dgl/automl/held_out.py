"""The validation and test parts of one split: the blends that are fitted to the first, and their scores on both."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.methods.blend import KINDS, Blend, Member, fit_margins, fit_scale, fit_weights
from egt_dgl.methods.method import Evidence, Outputs
from egt_dgl.metrics import METRICS
from egt_dgl.nn.models.model import Model
from egt_dgl.tasks import find_task
from egt_dgl.tasks.objectives import constant_outputs
from egt_dgl.training.memory import OUTPUTS_AT_ONCE, likeliest_classes
from egt_dgl.training.metrics import class_weights, has_one_class, score
from egt_dgl.training.preparation import PreparedData, evidence_of

_TILTS = (0, 0.25, 0.5, 0.75, 1)
_BY_CHOSEN_CLASS = ("accuracy", "balanced-accuracy", "macro-f1")


class Answers(NamedTuple):
    """What a metric's formula takes."""

    outputs: np.ndarray
    labels: np.ndarray


@dataclass(eq=False)
class Result:
    """A blend, and its outputs on the held-out items."""

    blend: Blend
    outputs: Outputs
    ranks: dict[str, Answers] = field(default_factory=dict)  # of links, by part, once they are found


class HeldOut:
    """Of labelled nodes or graphs. Outputs have a row for each of `items`. Nothing is fitted to the test part."""

    takes_methods = True

    def __init__(self, prepared: PreparedData, as_read: Dataset) -> None:
        self.prepared, self.data, self.split = prepared, prepared.unscaled, prepared.split
        self.settings, self.metric, self._as_read = prepared.loader.settings, prepared.loader.data.metric, as_read
        self.items = np.unique(np.concatenate(self.split[1:]))

    def evidence(self, known: np.ndarray) -> Evidence:
        seed = self.prepared.loader.seed
        evidence = evidence_of(self.data, np.random.default_rng(seed).permutation(known), self.prepared.scalings)
        return replace(evidence, seed=seed[0], directed=self.settings.directed_scores)

    def of_network(self, prepared: PreparedData, network: Model) -> tuple[Member, Outputs]:
        with prepared.loader.precision():
            outputs = prepared.loader.outputs(network, self.items).float().cpu().numpy()
        return Member(shift=(-self._log_weights).tolist() if prepared.loader.settings.class_weights else []), outputs

    def trivial(self) -> Result:
        constant = self.prepared.scalings.standardised(constant_outputs(self.data, self.split.train))
        return Result(Blend(), np.tile(constant, (len(self.items), 1)))

    def on_part(self, outputs: np.ndarray, part: str) -> Answers:
        """In the network's scale."""
        items = getattr(self.split, part)
        return Answers(
            outputs[np.searchsorted(self.items, items)], self.prepared.scalings.standardised(self.data.labels[items])
        )

    def calibrated(self, result: Result, part: str) -> Answers:
        return self.on_part(result.outputs, part)

    def answers(self, result: Result, metric: str, part: str) -> Answers:
        outputs = self.on_part(result.outputs, part).outputs
        if result.blend.tilt and metric in _BY_CHOSEN_CLASS and outputs.ndim == 2:
            outputs = outputs + np.array(result.blend.tilt, np.float32)
        return Answers(self.prepared.scalings.in_units(outputs), self.data.labels[getattr(self.split, part)])

    def score(self, result: Result, part: str, metric: str | None = None) -> float | None:
        return self.score_of(self.answers(result, metric or self.metric, part), metric or self.metric)

    def score_of(self, answers: Answers, metric: str) -> float | None:
        """On a single class, a constant would get full marks. Only the accuracies of folds add up all the same."""
        is_defined = self.data.objective == "regression" or METRICS[metric].is_ranking
        is_defined |= metric == "accuracy" and bool(self.settings.folds)
        if not len(answers.labels) or (not is_defined and has_one_class(answers.labels)):
            return None
        return score(metric, *answers)

    def merit(self, result: Result) -> tuple[float, float]:
        """Higher is better: the validation score, and among equal ones a lower loss."""
        found = score(self.metric, *self.answers(result, self.metric, "validation"))
        return -np.inf if found is None else METRICS[self.metric].direction * found, -self.losses(result).mean()

    def losses(self, result: Result) -> np.ndarray:
        return KINDS[self.data.objective].losses(*self.calibrated(result, "validation"))

    def is_new(self) -> np.ndarray | None:
        """For each of the test part's answers; see `Task.new_items`."""
        return find_task(self.data.task).new_items(self._as_read, self.prepared.loader, self.split, self.split.test)

    def alone(self, member: Member, outputs: Outputs) -> Result:
        own = Blend(members=[member]).of(self.data.objective, {member.name: outputs})
        scale = fit_scale(self.data.objective, *self.on_part(own, "validation"))
        return self._finished(Blend(members=[member.model_copy(update={"scale": scale})]), own * np.float32(scale))

    def blended(self, results: Sequence[Result]) -> Result:
        """Of results that each have one member."""
        objective, on_validation = self.data.objective, [self.on_part(x.outputs, "validation") for x in results]
        weights = fit_weights(objective, np.stack([x.outputs for x in on_validation]), on_validation[0].labels)
        kept = [result for result, weight in zip(results, weights, strict=True) if weight]
        if len(kept) == 1:
            return kept[0]
        outputs = KINDS[objective].mean(np.stack([x.outputs for x in kept]), weights[weights > 0].astype(np.float32))
        scale = fit_scale(objective, *self.on_part(outputs, "validation"))
        return self._finished(Blend(members=weighted(results, weights), scale=scale), outputs * np.float32(scale))

    def _finished(self, blend: Blend, outputs: np.ndarray) -> Result:
        """With the intervals of a regression, or the tilt towards rare classes that the metric calls for."""
        if self.data.objective == "regression":
            return Result(
                blend.model_copy(update={"margins": fit_margins(*self.on_part(outputs, "validation"))}), outputs
            )
        powers: Sequence[float] = _TILTS if self.metric in _BY_CHOSEN_CLASS[1:] else [int(self.settings.class_weights)]
        tilts: list[list[float]] = [(power * self._log_weights).tolist() if power else [] for power in powers]
        results = [Result(blend.model_copy(update={"tilt": tilt}), outputs) for tilt in tilts]
        return max(results, key=self.merit) if len(results) > 1 else results[0]

    @cached_property
    def _log_weights(self) -> np.ndarray:
        return np.log(class_weights(self.data, self.split.train))


def weighted(results: Sequence[Result], weights: np.ndarray) -> list[Member]:
    """The heaviest first."""
    order = [index for index in np.argsort(-weights, kind="stable") if weights[index]]
    return [results[index].blend.members[0].model_copy(update={"weight": float(weights[index])}) for index in order]


class ManyClasses(HeldOut):
    """Only each item's likeliest class is kept, so there is nothing to blend."""

    takes_methods = False

    def of_network(self, prepared: PreparedData, network: Model) -> tuple[Member, Outputs]:
        with prepared.loader.precision():
            vectors = prepared.loader.embed(network, self.items)
            sample = self.split.validation[
                :: 1 + len(self.split.validation) * len(self.data.label_names) // OUTPUTS_AT_ONCE
            ]
            logits = network.classifier(vectors[torch.from_numpy(np.searchsorted(self.items, sample))])
            likeliest = likeliest_classes(network.classifier, vectors, 1)[0][:, 0]
        return Member(scale=fit_scale("classes", logits.float().cpu().numpy(), self.data.labels[sample])), likeliest

    def trivial(self) -> Result:
        return Result(Blend(), np.full(len(self.items), constant_outputs(self.data, self.split.train).argmax()))

    def losses(self, result: Result) -> np.ndarray:
        return np.not_equal(*self.on_part(result.outputs, "validation")).astype(float)

    def alone(self, member: Member, outputs: Outputs) -> Result:
        return Result(Blend(members=[member]), outputs)
