"""Dense steps that run as one C++ kernel on the CPU, and as plain PyTorch elsewhere."""

import ctypes
from typing import Any

from torch import Tensor

OptTensor = Tensor | None
Context = Any
"""What an autograd function keeps for its backward pass, under names of its own."""


def structure(*groups: tuple[type, str]) -> type[ctypes.Structure]:
    """A kernel's arguments, in the order of its header. Each group is a C type and the names that have it."""
    fields = [(name, kind) for kind, names in groups for name in names.split()]
    return type("Arguments", (ctypes.Structure,), {"_fields_": fields})
