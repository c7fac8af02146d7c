"""Telling whether a caller's tensor has changed, without making a GPU wait in every layer."""

import sys
from types import FrameType

import torch
from torch import Tensor

from egt_dgl.attention.graph.indexing import is_same

_MODULE_CALL = torch.nn.Module._call_impl.__code__
_CHANGED = (
    "egt_dgl: a graph's tensor was changed during a model's forward pass, in a way that PyTorch does not track, such "
    "as through `.data`. Change it with an ordinary in-place operation, or pass a new tensor."
)


class KeptCopy:
    """A copy of a caller's tensor, from which something was built that must not go stale.

    The contents decide, as a tensor's version shows no write through `.data`, NumPy, or the replay of a CUDA graph.
    Reading the outcome makes the host wait for a GPU, so that happens once in each call of the outermost module.
    For the rest of that call the version decides, and the device compares the contents alone and fails if they differ.
    """

    def __init__(self, copy: Tensor, original: Tensor) -> None:
        """Keep `copy`, which has just been made of `original`."""
        self.copy, self._compared = copy, _occasion(original)

    def matches(self, x: Tensor) -> bool:
        """Return whether `x` holds what the copy holds."""
        copy = self.copy
        if x.shape != copy.shape or x.device != copy.device:
            return False
        occasion = _occasion(x)
        if occasion is not None and occasion == self._compared:
            torch._assert_async((x == copy).all(), _CHANGED)
            return True
        is_unchanged = is_same(x, copy)
        self._compared = occasion if is_unchanged else None
        return is_unchanged


def _occasion(x: Tensor) -> tuple[object, ...] | None:
    """Return a value that is the same while `x` is, within one call of a model. It is None where waiting is free."""
    if x.is_cpu or x.is_inference():  # the latter has no version
        return None
    call = _outermost_module_call()
    return None if call is None else (call, x._version, x.data_ptr(), x.stride(), x.dtype)


def _outermost_module_call() -> object | None:
    """Return an object that stands for the running call of the outermost `torch.nn.Module`, if there is one."""
    frame: FrameType | None = sys._getframe()
    outermost = None
    while frame is not None:
        if frame.f_code is _MODULE_CALL:
            outermost = frame
        frame = frame.f_back
    # A frame's address is used again, and holding the frame would hold its tensors, so the frame holds a token.
    return None if outermost is None else outermost.f_locals.setdefault("egt_dgl call", object())
