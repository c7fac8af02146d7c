"""From finished trials and cheap methods to the model that is delivered."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from egt_dgl.automl.contest import Contest, is_reliably_better
from egt_dgl.automl.evaluation import evaluate
from egt_dgl.automl.held_out import Result
from egt_dgl.automl.known_labels import remember
from egt_dgl.automl.metadata import Columns, ModelMetadata, Row
from egt_dgl.automl.own_activation import sample_weights
from egt_dgl.automl.prediction import SHARED
from egt_dgl.automl.trained import KNOWN, TrainedModel
from egt_dgl.automl.trials import Runner, Trial
from egt_dgl.datasets.leaks import SplitSummary
from egt_dgl.methods.blend import NETWORK
from egt_dgl.methods.method import Arrays
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.nn.models.model import Model
from egt_dgl.records.runs import best_epoch
from egt_dgl.settings import DEFAULTS
from egt_dgl.tasks import find_task
from egt_dgl.tasks.node import NodeLoader
from egt_dgl.training.devices import describe
from egt_dgl.training.epoch import Epoch
from egt_dgl.training.loop import own_generators
from egt_dgl.training.memory import memory_advice
from egt_dgl.training.preparation import PreparedData
from egt_dgl.utils import machine

_FURTHER_EPOCHS, _FURTHER_RATE = 0.15, 0.3  # on all labels: shares of the epochs so far, and of the learning rate


class _Entry(NamedTuple):
    trial: Trial
    prepared: PreparedData
    network: Model
    alone: Result
    delivered: Result


class Delivery:
    """The choice on one split. Unless it `blends`, the network is delivered whatever the cheap methods score."""

    def __init__(self, runner: Runner, contest: Contest, trials: Sequence[Trial], blends: bool) -> None:
        self._runner, self._contest, self._blends = runner, contest, blends
        first, best = next(trial for trial in trials if trial.epochs), runner.best(trials)
        self._kept = self._entry(first)
        if best is not first:  # the best of many is lucky, so it must do reliably better than the default
            rival, held_out = self._entry(best), contest.held_out
            with torch.no_grad():
                is_ahead = held_out.merit(rival.delivered) > held_out.merit(self._kept.delivered)
                if is_ahead and is_reliably_better(held_out, rival.delivered, self._kept.delivered):
                    self._kept = rival
        self.report = evaluate(contest, self._kept.alone, self._kept.delivered, [self._row(x) for x in trials])

    @torch.no_grad()
    def _entry(self, trial: Trial) -> _Entry:
        held_out, (prepared, network) = self._contest.held_out, self._runner.at_best_epoch(trial)
        with memory_advice(held_out.data, trial.settings):
            alone = held_out.alone(*held_out.of_network(prepared, network))
            return _Entry(trial, prepared, network, alone, self._contest.choose(alone) if self._blends else alone)

    def _row(self, trial: Trial) -> Row:
        return {
            "model": trial.model,
            "recipe": trial.recipe,
            "validation": self._runner.validation(trial) if trial.epochs else None,
            "epochs": trial.epochs,
            "seconds": round(trial.seconds, 1),
            "end": trial.failure or ("finished" if self._runner.is_over(trial) else "out of time"),
            "kept": trial is self._kept.trial,
        }

    @torch.no_grad()
    def _without_labels(self) -> Result | None:
        """The choice for another graph, in which no label is known; None if the one that was made needs none."""
        (_, prepared, network, alone, delivered), held_out = self._kept, self._contest.held_out
        methods = {attempt.method.name: attempt.method for attempt in self._contest.attempts}
        if isinstance(prepared.loader, NodeLoader) and prepared.loader.known_labels is not None:
            with prepared.loader.hiding(prepared.split.train):
                alone = held_out.alone(*held_out.of_network(prepared, network))
        elif not any(x.name in methods and methods[x.name].uses_labels for x in delivered.blend.members):
            return None
        return self._contest.choose(alone, with_labels=False) if self._blends else alone

    def model(self, summary: SplitSummary) -> TrainedModel:
        """As it was scored: it knows the training part's labels alone."""
        (trial, prepared, network, _, delivered), runner, contest = self._kept, self._runner, self._contest
        data, settings, blind = runner.data, trial.settings, self._without_labels()
        if MODELS[trial.model].ignored_settings({"activation": settings.activation}, pools=False):
            settings = settings.updated({"activation": DEFAULTS["activation"]})  # so that loading asks for no code
        if blind:
            self.report["scores"]["validation_without_labels"] = contest.held_out.score(blind, "validation")
        uses_edges = MODELS[trial.model].traits.edge_feat or find_task(data.task).many_graphs  # for its fingerprints
        metadata = ModelMetadata(
            model=trial.model,
            task=data.task,
            objective=data.objective,
            label_names=list(data.label_names),
            settings=settings.changes(),
            features=Columns.of(data.features),
            edge_features=Columns.of(data.edge_features) if data.edge_features and uses_edges else None,
            scalings=prepared.scalings,
            reading=dict(data.reading),
            metric=contest.held_out.metric,
            **self.report,
            blend=delivered.blend,
            blend_without_labels=blind.blend if blind else None,
            curves={key: x for key, x in trial.standing.curves.items() if key != "test"},
            epoch=best_epoch(trial.standing.curves, contest.held_out.metric) + 1,
            seed=runner.seed,
            versions=machine.versions(),
            device=describe(runner.device),
            schema=data.schema,
            split_summary=summary,
            one_way_edges=bool(data.reading.get("directed")) and not data.is_symmetric,
            activation_weights=sample_weights(settings),
            from_smiles=data.smiles is not None,
            edges=data.edges.shape[1],
        )
        fitted = {x.method.name: x.arrays for x in contest.attempts if x.method.name in metadata.members}
        arrays = self._arrays(metadata, fitted, contest.known)
        return TrainedModel(
            metadata, network, arrays, find_task(data.task).split_table(data, prepared.loader, prepared.split)
        )

    def _arrays(self, metadata: ModelMetadata, fitted: Mapping[str, Arrays], known: np.ndarray) -> dict[str, Arrays]:
        labels = {KNOWN: remember(self._runner.data, known)} if metadata.blend_without_labels else {}
        return {**fitted, **({SHARED: self._contest.shared} if fitted else {}), **labels}

    def with_all_labels(self, scored: TrainedModel) -> TrainedModel:
        """The methods are fitted again, and the network trains a little further. The blend and the scores stay.

        A link model needs none of this, as it reads all links from the graph that it is given.
        """
        contest, metadata, network = self._contest, scored.metadata, scored.network
        if not find_task(metadata.task).has_labels:
            return scored
        evidence = replace(contest.held_out.evidence(np.concatenate(contest.held_out.split)), shared=contest.shared)
        methods = {attempt.method.name: attempt.method for attempt in contest.attempts}
        fitted = {
            name: methods[name].fit(evidence, x.option) for name, x in metadata.members.items() if name != NETWORK
        }
        if NETWORK in metadata.members:
            network = self._trained_further(network, math.ceil(_FURTHER_EPOCHS * metadata.epoch))
        metadata = metadata.model_copy(update={"refitted": True})
        return TrainedModel(metadata, network, self._arrays(metadata, fitted, evidence.known), scored.split)

    def _trained_further(self, scored: Model, epochs: int) -> Model:
        """A copy. The learning rate falls to zero, as no validation part is left to choose an epoch."""
        runner, settings = self._runner, self._kept.trial.settings
        with own_generators(runner.device), memory_advice(runner.data, settings):
            prepared = self._kept.prepared.with_all_labels()
            network = prepared.new_model(runner.backend)
            network.load_state_dict(scored.state_dict())
            epoch = Epoch(network, prepared, with_test=False, capture=False)
            for done in range(epochs):
                epoch.optimiser.learning_rate.fill_(_FURTHER_RATE * settings.learning_rate * (1 - done / epochs))
                with prepared.loader.precision(allow_mixed=False):
                    loss = epoch.train()[0]
        network.zero_grad()
        return network.eval() if loss.isfinite() else scored
