"""What the replacements derive from a graph, such as its degrees, is kept here for the next layer and call."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.native import dispatch
from egt_dgl.nn.parts import degree_scale

_Derived = TypeVar("_Derived")
_derived: "weakref.WeakKeyDictionary[Adjacency, dict[Hashable, Any]]" = weakref.WeakKeyDictionary()


def can_keep(graph: Adjacency) -> bool:
    """Return whether the graph is ordinary data, and nothing is recording what is done with it."""
    return dispatch.may_keep(graph.src) and not dispatch.is_watched() and not graph.src.is_meta


def derived(graph: Adjacency, key: Hashable, build: Callable[[], _Derived]) -> _Derived:
    """Return what `build` makes of the graph, and keep it while the graph lives.

    The result must neither refer to the graph nor need gradients.
    """
    if not can_keep(graph):
        return build()
    known = _derived.setdefault(graph, {})
    if key not in known:
        with torch.inference_mode(False):  # so that a later backward pass may save the tensors
            known[key] = build()
    return known[key]


def degree_column(graph: Adjacency, power: float, like: Tensor, *, of_sources: bool = False) -> Tensor:
    """Return 1 / degree ** power for each destination or source, of the type and dimensions of `like`."""

    def build() -> Tensor:
        degrees = graph.out_degrees if of_sources else graph.in_degrees
        return degree_scale(degrees, power, like.dtype).view(-1, *[1] * (like.dim() - 1))

    return derived(graph, ("degrees", power, like.dtype, like.dim(), of_sources), build)
