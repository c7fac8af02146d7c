"""Turn the setting `score` into what a layer takes, and try it before any training."""

import inspect
from copy import deepcopy

import torch
from torch import Tensor, nn

from egt_dgl.errors import InputError
from egt_dgl.nn.conv.scored import Score
from egt_dgl.nn.models.activation import HEADS
from egt_dgl.settings import Settings


def new_score(settings: Settings) -> Score | None:
    """Return the score for one layer, which shares no parameters with another layer's.

    A module is copied. A class is called, with `heads` or `num_heads` and the head's `width` if it has such parameters.
    """
    found = None if settings.score is None else settings.score.load()
    if isinstance(found, type):
        sizes = {**dict.fromkeys(HEADS, settings.heads), "width": settings.width // settings.heads}
        return found(**{name: size for name, size in sizes.items() if name in inspect.signature(found).parameters})
    return deepcopy(found) if isinstance(found, nn.Module) else found


def try_score(settings: Settings, edge_features: bool) -> None:
    """Raise an `InputError` if a user's score fails on a few edges, which have features or not."""
    if settings.score is None:
        return
    q, k, e = torch.linspace(-1, 1, 21 * settings.width).view(3, 7, settings.heads, -1)
    try:
        with torch.random.fork_rng(devices=[]):
            score = new_score(settings)
            assert score is not None
            score = score.cpu().float() if isinstance(score, nn.Module) else score
            found = score(q, k, e if edge_features else None)
        if not isinstance(found, Tensor) or found.shape not in (q.shape, q.shape[:2], (*q.shape[:2], 1)):
            given = list(found.shape) if isinstance(found, Tensor) else type(found).__name__
            raise ValueError(
                f"for q of shape {list(q.shape)}, it must give a number for each head or column, not {given}"
            )
    except InputError:
        raise
    except Exception as error:
        call = "score(q, k, e)" if edge_features else "score(q, k, None), without edge features"
        raise InputError(f"{settings.score.name} fails as {call}: {type(error).__name__}: {error}") from error
