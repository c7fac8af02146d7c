"""A search takes one split from its candidates to a scored predictor, and then refits that on all labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from egt_dgl.automl.candidates import CANDIDATES
from egt_dgl.automl.candidates.base import Candidate, MaskedData, Skipped
from egt_dgl.automl.candidates.network import Network
from egt_dgl.automl.cross_conformal import needs_cross_validation, with_cross_conformal_margins
from egt_dgl.automl.ensemble import Result
from egt_dgl.automl.held_out import HeldOut
from egt_dgl.automl.known_labels import item_hashes, remember
from egt_dgl.automl.label_conditions import Conditions, select_for_conditions
from egt_dgl.automl.link_ensemble import HeldOutLinks
from egt_dgl.automl.metadata import Columns, ModelMetadata, Row
from egt_dgl.automl.own_activation import sample_weights
from egt_dgl.automl.predictor import KNOWN, SEEN, SHARED, Predictor
from egt_dgl.automl.report.evaluation import MemberFailed, evaluate
from egt_dgl.automl.selection import Attempt, select, try_candidate
from egt_dgl.automl.trials import Runner, Trial
from egt_dgl.errors import EGTWarning, warn
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.records.runs import best_epoch
from egt_dgl.settings import DEFAULTS
from egt_dgl.tasks import find_task
from egt_dgl.training import memory
from egt_dgl.training.devices import describe
from egt_dgl.training.preparation import PreparedData
from egt_dgl.utils import machine


@dataclass(eq=False)
class Search:
    """A search selects a model on one split: call `fit_quick_candidates`, `train_network_and_select`, then `refit`.

    Attributes:
        runner: Trains the networks.
        trials: The networks that compete, of which the first is the default.
        prepared: The first trial's data, whose split all candidates share.
        network_only: Whether the network predicts whatever the quick candidates score.
        attempts: The quick candidates that were tried.
    """

    runner: Runner
    trials: Sequence[Trial]
    prepared: PreparedData
    network_only: bool
    attempts: list[Attempt] = field(default_factory=list)

    def __post_init__(self) -> None:
        prepared, seed = self.prepared, self.prepared.loader.seed
        fields = {"scalings": prepared.scalings, "seed": seed[0], "directed": prepared.loader.settings.directed_scores}
        self._task, known = (
            find_task(prepared.unscaled.task),
            np.random.default_rng(seed).permutation(prepared.split[0]),
        )
        self._data = MaskedData.of(prepared.unscaled, known, **fields)
        kind = HeldOutLinks if self._task.predicts_links else HeldOut
        self._parts = kind.of(prepared, "validation"), kind.of(prepared, "test")
        self._validation, self._selected = self._parts[0], list[Candidate]()
        if self._validation.has_many_classes:  # so a sample of the items must do for calibration
            step = 1 + len(self._validation.items) * len(prepared.unscaled.label_names) // memory.OUTPUTS_AT_ONCE
            self._validation = self._validation.subset(slice(None, None, step))

    @property
    def _takes_labels(self) -> bool:
        """Say whether the known labels of some items are inputs for others, as they are for nodes."""
        return any(candidate.uses_labels for candidate in CANDIDATES[self._task.unit])

    def fit_quick_candidates(self) -> None:
        """Try every candidate but the network."""
        for candidate in CANDIDATES[self._task.unit]:
            if self._validation.has_many_classes:
                self.attempts.append(Attempt(candidate, error=Skipped("too many classes for its memory")))
            else:
                self.attempts.append(try_candidate(candidate, self._data, self._validation))

    def train_network_and_select(self) -> Predictor:
        """Fit the network, select what predicts, and score that. The predictor knows the training labels alone."""
        rivals = [] if self.network_only else [x for x in self.attempts if x.result]
        attempt, selected = self._select(rivals)
        while True:
            try:
                return self._scored_predictor(attempt, [x for x in rivals if x.result], selected)
            except MemberFailed:
                if not (results := [x.result for x in (attempt, *rivals) if x.result]):
                    assert attempt.error
                    raise attempt.error from None
                selected = select(self._validation, results)

    def _scored_predictor(self, attempt: Attempt, rivals: Sequence[Attempt], selected: Result) -> Predictor:
        """Complete what was `selected` from the network's `attempt` and its `rivals` into a predictor, and score it."""
        assert isinstance(attempt.candidate, Network)
        network = attempt.candidate if attempt.result else replace(attempt.candidate, module=None)
        assert network.trial
        pool, conditions = [attempt, *rivals] if attempt.result else rivals, Conditions([selected.ensemble])
        if isinstance(self._validation, HeldOutLinks):
            conditions = Conditions([self._validation.for_all_sources(selected, [x.result for x in pool if x.result])])
        elif self._takes_labels:
            test_nodes = self.prepared.split.test
            conditions = select_for_conditions(pool, selected.ensemble, self._data, self._validation, test_nodes)
        if needs_cross_validation(self._validation) and (quick := rivals or self._one_quick_attempt()):
            ensembles = with_cross_conformal_margins(conditions.ensembles, quick, self._data, self._validation)
            conditions = conditions._replace(ensembles=ensembles)
        self._data.cache.clear()
        description = self._describe(network, conditions)
        unscored = ModelMetadata(**description, scores=dict.fromkeys(("validation", "test", "trivial")))
        fitted = [x.candidate for x in (attempt, *self.attempts) if x.result]
        report = self._score(self._predictor(unscored, fitted, self._data), attempt, network.trial, conditions)
        for failed in (x for x in (*self.attempts, attempt) if x.error and not isinstance(x.error, Skipped)):
            name = network.model if failed is attempt else failed.candidate.name
            warn(f"{name} {failed.end}. The model does without it", EGTWarning)
        self._selected = [x for x in fitted if x.name in unscored.members or x is network]
        return self._predictor(ModelMetadata(**description, **report), self._selected, self._data)

    def _one_quick_attempt(self) -> list[Attempt]:
        """Fit the first quick candidate that suits the data, if any does."""
        attempts = (try_candidate(x, self._data, self._validation) for x in CANDIDATES[self._task.unit])
        return list(islice((x for x in attempts if x.result), 1))

    def _select(self, rivals: Sequence[Attempt]) -> tuple[Attempt, Result]:
        """Fit the default network, and the best of the other trials if that is ahead; keep one, and select."""
        begun, others = [x for x in self.trials if x.epochs], [x.result for x in rivals if x.result]
        kept, selected = None, None
        for trial in dict.fromkeys([begun[0], self.runner.best(begun)] if begun else self.trials[:1]):
            network = Network(model=trial.model, runner=self.runner, trial=trial)
            attempt = try_candidate(network, self._data, self._validation)
            if results := [attempt.result, *others] if attempt.result else others:
                choice = select(self._validation, results, selected)
                kept, selected = (kept, selected) if choice is selected else (attempt, choice)
        if kept is None or selected is None:
            assert attempt.error
            raise attempt.error
        return kept, selected

    @torch.no_grad()
    def _score(self, predictor: Predictor, attempt: Attempt, kept: Trial, conditions: Conditions) -> dict[str, Any]:
        """Let the predictor predict on the data without its labels, as a user would, and score that."""
        runner, prepared = self.runner, self.prepared
        rows: list[Row] = [
            {
                "model": trial.model,
                "recipe": trial.recipe,
                "validation": runner.validation(trial) if trial.epochs else None,
                "epochs": trial.epochs,
                "seconds": round(trial.seconds, 1),
                "end": trial.stopped or (attempt.end if trial is kept else "finished"),
                "kept": trial is kept,
            }
            for trial in self.trials
        ]
        is_new = self._task.new_items(runner.data, prepared.loader, prepared.split, prepared.split.test)
        (validation, test), attempts = self._parts, [attempt, *self.attempts]
        prediction = predictor.prediction(self._data.without_labels.unscaled, remembered_labels=True)
        on_validation = prediction.result(validation.items)
        if isinstance(test, HeldOutLinks) and (later := test.later_graph(runner.data)):
            prediction = predictor.prediction(later)
        return evaluate(prediction, on_validation, validation, test, attempts, rows, is_new, conditions)

    def refit(self, scored: Predictor) -> Predictor:
        """Let the members learn from the held-out labels too. The ensembles and the scores stay as they are.

        A link model needs none of this, as it reads all links from the graph that it is given.
        """
        if self._task.predicts_links:
            return scored
        whole, known = self.prepared.unscaled, np.concatenate(self.prepared.split)
        if not whole.splits:  # A split by time may have left some labels out.
            known = np.r_[known, np.setdiff1d(np.flatnonzero(whole.labelled), known)]
        known = np.random.default_rng(self.prepared.loader.seed).permutation(known)
        data, candidates = self._data.with_labels(known, whole.labels[known]), []
        for candidate in self._selected:
            try:
                is_member = candidate.name in scored.metadata.members
                candidates.append(candidate.refit(data).checked() if is_member else candidate)
            except (*Candidate.recoverable, *candidate.recoverable) as error:
                warn(f"{candidate.name} could not be refitted ({error}), so it stays as it was scored", EGTWarning)
                candidates.append(candidate)
        return self._predictor(scored.metadata.model_copy(update={"refitted": True}), candidates, data)

    def _predictor(self, metadata: ModelMetadata, candidates: Sequence[Candidate], data: MaskedData) -> Predictor:
        arrays, module = {x.name: x.state for x in candidates if x.state}, None
        for candidate in candidates:
            if isinstance(candidate, Network):
                module = candidate.module
            else:
                arrays[SHARED] = data.shared
        if self._takes_labels:
            arrays[KNOWN] = remember(data.unscaled, data.known)
        elif not self._task.predicts_links:
            arrays[SEEN] = {"ids": item_hashes(data.unscaled)[data.known]}
        split = self._task.split_table(self.runner.data, self.prepared.loader, self.prepared.split)
        return Predictor(metadata, module, arrays, split)

    def _describe(self, network: Network, conditions: Conditions) -> dict[str, Any]:
        """Return the fields of the predictor's metadata, but for its scores."""
        assert network.trial
        runner, data, trial, settings = self.runner, self.runner.data, network.trial, network.trial.settings
        if MODELS[trial.model].ignored_settings({"activation": settings.activation}, pools=False):
            settings = settings.updated({"activation": DEFAULTS["activation"]})  # so that loading asks for no code
        uses_edges = MODELS[trial.model].traits.edge_feat or self._task.many_graphs  # for its fingerprints
        curves, metric = trial.state.curves, self._validation.metric
        return {
            "model": trial.model,
            "task": data.task,
            "objective": data.objective,
            "label_names": list(data.label_names),
            "is_binary": list(data.targets.is_binary),
            "settings": settings.changes(),
            "features": Columns.of(data.features),
            "edge_features": Columns.of(data.edge_features) if data.edge_features and uses_edges else None,
            "scalings": network.scalings or self.prepared.scalings,
            "reading": dict(data.reading),
            "graph_features": Columns.of(own)
            if (own := data.graph.collection and data.graph.collection.features)
            else None,
            "metric": metric,
            "ensembles": conditions.ensembles,
            "label_hops": conditions.hops,
            "network_only": self.network_only,
            "curves": {key: curve for key, curve in curves.items() if key != "test"},
            "epoch": best_epoch(curves, metric) + 1 if network.module else 0,
            "seed": runner.seed,
            "versions": machine.versions(),
            "device": describe(runner.device),
            "one_way_edges": bool(data.reading.get("directed")) and not data.is_symmetric,
            "activation_weights": sample_weights(settings),
            "from_smiles": data.smiles is not None,
            "edges": data.edges.shape[1],
        }
