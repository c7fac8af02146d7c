"""The compiled C++ kernels: choosing a build for this processor, and calling it."""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from egt_dgl.errors import match_name

_INSTRUCTION_SETS = ("portable", "avx2", "avx512")
_AUTOCAST_TAKES_DEVICE = torch.__version__ >= "2.4"


@cache
def _library(name: str) -> ctypes.CDLL | None:
    spec = find_spec(f"{__name__}._{name}")
    return ctypes.CDLL(spec.origin) if spec else None


@cache
def instruction_sets() -> tuple[str, ...]:
    """The builds that this machine can run, slowest first; none if nothing was compiled."""
    portable = _library("portable")
    if portable is None:
        return ()
    return tuple(name for name in _INSTRUCTION_SETS[: portable.instruction_level() + 1] if _library(name))


@cache
def instruction_set() -> str | None:
    """The build in use: the fastest, or the one that EGT_INSTRUCTIONS names."""
    available = instruction_sets()
    if not available:
        return None
    return match_name("EGT_INSTRUCTIONS", os.environ.get("EGT_INSTRUCTIONS") or available[-1], available)


def call(kernel: str, *arguments: Tensor | int | float | None) -> None:
    """Run a kernel on torch's threads. Tensors must be contiguous, and of the types that it declares."""
    getattr(_library(instruction_set()), kernel)(*map(_to_c, (*arguments, torch.get_num_threads())))


def _to_c(value: Tensor | int | float | None) -> object:
    # Tensors come last, as asking whether something is one is the slow test.
    if value is None:
        return None
    if isinstance(value, int):
        return ctypes.c_int64(value)
    return ctypes.c_double(value) if isinstance(value, float) else ctypes.c_void_p(value.data_ptr())


def differentiable_grads(
    formula: Callable[..., Tensor | Sequence[Tensor]], inputs: Sequence[Tensor | None], *upstream: Tensor
) -> list[Tensor | None]:
    """A kernel's gradients from its plain formula, for a backward pass that is itself differentiated."""
    # Aliases keep the gradients apart when one tensor is passed as several arguments.
    aliases = [x if x is None else x.view_as(x) for x in inputs]
    wanted = [x for x in aliases if x is not None and x.requires_grad]
    outputs = formula(*aliases)
    outputs = [outputs] if isinstance(outputs, Tensor) else outputs
    live, seeds = zip(*((y, g) for y, g in zip(outputs, upstream, strict=True) if y.requires_grad), strict=True)
    grads = iter(torch.autograd.grad(live, wanted, seeds, create_graph=True, allow_unused=True))
    return [next(grads) if x is not None and x.requires_grad else None for x in aliases]


def fits(*tensors: Tensor) -> bool:
    """Whether the dense kernels take these: float32 on the CPU, the first a matrix of a multiple of 16 columns."""
    first = tensors[0]
    return (
        not torch.compiler.is_compiling()
        and all(x.dtype == torch.float32 and x.is_cpu for x in tensors)
        and first.dim() == 2
        and first.numel() > 0
        and first.shape[1] % 16 == 0
        and not cpu_autocast()
        and instruction_set() is not None
    )


def cpu_autocast() -> bool:
    return torch.is_autocast_enabled("cpu") if _AUTOCAST_TAKES_DEVICE else torch.is_autocast_cpu_enabled()
