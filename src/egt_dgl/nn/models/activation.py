"""From the setting `activation` to what a layer takes."""

import inspect
from copy import deepcopy

import torch
from torch import nn

from egt_dgl.attention.activations import Activation, call_custom, is_normalised
from egt_dgl.attention.graph.convert import as_adjacency
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings

HEADS = ("heads", "num_heads")
"""The names under which a user's class or function can ask for the number of heads."""


def new_activation(settings: Settings) -> Activation:
    """Make the activation of one layer, which shares no parameters: a module is copied, and a class is called."""
    if isinstance(settings.activation, str):
        return settings.activation
    found = settings.activation.load()
    if isinstance(found, type):
        return found(**{name: settings.heads for name in HEADS if name in inspect.signature(found).parameters})
    return deepcopy(found) if isinstance(found, nn.Module) else found


def is_mean(settings: Settings) -> bool:
    """Return whether EGT's weights add up to one at most under these settings, whatever a node's degree."""
    with torch.random.fork_rng(devices=[]):
        return settings.aggregate == "normalised" or is_normalised(new_activation(settings))


def try_activation(settings: Settings) -> None:
    """Refuse a user's activation that fails on a small graph, before any training."""
    edges = torch.tensor([[0, 1, 2, 3, 1, 3, 0], [0, 0, 0, 0, 1, 1, 2]])
    scores = torch.linspace(-2, 2, 7 * settings.heads).view(7, -1)
    try:
        with torch.random.fork_rng(devices=[]):
            if isinstance(activation := new_activation(settings), nn.Module):
                activation = activation.cpu().float()
            if not isinstance(activation, str):
                call_custom(activation, scores, as_adjacency(edges, 4, 4))
    except InputError:
        raise
    except Exception as error:
        name = getattr(settings.activation, "name", settings.activation)
        raise InputError(f"{name} fails as an activation: {type(error).__name__}: {error}") from error
