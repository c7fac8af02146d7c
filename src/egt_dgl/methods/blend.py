"""What is delivered: one candidate or a weighted mean of several, calibrated on the validation part."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field, NonNegativeFloat, PositiveFloat
from scipy import special

NETWORK = "network"
COVERAGE = 0.9
"""Of a regression's prediction intervals."""

_LEAST_WEIGHT = 0.05


class Member(BaseModel):
    name: str = NETWORK  # or a method's
    option: float = 0
    weight: NonNegativeFloat = 1
    scale: PositiveFloat = 1  # of its logits: the inverse of a temperature
    shift: list[float] = []  # of its logits, before that; it undoes class weights


class Blend(BaseModel):
    """The members' probabilities are averaged, or their values, or for links their scores."""

    members: list[Member] = Field(default=[Member()], min_length=1)
    scale: PositiveFloat = 1  # of the result's logits
    shift: float = 0  # of a link's logit
    tilt: list[float] = []  # added to the logits where a class is chosen, in favour of the rare ones
    margins: list[NonNegativeFloat] = []  # half of each target's prediction interval, standardised

    def of(self, objective: str, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Calibrated logits, or standardised values, from the members' `outputs`."""
        own = [x.scale * (outputs[x.name] + np.array(x.shift or 0, np.float32)) for x in self.members]
        weights = np.array([x.weight for x in self.members], np.float32)
        return self.scale * (own[0] if len(own) == 1 else KINDS[objective].mean(np.stack(own), weights))


class Kind(NamedTuple):
    losses: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of outputs and labels: one for each known label
    mean: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of `[members, items, outputs]` and the weights


def _log_mean(logs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return special.logsumexp(logs, 0, weights[:, None, None])


KINDS = {
    "classes": Kind(
        lambda outputs, labels: -special.log_softmax(outputs, 1)[np.arange(len(labels)), labels],
        lambda outputs, weights: _log_mean(special.log_softmax(outputs, 2), weights),
    ),
    "binary": Kind(
        lambda outputs, labels: -special.log_expit(outputs * (2 * labels - 1))[~np.isnan(labels)],
        lambda x, weights: _log_mean(special.log_expit(x), weights) - _log_mean(special.log_expit(-x), weights),
    ),
    "regression": Kind(
        lambda outputs, labels: ((outputs - labels) ** 2)[~np.isnan(labels)],
        lambda outputs, weights: np.tensordot(weights, outputs, 1),
    ),
}


def fit_scale(objective: str, outputs: np.ndarray, labels: np.ndarray) -> float:
    """Temperature scaling (Guo et al. 2017). A weak prior keeps it finite where every answer is right."""
    from scipy.optimize import minimize_scalar

    def loss(log_scale: float) -> float:
        losses = KINDS[objective].losses(outputs * np.exp(log_scale), labels)
        return float(losses.clip(max=15).sum() + log_scale**2 / 2)

    if objective == "regression":
        return 1
    return float(np.exp(minimize_scalar(loss, bounds=(-4, 4), options={"xatol": 1e-3}).x))


def fit_weights(objective: str, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Those of the mean of `[members, items, outputs]` that has the least loss. Small ones become zero."""
    from scipy.optimize import nnls

    if objective == "regression":
        errors = (outputs - labels)[:, ~np.isnan(labels)].T.astype(float)
        firmly = 1e3 * (1 + np.abs(errors).max(initial=0))  # the last row makes the weights add up to 1
        weights = nnls(np.vstack([errors, np.full(len(outputs), firmly)]), np.r_[np.zeros(len(errors)), firmly])[0]
    else:
        chances = np.exp(-np.stack([KINDS[objective].losses(x, labels) for x in outputs], dtype=float)) + 1e-9
        weights = np.full(len(outputs), 1 / len(outputs))
        for _ in range(100):  # expectation-maximisation
            weights = weights * (chances / (weights @ chances)).mean(1)
    weights = np.where(weights >= min(_LEAST_WEIGHT, weights.max()), weights, 0)
    return weights / weights.sum()


def fit_margins(outputs: np.ndarray, labels: np.ndarray) -> list[float]:
    """Split conformal prediction: for each target, the error that `COVERAGE` of new items stay within."""
    margins = []
    for errors in np.abs(outputs - labels).T:
        errors = np.sort(errors[~np.isnan(errors)])
        place = min(len(errors), int(np.ceil(COVERAGE * (len(errors) + 1)))) - 1
        margins.append(float(errors[place]) if len(errors) else 1.645)  # else that of the labels' own spread
    return margins
