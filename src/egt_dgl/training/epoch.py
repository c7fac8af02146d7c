"""One epoch's work on the device: a pass over the training part, then one over the held-out parts."""

import math

import numpy as np
import torch
from torch import Tensor

from egt_dgl.attention.backends.choice import choose_backend
from egt_dgl.errors import InputError
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.nn.models.model import Model
from egt_dgl.training.capture import Captured, Work, can_capture
from egt_dgl.training.feeds import Batch
from egt_dgl.training.metrics import Evaluator, class_weights
from egt_dgl.training.problem import Problem


class Epoch:
    """Each call trains and evaluates once, and reads the figures of both passes from the device in one copy.

    On a GPU, a pass that asks the same of the device each time is captured as a CUDA graph.
    """

    def __init__(self, model: Model, problem: Problem, with_test: bool) -> None:
        self._model, self._feed, self._split = model, problem.feed, problem.split
        feed, settings, device = problem.feed, problem.feed.settings, problem.feed.device
        split = problem.split_for(feed.data.metric)
        weights = class_weights(feed.data, split.train) if settings.class_weights else None
        self._judge = Evaluator(feed.data, problem.scalings.targets, weights, device)
        self.learning_rate = torch.full((), settings.learning_rate, dtype=torch.float32, device=device)
        """Change it in place: a captured pass reads this very tensor."""
        on_gpu = device.type == "cuda"
        self._optimiser = (torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam)(
            model.parameters(),
            self.learning_rate,
            weight_decay=settings.weight_decay,
            fused=on_gpu or torch.__version__ >= "2.4",  # earlier versions fuse Adam on CUDA only
            capturable=on_gpu,
        )
        parts = {"validation": split.validation, "test": split.test} if with_test else {"validation": split.validation}
        self._held_out = np.unique(np.concatenate(list(parts.values())))
        self._parts = [
            (feed.tensor(np.searchsorted(self._held_out, items)), feed.tensor(feed.data.labels[items]))
            for items in parts.values()
        ]
        self._names = ["loss", "train", "validation", "validation_loss", *list(parts)[1:]]
        self._passes: list[Work] = [self._train, self._evaluate]
        # A user's own layer may do anything on the host, and DGL does not promise to keep out of it either.
        if can_capture(device) and feed.architecture in MODELS.values() and not _uses_dgl(model, device):
            if feed.training_repeats(split.train):
                self._passes[0] = Captured(self._train, device)
            if feed.evaluation_repeats():
                self._passes[1] = Captured(self._evaluate, device)

    def __call__(self) -> dict[str, float]:
        """The epoch's entry for each of the curves."""
        values = torch.cat([run() for run in self._passes]).tolist()
        found = dict(zip(self._names, values, strict=True))
        if not math.isfinite(found["loss"] + found["validation_loss"]):
            raise FloatingPointError("the loss is no longer finite; lower the learning rate or scale the features")
        for part, value in found.items():
            if math.isnan(value):
                raise InputError(
                    f"{self._feed.data.name}: {self._judge.metric.name} is undefined on the {part} part, "
                    "which has too few kinds of label or outputs that are not finite"
                )
        return found

    def step(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """One step of the optimiser. Gives the batch's outputs and its mean loss."""
        self._optimiser.zero_grad()
        with self._feed.precision():
            outputs = self._model.classifier(self._model.encode(batch.inputs)).float()
        loss = self._judge.loss(outputs, batch.labels)
        loss.backward()
        if limit := self._feed.settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(self._model.parameters(), limit)
        self._optimiser.step()
        return outputs.detach(), loss.detach()

    def optimiser_state(self) -> dict[str, Tensor]:
        state = self._optimiser.state_dict()["state"]
        return {f"{index}.{key}": value for index, entry in state.items() for key, value in entry.items()}

    def restore_optimiser(self, tensors: dict[str, Tensor]) -> None:
        """From `optimiser_state`, before the first epoch."""
        state: dict[int, dict[str, Tensor]] = {}
        for name, value in tensors.items():
            index, key = name.split(".")
            state.setdefault(int(index), {})[key] = value.clone()
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": state})
        self._optimiser.param_groups[0]["lr"] = self.learning_rate  # loading made a copy of it

    def _train(self) -> Tensor:
        self._model.train()
        outputs, labels, losses = [], [], []
        for batch in self._feed.training(self._split.train):
            output, loss = self.step(batch)
            outputs.append(output)
            labels.append(batch.labels)
            losses.append(loss * len(output))
        loss = torch.stack(losses).sum(dtype=torch.float64) / sum(map(len, labels))
        return torch.stack([loss, self._judge.training_score(torch.cat(outputs), torch.cat(labels))])

    @torch.no_grad()
    def _evaluate(self) -> Tensor:
        with self._feed.precision():
            outputs = self._feed.outputs(self._model.eval(), self._held_out).float()
        validation, *test = [(outputs.index_select(0, rows), labels) for rows, labels in self._parts]
        figures = [self._judge.score(*validation), self._judge.loss(*validation).double()]
        return torch.stack(figures + [self._judge.score(*part) for part in test])


def _uses_dgl(model: Model, device: torch.device) -> bool:
    return choose_backend(model.backend, device) == "dgl"
