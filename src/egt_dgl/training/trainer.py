"""`train`: a model for a user's data, with defaults that suit the task."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from egt_dgl import machine
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.leaks import SplitSummary, summary_of
from egt_dgl.datasets.splits import official_splits, with_plain_split
from egt_dgl.devices import announce, choose_device, describe
from egt_dgl.errors import InputError, match_name, warn
from egt_dgl.nn.models.activation import try_activation
from egt_dgl.nn.models.architectures import MODELS, warn_of_ignored
from egt_dgl.records import Curves, best_epoch
from egt_dgl.settings import DEFAULTS
from egt_dgl.tasks import find_task
from egt_dgl.tasks.task import Changes
from egt_dgl.training.metadata import Columns, ModelMetadata
from egt_dgl.training.metrics import better_metric, tell_of_skew
from egt_dgl.training.own_activation import sample_weights
from egt_dgl.training.preparation import check_fit
from egt_dgl.training.recipes import base_settings, candidates, settings_for
from egt_dgl.training.trained import TrainedModel, check_dataset
from egt_dgl.training.trials import Runner, Trial, race
from egt_dgl.user_code import with_code

MINUTES = 10.0


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after at least one epoch. `model` is the best so far."""

    def __init__(self, model: TrainedModel) -> None:
        super().__init__("training was interrupted; this exception's attribute `model` is the best so far")
        self.model = model


def train(
    data: Dataset,
    model: str | None = None,
    *,
    seed: int = 0,
    device: str = "auto",
    backend: str = "auto",
    on_epoch: Callable[[Curves], object] | None = None,
    auto: bool = False,
    minutes: float | None = None,
    progress: str | PathLike[str] | None = None,
    **settings: Any,
) -> TrainedModel:
    """Train until the validation score stops improving, and return the model of the best epoch.

    With `folds`, a model is trained for each fold. The first is returned, and its `scores` also hold the mean and
    deviation over all. Of several official splits, the first is used, or the one that `split_seed` numbers.
    The `KeyboardInterrupt` of a Ctrl-C has the best model so far as its attribute `model`.

    Args:
        data: from one of the functions of `egt_dgl.datasets`, such as `read_dataset`.
        model: a name, such as "GraphSAGE" or "GIN". The default is "EGT".
        device: "cpu", "cuda", "cuda:N" or "mps". The default is a GPU that works, and else the CPU.
        on_epoch: called with the curves so far.
        auto: try several recipes, and keep the best by validation. Unless `model` is named, other models compete too.
        minutes: the time for `auto`; by default 10.
        progress: a folder for snapshots. The same call then goes on from where it was stopped.
        settings: any setting of a study, such as `metric`, `epochs`, `layers` or `fanouts`.
            `activation` may be a function, a module or "file.py:name".
    """
    check_dataset(data)
    if not 0 <= seed < 2**32:
        raise InputError(f"seed must lie between 0 and 2**32 - 1, not {seed}")
    if minutes is not None and not (auto and 0 < minutes < math.inf):
        raise InputError(f"minutes = {minutes}: it is the time for --auto (auto=True), and must be above 0")
    data, changes = with_plain_split(data, False), with_code(settings)
    trials = _plan(data, model, auto, changes, seed)
    place = choose_device("cpu" if device == "auto" and backend in ("cpu", "dgl") else device)
    announce(place, backend)
    runner = Runner(data, seed, place, backend, not auto, None if progress is None else Path(progress), on_epoch)
    if not runner.recall(trials) and runner.folder and any(runner.folder.glob("*.safetensors")):
        # A training that an earlier release began goes on with its own split and metric.
        former = replace(runner, data=with_plain_split(data, True))
        begun = trials if auto else [replace(x, settings=settings_for(data, changes, x.model)) for x in trials]
        if former.recall(begun):
            runner, trials = former, begun
    if (metric := trials[0].settings.metric) and not changes.get("metric"):
        tell_of_skew(data, metric)
    summary = summary_of(runner.data, trials[0].settings, seed)
    if summary.repeated:
        warn(f"{data.name}: {summary.notes[0]}")
    trained = None
    try:
        if auto:
            race(runner, trials, 60 * (minutes or MINUTES))
            return _trained(runner, summary, runner.best(trials), trials)
        runner.run(trials[0])
        trained = _trained(runner, summary, trials[0], [])
        if len(trials) > 1:
            _add_folds(trained.metadata, runner, trials[1:])
        return trained
    except KeyboardInterrupt:
        begun = trials if auto else trials[:1]
        if not any(trial.epochs for trial in begun):
            raise
        trained = trained or _trained(runner, summary, runner.best(begun), trials if auto else [], with_baselines=False)
        trained.metadata.interrupted = True
        raise Interrupted(trained) from None


def _plan(data: Dataset, model: str | None, auto: bool, changes: Changes, seed: int) -> list[Trial]:
    """The trials, all checked before any starts."""
    name = "EGT" if model is None else match_name("model", model, MODELS)
    try_activation(base_settings(data, changes))
    settings = settings_for(data, changes, name)
    check_fit(data, MODELS[name], settings, name)
    changes = {**changes, "metric": better_metric(data, settings, seed) or settings.metric}
    settings = settings_for(data, changes, name)
    warn_of_ignored(name, changes, pools=find_task(data.task).head.pools)
    first = next(iter(official_splits(data, settings)), 0)
    if not auto:
        return [Trial(name, "plain", settings, fold) for fold in (range(settings.folds) if settings.folds else [first])]
    if settings.folds:
        raise InputError("auto chooses on one validation part, which other folds would test on; leave out folds")
    return [Trial(*candidate, first) for candidate in candidates(data, changes, None if model is None else name)]


def _trained(
    runner: Runner, summary: SplitSummary, trial: Trial, tried: Sequence[Trial], with_baselines: bool = True
) -> TrainedModel:
    prepared, network, evaluation = runner.evaluated(trial, with_baselines)
    data, metric, uses_edges = runner.data, prepared.loader.data.metric, MODELS[trial.model].traits.edge_feat
    settings = trial.settings
    if MODELS[trial.model].ignored_settings({"activation": settings.activation}, pools=False):
        settings = settings.updated({"activation": DEFAULTS["activation"]})  # so that loading asks for no code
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
        metric=metric,
        **evaluation._asdict(),
        tried=[
            {
                "model": other.model,
                "recipe": other.recipe,
                "validation": runner.validation(other) if other.epochs else None,
                "epochs": other.epochs,
                "seconds": round(other.seconds, 1),
                "end": other.failure or ("finished" if runner.is_over(other) else "out of time"),
                "kept": other is trial,
            }
            for other in tried
        ],
        epoch=best_epoch(trial.standing.curves, metric) + 1,
        seed=runner.seed,
        versions=machine.versions(),
        device=describe(runner.device),
        schema=data.schema,
        split_summary=summary,
        one_way_edges=bool(data.reading.get("directed")) and not data.is_symmetric,
        activation_weights=sample_weights(settings),
    )
    return TrainedModel(metadata, network, find_task(data.task).split_table(data, prepared.loader, prepared.split))


def _add_folds(first: ModelMetadata, runner: Runner, others: Sequence[Trial]) -> None:
    """Every fold's scores, and each score's mean and sample standard deviation."""
    folds = [dict(first.scores)]
    for trial in others:
        runner.run(trial)
        folds.append(runner.evaluated(trial)[2].scores)
    for key, values in pd.DataFrame(folds, dtype=float).items():
        for name, value in (("mean", values.mean()), ("std", values.std())):
            first.scores[f"{key}_{name}"] = None if values.hasnans else float(value)
    first.folds = folds
