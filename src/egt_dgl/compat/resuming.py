"""A training that an earlier release began goes on with that release's reading, split and settings."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from egt_dgl.automl.recipes import settings_for
from egt_dgl.automl.trials import Runner, Trial
from egt_dgl.compat.reading import former_sources
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.sources import Source
from egt_dgl.datasets.splits import with_plain_split
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings
from egt_dgl.tasks.task import Changes


class _Release(NamedTuple):
    """A release trained with these settings, where they differ from today's."""

    settings: Changes
    recipe: str | None = None  # without `auto`
    is_first: bool = False  # It drew the paper's plain splits, and took EGT where no model was named.


_SECOND = dict.fromkeys(("clip_inputs", "stratified_targets", "group_repeated_nodes", "repeated_links"), False)
_FIRST = _SECOND | dict.fromkeys(("label_inputs", "degree_profile", "fingerprints", "ranking_decoder"), False)
_RELEASES = {2: _Release(_SECOND), 1: _Release({**_FIRST, "scaffold_shares": (0.1, 0.1)}, "plain", is_first=True)}
"""The releases are listed by the format of the models that they saved."""


class FormerCommand(NamedTuple):
    """A former command holds the data, `--model` and settings of `egt train` as an earlier release took them."""

    data: Dataset
    model: str | None
    settings: Settings


def find_former_command(
    source: Source, model: str | None, changes: Changes, auto: bool, is_begun: Callable[[FormerCommand], bool]
) -> FormerCommand | None:
    """Return the command in the earlier form under which its training `is_begun`, if there is one."""
    for number, former in former_sources(source).items():
        release = _RELEASES[number]
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            data = with_plain_split(former.load(), True) if release.is_first else former.load()
            settings = settings_for(data, {**changes, **release.settings}, model or "EGT", release.recipe)
            command = FormerCommand(data, model or "EGT" if release.is_first and not auto else model, settings)
            if is_begun(command):
                return command
    return None


def recall_former_trials(
    runner: Runner, trials: list[Trial], changes: Changes, auto: bool
) -> tuple[Runner, list[Trial]]:
    """Return an earlier release's runner and trials if its snapshots are in the folder, and else those given."""
    for release in _RELEASES.values() if runner.folder and any(runner.folder.glob("*.safetensors")) else ():
        former = replace(runner, data=with_plain_split(runner.data, release.is_first), with_test=not auto)
        asked, begun = {**changes, **release.settings}, []
        if not release.is_first or (auto and runner.data.objective == "classes"):
            asked["metric"] = trials[0].settings.metric
        for trial in trials:
            recipe = trial.recipe if auto else release.recipe or trial.recipe
            begun.append(replace(trial, recipe=recipe, settings=settings_for(runner.data, asked, trial.model, recipe)))
        if former.recall(begun):
            return former, begun
    return runner, trials
