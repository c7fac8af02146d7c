"""Launching a Triton kernel with little Python. Triton's own way takes longer than a small graph's kernel."""

from collections.abc import Callable, Mapping
from functools import cache
from operator import itemgetter
from typing import Any

import torch
import triton
from torch import Tensor
from torch.torch_version import TorchVersion

Options = Mapping[str, bool]
OPTIONS: Options = {"enable_fp_fusion": True}
"""How kernels are compiled. Triton's default for fusing a product with a sum changes between its releases."""

# Earlier releases launch a binary with only some of its arguments.
_TAKES_ALL_ARGUMENTS = TorchVersion(triton.__version__) >= "3.3"


class _Binaries:
    """One kernel's compiled binaries, by all that Triton tells them apart by."""

    def __init__(self, kernel: triton.JITFunction) -> None:
        self.kernel, self.compiled = kernel, dict[tuple[object, ...], Any]()
        constants = [parameter.name for parameter in kernel.params if parameter.is_constexpr]
        self.values, self.constants = itemgetter(*kernel.arg_names), itemgetter(*constants, "num_warps")

    def launch(self, grid: tuple[int, int], arguments: Mapping[str, Any], options: Options, device: int) -> None:
        values, layout = self.values(arguments), arguments.get("layout")
        kinds = map(_kind, values) if layout is None else map(type, values)
        key = device, layout, self.constants(arguments), *kinds
        if (binary := self.compiled.get(key)) is None:
            binary = self.compiled[key] = compile_kernel(self.kernel, arguments, options)
        binary[(*grid, 1)](*values)


def _kind(x: object) -> object:
    """Return all that Triton may compile into a binary of an argument that is not a constant."""
    if isinstance(x, Tensor):
        return x.dtype, x.data_ptr() & 15 == 0
    return (x == 1, x & 15 == 0, x >> 31) if type(x) is int else type(x)


_binaries: dict[Callable[..., None], _Binaries] = {}


def _named(kernel: triton.JITFunction, arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in (*kernel.arg_names, "num_warps")}


def compile_kernel(kernel: triton.JITFunction, arguments: Mapping[str, Any], options: Options = OPTIONS) -> Any:
    """Return the binary that Triton would launch for these arguments."""
    return kernel.run(grid=(1,), warmup=True, **_named(kernel, arguments), **options)


def launch(
    kernel: triton.JITFunction, grid: tuple[int, int], arguments: Mapping[str, Any], options: Options = OPTIONS
) -> None:
    """Launch a kernel on the device of its first argument.

    Args:
        kernel: A kernel that has at least one constant.
        grid: The number of programs along two axes.
        arguments: A value for each of its arguments and for `num_warps`. Further entries are ignored, but for
            "layout": a value that spares looking at each argument. With the constants and with which arguments are
            None, it must decide the tensors' types, and which addresses and integers 16 divides.
        options: How to compile it, which must be the same at each of a kernel's launches.
    """
    first = arguments[kernel.arg_names[0]]
    device = first.get_device()
    kind: type = type(kernel)
    if _TAKES_ALL_ARGUMENTS and device >= 0 and device == torch.cuda.current_device() and _is_compiled(kind):
        if (binaries := _binaries.get(kernel.fn)) is None:
            binaries = _binaries[kernel.fn] = _Binaries(kernel)
        binaries.launch(grid, arguments, options, device)
    else:
        with torch.cuda.device_of(first):
            kernel[grid](**_named(kernel, arguments), **options)


@cache
def _is_compiled(kind: type) -> bool:
    """Return whether kernels of this class are compiled, and not interpreted."""
    return issubclass(kind, triton.JITFunction)
