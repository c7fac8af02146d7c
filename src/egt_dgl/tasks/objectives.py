"""Each kind of label has a loss, and a constant answer that a model has to beat."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from egt_dgl.datasets.dataset import Dataset


class Objective(NamedTuple):
    """An objective says how one kind of label is learned and reported."""

    # The mean loss over the known labels. Its third argument is an optional weight for each class or for each binary
    # label's positives, and for mixed targets the mask of the binary ones.
    loss: Callable[[Tensor, Tensor, Tensor | None], Tensor]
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


def _mixed_loss(outputs: Tensor, labels: Tensor, is_binary: Tensor | None) -> Tensor:
    def losses(outputs: Tensor, labels: Tensor, reduction: str) -> Tensor:
        assert is_binary is not None
        cross_entropy = F.binary_cross_entropy_with_logits(outputs, labels, reduction=reduction)
        return cross_entropy.where(is_binary, F.mse_loss(outputs, labels, reduction=reduction))

    return _mean_where_known(losses, outputs, labels)


OBJECTIVES = {
    "classes": Objective(F.cross_entropy, "the commonest class", ("class", "items")),
    "binary": Objective(_binary_loss, "a constant", ("target", "positives"), ("rocauc", "ap")),
    "regression": Objective(_squared_error, "the mean", ("target", "items"), ("rmse", "mae")),
    "mixed": Objective(_mixed_loss, "a constant", ("target", "items"), ("rank-correlation",)),
}


def constant_outputs(data: Dataset, train: np.ndarray) -> np.ndarray:
    """Return outputs that answer the training set's commonest class or its mean, or under MAE its median."""
    known = data.labels[train]
    if data.objective == "classes":
        return np.bincount(known, minlength=len(data.label_names)).astype(np.float64)
    average = np.ma.median if data.metric == "mae" else np.ma.mean
    return average(np.ma.masked_invalid(known), axis=0).filled(0) - 0.5 * data.targets.binary_columns
