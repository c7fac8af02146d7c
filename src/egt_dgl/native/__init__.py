"""The compiled C++ kernels: choosing a build for this processor, and calling it.

A kernel takes one structure of named fields, which is declared twice: in its header in `csrc/`, and as a
`ctypes.Structure` (or a `struct` format) beside the Python function that calls it. Only ordinary tensors, with memory
behind them, reach those functions: `dispatch.py` sees to that.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from egt_dgl.errors import match_name

_INSTRUCTION_SETS = ("portable", "avx2", "avx512")
_BEYOND_ANY_OFFSET = 2**44  # bytes into one tensor's memory

# By the `Status` of csrc/entry.h.
_FAILURES: dict[int, tuple[type[Exception], str]] = {
    1: (ValueError, "an index is out of range"),
    2: (MemoryError, "out of memory"),
    3: (RuntimeError, "the kernel was compiled from other sources; reinstall egt_dgl"),
    4: (ValueError, "the kernel does not take these sizes or this mix of arguments"),
    5: (ValueError, "the kernel has no such score or activation"),
}


@cache
def _library(name: str) -> ctypes.CDLL | None:
    """Load a build, or return None if it is missing, broken, or left over from a release with other entry points."""
    spec = find_spec(f"{__name__}._{name}")
    if spec is None:
        return None
    try:
        library = ctypes.CDLL(spec.origin)
    except OSError:
        return None
    return library if hasattr(library, "egt_instruction_level") else None


@cache
def instruction_sets() -> tuple[str, ...]:
    """Return the builds that this machine can run, slowest first, or none if nothing was compiled."""
    portable = _library("portable")
    if portable is None:
        return ()
    return tuple(name for name in _INSTRUCTION_SETS[: portable.egt_instruction_level() + 1] if _library(name))


@cache
def instruction_set() -> str | None:
    """Return the build in use: the fastest, or the one that EGT_INSTRUCTIONS names."""
    available = instruction_sets()
    if not available:
        return None
    return match_name("EGT_INSTRUCTIONS", os.environ.get("EGT_INSTRUCTIONS") or available[-1], available)


def why_absent() -> str:
    """Return why `instruction_set()` is None, and what to do about it."""
    if sys.platform == "win32":
        return "is not built on Windows (it is under WSL)"
    if find_spec(f"{__name__}._portable") is None:
        return "was not compiled: install GCC or Clang, and then egt_dgl again"
    return "cannot be loaded: install egt_dgl again, to compile it for this machine"


@cache
def _entry_point(build: str | None, kernel: str) -> Callable[..., int]:
    if build is None:
        raise RuntimeError(f"egt_dgl's CPU kernel {why_absent()}")
    function = getattr(_library(build), f"egt_{kernel}")
    function.argtypes = [ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64]
    function.restype = ctypes.c_int
    return function


def fields(kind: type, *names: str) -> tuple[tuple[str, type], ...]:
    """Return a structure's fields of one type."""
    return tuple((name, kind) for name in names)


def call(kernel: str, arguments: ctypes.Structure | bytes) -> None:
    """Run a kernel on torch's threads. The caller keeps alive the tensors that `arguments` points into."""
    function, packed = _entry_point(instruction_set(), kernel), bytes(arguments)
    if status := function(packed, len(packed), torch.get_num_threads()):
        kind, cause = _FAILURES[status]
        raise kind(f"egt_dgl::{kernel}: {cause}")


def address(tensor: Tensor | None, *shape: int, dtype: torch.dtype = torch.float32) -> int | None:
    """Return the address of a contiguous CPU tensor, after checking that it is what the kernel takes it for."""
    if tensor is None:
        return None
    if tensor.shape != shape or tensor.dtype != dtype or not tensor.is_cpu or not tensor.is_contiguous():
        raise ValueError(
            f"the kernel takes a contiguous {dtype} CPU tensor of shape {list(shape)}, "
            f"not {tensor.dtype} of shape {list(tensor.shape)} with strides {tensor.stride()} on {tensor.device}"
        )
    return data_pointer(tensor)


def data_pointer(tensor: Tensor) -> int:
    """Return a tensor's address. Sharded training frees its memory and leaves its shape, which must not reach C."""
    pointer = tensor.data_ptr()
    if pointer < _BEYOND_ANY_OFFSET and pointer <= tensor.storage_offset() * tensor.element_size() and tensor.numel():
        raise ValueError(f"the memory of a tensor of shape {list(tensor.shape)} has been freed")
    return pointer
