"""This module searches for settings with Optuna. A trial never evaluates the test set."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import torch

from egt_dgl.automl.recipes import base_settings
from egt_dgl.compat.fingerprints import former_fingerprints
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.splits import official_splits
from egt_dgl.errors import InputError, TooLarge
from egt_dgl.metrics import METRICS
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.records.model_versions import model_version
from egt_dgl.records.runs import Curves, SettingValues, best_epoch
from egt_dgl.settings import Settings
from egt_dgl.studies.journal import FINISHED, open_search, optuna
from egt_dgl.studies.run import one_thread
from egt_dgl.training.loop import fit
from egt_dgl.training.memory import memory_advice
from egt_dgl.training.metrics import metric_of
from egt_dgl.training.preparation import prepare
from egt_dgl.utils.user_code import digest_of

if TYPE_CHECKING:
    from optuna import Study, Trial
    from optuna.trial import FrozenTrial

_CHECK_EVERY = 10


class Budget(NamedTuple):
    """A budget limits the number of trials and the size of the models that they try."""

    trials: int
    max_epochs: int
    max_width: int
    max_layers: int


def fixed_settings(data: Dataset, pinned: SettingValues) -> Settings:
    """Return the settings that all trials share.

    Random splits overlap, so all trials take one split, on which the study is then scored.
    """
    unset = {"epochs": 100, "patience": None, "learning_rate": 0.001, "feature_dropout": 0, "stratified": False}
    return base_settings(data, {**unset, "split_seed": 0, **pinned})


def suggest(trial: "Trial", model: str, budget: Budget) -> SettingValues:
    """Draw a trial's settings. Every layer option among them preserves the ability to count neighbours."""
    widths = [width for width in (32, 64, 128, 256, 512) if width <= budget.max_width] or [budget.max_width]
    dropouts = {key: trial.suggest_float(key, 0, 0.7, step=0.1) for key in ("dropout", "feature_dropout")}
    chosen: SettingValues = {
        "layers": trial.suggest_int("layers", 1, budget.max_layers),
        "width": trial.suggest_categorical("width", widths),
        **{key: round(rate, 1) for key, rate in dropouts.items()},
        "weight_decay": trial.suggest_categorical("weight_decay", [0.0, 5e-5, 5e-4, 5e-3]),
        "learning_rate": float(f"{trial.suggest_float('learning_rate', 1e-3, 2e-2, log=True):.2g}"),
        "epochs": trial.suggest_categorical("epochs", sorted({max(1, budget.max_epochs // 2), budget.max_epochs})),
    }
    if model.startswith("EGT"):
        chosen |= {key: trial.suggest_categorical(key, [False, True]) for key in ("score_bias", "pre_norm")}
        if scale := trial.suggest_categorical("aggregate_scale", [None, 0.1, 1.0]):
            chosen["aggregate_scale"] = scale
    return chosen


class Search:
    """A search tunes one model on one data set, and resumes from its journal in `folder`.

    The `pinned` settings are not searched.
    """

    def __init__(self, data: Dataset, model: str, pinned: SettingValues, budget: Budget, folder: Path) -> None:
        self.data, self.model, self.pinned, self.budget = data, model, pinned, budget
        self.fixed = fixed_settings(data, pinned)
        self.metric = METRICS[metric_of(data, self.fixed)]
        self.log = self._journal_path(folder)

    def _journal_path(self, folder: Path) -> Path:
        """Return the journal's path, whose name is a hash of all that shapes the search.

        A search that was begun under a former fingerprint of the data keeps its journal.
        """
        changes, budget, paths = self.fixed.changes(), self.budget, []
        version = model_version(self.model, changes, self.data.edge_features is not None)
        space = [changes, dict(self.pinned), budget.max_epochs, budget.max_width, budget.max_layers, version]
        for fingerprint in (self.data.fingerprint, *former_fingerprints(self.data)):
            paths.append(folder / f"{self.model}-{digest_of(fingerprint, *space)[:12]}.log")
        return next(filter(Path.exists, paths), paths[0])

    @cached_property
    def _study(self) -> "Study":
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=self.budget.max_epochs // 5)
        return open_search(self.log, self.model, pruner, self._is_valid)

    def _chosen(self, trial: "Trial") -> SettingValues:
        chosen = {key: x for key, x in suggest(trial, self.model, self.budget).items() if key not in self.pinned}
        if self.fixed.linear_skip:  # a kind of block, as pre_norm is
            chosen.pop("pre_norm", None)
        return chosen

    def _is_valid(self, trial: "FrozenTrial") -> bool:
        """Return whether a finished trial's settings are those that were drawn for it."""
        return trial.user_attrs["settings"] == self._chosen(optuna.trial.FixedTrial(trial.params))

    def _done(self) -> list["FrozenTrial"]:
        return self._study.get_trials(deepcopy=False, states=FINISHED)

    def best(self, trials: int) -> tuple[SettingValues, float] | None:
        """Return the settings and validation score of the best of the first trials, or None if fewer are done."""
        done = self._done()[:trials] if self.log.exists() else []
        complete = [trial for trial in done if trial.state.name == "COMPLETE"]
        if len(done) < trials or not complete:
            return None
        best = max(complete, key=lambda trial: trial.values[0])
        return best.user_attrs["settings"], self.metric.direction * best.values[0]

    def run(self, device: torch.device, show: Callable[[int, float | None], object]) -> None:
        """Run the remaining trials. `show` is called with the number of finished trials and the best score."""
        study = self._study
        with one_thread():
            while True:
                done = min(len(self._done()), self.budget.trials)
                best = self.best(done)
                show(done, best[1] if best else None)
                if done == self.budget.trials:
                    break
                # Seeded by its position, a trial is the same whether or not the search was interrupted.
                study.sampler = optuna.samplers.TPESampler(seed=done, n_startup_trials=5, constant_liar=False)
                trial = study.ask()  # not `optimize`, which hides a full disk behind an AssertionError
                try:
                    study.tell(trial, self._objective(trial, device))
                except (optuna.TrialPruned, FloatingPointError):
                    study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                except TooLarge as error:
                    raise TooLarge(f"{error}. Or lower --max-width, --max-layers or --set batch_size") from None
        if not best:
            advice = "check the scale of the features"
            raise InputError(f"{self.model} diverged on {self.data.name} in all {done} trials; {advice}")

    def _objective(self, trial: "Trial", device: torch.device) -> float:
        data, chosen, sign = self.data, self._chosen(trial), self.metric.direction
        trial.set_user_attr("settings", chosen)

        def report(curves: Curves) -> None:
            if len(curves["validation"]) % _CHECK_EVERY == 0:
                trial.report(max(sign * x for x in curves["validation"]), len(curves["validation"]))
                if trial.should_prune():
                    raise optuna.TrialPruned

        fold = next(iter(official_splits(data, self.fixed)), 0)
        with memory_advice(data):
            prepared = prepare(data, MODELS[self.model], self.fixed.updated(chosen), 0, fold, device)
            curves = fit(prepared.new_model(), prepared, report, with_test=False)
        return sign * curves["validation"][best_epoch(curves, self.metric.name)]
