"""Decide what `convert` does with each module of a model."""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from torch import nn
from torch.nn.utils import parametrize

from egt_dgl.interop.fusing import Fusing, fusing_class
from egt_dgl.interop.replacement import AttentionReplacement, Replacement

_LIBRARIES = {"torch_geometric": "egt_dgl.pyg", "dgl": "egt_dgl.dgl"}
_LAYERS_OF_LIBRARIES = ("torch_geometric.nn.conv", "dgl.nn.pytorch.conv")
_BASES = ("torch.nn.modules.module", "torch_geometric.nn.conv.message_passing", "egt_dgl.")
_PASS_MESSAGES = {"update_all", "multi_update_all", "apply_edges", "send_and_recv"}  # methods of a DGL graph
_BUILT_IN_MESSAGE = re.compile("copy_[ue]|[uve]_(add|sub|mul|div|dot)_[uve]")


class Step(NamedTuple):
    """A graph layer, with either the class that it is to have or the reason for leaving it."""

    name: str
    layer: nn.Module
    new_class: type[nn.Module] | None
    why_left: str | None = None

    @property
    def takes_activation(self) -> bool:
        """Whether the layer, once swapped, can have another activation than softmax."""
        return self.new_class is not None and issubclass(self.new_class, AttentionReplacement)


def plan(model: nn.Module) -> Iterator[Step]:
    """Yield a step for each graph layer in the model."""
    for name, layer in model.named_modules():
        outcome = _new_class(layer)
        if outcome is not None:
            yield Step(name, layer, None, outcome) if isinstance(outcome, str) else Step(name, layer, outcome)


def swap(steps: list[Step]) -> None:
    """Give each layer its new class."""
    for step in steps:
        if step.new_class is not None:
            step.layer.__class__ = step.new_class


def replacement_for(layer: nn.Module) -> type[Replacement] | None:
    """Return our class for the layer's class or for a parent of it, if there is one."""
    homes = {kind.__module__.partition(".")[0] for kind in type(layer).__mro__}
    # Our layers for a library are imported only once the model shows that it is there.
    known = [kind for home in homes & _LIBRARIES.keys() for kind in import_module(_LIBRARIES[home]).REPLACEMENTS]
    return next((kind for kind in known if isinstance(layer, kind.egt_original)), None)


def has_softmax(layer: nn.Module) -> bool:
    """Return whether the module's own code appears to take a softmax, other than `log_softmax`."""
    kind: Any = type(layer)
    names = {name for method in _methods(kind) for name in _names_in(method.__code__)} - {"log_softmax"}
    is_attention = isinstance(layer, nn.MultiheadAttention) or "scaled_dot_product_attention" in names
    return is_attention or any(name.endswith("softmax") for name in names)


def _new_class(layer: nn.Module) -> type[nn.Module] | str | None:
    """Return the class that the module is to have, or why it is left, or None if it is no graph layer."""
    kind, replacement = type(layer), replacement_for(layer)
    if isinstance(layer, Fusing):
        return kind
    if isinstance(layer, Replacement):  # a subclass of ours that overrides a step can still have that step compiled
        fusing = _fusing(layer) if kind is not replacement and Replacement.egt_why_slow(layer) else None
        return fusing if isinstance(fusing, type) else kind
    if any(parent.__module__.startswith("egt_dgl.") for parent in kind.__mro__):
        return None
    if replacement is None:
        return _fusing(layer) or ("there is no replacement for it" if _is_last_conv(layer) else None)
    if kind is not replacement.egt_original:
        return _fusing(layer) or f"it is a subclass; derive it from {public_name(replacement)} instead"
    why_left = "its forward is overridden" if "forward" in layer.__dict__ else replacement.egt_why_leave(layer)
    return _fusing(layer) or why_left if why_left else replacement


def public_name(replacement: type) -> str:
    """Return the name under which users import one of our layers."""
    return f"{replacement.__module__.rpartition('.')[0]}.{replacement.__name__}"


def _fusing(layer: nn.Module) -> type[nn.Module] | str | None:
    """Return the class that compiles the module's message function, or why there is none, or None if it has none."""
    kind: Any = type(layer)
    if any(parent.__module__ == "torch_geometric.nn.conv.message_passing" for parent in kind.__mro__):
        fusing = import_module("egt_dgl.pyg.messages").FusedMessages
    elif "dgl" in sys.modules and (methods := _methods_that_pass_messages(kind)):
        if not any(map(_passes_own_function, methods)):
            return "it gives update_all and apply_edges no message function of its own"
        fusing = import_module("egt_dgl.dgl.messages").FusedMessages
    else:
        return None
    if parametrize.is_parametrized(layer):  # removing a parametrisation needs the class that it has made
        return "it is parametrised"
    return fusing.egt_why_never_fuse(layer) or fusing_class(fusing, kind)


def _is_last_conv(layer: nn.Module) -> bool:
    """Return whether it derives from a convolution of either library, and holds no other graph layer."""
    parents = [parent for parent in type(layer).__mro__ if parent.__module__.startswith(_LAYERS_OF_LIBRARIES)]
    is_conv = any(parent.__name__.endswith("Conv") for parent in parents)
    return is_conv and not any(_new_class(inner) for inner in layer.modules() if inner is not layer)


@cache
def _methods(kind: type) -> tuple[FunctionType, ...]:
    """Return the methods that may run in a call, but for ours and those of the libraries' base classes."""
    parents = [parent for parent in kind.__mro__ if not parent.__module__.startswith(_BASES)]
    held = [x for parent in parents for name, x in vars(parent).items() if name != "__init__"]
    unwrapped = [inspect.unwrap(x) for x in held if isinstance(x, FunctionType | staticmethod)]
    return tuple(x for x in unwrapped if isinstance(x, FunctionType))


def _names_in(code: CodeType) -> set[str]:
    inner = [_names_in(x) for x in code.co_consts if isinstance(x, CodeType)]
    return set(code.co_names).union(*inner)


@cache
def _methods_that_pass_messages(kind: type) -> list[FunctionType]:
    """Return the user's own methods that call `update_all` or one of its kin."""
    own = [method for method in _methods(kind) if not (method.__module__ or "").startswith("dgl.")]
    return [method for method in own if _names_in(method.__code__) & _PASS_MESSAGES]


@cache
def _passes_own_function(method: FunctionType) -> bool:
    """Return whether the method may give DGL a message function that is not written as a call of a built-in one."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(method)))
    except (OSError, SyntaxError):  # there is no source for what was typed at a prompt
        return True
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and getattr(call.func, "attr", None) in ("update_all", "apply_edges"):
            given = [*call.args, *(keyword.value for keyword in call.keywords)]
            makers = [ast.unparse(x.func).rpartition(".")[2] for x in given if isinstance(x, ast.Call)]
            if not any(_BUILT_IN_MESSAGE.fullmatch(maker) for maker in makers):
                return True
    return False
