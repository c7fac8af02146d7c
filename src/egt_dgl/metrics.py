"""Each metric has a name, a direction, a unit and a formula.

A formula takes a model's outputs `[items, columns]`, in the target's unit, and the labels: a class for each item, or
`[items, columns]` with NaN for unknown. It gives a tensor on their device and never reads a value on the host, so it
can be part of a captured CUDA graph. It is NaN where the labels leave it undefined. In place of the outputs for very
many classes, each item's likeliest class may be given to the metrics that need no more. A ranking metric takes each
held-out link's place in its source's list, and that source's number, which starts at 0 and never falls.

Reports use this module too, and should not wait for torch's import: hence tensor methods, and one late import.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from egt_dgl.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

LONGEST_LIST = 100
"""In a metric such as recall@K, K is at most this."""


@dataclass(frozen=True)
class Metric:
    """A metric scores predictions against labels."""

    name: str
    direction: int  # 1 if higher is better, -1 if lower is
    unit: str
    function: Callable[[Tensor, Tensor], Tensor]
    suits: tuple[str, ...]  # what it can score: "classes", "binary" targets, "regression", "mixed" or "link"
    decimals: int = 2
    is_ranking: bool = False

    def text(self, value: float) -> str:
        """Format a score with this metric's number of decimals."""
        return f"{value:.{self.decimals}f}"


def _answers(outputs: Tensor) -> Tensor:
    return outputs.argmax(1) if outputs.dim() == 2 else outputs


def _accuracy(outputs: Tensor, labels: Tensor) -> Tensor:
    if labels.dim() == 1:
        return (_answers(outputs) == labels).double().mean() * 100
    return ((outputs > 0) == labels).sum().double() / (~labels.isnan()).sum() * 100


class Confusion(NamedTuple):
    """For each class or binary label, these count its items, those predicted to have it, and those that are both."""

    actual: Tensor
    predicted: Tensor
    right: Tensor

    @classmethod
    def of(cls, outputs: Tensor, labels: Tensor) -> Confusion:
        """Count from a model's outputs and the labels."""
        if labels.dim() == 2:
            actual, predicted = labels == 1, (outputs > 0) & ~labels.isnan()
            return cls(*(x.sum(0).double() for x in (actual, predicted, actual & predicted)))
        answers = _answers(outputs)
        classes = outputs.shape[1] if outputs.dim() == 2 else int(answers.maximum(labels).max()) + 1
        zeros, ones = labels.new_zeros(classes), labels.new_ones(labels.shape)
        return cls(
            zeros.scatter_add(0, labels, ones).double(),
            zeros.scatter_add(0, answers, ones).double(),
            zeros.scatter_add(0, labels, (answers == labels).long()).double(),
        )

    @property
    def precision(self) -> Tensor:
        """Return the share of each class's predictions that are right."""
        return self.right / self.predicted

    @property
    def recall(self) -> Tensor:
        """Return the share of each class's items that are found."""
        return self.right / self.actual

    @property
    def f1(self) -> Tensor:
        """Return the harmonic mean of each class's precision and recall."""
        return 2 * self.right / (self.actual + self.predicted)


def _balanced_accuracy(outputs: Tensor, labels: Tensor) -> Tensor:
    """Average the recall over the classes that occur. A binary label has two classes."""
    recall = Confusion.of(outputs, labels).recall
    if labels.dim() == 2:
        recall = (recall + ((outputs <= 0) & (labels == 0)).sum(0).double() / (labels == 0).sum(0)) / 2
    return recall.nanmean() * 100


def _macro_f1(outputs: Tensor, labels: Tensor) -> Tensor:
    """Average the F1 over the classes or binary labels that occur or are predicted."""
    return Confusion.of(outputs, labels).f1.nanmean() * 100


def _rmse(outputs: Tensor, labels: Tensor) -> Tensor:
    """Average the RMSE over the targets that have any label."""
    return (outputs.double() - labels).square().nanmean(0).sqrt().nanmean()


def _mae(outputs: Tensor, labels: Tensor) -> Tensor:
    return (outputs.double() - labels).abs().nanmean(0).nanmean()


class _Counts(NamedTuple):
    """For `[targets, items]`, these count the items of one kind that score lower than each item, and the same."""

    below: Tensor
    tied: Tensor
    total: Tensor  # [targets, 1]


def _ranking(outputs: Tensor, labels: Tensor) -> tuple[Tensor, _Counts, _Counts]:
    """Return, in order of score, which items are positive, and the counts of the positives and of the negatives."""
    import torch

    if labels.dim() == 1:  # each class against the rest; of two classes, the second
        first = 1 if outputs.shape[1] == 2 else 0
        outputs = (outputs[:, 1:] - outputs[:, :1]) if first else outputs.log_softmax(1)
        labels = (labels[:, None] == torch.arange(first, first + outputs.shape[1], device=labels.device)).float()
    scores, order = outputs.T.contiguous().sort(1)
    labels = labels.T.gather(1, order)
    start, end = torch.searchsorted(scores, scores), torch.searchsorted(scores, scores, right=True)

    def count(chosen: Tensor) -> _Counts:
        before = torch.nn.functional.pad(chosen.cumsum(1), (1, 0)).double()
        below = before.gather(1, start)
        return _Counts(below, before.gather(1, end) - below, before[:, -1:])

    positive = labels == 1
    return positive, count(positive), count(labels == 0)


def _rocauc(outputs: Tensor, labels: Tensor) -> Tensor:
    """Average the ROC-AUC over the targets that have both classes, as OGB does. A tie counts half."""
    positive, positives, negatives = _ranking(outputs, labels)
    wins = (positive * (negatives.below + negatives.tied / 2)).sum(1, keepdim=True)
    return (wins / (positives.total * negatives.total)).nanmean() * 100


def _average_precision(outputs: Tensor, labels: Tensor) -> Tensor:
    """Average the precision at each positive's score over them, and then over the targets that have both classes."""
    positive, positives, negatives = _ranking(outputs, labels)
    hits, misses = positives.total - positives.below, negatives.total - negatives.below
    precision = (positive * hits / (hits + misses).clamp(min=1)).sum(1, keepdim=True) / positives.total
    return precision.masked_fill(negatives.total == 0, float("nan")).nanmean() * 100


def _rank_correlation(outputs: Tensor, labels: Tensor) -> Tensor:
    """Average, over the targets whose labels differ, a rank correlation that suits numbers and binary labels alike.

    It is the covariance of the labels' ranks with the outputs' ranks, over the variance of the former. For numbers
    without ties that is Spearman's correlation, and for a binary label it is twice the ROC-AUC less one.
    """
    import torch

    unknown = labels.T.isnan()

    def centred_ranks(values: Tensor) -> Tensor:
        values = values.T.double().masked_fill(unknown, torch.inf).contiguous()
        ordered = values.sort(1).values
        twice = torch.searchsorted(ordered, values) + torch.searchsorted(ordered, values, right=True)
        return (twice - (~unknown).sum(1, keepdim=True)).double().masked_fill(unknown, 0)

    true = centred_ranks(labels)
    return ((true * centred_ranks(outputs)).sum(1) / true.square().sum(1)).nanmean() * 100


def _by_source(values: Tensor, sources: Tensor, reduce: str = "sum") -> Tensor:
    """Reduce the values for each source, with NaN for a number that no source has."""
    return values.new_full(values.shape, float("nan")).scatter_reduce(0, sources, values, reduce, include_self=False)


def _mrr(ranks: Tensor, sources: Tensor) -> Tensor:
    """Average the reciprocal rank of each source's best placed link."""
    return _by_source(ranks.double().reciprocal(), sources, "amax").nanmean() * 100


def _hits(k: int, ranks: Tensor, _: Tensor) -> Tensor:
    return (ranks <= k).double().mean() * 100


def _recall(k: int, ranks: Tensor, sources: Tensor) -> Tensor:
    return _by_source((ranks <= k).double(), sources, "mean").nanmean() * 100


def _ndcg(k: int, ranks: Tensor, sources: Tensor) -> Tensor:
    def gains(places: Tensor) -> Tensor:
        return _by_source((places <= k) / (places.double() + 1).log2(), sources)

    import torch

    ideal = 1 + torch.arange(len(ranks), device=ranks.device) - torch.searchsorted(sources, sources)
    return (gains(ranks) / gains(ideal)).nanmean() * 100


_LABELS = ("classes", "binary")
METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", 1, "accuracy in %", _accuracy, _LABELS),
        Metric("balanced-accuracy", 1, "balanced accuracy in %", _balanced_accuracy, _LABELS),
        Metric("macro-f1", 1, "macro F1 in %", _macro_f1, _LABELS),
        Metric("rocauc", 1, "ROC-AUC in %", _rocauc, (*_LABELS, "link")),
        Metric("ap", 1, "average precision in %", _average_precision, (*_LABELS, "link")),
        Metric("rmse", -1, "RMSE", _rmse, ("regression",), decimals=3),
        Metric("mae", -1, "MAE", _mae, ("regression",), decimals=3),
        Metric("rank-correlation", 1, "rank correlation in %", _rank_correlation, ("mixed",)),
        Metric("mrr", 1, "MRR in %", _mrr, ("link",), is_ranking=True),
        *(
            Metric(f"{name.lower()}@{k}", 1, f"{name}@{k} in %", partial(function, k), ("link",), is_ranking=True)
            for name, function in (("NDCG", _ndcg), ("recall", _recall), ("hits", _hits))
            for k in range(1, LONGEST_LIST + 1)
        ),
    )
}
_USUAL = [name for name in METRICS if "@" not in name or name in ("ndcg@20", "recall@10", "recall@20", "hits@10")]
_OTHER_NAMES = {"averageprecision": "ap", "auc": "rocauc", "auroc": "rocauc", "f1macro": "macro-f1", "acc": "accuracy"}


def metric_name(given: str) -> str:
    """Return a metric's key in `METRICS`, whatever the letter case and the punctuation."""
    names = {**{_squashed(name): name for name in METRICS}, **_OTHER_NAMES}
    if _squashed(given) not in names:
        raise InputError(f"unknown metric; choose from: {', '.join(_USUAL)}; after @, up to {LONGEST_LIST}")
    return names[_squashed(given)]


def usual_metrics(kind: str) -> list[str]:
    """List the usual metrics that suit this kind of label. See `Metric.suits`."""
    return [name for name in _USUAL if kind in METRICS[name].suits]


def _squashed(name: str) -> str:
    return re.sub(r"[-_@ ]", "", name.casefold())
