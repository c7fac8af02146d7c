"""`Fusing` is the base of the classes that compile a layer's own message function, whatever that function is.

`convert` gives such a layer a subclass of its class, which is made on demand. At each call the subclass offers the
message function to the compiler, and runs the original's code if the compiler refuses it.
"""

import copyreg
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, ClassVar, SupportsIndex, TypeVar

import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torch.utils.weak import WeakIdKeyDictionary

from egt_dgl.attention.codegen import NotFusable
from egt_dgl.errors import PerformanceWarning, warn
from egt_dgl.nn.stock import has_hooks

Result = TypeVar("Result")

GPU_FACTOR = 16
"""An estimate of how many more numbers a GPU moves during the fixed cost of a call."""

_COLUMNS_TO_INDEX = 2  # indexing an edge of a new graph costs about as much as gathering so many numbers
_outcomes = WeakIdKeyDictionary()  # for each layer and kind of call: why it cannot be fused, or None if it was
_announced: set[tuple[type, str]] = set()


class Fusing(nn.Module):
    """The first base class of a class that `fusing_class` makes. Its second base class is the layer's own class."""

    egt_unfused: ClassVar[type[nn.Module]]
    egt_least_fused_work: ClassVar[float] = 600_000  # a little above where a step on a new graph broke even

    @classmethod
    def egt_why_never_fuse(cls, layer: Any) -> str | None:
        """Return why `convert` should leave the layer as it is, or None if it should not."""
        return None

    @classmethod
    def egt_why_not_fuse(cls, layer: Any) -> str | None:
        """Return why the layer must run its own code in its present state, or None if it need not."""
        if any(has_hooks(module) for module in layer.modules() if module is not layer):
            return "one of its submodules has hooks"  # which would be shown tensors without data
        return None

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Name the class by its two parents, as pickle could not import it."""
        reduced: Any = super().__reduce_ex__(max(int(protocol), 2))
        make, arguments, *rest = reduced
        if make is not copyreg.__newobj__:  # type: ignore[attr-defined]
            return make, arguments, *rest
        return new_layer, (*type(self).__bases__, *arguments[1:]), *rest

    def __prepare_scriptable__(self) -> nn.Module:
        """Give TorchScript the original layer, with the same parameters."""
        twin = as_class(self, self.egt_unfused)
        return twin.__prepare_scriptable__() if hasattr(twin, "__prepare_scriptable__") else twin


@cache
def fusing_class(fusing: type[Fusing], original: type[nn.Module]) -> type[Fusing]:
    """Return the subclass of both, which has the original's name."""
    names = {"egt_unfused": original, "__module__": fusing.__module__, "__doc__": original.__doc__}
    metaclass: Any = type(original)
    return metaclass(original.__name__, (fusing, original), names)


def new_layer(fusing: Any, original: Any, *arguments: object) -> Fusing:
    """Return an empty layer for pickle to fill. Saved models refer to this function by its name."""
    kind = fusing_class(fusing, original)
    return kind.__new__(kind, *arguments)


def as_class(layer: nn.Module, kind: type[nn.Module]) -> Any:
    """Return an object of another class that shares all of the layer's state."""
    twin = object.__new__(kind)
    twin.__dict__ = layer.__dict__
    return twin


def is_worth_fusing(least_work: float, edges: int, nodes: int, width: int, on_cpu: bool) -> bool:
    """Return whether the per-edge numbers that a kernel saves would pay for its call."""
    return (edges - nodes) * max(0, width - _COLUMNS_TO_INDEX) >= least_work * (1 if on_cpu else GPU_FACTOR)


def refusals(layer: nn.Module) -> list[str] | None:
    """Return the compiler's reasons for refusing the layer's functions, or None if it has not been offered any."""
    outcomes = _outcomes.get(layer)
    return sorted({reason for reason in outcomes.values() if reason}) if outcomes else None


def fused_or_original(
    layer: Fusing, call: Hashable, fused: Callable[[bool], Result], original: Callable[[], Result]
) -> Result:
    """Return the result of `fused` if it can be had, and else that of `original`.

    A refusal is remembered, so only the first such call runs the layer's function twice. What the abandoned run did
    to the layer's buffers and to the random generators is undone.

    Args:
        layer: The layer whose function both run.
        call: What tells this kind of call from the layer's others.
        fused: Raises `NotFusable` to refuse. It is told whether this is the first call of its kind.
        original: The library's own code.
    """
    outcomes, call = _outcomes.setdefault(layer, {}), (call, layer.training, torch.is_grad_enabled())
    reason = outcomes.get(call)
    if call not in outcomes and _has_saved_tensors_hooks():
        # Checkpointing repeats the call and expects it to save the same tensors, so an attempt must save none.
        undo = _snapshot(layer)
        with torch.no_grad():
            _, reason = _attempt(fused, is_first=True)
        undo()
    if reason is None:
        undo = _snapshot(layer) if call not in outcomes else lambda: None
        result, reason = _attempt(fused, call not in outcomes)
        if reason is None:
            outcomes[call] = None
            return result
        undo()
    result = original()  # first, so that bad input is not held against the layer
    if reason and not outcomes.get(call):
        outcomes[call] = reason
        _announce(layer, reason)
    return result


def _attempt(fused: Callable[[bool], Any], is_first: bool) -> tuple[Any, str | None]:
    """Return the result and None, or else no result and the reason, which is empty if it lies in this call alone."""
    try:
        return fused(is_first), None
    except NotFusable as error:
        return None, "" if error.is_transient else str(error)
    except (ValueError, TypeError, IndexError):  # bad input, for which the library's code raises its own error
        return None, ""


def _has_saved_tensors_hooks() -> bool:
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("hooks are installed"):
            return False
    except RuntimeError:
        return True


def _snapshot(layer: nn.Module) -> Callable[[], None]:
    """Return a function that puts the layer's buffers and the random generators back into their present state."""
    buffers = [(x, x.detach().clone()) for x in layer.buffers() if x.layout == torch.strided and not is_lazy(x)]
    on_cpu, uses_gpu = (
        torch.get_rng_state(),
        torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing(),
    )
    on_gpus = torch.cuda.get_rng_state_all() if uses_gpu else []

    def undo() -> None:
        torch.set_rng_state(on_cpu)
        torch.cuda.set_rng_state_all(on_gpus)
        for buffer, before in buffers:
            buffer.data.copy_(before)

    return undo


def _announce(layer: Fusing, reason: str) -> None:
    if (type(layer), reason) not in _announced:
        _announced.add((type(layer), reason))
        warn(f"{type(layer).__name__} runs its original code, as {reason}.", PerformanceWarning)
