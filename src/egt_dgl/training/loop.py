"""The one training loop."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import numpy as np
import torch

from egt_dgl.nn.models import Model
from egt_dgl.records import Curves, best_epoch
from egt_dgl.training import metrics
from egt_dgl.training.problem import Problem


def fit(
    model: Model,
    problem: Problem,
    on_epoch: Callable[[Curves], object] | None = None,
    *,
    with_test: bool = True,
) -> Curves:
    """Train `model`, and leave it with the weights of its best validation epoch.

    Without `with_test`, no test item is ever evaluated.
    """
    settings, split = problem.feed.settings, problem.split
    optimiser = torch.optim.Adam(
        model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=_FUSED
    )
    parts = {"validation": split.validation, "test": split.test} if with_test else {"validation": split.validation}
    held_out = np.unique(np.concatenate(list(parts.values())))
    curves: Curves = {}
    for epoch in range(settings.epochs):
        if epoch == settings.halve_at:
            optimiser.param_groups[0]["lr"] /= 2
        found = {**_train(model, problem, optimiser), **_evaluate(model, problem, held_out, parts)}
        for key, value in found.items():
            curves.setdefault(key, []).append(float(f"{value:.5g}"))
        best = best_epoch(curves, problem.feed.data.metric)
        if best == epoch:
            weights = deepcopy(model.state_dict())
        if on_epoch:
            on_epoch(curves)
        if settings.patience and epoch - best >= settings.patience:
            break
    model.load_state_dict(weights)
    return curves


_FUSED = torch.__version__ >= "2.4" or None  # earlier versions fuse Adam on CUDA only


def _train(model: Model, problem: Problem, optimiser: torch.optim.Optimizer) -> dict[str, float]:
    model.train()
    losses, outputs, labels = [], [], []
    for batch in problem.feed.training(problem.split.train):
        optimiser.zero_grad()
        output = model(**batch.inputs)
        loss = _loss(problem, output, batch.labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item() * len(output))
        outputs.append(output.detach())
        labels.append(batch.labels)
    return {"loss": sum(losses) / sum(map(len, labels)), "train": _score(problem, outputs, labels)}


@torch.no_grad()
def _evaluate(model: Model, problem: Problem, held_out: np.ndarray, parts: dict[str, np.ndarray]) -> dict[str, float]:
    model.eval()
    outputs, found = model.classifier(problem.feed.embed(model, held_out)), {}
    for name, items in parts.items():
        output, labels = outputs[np.searchsorted(held_out, items)], problem.feed.labels[items]
        found[name] = _score(problem, [output], [labels])
        if name == "validation":
            found["validation_loss"] = _loss(problem, output, labels).item()
    return found


def _loss(problem: Problem, outputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    loss = metrics.loss(problem.feed.data.objective, outputs, problem.scalings.standardised(labels))
    if not loss.isfinite():
        raise FloatingPointError("the loss is no longer finite; lower the learning rate or scale the features")
    return loss


def _score(problem: Problem, outputs: Sequence[torch.Tensor], labels: Sequence[torch.Tensor]) -> float:
    values = problem.scalings.in_units(torch.cat(list(outputs)))
    return metrics.score(problem.feed.data, values, torch.cat(list(labels)).cpu().numpy())
