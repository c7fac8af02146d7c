"""Searching settings with Optuna. A trial never evaluates a test item."""

import hashlib
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import torch

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.splits import official_splits
from egt_dgl.errors import InputError, TooLarge, import_extra
from egt_dgl.metrics import METRICS
from egt_dgl.migrations import former_fingerprints
from egt_dgl.model_versions import model_version
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.records import Curves, SettingValues, best_epoch
from egt_dgl.settings import Settings
from egt_dgl.studies.journal import open_journal
from egt_dgl.studies.run import one_thread
from egt_dgl.training.loop import fit
from egt_dgl.training.memory import memory_advice
from egt_dgl.training.metrics import metric_of
from egt_dgl.training.preparation import prepare
from egt_dgl.training.recipes import base_settings

if TYPE_CHECKING:
    from optuna import Trial

_CHECK_EVERY = 10


class Budget(NamedTuple):
    trials: int
    max_epochs: int
    max_width: int
    max_layers: int


def fixed_settings(data: Dataset, pinned: SettingValues) -> Settings:
    """What every trial shares. Random splits overlap, so all take one split, on which the study then scores."""
    unset = {"epochs": 100, "patience": None, "learning_rate": 0.001, "feature_dropout": 0, "stratified": False}
    return base_settings(data, {**unset, "split_seed": 0, **pinned})


def suggest(trial: "Trial", model: str, budget: Budget) -> SettingValues:
    """Every layer option here keeps the neighbour count."""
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


def journal_path(data: Dataset, model: str, pinned: SettingValues, budget: Budget, folder: Path) -> Path:
    """Named after all that shapes the search. One begun under a former fingerprint of the data goes on."""
    fixed = fixed_settings(data, pinned)
    version = model_version(model, fixed.changes(), data.edge_features is not None)
    space = [fixed.changes(), dict(pinned), budget.max_epochs, budget.max_width, budget.max_layers, version]
    paths = []
    for fingerprint in (data.fingerprint, *former_fingerprints(data)):
        key = hashlib.sha256(json.dumps([fingerprint, *space], sort_keys=True).encode()).hexdigest()[:12]
        paths.append(folder / f"{model}-{key}.log")
    return next(filter(Path.exists, paths), paths[0])


def tune(
    data: Dataset, model: str, pinned: SettingValues, budget: Budget, log: Path, device: torch.device, show: Callable
) -> tuple[SettingValues, float]:
    """The best settings and their validation score. The search goes on from its journal, `log`.

    `pinned` settings are not searched. `show` gets the number of finished trials and the best score.
    """
    optuna = import_extra("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    states, fixed = optuna.trial.TrialState, fixed_settings(data, pinned)
    log.parent.mkdir(parents=True, exist_ok=True)
    fold = next(iter(official_splits(data, fixed)), 0)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=budget.max_epochs // 5)
    create = partial(optuna.create_study, direction="maximize", load_if_exists=True)
    search = create(storage=open_journal(log), study_name=model, pruner=pruner)
    metric = metric_of(data, fixed)
    sign = METRICS[metric].direction

    def objective(trial: "Trial") -> float:
        chosen = {key: value for key, value in suggest(trial, model, budget).items() if key not in pinned}
        if fixed.linear_skip:  # a kind of block, as pre_norm is
            chosen.pop("pre_norm", None)
        trial.set_user_attr("settings", chosen)

        def report(curves: Curves) -> None:
            if len(curves["validation"]) % _CHECK_EVERY == 0:
                trial.report(max(sign * x for x in curves["validation"]), len(curves["validation"]))
                if trial.should_prune():
                    raise optuna.TrialPruned

        with memory_advice(data):
            prepared = prepare(data, MODELS[model], fixed.updated(chosen), 0, fold, device)
            curves = fit(prepared.new_model(), prepared, report, with_test=False)
        return sign * curves["validation"][best_epoch(curves, metric)]

    with one_thread():
        while True:
            done = len(search.get_trials(states=(states.COMPLETE, states.PRUNED)))
            any_complete = bool(search.get_trials(states=(states.COMPLETE,)))
            show(done, sign * search.best_value if any_complete else None)
            if done >= budget.trials:
                break
            # Seeded by its position, a trial is the same whether or not the search was interrupted.
            search.sampler = optuna.samplers.TPESampler(seed=done, n_startup_trials=5, constant_liar=False)
            trial = search.ask()  # not `optimize`, which hides a full disk behind an AssertionError
            try:
                search.tell(trial, objective(trial))
            except (optuna.TrialPruned, FloatingPointError):
                search.tell(trial, state=states.PRUNED)
            except TooLarge as error:
                raise TooLarge(f"{error}. Or lower --max-width, --max-layers or --set batch_size") from None
    if not any_complete:
        raise InputError(f"{model} diverged on {data.name} in all {done} trials; check the scale of the features")
    return search.best_trial.user_attrs["settings"], sign * search.best_value
