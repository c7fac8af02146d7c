"""What turns scores into weights: a name that the kernels know, or the caller's own function or module."""

import inspect
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, MethodDescriptorType

import torch
from torch import Tensor
from torch.nn import functional as F

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.native import dispatch

Activation = str | Callable[..., Tensor]
"""A name, or `f(scores)` or `f(scores, graph)` from scores `[edges, heads]` to weights of the same shape.

A score of -inf masks its edge: the weight is zero under every activation.
"""

ELEMENTWISE: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "tanh": lambda scores: scores.tanh().masked_fill(scores == -torch.inf, 0),
    "relu": torch.relu,
    "squared_relu": lambda scores: scores.relu().square(),
    "softplus": lambda scores: F.softplus(scores, threshold=40),  # PyTorch's own 20 is too low for float64
}
SOFTMAXES = ("softmax", "softmax_plus_one")  # the second has one more score in each row, of zero
ACTIVATIONS = (*ELEMENTWISE, *SOFTMAXES)
"""The names of the activations that have fused kernels."""


def check_activation(activation: Activation) -> None:
    """Raise unless `activation` is a known name, a function or a module."""
    if isinstance(activation, type):
        raise TypeError(f"activation is the class {activation.__name__}; pass an instance, {activation.__name__}()")
    if not callable(activation) and activation not in ACTIVATIONS:
        raise ValueError(
            f"unknown activation {activation!r}; choose from: {', '.join(ACTIVATIONS)}; or pass a function or a module"
        )


def activation_name(activation: Activation) -> str:
    """Return the name under which messages and tables show an activation."""
    if isinstance(activation, str):
        return activation
    return getattr(activation, "__name__", type(activation).__name__)


def takes_graph(activation: Activation) -> bool:
    """Return whether it is a function or module with a parameter called `graph`."""
    if isinstance(activation, torch.nn.Module):
        return takes_graph(activation.forward)
    if isinstance(activation, partial):
        return takes_graph(activation.func)
    # None of PyTorch's own does, and `torch.compile` cannot read their signatures.
    if isinstance(activation, str | BuiltinFunctionType | MethodDescriptorType):
        return False
    if getattr(activation, "__module__", None) == F.__name__:
        return False
    try:
        return "graph" in inspect.signature(activation).parameters
    except ValueError:  # compiled code has no signature
        return False


def is_normalised(activation: Activation) -> bool:
    """Return whether a node's weights add up to one at most, whatever its degree.

    A function or module is taken to be so if it asks for the graph, unless its attribute `normalised` says otherwise.
    """
    if isinstance(activation, str):
        return activation in SOFTMAXES
    return bool(getattr(activation, "normalised", takes_graph(activation)))


def custom_weights(
    activation: Callable[..., Tensor], scores: Tensor, graph: Adjacency, dtype: torch.dtype, *, may_be_masked: bool
) -> Tensor:
    """Return the weights of a function or module for features of this type, which its parameters have too."""
    if scores.dtype != dtype and not dispatch.autocast_enabled(scores):
        scores = scores.to(dtype)
    return (call_with_masks if may_be_masked else call_custom)(activation, scores, graph)


def call_with_masks(activation: Callable[..., Tensor], scores: Tensor, graph: Adjacency) -> Tensor:
    """Do as `call_custom` does, but give a score of -inf the weight zero, whatever the function would make of it.

    A function of each score alone never sees one. A function that takes the graph sees the lowest number whose square
    is finite, which it should leave out of a node's other weights, as a softmax does.
    """
    is_masked = scores == -torch.inf
    stand_in = -(torch.finfo(scores.dtype).max ** 0.5) / 2 if takes_graph(activation) else 0
    return call_custom(activation, scores.masked_fill(is_masked, stand_in), graph).masked_fill(is_masked, 0)


def call_custom(activation: Callable[..., Tensor], scores: Tensor, graph: Adjacency) -> Tensor:
    """Return the weights that a function or module gives, after checking them."""
    weights = activation(scores, graph=graph) if takes_graph(activation) else activation(scores)
    if not isinstance(weights, Tensor) or not weights.is_floating_point():
        found = weights.dtype if isinstance(weights, Tensor) else type(weights).__name__
        raise TypeError(f"activation {activation_name(activation)} must return a floating-point tensor, not {found}")
    fitting = scores.dtype, torch.promote_types(scores.dtype, torch.float32)
    if weights.dtype not in fitting and not dispatch.autocast_enabled(scores):
        raise TypeError(
            f"activation {activation_name(activation)} must return {scores.dtype}, as the scores are, "
            f"not {weights.dtype}"
        )
    if not torch.jit.is_tracing() and weights.shape != scores.shape:
        raise ValueError(
            f"activation {activation_name(activation)} must return weights of the scores' shape, "
            f"[edges, heads] = {list(scores.shape)}, not {list(weights.shape)}"
        )
    return weights
