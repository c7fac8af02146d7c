"""What a model is trained for: a loss, the answer to beat, and how outputs become predictions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from egt_dgl.datasets.dataset import Dataset


class Objective(NamedTuple):
    # Of outputs, labels, and optionally a weight for each class or for each target's yes: the mean over known labels.
    loss: Callable[[Tensor, Tensor, Tensor | None], Tensor]
    columns: Callable[[np.ndarray, Sequence[str]], dict[str, np.ndarray]]  # of outputs and the labels' names
    trivial: str  # what `constant_outputs` answers
    headings: tuple[str, str]  # for what an output stands for, and for its count
    target_metrics: tuple[str, ...] = ()  # reported for each target


def _mean_where_known(formula: Callable[..., Tensor], outputs: Tensor, labels: Tensor) -> Tensor:
    unknown = labels.isnan()
    losses = formula(outputs, labels.masked_fill(unknown, 0), reduction="none")
    return losses.masked_fill(unknown, 0).sum() / (~unknown).sum().clamp(min=1)


def _binary_loss(outputs: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
    return _mean_where_known(partial(F.binary_cross_entropy_with_logits, pos_weight=weights), outputs, labels)


def _squared_error(outputs: Tensor, labels: Tensor, _: Tensor | None) -> Tensor:
    return _mean_where_known(F.mse_loss, outputs, labels)


def _class_columns(outputs: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
    chances = torch.from_numpy(outputs).softmax(1).numpy()
    return {"prediction": np.array(names, object)[outputs.argmax(1)], **_named("probability", chances, names)}


def _binary_columns(outputs: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
    return _named("probability", torch.from_numpy(outputs).sigmoid().numpy(), names)


def _named(kind: str, values: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
    return {f"{kind}_{name}" if len(names) > 1 else kind: x for name, x in zip(names, values.T, strict=True)}


OBJECTIVES = {
    "classes": Objective(F.cross_entropy, _class_columns, "the commonest class", ("class", "items")),
    "binary": Objective(_binary_loss, _binary_columns, "a constant", ("target", "yes"), ("rocauc", "ap")),
    "regression": Objective(
        _squared_error, partial(_named, "prediction"), "the mean", ("target", "items"), ("rmse", "mae")
    ),
}


def constant_outputs(data: Dataset, train: np.ndarray) -> np.ndarray:
    """The training part's commonest class; or its mean, and under MAE its median."""
    known = data.labels[train]
    if data.objective == "classes":
        return np.bincount(known, minlength=len(data.label_names)).astype(np.float64)
    average = np.ma.median if data.metric == "mae" else np.ma.mean
    return average(np.ma.masked_invalid(known), axis=0).filled(0) - (0.5 if data.objective == "binary" else 0)
