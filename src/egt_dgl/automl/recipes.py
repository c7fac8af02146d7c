"""The settings that `train` starts from, and the candidates that it tries with `auto`. Each task has its recipes."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.splits import split_defaults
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
    return next(iter(_recipes(data, None)))


class Candidate(NamedTuple):
    model: str
    recipe: str
    settings: Settings


def base_settings(data: Dataset, changes: Changes, recipe: Changes | None = None) -> Settings:
    """The user's `changes` come before the `recipe`."""
    if changes.get("leak_weights"):
        raise InputError("leak_weights tests a model on what it was trained on; it is a control for studies alone")
    task = find_task(data.task)
    chosen = {**task.base_settings, **(recipe or {}), **task.fitted_settings(data, changes)}
    chosen |= split_defaults(data, changes)
    if changes.get("pre_norm") or changes.keys() & {"ffn_ratio", "eps"}:  # these ask for the block with an FFN
        chosen["linear_skip"] = False
    return Settings().updated({**chosen, **changes})


def settings_for(data: Dataset, changes: Changes, model: str = "EGT", recipe: str | None = None) -> Settings:
    """A recipe's settings that the model would ignore are left out."""
    asked, recipe = base_settings(data, changes), recipe or default_recipe(data)
    chosen = {"keep_zeros": True, **find_task(data.task).further_inputs(data), **_recipes(data, asked.metric)[recipe]}
    if is_mean(asked.updated(MODELS[model].fixed)):
        chosen.pop("degree_power", None)
    ignored = MODELS[model].ignored_settings(chosen, pools=find_task(data.task).head.pools)
    return base_settings(data, changes, {key: value for key, value in chosen.items() if key not in ignored})


def candidates(data: Dataset, changes: Changes, model: str | None) -> list[Candidate]:
    """What `auto` tries, the default first. Unless a model is named, other models follow EGT."""
    wanted = [[model or "EGT", recipe] for recipe in _recipes(data, base_settings(data, changes).metric)]
    if model is None:
        wanted += [entry.split() for entry in find_task(data.task).other_models]
    found: dict[tuple[str, Settings], str] = {}
    for name, recipe in wanted:
        with suppress(InputError):  # the user's settings rule this recipe out
            found.setdefault((name, settings_for(data, changes, name, recipe)), recipe)
    return [Candidate(name, recipe, settings) for (name, settings), recipe in found.items()]
