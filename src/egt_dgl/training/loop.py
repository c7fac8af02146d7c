"""The one training loop."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from egt_dgl.nn.models.model import Model
from egt_dgl.records.runs import Curves, best_epoch
from egt_dgl.settings import Settings
from egt_dgl.training.epoch import Epoch
from egt_dgl.training.preparation import PreparedData

Tensors = dict[str, Tensor]


class TrainingState(NamedTuple):
    """The curves so far, and the weights of their best epoch. It is replaced whole, so an interrupt cannot tear it."""

    curves: Curves
    weights: Tensors

    @property
    def epochs(self) -> int:
        """The number of epochs that have finished."""
        return len(self.curves.get("validation", ()))


class Snapshot(NamedTuple):
    """All that is needed to go on from the end of an epoch."""

    state: TrainingState
    order: dict[str, Any]  # the state of the host's random generator
    tensors: dict[str, Tensors]  # by group: model, optimiser, draws, generators


def learning_rate(settings: Settings, epoch: int) -> float:
    """Return the learning rate for the epoch of this number, counted from 0."""
    rate, warm_up = settings.learning_rate, settings.warmup_epochs
    if epoch < warm_up:
        rate *= (epoch + 1) / warm_up
    elif settings.schedule == "cosine":
        rate *= (1 + math.cos(math.pi * (epoch - warm_up) / (settings.epochs - warm_up))) / 2
    return rate / 2 if settings.halve_at and epoch >= settings.halve_at else rate


def is_over(state: TrainingState, settings: Settings, metric: str) -> bool:
    """Return whether training has reached its last epoch, or has run out of patience."""
    done = state.epochs
    if done and settings.patience and done - 1 - best_epoch(state.curves, metric) >= settings.patience:
        return True
    return done >= settings.epochs


def generator_states(device: torch.device) -> Tensors:
    """Return the states of torch's random generators that a training on `device` draws from, by kind of device."""
    states = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.mps.get_rng_state()
    return states


def set_generator_states(states: Tensors, device: torch.device) -> None:
    """Restore the random generators of the CPU and of the device."""
    torch.set_rng_state(states["cpu"])
    if device.type == "cuda" and "cuda" in states:
        torch.cuda.set_rng_state(states["cuda"], device)
    if device.type == "mps" and "mps" in states:
        torch.mps.set_rng_state(states["mps"])


@contextmanager
def own_generators(device: torch.device) -> Iterator[None]:
    """Leave the caller's random generators as they were before the `with` block."""
    before = generator_states(device)
    try:
        yield
    finally:
        set_generator_states(before, device)


class Fitting:
    """A model's training, an epoch at a time.

    Without `with_test`, no test item is ever evaluated. The setting `precision` alone decides on mixed precision,
    whatever autocast the caller is in.
    """

    def __init__(self, model: Model, prepared: PreparedData, with_test: bool = True, capture: bool = True) -> None:
        self._model, self._loader, self._epoch = model, prepared.loader, Epoch(model, prepared, with_test, capture)
        self.state = TrainingState({}, {})

    @property
    def is_captured(self) -> bool:
        """Whether the training steps are replayed as CUDA graphs."""
        return self._epoch.is_captured

    def step(self) -> None:
        """Train and evaluate for one epoch, and keep the weights if they are the best so far."""
        (curves, weights), epoch = self.state, self.state.epochs
        self._epoch.optimiser.learning_rate.fill_(learning_rate(self._loader.settings, epoch))
        with self._loader.precision(allow_mixed=False):
            found = self._epoch()
        curves = {key: [*curves.get(key, ()), float(f"{value:.5g}")] for key, value in found.items()}
        if best_epoch(curves, self._loader.data.metric) == epoch:
            weights = _copy_of_state(self._model)
        self.state = TrainingState(curves, weights)

    def _changing_tensors(self) -> dict[str, Tensors]:
        """Return the tensors themselves that an epoch changes."""
        moments = self._epoch.optimiser.state.items()
        return {
            "model": self._model.state_dict(),
            "optimiser": {f"{index}.{key}": x for key, group in moments for index, x in enumerate(group)},
            "draws": {name: draws.position for name, draws in self._loader.draws.items()},
        }

    def snapshot(self) -> Snapshot:
        """Return all that is needed to continue training exactly from here."""
        groups = {
            "best": self.state.weights,
            **self._changing_tensors(),
            "generators": generator_states(self._loader.device),
        }
        copies = {name: {key: x.to("cpu", copy=True) for key, x in group.items()} for name, group in groups.items()}
        state = TrainingState(self.state.curves, copies.pop("best"))
        return Snapshot(state, dict(self._loader.order.bit_generator.state), copies)

    def restore(self, snapshot: Snapshot) -> None:
        """Go on from a snapshot, which may be from another device. Call this before the first step."""
        self.state, self._loader.order.bit_generator.state, tensors = snapshot
        changing = self._changing_tensors()
        check_tensors(self.state.weights, changing["model"], "best")
        for group, own in changing.items():
            check_tensors(tensors[group], own, group)
            for key, value in tensors[group].items():
                own[key].copy_(value)
        # A generator that the snapshot lacks must not repeat the first epochs' numbers.
        torch.manual_seed(int(np.random.SeedSequence([*self._loader.seed, self.state.epochs]).generate_state(1)[0]))
        set_generator_states(tensors["generators"], self._loader.device)


def fit(
    model: Model, prepared: PreparedData, on_epoch: Callable[[Curves], object] | None = None, *, with_test: bool = True
) -> Curves:
    """Train `model` to the end, and leave it with the weights of its best validation epoch."""
    fitting = Fitting(model, prepared, with_test)
    while not is_over(fitting.state, prepared.loader.settings, prepared.loader.data.metric):
        fitting.step()
        if on_epoch:
            on_epoch(fitting.state.curves)
    take_best(model, fitting.state)
    return fitting.state.curves


def check_tensors(stored: Tensors, own: Tensors, group: str) -> None:
    """Raise unless the stored tensors have the names, shapes and types of the model's own."""
    for key in sorted(stored.keys() | own.keys()):
        if key not in stored:
            raise ValueError(f"it lacks the tensor {group}/{key}")
        if key not in own or (stored[key].shape, stored[key].dtype) != (own[key].shape, own[key].dtype):
            raise ValueError(f"its tensor {group}/{key} does not fit the model")


def take_best(model: Model, state: TrainingState) -> None:
    """Give the model the weights of its best epoch."""
    model.load_state_dict(state.weights)
    model.zero_grad()  # the gradients of a captured step would keep its memory pool alive


def _copy_of_state(model: Model) -> Tensors:
    """Copy the model's state. One launch copies all weights, as a launch for each would outlast a captured epoch."""
    state = model.state_dict()
    weights = {key: value for key, value in state.items() if isinstance(value, Tensor) and value.is_floating_point()}
    state.update(deepcopy({key: value for key, value in state.items() if key not in weights}))
    state.update(zip(weights, torch._foreach_mul(list(weights.values()), 1), strict=True))
    return state
