"""How the kernels meet PyTorch: as registered operators, and by standing aside for transforms.

PyTorch has no public way to ask most of the questions here, so look here first when a new release breaks something.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from egt_dgl import native

_Kernel = Callable[..., object]
_Function = TypeVar("_Function", bound=_Kernel)

_LIBRARY = torch.library.Library("egt_dgl", "DEF")
_ORDINARY = (Tensor, torch.nn.Parameter)
_IS_TORCH_2_3, _IS_BEFORE_2_6 = torch.__version__ < "2.4", torch.__version__ < "2.6"
_register_fake = torch.library.impl_abstract if _IS_TORCH_2_3 else torch.library.register_fake

below_autograd = torch._C._AutoDispatchBelowAutograd
"""Inside this context an operator runs its kernel, and not the autograd rule that it was given."""


def register(schema: str, kernel: _Kernel, fake: _Kernel, *, reads_back: bool = False) -> Any:
    """Define the operator `torch.ops.egt_dgl.<name>`.

    `kernel` gets plain tensors on any device. `fake` gives empty results of the right shapes, for tracers.
    An operator that `reads_back` from the device is kept out of compiled CUDA graphs.
    """
    tags = [torch.Tag.pt2_compliant_tag]
    if reads_back and hasattr(torch.Tag, "cudagraph_unsafe"):
        tags.append(torch.Tag.cudagraph_unsafe)
    name = _LIBRARY.define(schema, tags=tags)
    operator = getattr(torch.ops.egt_dgl, name).default
    required = {index: x.name for index, x in enumerate(operator._schema.arguments) if str(x.type) == "Tensor"}

    def checked(*arguments: object) -> object:
        for index, argument in required.items():  # the dispatcher lets None pass for any tensor
            if arguments[index] is None:
                raise TypeError(f"egt_dgl::{name}: {argument} must be a tensor, not None")
        return kernel(*arguments)

    _LIBRARY.impl(name, checked, "CompositeExplicitAutograd")
    _register_fake(f"egt_dgl::{name}", fake, lib=_LIBRARY)
    return operator


def register_autograd(name: str, rule: _Kernel) -> None:
    """Give an operator its autograd rule, which takes the operator's arguments and calls it `below_autograd`."""
    _LIBRARY.impl(name, rule, "Autograd")


def needs_gradients(tensors: Sequence[Tensor | None]) -> bool:
    """Return whether autograd records what is done with these tensors."""
    if torch.is_grad_enabled():
        for x in tensors:
            if x is not None and x.requires_grad:
                return True
    return False


def constant_when_compiled(function: _Function) -> _Function:
    """Do what `torch.compiler.assume_constant_result` does, without the seconds of importing the compiler."""
    if not _IS_BEFORE_2_6:  # torch 2.3 would replace the function, in its module, by its result
        function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def uncompiled(function: _Function) -> _Function:
    """Do what `torch.compiler.disable` does, without importing the compiler."""
    return torch.compiler.disable(function) if torch.compiler.is_dynamo_compiling() else function


def is_compiled_by_old_torch() -> bool:
    """Return whether `torch.compile` runs in a release before 2.6, which cannot read a named tuple's properties."""
    return _IS_BEFORE_2_6 and torch.compiler.is_dynamo_compiling()


def is_traced() -> bool:
    """Return whether `torch.compile`, `torch.export` or `torch.jit.trace` is recording this call."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def is_transformed() -> bool:
    """Return whether a `torch.func` transform or forward-mode differentiation is active."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


@constant_when_compiled
def is_exporting_to_onnx() -> bool:
    """Return whether the caller runs inside an export to ONNX."""
    onnx = sys.modules.get("torch.onnx")  # not imported here, as that is slow
    return onnx is not None and onnx.is_in_onnx_export()


def is_eager() -> bool:
    """Return whether the caller runs outside any tracer and any transform of `torch.func`."""
    return not is_traced() and not is_transformed()


def is_watched() -> bool:
    """Return whether a dispatch mode sees every operator, as under `make_fx` or with fake tensors."""
    return torch._C._len_torch_dispatch_stack() > 0


def may_skip_dispatcher(*tensors: Tensor | None) -> bool:
    """Return whether an operator in eager mode would hand these tensors to its kernel as they are, unobserved."""
    return are_ordinary(*tensors) and not torch.autograd._profiler_enabled()


def are_ordinary(*tensors: Tensor | None) -> bool:
    """Return whether these tensors are plain data, and no dispatch mode expects to see what is done with them."""
    for x in tensors:
        if x is not None and (type(x) not in _ORDINARY or x.is_meta or x.is_neg() or x._is_zerotensor()):
            return False
    return not is_watched()


def with_memory(x: Tensor) -> Tensor:
    """Write out a tensor that is only marked as zero or negated, which the dispatcher does not do in a `Tensor?[]`."""
    return torch.zeros(x.shape, dtype=x.dtype, device=x.device) if x._is_zerotensor() else x.resolve_neg()


def is_capturing(x: Tensor) -> bool:
    """Return whether work on `x` is being recorded into a CUDA graph."""
    return x.is_cuda and torch.cuda.is_current_stream_capturing()


def may_keep(*tensors: Tensor | None) -> bool:
    """Return whether these fresh results are ordinary data that a cache may hand to later calls."""
    return is_eager() and all(x is None or (type(x) is Tensor and not is_capturing(x)) for x in tensors)


def autocast_enabled(x: Tensor) -> bool:
    """Return whether autocast is on for the device of `x`. Each type of device has a switch of its own, or none."""
    if _IS_TORCH_2_3:
        return torch.is_autocast_cpu_enabled() if x.is_cpu else x.is_cuda and torch.is_autocast_enabled()
    return _has_autocast(x.device.type) and torch.is_autocast_enabled(x.device.type)


@constant_when_compiled
def _has_autocast(device_type: str) -> bool:
    return torch.amp.is_autocast_available(device_type)


def fits_dense_kernels(first: Tensor, *others: Tensor | None) -> bool:
    """Return whether these are float32 on the CPU, and the first is a matrix of a multiple of 16 columns.

    A tracer gets the plain formula, which a compiler fuses by itself.
    """
    return (
        is_eager()
        and all(x is None or (x.dtype == torch.float32 and x.is_cpu) for x in (first, *others))
        and first.dim() == 2
        and first.numel() > 0
        and first.shape[1] % 16 == 0
        and not autocast_enabled(first)
        and native.instruction_set() is not None
    )


def backward_needs_formula(upstream: Tensor) -> bool:
    """Return whether this backward pass is itself differentiated or batched, which the backward kernels cannot be."""
    # `is_grads_batched` and `vectorize` use an older kind of batched tensor, which has no storage.
    return torch.is_grad_enabled() or is_transformed() or not torch._C._has_storage(upstream)


def formula_grads(
    formula: Callable[..., Sequence[Tensor | None]], inputs: Sequence[Tensor | None], upstream: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """Return the gradients of `inputs` through a plain formula, given one upstream gradient for each output."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep the gradients apart when one tensor is passed as several arguments.
        aliases = [x if x is None else x.view_as(x) for x in inputs]
        pairs = zip(formula(*aliases), upstream, strict=True)
        live = [(y, grad.to(y.dtype)) for y, grad in pairs if y is not None and grad is not None and y.requires_grad]
    wanted = [x for x in aliases if x is not None and x.requires_grad]
    if not live:
        return [None] * len(inputs)
    outputs, seeds = zip(*live, strict=True)
    grads = iter(torch.autograd.grad(outputs, wanted, seeds, create_graph=differentiable, allow_unused=True))
    return [next(grads) if x is not None and x.requires_grad else None for x in aliases]
