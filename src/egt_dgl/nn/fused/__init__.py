"""These dense steps run as one C++ kernel on the CPU, and as plain PyTorch elsewhere."""

import ctypes
from typing import Any

from torch import Tensor

OptTensor = Tensor | None
Context = Any
"""What an autograd function keeps for its backward pass, under names of its own."""


def structure(*groups: tuple[type, str]) -> type[ctypes.Structure]:
    """Return a C structure of a kernel's arguments. Each group is a type and its names, in the header's order."""
    fields = [(name, kind) for kind, names in groups for name in names.split()]
    return type("Arguments", (ctypes.Structure,), {"_fields_": fields})
