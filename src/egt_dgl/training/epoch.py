"""One epoch's work on the device: a pass over the training part, then one over the held-out parts."""

import math
import weakref
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from egt_dgl.attention.backends.choice import choose_backend
from egt_dgl.errors import InputError
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.nn.models.model import Model
from egt_dgl.tasks.graph_loader import GraphLoader
from egt_dgl.tasks.link_loader import LinkLoader
from egt_dgl.tasks.loader import Batch
from egt_dgl.tasks.padded_batches import PaddedBatches
from egt_dgl.tasks.ranking import ranks
from egt_dgl.training.capture import Capture, can_capture
from egt_dgl.training.memory import has_many_classes
from egt_dgl.training.metrics import Evaluator, class_weights
from egt_dgl.training.optimiser import Optimiser
from egt_dgl.training.preparation import PreparedData

_Stepped = tuple[Tensor, Tensor, Tensor]  # a batch's outputs, its labels, and the sum of its losses


class _PaddedStep:
    """The captured step on padded batches of one size."""

    def __init__(self, batches: PaddedBatches, capture: Capture, step: Callable[[Batch], _Stepped]) -> None:
        self.batches, self.capture = batches, capture
        self._step = weakref.WeakMethod(step)  # so that a finished epoch frees its memory at once
        self._results: list[Tensor] = []  # the outputs and the labels, which every replay overwrites

    def run(self) -> _Stepped:
        """Take a step on the batch that was loaded last."""
        loss = self.capture.run(self._work)
        outputs, labels = self._results
        return outputs.clone(), labels.clone(), loss.clone()

    def _work(self) -> Tensor:
        step = self._step()
        assert step is not None
        *results, loss = step(self.batches.cut())
        self._results = self._results or [torch.empty_like(x) for x in results]
        for kept, result in zip(self._results, results, strict=True):
            kept.copy_(result)
        return loss


class Epoch:
    """One epoch of a model. Each call trains and evaluates, and reads the figures of both passes in one copy.

    On a GPU, a pass that asks the same of the device each time is captured as a CUDA graph, if `capture` allows.
    Shuffled batches of graphs differ, so those are padded to one shape, and their step is captured.
    """

    def __init__(self, model: Model, prepared: PreparedData, with_test: bool, capture: bool = True) -> None:
        self._model, self._loader, self._train_items = model, prepared.loader, prepared.split.train
        loader, settings, device = prepared.loader, prepared.loader.settings, prepared.loader.device
        split = prepared.split
        weights = class_weights(loader.data, split.train) if settings.class_weights else None
        self._evaluator = Evaluator(loader.data, prepared.scalings.targets, weights, device)
        self.optimiser = Optimiser(model, settings, device)
        parts = {"validation": split.validation, "test": split.test} if with_test else {"validation": split.validation}
        self._held_out = np.unique(np.concatenate(list(parts.values())))
        self._parts = [
            (loader.tensor(np.searchsorted(self._held_out, items)), loader.tensor(loader.data.labels[items]))
            for items in parts.values()
        ]
        self._rankings = [prepared.rankings[name] for name in parts] if self._evaluator.metric.is_ranking else []
        self._names = ["loss", "train", "validation", "validation_loss", *list(parts)[1:]]
        data = loader.data
        self._in_blocks = has_many_classes(data.objective, int(data.labelled.sum()), len(data.label_names))
        self._captures: list[Capture | None] = [None, None]  # of training, and of evaluation
        self._padded: dict[int, _PaddedStep] = {}  # by the number of graphs
        # A user's own layer may do anything on the host, and DGL does not promise to keep out of it either.
        is_ours = loader.architecture in MODELS.values() and choose_backend(model.backend, device) != "dgl"
        waits = loader.architecture.lists_pairs(settings)
        if capture and can_capture(device) and is_ours and not waits and not self._in_blocks:
            own = [[x.detach() for x in model.parameters()], list(model.buffers())]
            state = [*own, *self.optimiser.state.values(), *([x.position] for x in loader.draws.values())]
            if loader.training_repeats(split.train):
                self._captures[0] = Capture(device, state)
            elif isinstance(loader, GraphLoader) and loader.can_be_padded:
                for size in {len(graphs) for graphs in loader.in_batches(split.train)}:
                    batches = PaddedBatches(loader, split.train, size)
                    self._padded[size] = _PaddedStep(batches, Capture(device, state), self._counted_step)
            if loader.evaluation_repeats():
                self._captures[1] = Capture(device)

    @property
    def is_captured(self) -> bool:
        """Whether both passes are now replayed."""
        training: list[Capture | None] = [step.capture for step in self._padded.values()] or [self._captures[0]]
        return all(capture and capture.record for capture in [*training, self._captures[1]])

    def __call__(self) -> dict[str, float]:
        """Return the epoch's entry for each of the curves."""
        passes = zip(self._captures, (self.train, self._evaluate), strict=True)
        values = torch.cat([capture.run(work) if capture else work() for capture, work in passes]).tolist()
        found = dict(zip(self._names, values, strict=True))
        if not math.isfinite(found["loss"] + found["validation_loss"]):
            raise FloatingPointError("the loss is no longer finite; lower the learning rate or scale the features")
        if self._loader.known_labels is not None and math.isnan(found["train"]):
            found["train"] = self._score_on_training_part()  # the half that was drawn is of one class
        for part, value in found.items():
            if math.isnan(value):
                raise InputError(
                    f"{self._loader.data.name}: {self._evaluator.metric.name} is undefined on the {part} part, "
                    "which has too few kinds of label or outputs that are not finite; see --split and --metric"
                )
        return found

    def step(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Take one step of the optimiser, and return the batch's outputs and its mean loss."""
        self._model.zero_grad()
        with self._loader.precision():
            outputs = self._model.encode(batch.inputs)
            outputs = outputs if batch.scored is None else outputs.index_select(0, batch.scored)
            outputs = outputs if self._in_blocks else self._model.classifier(outputs).float()
        outputs, loss = self._with_loss(outputs, batch.labels)
        self.optimiser.descend(loss)
        return outputs.detach(), loss.detach()

    def _with_loss(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the outputs and the loss. In blocks, it takes the classifier's inputs, and the outputs are classes."""
        if self._in_blocks:
            return self._evaluator.in_blocks(self._model.classifier, outputs, labels)
        return outputs, self._evaluator.loss(outputs, labels)

    def train(self) -> Tensor:
        """Make the pass over the training part, and return its mean loss and its score."""
        self._model.train()
        outputs, labels, losses = zip(*self._steps(), strict=True)
        loss = torch.stack(losses).sum(dtype=torch.float64) / sum(map(len, labels))
        return torch.stack([loss, self._evaluator.score(torch.cat(outputs), torch.cat(labels), training=True)])

    def _steps(self) -> Iterator[_Stepped]:
        loader = self._loader
        if not self._padded:
            yield from map(self._counted_step, loader.training(self._train_items))
            return
        assert isinstance(loader, GraphLoader)
        for graphs in loader.shuffled(self._train_items):
            padded = self._padded[len(graphs)]
            fits = padded.batches.load(graphs)
            yield padded.run() if fits else self._counted_step(loader.batch_of(graphs))

    def _counted_step(self, batch: Batch) -> _Stepped:
        outputs, loss = self.step(batch)
        return outputs, batch.labels, loss * len(outputs)

    @torch.no_grad()
    def _score_on_training_part(self) -> float:
        """Score all training items, each with its own label hidden from the inputs."""
        model, rows = self._model.eval(), self._loader.tensor(self._train_items)
        vectors, labels = self._loader.embed_all(model, self._train_items)[rows], self._loader.labels_of(rows)
        outputs, _ = self._with_loss(vectors if self._in_blocks else model.classifier(vectors), labels)
        return float(self._evaluator.score(outputs, labels, training=True))

    @torch.no_grad()
    def _evaluate(self) -> Tensor:
        if self._rankings:
            return self._rank()
        compute, figures = self._loader.embed if self._in_blocks else self._loader.outputs, []
        with self._loader.precision():
            held_out = compute(self._model.eval(), self._held_out).float()
        for rows, labels in self._parts:
            outputs, loss = self._with_loss(held_out.index_select(0, rows), labels)
            figures += [self._evaluator.score(outputs, labels), loss.double()]
        return torch.stack(figures[:3])

    def _rank(self) -> Tensor:
        """Evaluate by ranking, where the mean log of the links' places stands for the loss."""
        assert isinstance(self._loader, LinkLoader)
        with self._loader.precision():
            scorer = self._loader.scorer(self._model.eval())
            found = [ranks(scorer, ranking) for ranking in self._rankings]
        validation, *test = (self._evaluator.score(*places) for places in found)
        return torch.stack([validation, found[0][0].to(validation).log().mean(), *test])
