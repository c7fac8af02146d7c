"""The settings that `train` starts from, and the recipes that it tries with `auto`. `make defaults` scores them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import InputError
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.settings import Settings

Changes = dict[str, Any]

# Tuning starts from these too, and its journals are named after them. So they never change; the plain defaults may.
_BASE: dict[str, Changes] = {
    "node": {"epochs": 500, "patience": 50, "learning_rate": 0.003, "feature_dropout": 0.2},
    "link": {
        "epochs": 200,
        "patience": 30,
        "learning_rate": 0.003,
        "feature_dropout": 0.2,
        "validation": 0.05,
        "test": 0.1,
    },
    "graph": {
        "epochs": 200,
        "patience": 40,
        "layers": 4,
        "virtual_node": True,
        "batch_norm": True,
        "batch_size": 64,
    },
}
_PLAIN: Changes = {"keep_zeros": True}

# Attention and a linear skip without the FFN, with the sum divided by the root of the degree.
_LIGHT: Changes = {"linear_skip": True, "degree_power": 0.5}
_DEEP: Changes = {
    "layers": 8,
    "feature_dropout": 0.1,
    "optimiser": "adamw",
    "weight_decay": 0.01,
    "learning_rate": 0.005,
    "warmup_epochs": 10,
    "clip_norm": 1,
    "epochs": 1000,
    "patience": 100,
}
_FOR_NODES: dict[str, Changes] = {
    "plain": {},
    "light": {
        **_LIGHT,
        "attention_dropout": 0.3,
        "dropout": 0.3,
        "feature_dropout": 0.3,
        "weight_decay": 5e-4,
        "learning_rate": 0.01,
    },
    "dense": {
        **_LIGHT,
        "layers": 3,
        "batch_norm": True,
        "attention_dropout": 0.3,
        "dropout": 0.3,
        "feature_dropout": 0,
        "optimiser": "adamw",
        "weight_decay": 0.1,
        "learning_rate": 0.01,
    },
    "deep": _DEEP,
    "deep-light": {**_DEEP, "linear_skip": True, "batch_norm": True},
}
_FOR_GRAPHS: dict[str, Changes] = {
    "plain": {},
    "walks": {
        "random_walks": 16,
        "linear_skip": True,
        "virtual_node": False,
        "optimiser": "adamw",
        "weight_decay": 0.05,
        "learning_rate": 0.003,
        "warmup_epochs": 3,
        "schedule": "cosine",
        "clip_norm": 1,
        "epochs": 60,
    },
    "sum": {"readout": "sum", "virtual_node": False},
}
_FOR_LINKS: dict[str, Changes] = {"plain": {}, "wide": {"width": 128}, "deep": {"layers": 3}}
# Close to matrix factorisation. Deeper models learn the items' popularity, and then stall.
_SHALLOW: Changes = {**_LIGHT, "layers": 1, "batch_norm": True, "table_embedding": False, "patience": 50}
_FOR_TWO_SIDES: dict[str, Changes] = {
    "plain": {**_SHALLOW, "optimiser": "adamw", "weight_decay": 1},
    "decay": {**_SHALLOW, "feature_dropout": 0, "weight_decay": 1e-3, "learning_rate": 0.01},
    "deep": {},
}
_RIVALS = {
    "node": [
        ("GCN", "light"),
        ("GraphSAGE", "plain"),
        ("GAT", "plain"),
        ("EGT-softmax", "plain"),
        ("GraphSAGE", "deep-light"),
    ],
    "graph": [("GIN", "plain"), ("GCN", "plain"), ("GraphSAGE", "plain"), ("EGT-softmax", "plain"), ("GIN", "walks")],
    "link": [("GCN", "plain"), ("GraphSAGE", "plain"), ("EGT-softmax", "plain")],
}
_LARGEST_FOR_WALKS = 500  # nodes in a graph; the time for random walks grows with their square


def _recipes(data: Dataset, metric: str | None) -> dict[str, Changes]:
    recipes = {"node": _FOR_NODES, "graph": _FOR_GRAPHS, "link": _FOR_LINKS}[data.task]
    if data.num_sources is not None:
        recipes = _FOR_TWO_SIDES
    if data.task == "graph" and data.sizes.max() > _LARGEST_FOR_WALKS:
        recipes = {**recipes, "walks": {**recipes["walks"], "random_walks": 0}}
    if metric == "balanced-accuracy":  # which the weighted loss stands for
        return {name: {**recipe, "class_weights": True} for name, recipe in recipes.items()}
    if metric == "macro-f1":
        return {**recipes, "weighted": {"class_weights": True}}
    return recipes


class Candidate(NamedTuple):
    model: str
    recipe: str
    settings: Settings


def base_settings(data: Dataset, changes: Mapping[str, Any], recipe: Mapping[str, Any] | None = None) -> Settings:
    """The user's `changes` come before the `recipe`."""
    if changes.get("leak_weights"):
        raise InputError("leak_weights tests a model on what it was trained on; it is a control for studies alone")
    chosen = {**_BASE[data.task], **({"id_embedding": True} if data.num_sources else {}), **(recipe or {})}
    if data.objective == "classes" and data.labelled.any():
        chosen["stratified"] = bool(np.bincount(data.labels[data.labelled]).min() >= 5)
    if isinstance(changes.get("fanouts"), list | tuple) and changes["fanouts"] and data.task == "node":
        chosen |= {"layers": len(changes["fanouts"]), "batch_size": 1024, "epochs": 100, "patience": 20}
    if changes.get("pre_norm") or changes.keys() & {"ffn_ratio", "eps"}:  # these ask for the block with an FFN
        chosen["linear_skip"] = False
    return Settings().updated({**chosen, **changes})


def settings_for(data: Dataset, changes: Mapping[str, Any], model: str = "EGT", recipe: str = "plain") -> Settings:
    """A recipe's settings that the model would ignore are left out."""
    asked = base_settings(data, changes)
    chosen = {**_PLAIN, **_recipes(data, asked.metric)[recipe]}
    if MODELS[model].fixed.get("activation", asked.activation) == "softmax" or asked.aggregate == "normalised":
        chosen.pop("degree_power", None)  # those are means already
    if data.task == "link" and data.reading.get("directed") and not data.is_symmetric:
        chosen["directed_scores"] = True
    ignored = MODELS[model].ignored_settings(chosen, data.task)
    return base_settings(data, changes, {key: value for key, value in chosen.items() if key not in ignored})


def candidates(data: Dataset, changes: Mapping[str, Any], model: str | None) -> list[Candidate]:
    """What `auto` tries, the plain default first. Unless a model is named, those are EGT's recipes and its rivals."""
    wanted = [(model or "EGT", recipe) for recipe in _recipes(data, base_settings(data, changes).metric)]
    if model is None:
        wanted += _RIVALS[data.task]
    found: dict[tuple[str, Settings], str] = {}
    for name, recipe in wanted:
        with suppress(InputError):  # the user's settings rule this recipe out
            found.setdefault((name, settings_for(data, changes, name, recipe)), recipe)
    return [Candidate(name, recipe, settings) for (name, settings), recipe in found.items()]
