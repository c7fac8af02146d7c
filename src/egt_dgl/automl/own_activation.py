"""A user's own activation is recognised by what it computes, as its code is never stored."""

import numpy as np
import torch
from torch import nn

from egt_dgl.attention.activations import call_custom
from egt_dgl.attention.graph.convert import as_adjacency
from egt_dgl.automl.metadata import ModelMetadata
from egt_dgl.errors import InputError
from egt_dgl.nn.models.activation import new_activation, try_activation
from egt_dgl.settings import Settings
from egt_dgl.utils.user_code import is_label, with_code

_SCORES, _TARGETS = (-8, -2, -0.5, 0, 0.3, 0.6, 1, 3, 8), (0, 0, 0, 1, 1, 1, 1, 2, 2)


@torch.no_grad()
def sample_weights(settings: Settings) -> list[float]:
    """Return an activation's weights on a small fixed graph, whatever it has learned, or none for a built-in one."""
    if isinstance(settings.activation, str):
        return []
    graph = as_adjacency(torch.tensor([range(len(_TARGETS)), _TARGETS]), len(_TARGETS), len(_TARGETS))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        activation = new_activation(settings)
        assert not isinstance(activation, str)
        if isinstance(activation, nn.Module):
            for tensor in filter(torch.is_floating_point, activation.cpu().float().eval().state_dict().values()):
                tensor.fill_(0.5)
        weights = call_custom(activation, torch.tensor(_SCORES)[:, None].repeat(1, settings.heads), graph)
    return [float(f"{x:.4g}") for x in weights[:, 0].nan_to_num().tolist()]


def settings_with(activation: object, metadata: ModelMetadata, where: str) -> Settings:
    """Return a saved model's settings, with the `activation` that is named if it was trained with a user's own."""
    label = metadata.settings.get("activation", "sigmoid")
    name = str(label).rpartition("@")[0] or label
    if not is_label(label):
        if activation not in (None, label):
            raise InputError(f"{where}: the model was trained with {label}, and takes no other activation")
        return Settings().updated(metadata.settings, where)
    if activation is None:
        raise InputError(
            f"{where}: the model was trained with the activation {name}, and a saved model runs no code unasked; "
            "name it with --activation FILE.py:NAME (activation=)"
        )
    settings = Settings().updated({**metadata.settings, **with_code({"activation": activation})}, where)
    try_activation(settings)
    found, trained = sample_weights(settings), metadata.activation_weights
    if len(found) != len(trained) or not np.allclose(found, trained, rtol=2e-3, atol=1e-6):
        raise InputError(f"{where}: that activation computes other weights than {name} did in training")
    return settings
