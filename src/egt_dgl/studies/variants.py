"""This module names the variants of a model that `egt compare` trains, and writes their tables of a study file."""

from collections.abc import Collection, Sequence
from pathlib import Path

from egt_dgl.errors import InputError, match_name
from egt_dgl.nn.models.architectures import MODELS, SCORE, SOFTMAX
from egt_dgl.settings import ACTIVATIONS
from egt_dgl.studies.spec import Toml
from egt_dgl.utils.user_code import names_code

VARIED_MODELS = [
    name for name, architecture in MODELS.items() if SCORE in architecture.takes and not architecture.fixed
]
"""These models can take another activation and another score."""

_LABELS = {name: name.replace("_", "-") for name in ACTIVATIONS}


def activation_baselines(model: str) -> dict[str, Toml]:
    """Return the model with a sigmoid and the model with softmax, as `model_variants` does."""
    return model_variants(model, ["sigmoid", "softmax"], [])


def model_variants(model: str, activations: Sequence[str], scores: Sequence[str]) -> dict[str, Toml]:
    """Return each variant's `[model.NAME]` table by its name. The table of a built-in model is empty.

    There is a variant for each activation, and one for each score under each of those activations. Without any
    activations, the scores go with the model's own.
    """
    if wrong := [score for score in scores if not names_code(score)]:
        raise InputError(f"--score: {wrong[0]!r} must have the form FILE.py:NAME")
    has_softmax = SOFTMAX in MODELS[model].takes
    own = "softmax" if has_softmax else "sigmoid"
    activations = [
        x if names_code(x) else match_name("activation", x.replace("-", "_"), [*ACTIVATIONS, "FILE.py:NAME"])
        for x in activations
    ]
    labels = dict(_LABELS)
    for function in dict.fromkeys(filter(names_code, [*activations, *scores])):
        labels[function] = _unused_label(function, labels.values())
    variants: dict[str, Toml] = {}
    for activation in activations or [own]:
        name, table = model, Toml(base=model)
        if activation != own:
            name = f"{model}-{labels[activation]}"
            table = {**table, "activation": activation, **({"replace_softmax": True} if has_softmax else {})}
        if activations:
            variants[name] = {} if name in MODELS else table
        variants |= {f"{name}-{labels[score]}": {**table, "score": score} for score in scores}
    return variants


def _unused_label(function: str, taken: Collection[str]) -> str:
    """Return the function's name, preceded by its file's and followed by a number as far as that is needed."""
    file, _, name = function.rpartition(":")
    choices = [name, *(f"{Path(file).stem}-{name}{suffix}" for suffix in ("", f"-{len(taken) - len(_LABELS)}"))]
    return next(choice for choice in choices if choice.casefold() not in map(str.casefold, taken))
