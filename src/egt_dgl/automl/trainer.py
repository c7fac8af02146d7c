"""`train`: a model for a user's data, with defaults that suit the task."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from egt_dgl.automl.contest import Contest
from egt_dgl.automl.delivery import Delivery
from egt_dgl.automl.metadata import ModelMetadata
from egt_dgl.automl.recipes import base_settings, candidates, default_recipe, settings_for
from egt_dgl.automl.trained import TrainedModel, check_dataset
from egt_dgl.automl.trials import Runner, Trial, race
from egt_dgl.compat.migrations import FORMER_RECIPE, FORMER_SETTINGS
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.leaks import summary_of
from egt_dgl.datasets.splits import official_splits, with_plain_split
from egt_dgl.errors import InputError, match_name, warn
from egt_dgl.nn.models.activation import try_activation
from egt_dgl.nn.models.architectures import MODELS, warn_of_ignored
from egt_dgl.records.runs import Curves
from egt_dgl.tasks import find_task
from egt_dgl.tasks.task import Changes
from egt_dgl.training.devices import announce, choose_device
from egt_dgl.training.metrics import better_metric, tell_of_skew
from egt_dgl.training.preparation import check_fit
from egt_dgl.utils.user_code import with_code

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
    refit: bool = True,
    **settings: Any,
) -> TrainedModel:
    """Train EGT and some cheap methods, and return the best by validation: one of them, or a blend.

    With `folds`, a model is trained for each fold. The first is returned, and its `scores` also hold the mean and
    deviation over all. Of several official splits, the first is used, or the one that `split_seed` numbers.
    The `KeyboardInterrupt` of a Ctrl-C has the best model so far as its attribute `model`.

    Args:
        data: from one of the functions of `egt_dgl.datasets`, such as `read_dataset`.
        model: a name, such as "EGT", "GraphSAGE" or "GIN", to get that network alone. So does an `activation`.
        device: "cpu", "cuda", "cuda:N" or "mps". The default is a GPU that works, and else the CPU.
        on_epoch: called with the curves so far.
        auto: try several recipes, and keep the best by validation. Unless `model` is named, other models compete too.
        minutes: the time for `auto`; by default 10.
        progress: a folder for snapshots. The same call then goes on from where it was stopped.
        refit: after it is scored, the model learns from the validation and test labels too.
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
        runner, trials = _as_begun(runner, trials, changes, auto)
    if (metric := trials[0].settings.metric) and not changes.get("metric"):
        tell_of_skew(data, metric)
    summary = summary_of(runner.data, trials[0].settings, seed)
    if summary.repeated:
        warn(f"{data.name}: {summary.notes[0]}")
    blends, rivals, trained = model is None and "activation" not in changes, trials if auto else trials[:1], None
    contest = Contest(runner.prepare(trials[0]), runner.data)
    try:
        if auto:
            race(runner, trials, 60 * (minutes or MINUTES))
        else:
            runner.run(trials[0])
        delivery = Delivery(runner, contest, rivals, blends)
        trained = delivery.model(summary)
        if len(trials) > len(rivals):
            _add_folds(trained.metadata, runner, trials[1:], blends)
        return delivery.with_all_labels(trained) if refit else trained
    except KeyboardInterrupt:
        if not any(trial.epochs for trial in rivals):
            raise
        trained = trained or Delivery(runner, contest, rivals, blends).model(summary)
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
        folds = range(settings.folds) if settings.folds else [first]
        return [Trial(name, default_recipe(data), settings, fold) for fold in folds]
    if settings.folds:
        raise InputError("auto chooses on one validation part, which other folds would test on; leave out folds")
    return [Trial(*candidate, first) for candidate in candidates(data, changes, None if model is None else name)]


def _as_begun(runner: Runner, trials: list[Trial], changes: Changes, auto: bool) -> tuple[Runner, list[Trial]]:
    """A training that an earlier release began goes on with its own split, metric and settings."""
    former, changes = replace(runner, data=with_plain_split(runner.data, True)), {**changes, **FORMER_SETTINGS}
    if auto and runner.data.objective == "classes":
        changes["metric"] = trials[0].settings.metric
    begun = []
    for trial in trials:
        recipe = trial.recipe if auto else FORMER_RECIPE
        begun.append(replace(trial, recipe=recipe, settings=settings_for(runner.data, changes, trial.model, recipe)))
    return (former, begun) if former.recall(begun) else (runner, trials)


def _add_folds(first: ModelMetadata, runner: Runner, others: Sequence[Trial], blends: bool) -> None:
    """Every fold's scores, and each score's mean and sample standard deviation."""
    folds = [dict(first.scores)]
    for trial in others:
        contest = Contest(runner.prepare(trial), runner.data)
        runner.run(trial)
        folds.append(Delivery(runner, contest, [trial], blends).report["scores"])
    for key, values in pd.DataFrame(folds, dtype=float).items():
        for name, value in (("mean", values.mean()), ("std", values.std())):
            first.scores[f"{key}_{name}"] = None if values.hasnans else float(value)
    first.folds = folds
