"""This module chooses a run's metric, and applies it and the loss to a model's outputs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.splits import official_splits
from egt_dgl.errors import InputError, warn
from egt_dgl.metrics import METRICS, usual_metrics
from egt_dgl.settings import Settings
from egt_dgl.tasks import find_task
from egt_dgl.tasks.objectives import OBJECTIVES
from egt_dgl.tasks.scaling import Scaling
from egt_dgl.training.memory import OUTPUTS_AT_ONCE

# Classes are skewed if one holds this share of the labels, or if one has less than this part of an even share.
_DOMINANT, _RARE = 0.75, 1 / 15


def metric_of(data: Dataset, settings: Settings) -> str:
    """Return the metric that the settings name, or else the data's own."""
    return settings.metric or data.metric


def check_metric(data: Dataset, settings: Settings) -> None:
    """Refuse a metric, or class weights, that do not suit the labels."""
    kind = find_task(data.task).label_kind(data)
    if settings.metric and (data.metric not in METRICS or kind not in METRICS[settings.metric].suits):
        raise InputError(
            f"the metric {settings.metric} does not suit {data.name}; choose from: {', '.join(usual_metrics(kind))}"
        )
    if settings.class_weights and kind not in ("classes", "binary"):
        raise InputError(f"class_weights is for classes and binary labels, and {data.name} has neither")


def metric_setting(data: Dataset, settings: Settings, seed: int) -> dict[str, str]:
    """Return `better_metric` as a setting, and tell the user of it."""
    if not (better := better_metric(data, settings, seed)):
        return {}
    tell_of_skew(data, better)
    return {"metric": better}


def better_metric(data: Dataset, settings: Settings, seed: int) -> str | None:
    """Choose a ranking metric for links, and replace accuracy on skewed classes, unless a metric is prescribed."""
    if data.links:
        return None if settings.metric or data.links.non_links is not None else "ndcg@20"
    if settings.metric or data.metric != "accuracy" or data.targets.evaluator or not data.labelled.any():
        return None
    shares = _class_shares(data)
    if shares.max() < _DOMINANT and shares.min() * len(shares) >= _RARE:
        return None
    folds = official_splits(data, settings) or range(settings.folds or 1)
    parts = (part for fold in folds for part in find_task(data.task).split(data, settings, seed, fold).split)
    can_rank = len(data.label_names) == 2 and not any(has_one_class(data.labels[part]) for part in parts)
    return "rocauc" if can_rank else "macro-f1"


def tell_of_skew(data: Dataset, metric: str) -> None:
    """Warn that skewed classes are the reason for this metric."""
    if data.objective != "classes":
        return
    shares = _class_shares(data)
    warn(
        f"{data.name}: its classes are skewed, from {shares.min():.1%} to {shares.max():.1%} of the labels, and "
        f"accuracy would say little of the rare ones; so this is run with --metric {metric}. See also --class-weights"
    )


def _class_shares(data: Dataset) -> np.ndarray:
    counts = np.bincount(data.labels[data.labelled])
    return counts[counts > 0] / counts.sum()


def has_one_class(labels: np.ndarray) -> bool:
    """Say whether a constant would get all of these classes or binary labels right."""
    return not ((labels == 0).any(0) & (labels == 1).any(0)).any() if labels.ndim == 2 else len(np.unique(labels)) < 2


def class_weights(data: Dataset, train: np.ndarray) -> np.ndarray:
    """Return the weight of each class, or of each binary label's positives, under which all count equally."""
    labels = data.labels[train]
    if data.objective == "binary":
        return ((labels == 0).sum(0).clip(min=1) / (labels == 1).sum(0).clip(min=1)).astype(np.float32)
    counts = np.bincount(labels, minlength=len(data.label_names))
    return (counts.mean() / counts.clip(min=1)).astype(np.float32)


class Evaluator:
    """An evaluator gives losses and scores as tensors on the device.

    A model learns standardised `targets`, so its loss is in that scale, while its score is in their own unit.
    """

    def __init__(
        self, data: Dataset, targets: Scaling | None, weights: np.ndarray | None, device: torch.device
    ) -> None:
        self.objective, self.metric = OBJECTIVES[data.objective], METRICS[data.metric]
        self._outputs = len(data.label_names)
        self._device = device = torch.device("cpu") if device.type == "mps" else device  # which has no float64
        weights = data.targets.binary_columns if data.objective == "mixed" else weights  # which that loss takes
        self._weights = None if weights is None else torch.from_numpy(weights).to(device)
        self._targets: Sequence[Tensor] = ()
        if targets is not None:
            self._targets = torch.tensor([targets.centre, targets.spread], dtype=torch.float64, device=device).unbind()

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Return the mean loss over the known labels, which are in their own unit."""
        outputs, labels = outputs.to(self._device), labels.to(self._device)
        if self._targets:
            centre, spread = self._targets
            labels = ((labels - centre) / spread).to(outputs.dtype)
        return self.objective.loss(outputs, labels, self._weights)

    def in_blocks(self, classifier: nn.Module, vectors: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return each item's likeliest of very many classes, and the loss, without holding all outputs at once.

        In training, the classifier gets its gradients here, and those of the loss flow on into `vectors`.
        """
        labels = labels.to(self._device)
        shares = torch.ones_like(labels) if self._weights is None else self._weights[labels]
        rows, own = max(1, OUTPUTS_AT_ONCE // self._outputs), vectors.detach().float()
        answers, loss, gradient = torch.empty_like(labels), torch.zeros((), device=self._device), torch.zeros_like(own)
        for block in (slice(start, start + rows) for start in range(0, len(labels), rows)):
            outputs = classifier(inputs := own[block].requires_grad_())
            part = self.loss(outputs, labels[block]) * (shares[block].sum() / shares.sum())
            answers[block], loss = outputs.argmax(1), loss + part.detach()
            if part.requires_grad:
                part.backward()
                assert inputs.grad is not None
                gradient[block] = inputs.grad
        return answers, loss + ((vectors - own) * gradient).sum().to(self._device)

    def score(self, outputs: Tensor, labels: Tensor, training: bool = False) -> Tensor:
        """Score the outputs. Training links are not ranked among all targets, so accuracy stands in for a ranking."""
        outputs, labels = outputs.to(self._device), labels.to(self._device)
        if self._targets:
            centre, spread = self._targets
            outputs = outputs * spread + centre
        return (METRICS["accuracy"] if training and self.metric.is_ranking else self.metric).function(outputs, labels)


def score(metric: str, outputs: np.ndarray, labels: np.ndarray) -> float | None:
    """Score outputs in the target's unit, rounded as the curves are, or return None if the score is undefined."""
    value = METRICS[metric].function(torch.from_numpy(outputs), torch.from_numpy(labels)).item()
    return None if np.isnan(value) else float(f"{value:.5g}")
