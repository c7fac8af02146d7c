"""The one training loop."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from egt_dgl.nn.models.model import Model
from egt_dgl.records import Curves, best_epoch
from egt_dgl.settings import Settings
from egt_dgl.training.epoch import Epoch
from egt_dgl.training.problem import Problem

Tensors = dict[str, Tensor]


class Standing(NamedTuple):
    """The curves so far, and the weights of their best epoch. It is replaced whole, so an interrupt cannot tear it."""

    curves: Curves
    weights: Tensors


class Snapshot(NamedTuple):
    """All that is needed to go on from the end of an epoch."""

    curves: Curves
    order: dict[str, Any]  # the state of the host's random generator
    tensors: dict[str, Tensors]  # by group: best, model, optimiser, draws, generators

    @property
    def standing(self) -> Standing:
        return Standing(self.curves, self.tensors["best"])


def learning_rate(settings: Settings, epoch: int) -> float:
    """For the epoch of this number, counted from 0."""
    rate, warm_up = settings.learning_rate, settings.warmup_epochs
    if epoch < warm_up:
        rate *= (epoch + 1) / warm_up
    elif settings.schedule == "cosine":
        rate *= (1 + math.cos(math.pi * (epoch - warm_up) / (settings.epochs - warm_up))) / 2
    return rate / 2 if settings.halve_at and epoch >= settings.halve_at else rate


def is_over(curves: Curves, settings: Settings, metric: str) -> bool:
    done = len(curves.get("validation", ()))
    if done and settings.patience and done - 1 - best_epoch(curves, metric) >= settings.patience:
        return True
    return done >= settings.epochs


class Fitting:
    """A model's training, an epoch at a time.

    Without `with_test`, no test item is ever evaluated. The setting `precision` alone decides on mixed precision,
    whatever autocast the caller is in.
    """

    def __init__(self, model: Model, problem: Problem, with_test: bool = True) -> None:
        self._model, self._feed, self._run_epoch = model, problem.feed, Epoch(model, problem, with_test)
        self.standing = Standing({}, {})

    def step(self) -> None:
        curves, weights = self.standing
        epoch = len(curves.get("validation", ()))
        self._run_epoch.learning_rate.fill_(learning_rate(self._feed.settings, epoch))
        with torch.autocast(self._feed.device.type, enabled=False):
            found = self._run_epoch()
        curves = {key: [*curves.get(key, ()), float(f"{value:.5g}")] for key, value in found.items()}
        if best_epoch(curves, self._feed.data.metric) == epoch:
            weights = _copy_of_state(self._model)
        self.standing = Standing(curves, weights)

    def snapshot(self) -> Snapshot:
        device = self._feed.device
        generators = {"cpu": torch.get_rng_state()}
        if device.type == "cuda":
            generators["cuda"] = torch.cuda.get_rng_state(device)
        groups = {
            "best": self.standing.weights,
            "model": self._model.state_dict(),
            "optimiser": self._run_epoch.optimiser_state(),
            "draws": {name: draws.position for name, draws in self._feed.draws.items()},
            "generators": generators,
        }
        copies = {name: {key: x.to("cpu", copy=True) for key, x in group.items()} for name, group in groups.items()}
        return Snapshot(self.standing.curves, dict(self._feed.order.bit_generator.state), copies)

    def restore(self, snapshot: Snapshot) -> None:
        """Before the first step."""
        tensors, device = snapshot.tensors, self._feed.device
        self.standing = snapshot.standing
        self._model.load_state_dict(tensors["model"])
        self._run_epoch.restore_optimiser(tensors["optimiser"])
        self._feed.order.bit_generator.state = snapshot.order
        for name, draws in self._feed.draws.items():
            draws.position.copy_(tensors["draws"][name])
        torch.set_rng_state(tensors["generators"]["cpu"])
        if device.type == "cuda" and "cuda" in tensors["generators"]:
            torch.cuda.set_rng_state(tensors["generators"]["cuda"], device)


def fit(
    model: Model,
    problem: Problem,
    on_epoch: Callable[[Curves], object] | None = None,
    *,
    with_test: bool = True,
) -> Curves:
    """Train `model` to the end, and leave it with the weights of its best validation epoch."""
    fitting = Fitting(model, problem, with_test)
    while not is_over(fitting.standing.curves, problem.feed.settings, problem.feed.data.metric):
        fitting.step()
        if on_epoch:
            on_epoch(fitting.standing.curves)
    take_best(model, fitting.standing)
    return fitting.standing.curves


def take_best(model: Model, standing: Standing) -> None:
    model.load_state_dict(standing.weights)
    model.zero_grad()  # the gradients of a captured step would keep its memory pool alive


def _copy_of_state(model: Model) -> Tensors:
    """On a GPU one launch copies all the weights, where a launch for each would outlast a captured epoch."""
    state = model.state_dict()
    weights = {key: value for key, value in state.items() if isinstance(value, Tensor) and value.is_floating_point()}
    state.update(deepcopy({key: value for key, value in state.items() if key not in weights}))
    state.update(zip(weights, torch._foreach_mul(list(weights.values()), 1), strict=True))
    return state
