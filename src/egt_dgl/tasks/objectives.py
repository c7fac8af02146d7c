"""What a model is trained for: the loss for each kind of label, and the constant answer that it has to beat."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special
from torch import Tensor
from torch.nn import functional as F

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.methods.blend import Blend
from egt_dgl.tasks.scalings import Scalings


class Objective(NamedTuple):
    """How one kind of label is learned and reported."""

    # The mean loss over the known labels. Its third argument is an optional weight for each class or for each binary
    # label's positives, and for mixed targets the mask of the binary ones.
    loss: Callable[[Tensor, Tensor, Tensor | None], Tensor]
    columns: Callable[[np.ndarray, Sequence[str], Blend, Scalings], dict[str, np.ndarray]]  # of a blend's outputs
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


def class_values(names: Sequence[str]) -> np.ndarray:
    """The classes as text; but true and false as themselves."""
    is_boolean = sorted(name.casefold() for name in names) == ["false", "true"]
    return np.array([name.casefold() == "true" for name in names]) if is_boolean else np.array(names, object)


def _class_columns(outputs: np.ndarray, names: Sequence[str], blend: Blend, _: Scalings) -> dict[str, np.ndarray]:
    chances, chosen = special.softmax(outputs, 1), (outputs + (blend.tilt or 0)).argmax(1)
    return {"prediction": class_values(names)[chosen], **_named("probability", chances, names)}


def _binary_columns(outputs: np.ndarray, names: Sequence[str], blend: Blend, _: Scalings) -> dict[str, np.ndarray]:
    """With a tilt, the answer is not the likelier one, so it gets a column."""
    answers = _named("prediction", (outputs + blend.tilt > 0).astype(int), names) if blend.tilt else {}
    return _named("probability", special.expit(outputs), names) | answers


def _amounts(outputs: np.ndarray, names: Sequence[str], blend: Blend, scalings: Scalings) -> dict[str, np.ndarray]:
    ends = {"low": outputs - blend.margins, "high": outputs + blend.margins} if blend.margins else {}
    columns = (_named(kind, scalings.in_units(x), names) for kind, x in {"prediction": outputs, **ends}.items())
    return {name: x for part in columns for name, x in part.items()}


def _named(kind: str, values: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
    return {f"{kind}_{name}" if len(names) > 1 else kind: x for name, x in zip(names, values.T, strict=True)}


OBJECTIVES = {
    "classes": Objective(F.cross_entropy, _class_columns, "the commonest class", ("class", "items")),
    "binary": Objective(_binary_loss, _binary_columns, "a constant", ("target", "yes"), ("rocauc", "ap")),
    "regression": Objective(_squared_error, _amounts, "the mean", ("target", "items"), ("rmse", "mae")),
    "mixed": Objective(_mixed_loss, _amounts, "a constant", ("target", "items"), ("rank-correlation",)),
}


def constant_outputs(data: Dataset, train: np.ndarray) -> np.ndarray:
    """Return outputs that answer the training set's commonest class or its mean, or under MAE its median."""
    known = data.labels[train]
    if data.objective == "classes":
        return np.bincount(known, minlength=len(data.label_names)).astype(np.float64)
    average = np.ma.median if data.metric == "mae" else np.ma.mean
    return average(np.ma.masked_invalid(known), axis=0).filled(0) - 0.5 * data.targets.binary_columns
