"""Launching a Triton kernel with little Python. Triton's own way takes longer than a small graph's kernel."""

from collections.abc import Callable, Mapping
from functools import cache
from operator import itemgetter
from typing import Any

import torch
import triton
from torch import Tensor
from torch.torch_version import TorchVersion

OPTIONS = {"enable_fp_fusion": True}
"""How every kernel is compiled. Triton's default for fusing a product with a sum changes between its releases."""

# Earlier releases launch a binary with only some of its arguments.
_TAKES_ALL_ARGUMENTS = TorchVersion(triton.__version__) >= "3.3"


class _Binaries:
    """One kernel's compiled binaries, by all that Triton tells them apart by."""

    def __init__(self, kernel: triton.JITFunction) -> None:
        self.kernel, self.compiled = kernel, dict[tuple[object, ...], Any]()
        constants = [parameter.name for parameter in kernel.params if parameter.is_constexpr]
        if kernel.arg_names[len(kernel.arg_names) - len(constants) :] != constants:
            raise TypeError(f"the constants of {kernel.fn.__name__} must be its last arguments")
        self.constants = itemgetter(*constants, "num_warps")
        self.variables = itemgetter(*kernel.arg_names[: -len(constants)])

    def launch(self, grid: tuple[int, int], arguments: Mapping[str, Any], device: int) -> None:
        constants = self.constants(arguments)
        values, kinds = [], [device, constants]
        for x in self.variables(arguments):
            if x is None:
                kinds.append(None)
            elif type(x) is int:
                kinds.append(1 if x == 1 else (x & 15 == 0, x >> 31))
            elif isinstance(x, Tensor):
                kinds.append(x.dtype)
                x = x.data_ptr()
                if x & 15:
                    kinds.append("unaligned")
            else:
                kinds.append(type(x))
            values.append(x)
        key = tuple(kinds)
        if (binary := self.compiled.get(key)) is None:
            binary = self.compiled[key] = compile_kernel(self.kernel, arguments)
        binary[(*grid, 1)](*values, *constants[:-1])


_binaries: dict[Callable[..., None], _Binaries] = {}


def _named(kernel: triton.JITFunction, arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in (*kernel.arg_names, "num_warps")}


def compile_kernel(kernel: triton.JITFunction, arguments: Mapping[str, Any]) -> Any:
    """Return the binary that Triton would launch for these arguments."""
    return kernel.run(grid=(1,), warmup=True, **_named(kernel, arguments), **OPTIONS)


def launch(kernel: triton.JITFunction, grid: tuple[int, int], arguments: Mapping[str, Any]) -> None:
    """Launch a kernel on the device of its first argument.

    Args:
        kernel: A kernel whose constants, of which it has at least one, are its last arguments.
        grid: The number of programs along two axes.
        arguments: A value for each of its arguments and for `num_warps`. Further entries are ignored.
    """
    first = arguments[kernel.arg_names[0]]
    device = first.get_device()
    if _TAKES_ALL_ARGUMENTS and device >= 0 and device == torch.cuda.current_device() and _is_compiled(type(kernel)):
        if (binaries := _binaries.get(kernel.fn)) is None:
            binaries = _binaries[kernel.fn] = _Binaries(kernel)
        binaries.launch(grid, arguments, device)
    else:
        with torch.cuda.device_of(first):
            kernel[grid](**_named(kernel, arguments), **OPTIONS)


@cache
def _is_compiled(kind: type) -> bool:
    """Return whether kernels of this class are compiled, and not interpreted."""
    return issubclass(kind, triton.JITFunction)
