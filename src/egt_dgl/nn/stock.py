"""Decide whether a fast path may skip a call of a submodule, or read its weights."""

import sys
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from egt_dgl.native.dispatch import constant_when_compiled


@cache
def is_stock(function: object, kind: type) -> bool:
    """Return whether the function was written in the package that `kind` comes from, and is not wrapped."""
    home = getattr(function, "__module__", None) or ""
    return home.partition(".")[0] == kind.__module__.partition(".")[0] and not hasattr(function, "__wrapped__")


def is_plain(module: object, *kinds: type[nn.Module]) -> bool:
    """Return whether calling the module would run the stock `forward` of one of `kinds`, and nothing else.

    Parametrisations and quantisation change a module's class. Pruning, lazy sizes and the older spectral norm are
    hooks, and a hook that is registered for all modules counts too.
    """
    if not isinstance(module, nn.Module) or type(module) not in kinds or "forward" in module.__dict__:
        return False
    return not has_hooks(module) and _has_stock_forward(type(module))


def has_hooks(module: nn.Module) -> bool:
    """Return whether a call of the module runs a hook, be it the module's own or one for all modules."""
    own = module._forward_pre_hooks or module._forward_hooks or module._backward_pre_hooks or module._backward_hooks
    return bool(own) or _are_global_hooks()


def plain_weight(linear: nn.Module, *, bias: bool = True) -> Tensor | None:
    """Return the weight of torch's or PyG's `Linear` if using it is as good as calling the layer, and else None.

    Args:
        linear: Any module.
        bias: Whether the caller adds the layer's bias. If not, a layer that has one gives None.
    """
    if not (_is_linear(type(linear)) and is_plain(linear, type(linear))):
        return None
    weight: Any = linear.weight
    return weight if type(weight) in (nn.Parameter, Tensor) and (bias or linear.bias is None) else None


def stored_weight(module: nn.Module) -> Tensor | None:
    """Return the module's parameter `weight`, if it has one, to learn the module's device and type from.

    The attribute of that name would not do: it is a method of a quantised layer, and reading it runs a parametrisation.
    """
    return module._parameters.get("weight")


@constant_when_compiled
def _is_linear(kind: type) -> bool:
    return kind is nn.Linear or kind is getattr(sys.modules.get("torch_geometric.nn"), "Linear", None)


@constant_when_compiled
def _has_stock_forward(kind: Any) -> bool:
    return is_stock(kind.forward, kind)


@constant_when_compiled
def _are_global_hooks() -> bool:
    shared = torch.nn.modules.module
    forward_hooks = shared._global_forward_pre_hooks or shared._global_forward_hooks
    return bool(forward_hooks or shared._global_backward_pre_hooks or shared._global_backward_hooks)
