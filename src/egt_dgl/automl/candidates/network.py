"""The graph network is a candidate like the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from egt_dgl.automl.candidates.base import Candidate, MaskedData, cached
from egt_dgl.automl.ensemble import NETWORK, Member, Outputs
from egt_dgl.automl.trials import Runner, Trial
from egt_dgl.errors import TooLarge
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.nn.models.model import Model
from egt_dgl.records.runs import best_epoch
from egt_dgl.tasks import find_task
from egt_dgl.tasks.link_loader import LinkLoader
from egt_dgl.tasks.loader import Loader
from egt_dgl.tasks.node_loader import NodeLoader
from egt_dgl.tasks.scalings import Scalings
from egt_dgl.training.epoch import Epoch
from egt_dgl.training.loop import own_generators
from egt_dgl.training.memory import memory_advice
from egt_dgl.training.metrics import class_weights
from egt_dgl.training.preparation import PreparedData, label_inputs

_FOLDS = 5
_REFIT_EPOCHS, _REFIT_RATE = 0.15, 0.3  # shares of the epochs so far, and of the learning rate


@dataclass(frozen=True, eq=False, kw_only=True)
class Network(Candidate):
    """A network is a candidate whose state is that of its torch module, which is saved as a state dict.

    Attributes:
        model: The name of its architecture.
        module: The torch module, once it is fitted.
        scalings: Those of its training, which also add the columns that only a network reads.
        runner: Trains it. A network that was loaded has no runner, trial or prepared data.
        trial: Its settings, and how far its training has come.
        prepared: The data on which it was trained.
        shift: What undoes the class weights of its loss, when it is added to the logits.
    """

    recoverable = (FloatingPointError, TooLarge, MemoryError)

    name: str = NETWORK
    model: str
    module: Model | None = None
    scalings: Scalings | None = None
    runner: Runner | None = None
    trial: Trial | None = None
    prepared: PreparedData | None = None
    shift: Sequence[float] = ()

    def fit(self, data: MaskedData) -> Self:
        """Train the trial to its end, unless it was stopped, and take its best epoch.

        The runner draws the same split as that of `data`, and stops early by its validation labels.
        """
        assert self.runner and self.trial
        self.runner.run(self.trial)
        if self.trial.error and not self.trial.epochs:
            raise self.trial.error
        prepared, module = self.runner.at_best_epoch(self.trial)
        shift = -np.log(class_weights(data.unscaled, data.known)) if module.settings.class_weights else ()
        fitted = replace(self, module=module, scalings=prepared.scalings, prepared=prepared, shift=list(shift))
        return replace(fitted, uses_labels=prepared.loader.known_labels is not None)

    def refit(self, data: MaskedData) -> Self:
        """Train a copy a little further on all labels. The learning rate falls to zero, as nothing stops it early."""
        assert self.runner and self.trial and self.prepared and self.module
        settings, kept = self.trial.settings, 1 + best_epoch(self.trial.state.curves, data.unscaled.metric)
        with own_generators(self.runner.device), memory_advice(data.unscaled, settings):
            prepared = replace(self.prepared, split=self.prepared.split._replace(train=data.known))
            prepared, epochs = prepared.with_all_labels(), math.ceil(_REFIT_EPOCHS * kept)
            module = prepared.new_model(self.runner.backend)
            module.load_state_dict(self.module.state_dict())
            epoch = Epoch(module, prepared, with_test=False, capture=False)
            for done in range(epochs):
                epoch.optimiser.learning_rate.fill_(_REFIT_RATE * settings.learning_rate * (1 - done / epochs))
                with prepared.loader.precision(allow_mixed=False):
                    loss = epoch.train()[0]
        module.zero_grad()
        if not loss.isfinite():
            raise FloatingPointError("the loss is no longer finite")
        return replace(self, module=module.eval())

    def predict(self, data: MaskedData, items: np.ndarray) -> Outputs:
        """Return the classifier's outputs, or for links a scorer of all pairs."""
        assert self.module
        with memory_advice(data.unscaled):
            if data.unscaled.links is None:
                return self.module.classifier(self.embed(data, items)).float().cpu().numpy()
            loader = self.loader(data)
            assert isinstance(loader, LinkLoader)
            return loader.scorer(self.module, self.embed(data, np.arange(data.unscaled.num_nodes)))

    def embed(self, data: MaskedData, items: np.ndarray) -> Tensor:
        """Return what the classifier reads for each of `items`, which are sorted and distinct."""
        return _embed(data, self, items)

    def loader(self, data: MaskedData) -> Loader:
        """Return a loader of all the data with every edge, and with its known labels as inputs."""
        return _loader(data, self)

    def as_member(self) -> Member:
        """Describe it for an ensemble, with the shift that undoes its class weights."""
        return Member(shift=list(self.shift))


@cached
def _loader(data: MaskedData, network: Network) -> Loader:
    assert network.module and network.scalings
    architecture, device = MODELS[network.model], next(network.module.parameters()).device
    settings = network.module.settings.updated({"noise": 0, "sampled_evaluation": False})
    labels = label_inputs(data.unscaled, data.known, network.scalings, architecture, settings)
    arguments = network.scalings.apply(data.unscaled), architecture, settings, (data.seed, 0), device
    return find_task(data.unscaled.task).loader(*arguments, known_labels=labels)


@cached
def _embed(data: MaskedData, network: Network, items: np.ndarray) -> Tensor:
    assert network.module
    module, architecture, settings = network.module.eval(), MODELS[network.model], network.module.settings
    if architecture.layer and not (architecture.positions or settings.random_walks):  # those span the whole graph
        data, items = data.around(items, settings.layers + settings.degree_profile)
    loader = network.loader(data)

    def without(hidden: np.ndarray) -> Tensor:
        assert isinstance(loader, NodeLoader)
        with loader.hiding(hidden):
            return loader.embed(module, items)

    return loader.embed(module, items) if loader.known_labels is None else data.out_of_fold(without, items, _FOLDS)
