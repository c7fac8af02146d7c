"""A recipe is a named set of settings for a network. `train` takes its task's first, and with `auto` tries all."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import InputError
from egt_dgl.nn.models.activation import is_mean
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.settings import Settings
from egt_dgl.tasks import find_task
from egt_dgl.tasks.task import Changes


def _recipes(data: Dataset, metric: str | None) -> Mapping[str, Changes]:
    recipes = find_task(data.task).recipes(data)
    if metric == "balanced-accuracy":  # which the weighted loss stands for
        return {name: {**recipe, "class_weights": True} for name, recipe in recipes.items()}
    return {**recipes, "weighted": {"class_weights": True}} if metric == "macro-f1" else recipes


def default_recipe(data: Dataset) -> str:
    """Return the name of the recipe that is used without `auto`."""
    return next(iter(_recipes(data, None)))


class Configuration(NamedTuple):
    """A configuration is a network that `auto` tries."""

    model: str
    recipe: str
    settings: Settings


def base_settings(data: Dataset, changes: Changes, recipe: Changes | None = None) -> Settings:
    """Return the task's settings for this data, changed by the `recipe` and then by the user's `changes`."""
    if changes.get("leak_weights"):
        raise InputError("leak_weights tests a model on what it was trained on; it is a control for studies alone")
    task = find_task(data.task)
    chosen = {**task.base_settings, **(recipe or {}), **task.fitted_settings(data, changes)}
    chosen |= task.split_defaults(data, changes)
    if changes.get("pre_norm") or changes.keys() & {"ffn_ratio", "eps"}:  # these ask for the block with an FFN
        chosen["linear_skip"] = False
    return Settings().updated({**chosen, **changes})


def settings_for(data: Dataset, changes: Changes, model: str = "EGT", recipe: str | None = None) -> Settings:
    """Return the settings for a model under a recipe, without those of the recipe that the model would ignore."""
    asked, recipe = base_settings(data, changes), recipe or default_recipe(data)
    chosen = {"keep_zeros": True, "clip_inputs": True, **find_task(data.task).further_inputs(data)}
    chosen |= _recipes(data, asked.metric)[recipe]
    if is_mean(asked.updated(MODELS[model].fixed)):
        chosen.pop("degree_power", None)
    ignored = MODELS[model].ignored_settings(chosen, pools=find_task(data.task).head.pools)
    return base_settings(data, changes, {key: value for key, value in chosen.items() if key not in ignored})


def configurations(data: Dataset, changes: Changes, model: str | None) -> list[Configuration]:
    """List what `auto` tries, the default first. Unless a model is named, other models follow EGT."""
    wanted = [[model or "EGT", recipe] for recipe in _recipes(data, base_settings(data, changes).metric)]
    if model is None:
        wanted += [entry.split() for entry in find_task(data.task).other_models]
    found: dict[tuple[str, Settings], str] = {}
    for name, recipe in wanted:
        with suppress(InputError):  # the user's settings rule this recipe out
            found.setdefault((name, settings_for(data, changes, name, recipe)), recipe)
    return [Configuration(name, recipe, settings) for (name, settings), recipe in found.items()]
