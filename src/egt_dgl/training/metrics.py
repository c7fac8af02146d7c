"""Losses, scores, and the trivial predictor that a score is held against."""

import numpy as np
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from torch import Tensor
from torch.nn import functional as F

from egt_dgl.datasets.dataset import Dataset


def loss(objective: str, outputs: Tensor, labels: Tensor) -> Tensor:
    if objective == "classes":
        return F.cross_entropy(outputs, labels)
    known = ~labels.isnan()
    formula = F.binary_cross_entropy_with_logits if objective == "binary" else F.mse_loss
    return formula(outputs[known], labels[known], reduction="sum") / known.sum().clamp(min=1)


def score(data: Dataset, outputs: np.ndarray, labels: np.ndarray) -> float:
    """The data set's metric: RMSE in the target's unit, the others in percent."""
    if data.objective == "classes":
        outputs, labels = outputs.argmax(1)[:, None], labels[:, None]
    if data.evaluator:
        from egt_dgl.datasets.ogb import evaluate

        value = evaluate(data.evaluator, labels, outputs)
    elif data.metric == "accuracy":
        value = np.mean(outputs == labels)
    elif data.metric == "rmse":
        value = np.sqrt(np.nanmean((outputs - labels) ** 2, axis=0)).mean()
    else:
        value = {"rocauc": roc_auc_score, "ap": average_precision_score}[data.metric](labels, outputs)
    return float(value) * (1 if data.metric == "rmse" else 100)


def trivial_score(data: Dataset, train: np.ndarray, test: np.ndarray) -> float:
    """The test score of always answering the training part's commonest class, or its mean."""
    known = data.labels[train]
    if data.objective == "classes":
        answer = np.bincount(known, minlength=len(data.label_names))
    else:
        answer = np.nan_to_num(torch.from_numpy(known).nanmean(0).numpy())
    return score(data, np.tile(answer, (len(test), 1)), data.labels[test])
