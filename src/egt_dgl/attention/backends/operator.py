"""Makes a kernel into two registered operators, `egt_dgl::NAME` and `egt_dgl::NAME_backward`, joined by autograd.

The kernel's package describes one use of it as a `Call`, and has the modules `cpu` and `triton`, each with

    forward(call, outputs)                  fills `outputs`
    backward(call, saved, upstream, grads)  fills the tensors in `grads`

By then every tensor's last dimension is contiguous, and an absent tensor is None. The trip through an operator costs
more than a small batch's kernel, so ordinary tensors in eager mode go straight to the kernels.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol, get_type_hints

import torch
from torch import Tensor

from egt_dgl.attention.backends import checked
from egt_dgl.attention.backends.accuracy import Checkable
from egt_dgl.attention.backends.choice import choose_backend, is_interpreted
from egt_dgl.native import dispatch

Tensors = Sequence[Tensor | None]
Returned = Tensor | tuple[Tensor, ...]

_SCHEMA_TYPES = {Tensor: "Tensor", Tensor | None: "Tensor?", bool: "bool", int: "int", float: "float", str: "str"}
_ALWAYS_WANTED = 3  # the first inputs have a row for each node; the others get a gradient only on request


class Call(Protocol):
    """A named tuple of the operator's arguments: the inputs that have gradients, other tensors, then constants.

    Its outputs are the caller's results, followed by what the backward pass needs. That is never a result, so a
    result may be changed in place.
    """

    def __iter__(self) -> Iterator[Any]: ...

    @property
    def backend(self) -> str:
        """One of "cpu", "triton", or "auto" for Triton behind its first-use check."""

    def check(self) -> None:
        """Raise unless the arguments fit each other. Anyone can call an operator, so none is taken on trust."""

    def empty_outputs(self, device: torch.device | None = None) -> Tensors: ...

    def formula(self) -> Callable[..., Tensors]:
        """The outputs as a function of the inputs, in plain PyTorch."""

    def case(self, upstream: Tensors | None, grads: Tensors | None) -> Checkable:
        """What must pass before Triton may run this call forward, or with these arguments backward."""


def backend_for(asked: str, x: Tensor) -> str:
    """One of "cpu", "triton" and "torch". Transforms and ONNX know the plain formula only; DGL has no such kernel."""
    if asked == "dgl" or dispatch.is_transformed() or dispatch.is_exporting_to_onnx():
        return "torch"
    return choose_backend(asked, x.device, x.dtype)


class Operator:
    """Of a call's fields the first `inputs` have gradients. Of its outputs `results` come first, then `saved`."""

    def __init__(self, name: str, kind: Callable[..., Call], *, inputs: int, results: int, saved: int) -> None:
        self.name, self.kind, self.inputs, self.results, self.saved = name, kind, inputs, results, saved
        fields = [f"{_SCHEMA_TYPES[hint]} {field}" for field, hint in get_type_hints(kind).items()]
        self.tensors = sum(field.startswith("Tensor") for field in fields)
        self.forward = dispatch.register(
            f"{name}({', '.join(fields)}) -> {_tuple_of(results + saved)}",
            self._forward_operator,
            fake=lambda *arguments: _returned(kind(*arguments).empty_outputs()),
        )
        self.backward = dispatch.register(
            f"{name}_backward(Tensor?[] saved, Tensor?[] upstream, bool[] wanted, {', '.join(fields)}) "
            f"-> {_tuple_of(inputs)}",
            self._backward_operator,
            fake=lambda _, __, wanted, *arguments: _returned(_empty_grads(arguments, wanted)),
        )
        self._function = _autograd_function(self)
        dispatch.register_autograd(name, self._function)

    def __call__(self, call: Call) -> Any:
        return (self.forward if dispatch.is_traced() else self._function.apply)(*call)

    def _forward_operator(self, *arguments: Any) -> Returned:
        call = self._readable_call(arguments)
        call.check()
        outputs = call.empty_outputs()
        self._forward_on(self._backend(call, arguments[0], None, None), call, outputs)
        return _returned(outputs)

    def _backward_operator(
        self, saved: Tensors, upstream: Tensors, wanted: Sequence[bool], *arguments: Any
    ) -> Returned:
        call = self._readable_call(arguments)
        call.check()
        outputs, device = call.empty_outputs(torch.device("meta")), arguments[0].device
        given = [None if y is None else x for x, y in zip([*upstream, *saved], outputs, strict=True)]
        for index, (x, y) in enumerate(zip(given, outputs, strict=True)):
            if y is None or (x is None and 0 < index < self.results):  # a later result may have gone unused
                continue
            if x is None or (x.shape, x.dtype, x.device) != (y.shape, y.dtype, device):
                raise ValueError(f"egt_dgl::{self.name}_backward takes saved outputs, and gradients like the results")
        wanted = [wanted[index] for index in range(self.inputs)]
        return _returned(self._grads(given[self.results :], given[: self.results], wanted, arguments))

    def _grads(self, saved: Tensors, upstream: Tensors, wanted: Sequence[bool], arguments: Sequence[Any]) -> Tensors:
        call, grads = self._readable_call(arguments), _empty_grads(arguments, wanted)
        saved, upstream = [*map(_readable, saved)], [*map(_readable, upstream)]
        self._backward_on(self._backend(call, arguments[0], upstream, grads), call, saved, upstream, grads)
        return grads

    def _readable_call(self, arguments: Sequence[Any]) -> Call:
        return self.kind(*map(_readable, arguments[: self.tensors]), *arguments[self.tensors :])

    def _backend(self, call: Call, x: Tensor, upstream: Tensors | None, grads: Tensors | None) -> str:
        """An exported model may be moved to another device, so a GPU tensor never goes to C, whatever was asked."""
        if x.is_cpu and (call.backend == "cpu" or not is_interpreted()):
            return "cpu"
        return "triton" if call.backend == "triton" or checked.passes(call.case(upstream, grads), x) else "torch"

    def _forward_on(self, backend: str, call: Call, outputs: Tensors) -> None:
        if backend == "torch":
            _fill(outputs, call.formula()(*tuple(call)[: self.inputs]))
        else:
            _load(self.name, backend).forward(call, outputs)

    def _backward_on(self, backend: str, call: Call, saved: Tensors, upstream: Tensors, grads: Tensors) -> None:
        if backend != "torch":
            return _load(self.name, backend).backward(call, saved, upstream, grads)
        formula, inputs = call.formula(), tuple(call)[: self.inputs]

        def product(varied: dict[int, Tensor]) -> Tensor:
            outputs = formula(*(varied.get(index, x) for index, x in enumerate(inputs)))
            pairs = zip(outputs, upstream, strict=False)
            return torch.stack([(y * grad).sum() for y, grad in pairs if y is not None and grad is not None]).sum()

        # Inside an operator autograd is switched off, but `torch.func` is not.
        found = torch.func.grad(product)({index: x for index, x in enumerate(inputs) if grads[index] is not None})
        return _fill(grads, [found.get(index) for index in range(self.inputs)])

    def trial(self, call: Call, upstream: Tensors | None, wanted: Sequence[bool]) -> tuple[list[Tensor], list[Tensor]]:
        """For a check: the results, and given `upstream` the gradients, on the call's backend and no other."""
        outputs, grads = call.empty_outputs(), () if upstream is None else _empty_grads(tuple(call), wanted)
        self._forward_on(call.backend, call, outputs)
        if upstream is not None:
            self._backward_on(call.backend, call, outputs[self.results :], upstream, grads)
        return [x for x in outputs[: self.results] if x is not None], [x for x in grads if x is not None]


def _autograd_function(operator: Operator) -> type[torch.autograd.Function]:
    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Returned:
            tensors = arguments[: operator.tensors]
            if dispatch.may_skip_dispatcher(*tensors) and all(x is not None for x in tensors[:_ALWAYS_WANTED]):
                outputs = operator._forward_operator(*arguments)
            else:
                with dispatch.below_autograd():
                    outputs = operator.forward(*arguments)
            saved = outputs[operator.results :] if operator.saved else ()
            ctx.save_for_backward(*saved, *tensors)
            ctx.constants, ctx.layouts = arguments[operator.tensors :], _layouts(tensors)
            ctx.mark_non_differentiable(*saved)
            ctx.set_materialize_grads(False)  # an unused result for each edge costs nothing going backward
            return outputs

        @staticmethod
        def backward(ctx: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
            tensors, (d_out, *others) = ctx.saved_tensors, given[: operator.results]
            saved, tensors = tensors[: operator.saved], tensors[operator.saved :]
            arguments, wanted = (*tensors, *ctx.constants), ctx.needs_input_grad[: operator.inputs]
            upstream = [torch.zeros_like(tensors[0]) if d_out is None else d_out, *others]
            grads: Tensors
            if any(x is not None and dispatch.backward_needs_formula(x) for x in upstream):
                formula, inputs = operator.kind(*arguments).formula(), tensors[: operator.inputs]
                grads = dispatch.formula_grads(formula, inputs, [*upstream, *[None] * operator.saved])
            elif dispatch.may_skip_dispatcher(*upstream, *tensors) and _layouts(tensors) == ctx.layouts:
                grads = operator._grads(_present(saved), _present(upstream), wanted, arguments)
            else:
                grads = operator.backward(saved, upstream, wanted, *arguments)
            grads = [grad if want else None for grad, want in zip(grads, wanted, strict=True)]
            return *grads, *[None] * (len(arguments) - len(grads))

    return Fused


def _layouts(tensors: Tensors) -> list[tuple[torch.Size, torch.dtype, torch.device]]:
    """What was checked going forward, and changes if a tensor's `.data` is replaced."""
    return [(x.shape, x.dtype, x.device) for x in tensors if x is not None]


def _present(tensors: Tensors) -> Tensors:
    """None again where `_returned` has put a placeholder."""
    return [x if x is not None and x.dim() > 1 else None for x in tensors]


@cache
def _load(name: str, backend: str) -> ModuleType:
    """Imported on first use, as Triton is optional and slow to import."""
    return import_module(f"egt_dgl.attention.{name}.{backend}")


def _empty_grads(inputs: Sequence[Tensor | None], wanted: Sequence[bool]) -> Tensors:
    return [
        x.new_empty(x.shape) if x is not None and (want or index < _ALWAYS_WANTED) else None
        for index, (x, want) in enumerate(zip(inputs, wanted, strict=False))
    ]


def _tuple_of(count: int) -> str:
    return f"({', '.join(['Tensor'] * count)})"


def _returned(tensors: Tensors) -> Returned:
    """An operator cannot return None, and returns a single tensor bare."""
    first, *others = tensors
    assert first is not None
    return (first, *(first.new_empty(0) if x is None else x for x in others)) if others else first


def _readable(x: Tensor | None) -> Tensor | None:
    return x if x is None or x.dim() == 0 or x.stride(-1) == 1 else x.contiguous()


def _fill(targets: Tensors, values: Tensors) -> None:
    for target, value in zip(targets, values, strict=True):
        if target is not None and value is not None:
            target.copy_(value)
