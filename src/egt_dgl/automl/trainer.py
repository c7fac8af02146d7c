"""`train` gives a model for a user's data, with defaults that suit the task."""

import math
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from egt_dgl.automl.metadata import ModelMetadata, Scores
from egt_dgl.automl.predictor import Predictor, check_dataset
from egt_dgl.automl.recipes import base_settings, configurations, default_recipe, settings_for
from egt_dgl.automl.search import Search
from egt_dgl.automl.trials import Runner, Trial, race
from egt_dgl.compat.resuming import recall_former_trials
from egt_dgl.datasets.dataset import Dataset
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
    """Ctrl-C raises this once a network has trained for an epoch. Its attribute `model` is the best so far."""

    def __init__(self, model: Predictor) -> None:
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
    baselines: bool = False,
    **settings: Any,
) -> Predictor:
    """Train EGT and some quick baselines, and return the best by validation: one of them, or an ensemble.

    With `folds`, a model is trained for each fold. The first is returned, and its `scores` also hold the mean and
    deviation over all. Of several official splits, the first is used, or the one that `split_seed` numbers.

    Args:
        data: What one of the functions of `egt_dgl.datasets`, such as `read_dataset`, returned.
        model: A name, such as "EGT", "GraphSAGE" or "GIN", to train that network alone. An `activation` does so too.
        seed: Fixes the split, the first weights and every other random choice.
        device: "cpu", "cuda", "cuda:N" or "mps". The default is a GPU that works, and else the CPU.
        backend: The attention kernel; see `edge_attention`.
        on_epoch: Is called after each epoch with the curves so far.
        auto: Try several recipes, and keep the best by validation. Unless `model` is named, other networks compete too.
        minutes: The time for `auto`, by default 10.
        progress: A folder for snapshots. The same call then goes on from where it was stopped.
        refit: Whether the model learns from the validation and test labels too, after it is scored.
        baselines: Fit the baselines even though a `model` is named, to report their scores beside its own.
        **settings: Any setting of a study, such as `metric`, `epochs`, `layers` or `fanouts`. `activation` may be a
            function, a module or "file.py:name".

    Returns:
        The trained model, with its scores.

    Raises:
        KeyboardInterrupt: On Ctrl-C. After the first epoch, its attribute `model` is the best model so far.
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
    runner = Runner(data, seed, place, backend, None if progress is None else Path(progress), on_epoch)
    if not runner.recall(trials):
        runner, trials = recall_former_trials(runner, trials, changes, auto)
    if (metric := trials[0].settings.metric) and not changes.get("metric"):
        tell_of_skew(data, metric)
    summary = find_task(data.task).summarise_split(runner.data, trials[0].settings, seed)
    for leak in summary.leaks:
        warn(f"{data.name}: {leak}")

    def start(rivals: Sequence[Trial]) -> Search:
        search = Search(runner, rivals, runner.prepare(rivals[0]), model is not None or "activation" in changes)
        if baselines or not search.network_only:
            search.fit_quick_candidates()
        return search

    search, predictor = start(trials if auto else trials[:1]), None
    try:
        if auto:
            race(runner, trials, 60 * (minutes or MINUTES))
        predictor = search.train_network_and_select()
        predictor.metadata.split_summary = summary
        if further_folds := trials[len(search.trials) :]:
            _add_folds(
                predictor.metadata, [start([trial]).train_network_and_select().scores for trial in further_folds]
            )
        return search.refit(predictor) if refit else predictor
    except KeyboardInterrupt:
        if not any(trial.epochs for trial in search.trials):
            raise
        runner.stop(trials, "interrupted")
        predictor = predictor or search.train_network_and_select()
        predictor.metadata.split_summary, predictor.metadata.interrupted = summary, True
        raise Interrupted(predictor) from None


def _plan(data: Dataset, model: str | None, auto: bool, changes: Changes, seed: int) -> list[Trial]:
    """List the trials, which are all checked before any starts."""
    if changes.get("score"):
        raise InputError("score is for studies and egt compare; a saved model cannot hold it")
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
    return [Trial(*entry, first) for entry in configurations(data, changes, None if model is None else name)]


def _add_folds(first: ModelMetadata, others: Sequence[Scores]) -> None:
    """Add every fold's scores to the first fold's model, with each score's mean and sample standard deviation."""
    folds = [dict(first.scores), *others]
    for key, values in pd.DataFrame(folds, dtype=float).items():
        for name, value in (("mean", values.mean()), ("std", values.std())):
            first.scores[f"{key}_{name}"] = None if values.hasnans else float(value)
    first.folds = folds
