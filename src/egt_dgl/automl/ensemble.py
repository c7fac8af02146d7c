"""An ensemble is what predicts: one candidate, or a weighted mean of several, with its calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from pydantic import BaseModel, Field, NonNegativeFloat, PositiveFloat
from scipy import special

NETWORK = "network"
"""The graph network has this name among the candidates."""

Outputs = Any
"""A candidate's outputs are `[items, outputs]` logits or standardised values, or for links a `Scorer`."""

_LEAST_WEIGHT = 0.05


class Member(BaseModel):
    """A member is a candidate with its weight in an ensemble, and its own calibration."""

    name: str = NETWORK
    hyperparameter: float = 0
    weight: NonNegativeFloat = 1
    scale: PositiveFloat = 1  # of its logits: the inverse of a temperature
    shift: list[float] = []  # of its logits, before that; it undoes class weights


class Ensemble(BaseModel):
    """An ensemble averages its members' probabilities or values, or for links adds up their scores."""

    members: list[Member] = Field(default=[Member()], min_length=1)
    scale: PositiveFloat = 1  # of the result's logits
    shift: float = 0  # of a link's logit
    logit_adjustment: list[float] = []  # added to the logits where a class is chosen, in favour of the rare ones
    margins: list[NonNegativeFloat] = []  # half of each numeric target's prediction interval, standardised
    min_label_coverage: NonNegativeFloat = 0  # the least `label_coverage` of a node for which it predicts
    hides_labels: bool = False  # whether its members are shown no known label
    for_new_sources: "Ensemble | None" = None  # which suggests links in its place for a source that has none yet

    def combine(self, outputs: Mapping[str, np.ndarray], is_binary: np.ndarray | None) -> np.ndarray:
        """Turn the members' `outputs`, by name, into calibrated logits or standardised values."""
        own = [
            scale_logits(outputs[x.name] + np.array(x.shift or 0, np.float32), x.scale, is_binary) for x in self.members
        ]
        weights = np.array([x.weight for x in self.members], np.float32)
        return scale_logits(average(np.stack(own), weights, is_binary) if own[1:] else own[0], self.scale, is_binary)


@dataclass(eq=False)
class Result:
    """A result is the calibrated `outputs` for some items, of which each came from the ensemble `ensembles[choice]`."""

    outputs: Outputs
    ensembles: Sequence[Ensemble] = (Ensemble(),)
    choice: np.ndarray | int = 0
    ranks: Any = field(default=None, init=False)  # of held-out links, once they are found

    @property
    def ensemble(self) -> Ensemble:
        """Return the first ensemble, which is the only one while candidates are compared."""
        return self.ensembles[0]

    @property
    def adjusted(self) -> np.ndarray:
        """Return the logits from which a class is chosen."""
        adjustment = self.per_item("logit_adjustment")
        return self.outputs if adjustment is None or self.outputs.ndim == 1 else self.outputs + adjustment

    def per_item(self, name: str) -> np.ndarray | None:
        """Return the ensembles' `margins` or `logit_adjustment` to go with the outputs, or None if they have none."""
        rows = [getattr(x, name) or [0] for x in self.ensembles]
        has_any = any(getattr(x, name) for x in self.ensembles)
        return np.array(np.broadcast_arrays(*rows), np.float32)[self.choice] if has_any else None


class _Targets(Protocol):
    @property
    def objective(self) -> str: ...

    @property
    def is_binary(self) -> Sequence[bool]: ...


def binary_targets(targets: _Targets) -> np.ndarray | None:
    """Return a mask of the targets that are binary and not numeric, which may be one for all; None for classes."""
    is_binary = targets.is_binary or [targets.objective == "binary"]
    return None if targets.objective == "classes" else np.array(is_binary)


def scale_logits(outputs: np.ndarray, scale: float, is_binary: np.ndarray | None) -> np.ndarray:
    """Multiply the logits by `scale`, and leave numeric targets as they are."""
    return outputs * np.where(True if is_binary is None else is_binary, scale, 1).astype(np.float32)


def losses(outputs: np.ndarray, labels: np.ndarray, is_binary: np.ndarray | None) -> np.ndarray:
    """Return the log loss or the squared error of each label that is known."""
    if is_binary is None:
        return -special.log_softmax(outputs, 1)[np.arange(len(labels)), labels]
    both = -special.log_expit(outputs * (2 * labels - 1)), (outputs - labels) ** 2
    return np.where(is_binary, *both)[~np.isnan(labels)]


def average(outputs: np.ndarray, weights: np.ndarray, is_binary: np.ndarray | None) -> np.ndarray:
    """Take the weighted mean of the probabilities or values that `[members, items, outputs]` stand for."""

    def log_mean(logs: np.ndarray) -> np.ndarray:
        return special.logsumexp(logs, 0, weights[:, None, None])

    if is_binary is None:
        return log_mean(special.log_softmax(outputs, 2))
    logits = log_mean(special.log_expit(outputs)) - log_mean(special.log_expit(-outputs))
    return np.where(is_binary, logits, np.tensordot(weights, outputs, 1))


def fit_weights(outputs: np.ndarray, labels: np.ndarray, is_binary: np.ndarray | None) -> np.ndarray:
    """Find the weights of the `average` of `[members, items, outputs]` with the least loss. Small ones become zero."""
    from scipy.optimize import nnls

    if is_binary is None or is_binary.all():
        chances = np.exp(-np.stack([losses(x, labels, is_binary) for x in outputs], dtype=float)) + 1e-9
        weights = np.full(len(outputs), 1 / len(outputs))
        for _ in range(100):  # expectation-maximisation
            weights = weights * (chances / (weights @ chances)).mean(1)
    else:  # The least squares; a binary target's errors are doubled, as its spread is at most a half.
        errors = np.where(is_binary, 2 * (special.expit(outputs) - labels), outputs - labels)
        errors = errors[:, ~np.isnan(labels)].T.astype(float)
        firmly = 1e3 * (1 + np.abs(errors).max(initial=0))  # the last row makes the weights add up to 1
        weights = nnls(np.vstack([errors, np.full(len(outputs), firmly)]), np.r_[np.zeros(len(errors)), firmly])[0]
    weights = np.where(weights >= min(_LEAST_WEIGHT, weights.max()), weights, 0)
    return weights / weights.sum()


def weighted_members(results: Sequence[Result], weights: np.ndarray) -> list[Member]:
    """Give each result's only member its weight, and list those that have any, the heaviest first."""
    order = [index for index in np.argsort(-weights, kind="stable") if weights[index]]
    return [results[index].ensemble.members[0].model_copy(update={"weight": float(weights[index])}) for index in order]
