"""The one way from a fused kernel to PyTorch: registered operators, autograd, and the choice of a backend.

A kernel describes one use of itself as a `Call`, which is a list of tensors and some constants. An `Operator` makes
that into `egt_dgl::NAME` and `egt_dgl::NAME_backward`. The trip through a registered operator costs more than a
small graph's kernel, so ordinary tensors in eager mode go straight to the kernels.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, Protocol, Self, TypeVar

import torch
from torch import Tensor

from egt_dgl.attention.backends import checked
from egt_dgl.attention.backends.accuracy import Checkable, Results
from egt_dgl.attention.backends.choice import choose_backend, is_interpreted
from egt_dgl.native import dispatch

Tensors = Sequence[Tensor | None]
Layout = tuple[tuple[int, ...], torch.dtype]
"""The shape and the type of a tensor that is yet to be made."""


class Kernels(Protocol):
    """One backend's code for a call, usually a module. Each tensor's last dimension is contiguous when it runs."""

    def forward(self, call: Any, outputs: Tensors) -> None:
        """Fill the tensors in `outputs`."""

    def backward(self, call: Any, saved: Tensors, upstream: Tensors, grads: Tensors) -> None:
        """Fill the tensors in `grads`, given the saved outputs and the gradients of the results."""


class EagerCall(Protocol):
    """One use of a kernel.

    Its outputs are the caller's results, followed by what the backward pass needs. No result is saved, so each may be
    changed in place.
    """

    @classmethod
    def of(cls, tensors: Tensors, constants: Sequence[Any]) -> Self:
        """Build the call that has these tensors and constants."""

    @property
    def tensors(self) -> Tensors:
        """The inputs, followed by tensors that have no gradient and never change, such as indices."""

    @property
    def constants(self) -> Sequence[Any]:
        """The numbers and strings of the operator's schema."""

    @property
    def num_inputs(self) -> int:
        """The number of tensors that can have gradients."""

    @property
    def num_results(self) -> int:
        """The number of outputs that go to the caller."""

    @property
    def backend(self) -> str:
        """One of "cpu", "triton", or "auto" for Triton behind its first-use check."""

    def check(self) -> None:
        """Raise unless the arguments fit each other. Anyone can call an operator, so none is taken on trust."""

    def output_layouts(self) -> Sequence[Layout | None]:
        """Return each output's shape and type, or None for one that this call lacks."""

    def kernels(self, backend: str) -> Kernels:
        """Return the code of the backend "cpu" or "triton"."""

    def formula(self) -> Callable[..., Tensors]:
        """Return the outputs as a function of the inputs, in plain PyTorch."""


class Call(EagerCall, Protocol):
    """One use of a kernel that ships with the package."""

    def case(self, upstream: Tensors | None, grads: Tensors | None) -> Checkable:
        """Return what must pass before Triton may run this call forward, or with these arguments backward."""


_C = TypeVar("_C", bound=EagerCall)


def backend_for(asked: str, x: Tensor) -> str:
    """Return "cpu", "triton" or "torch". Transforms and ONNX know the plain formula only, and DGL has no kernel."""
    if asked == "dgl" or dispatch.is_transformed() or dispatch.is_exporting_to_onnx():
        return "torch"
    return choose_backend(asked, x.device, x.dtype)


class EagerOperator(Generic[_C]):
    """A kernel as a differentiable function of its call, for ordinary tensors in eager mode.

    That is enough for a kernel that is made at run time, which an exported program could not name.

    Args:
        kind: The class of its calls.
        always_wanted: The inputs whose gradients the kernels always write. The others get one only on request.
        always_given: The results whose gradients the kernels always read, so that an unused one becomes zeros.
        strided_dims: The ranks at which the kernels take any strides but the last. Other tensors are made contiguous.
    """

    def __init__(
        self,
        kind: type[_C],
        *,
        always_wanted: Collection[int] = (),
        always_given: Collection[int] = (0,),
        strided_dims: Collection[int] = (),
    ) -> None:
        self.kind = kind
        self._always_wanted, self._always_given, self._strided_dims = always_wanted, always_given, strided_dims

    def __call__(self, call: _C) -> Tensors:
        """Return the results of a call whose arguments are known to fit, with None for those that it lacks."""
        inputs = call.tensors[: call.num_inputs]
        if dispatch.needs_gradients(inputs):
            return _Differentiable.apply(self, call, True, *inputs)
        return self._outputs(call)[: call.num_results]

    def _kernels(self, call: _C, x: Any, upstream: Tensors | None, grads: Tensors | None) -> Kernels:
        return call.kernels(call.backend)

    def _unusual_grads(self, call: _C, saved: Tensors, upstream: Tensors, wanted: Sequence[bool]) -> Tensors:
        """Return the gradients when a tensor has changed or is of a subclass, or when something watches operators."""
        call.check()
        if dispatch.are_ordinary(*upstream, *call.tensors):
            return self._grads(call, saved, upstream, wanted)
        return _formula_grads(call, saved, upstream)

    def _outputs(self, call: _C) -> Tensors:
        call, outputs = self._readable_call(call), _empty_outputs(call)
        self._kernels(call, outputs[0], None, None).forward(call, outputs)
        return outputs

    def _grads(self, call: _C, saved: Tensors, upstream: Tensors, wanted: Sequence[bool]) -> Tensors:
        call, grads = self._readable_call(call), self._empty_grads(call, wanted)
        saved, upstream = self._readable(saved), self._readable(upstream)
        self._kernels(call, call.tensors[0], upstream, grads).backward(call, saved, upstream, grads)
        return grads

    def _empty_grads(self, call: _C, wanted: Sequence[bool]) -> Tensors:
        always = self._always_wanted
        return [
            x.new_empty(x.shape) if x is not None and (wanted[index] or index in always) else None
            for index, x in enumerate(call.tensors[: call.num_inputs])
        ]

    def _readable(self, tensors: Tensors) -> Tensors:
        """Return the tensors in layouts that the kernels take: the same sequence, if they are all contiguous."""
        for x in tensors:
            if x is not None and not x.is_contiguous():
                return [x if x is None or self._takes_strides(x) else x.contiguous() for x in tensors]
        return tensors

    def _takes_strides(self, x: Tensor) -> bool:
        return x.dim() in self._strided_dims and x.shape[-1] > 1 and x.stride(-1) == 1

    def _readable_call(self, call: _C) -> _C:
        tensors = call.tensors
        readable = self._readable(tensors)
        return call if readable is tensors else self.kind.of(readable, call.constants)

    def _with_zeros(self, call: _C, given: Tensors, present: Sequence[bool]) -> Tensors:
        """Return the results' gradients, with zeros for an unused result whose gradient the kernels read."""
        upstream = [grad if is_present else None for grad, is_present in zip(given, present, strict=False)]
        for index in self._always_given:
            if present[index] and upstream[index] is None and (layout := call.output_layouts()[index]):
                upstream[index] = _first(call).new_zeros(layout[0], dtype=layout[1])
        return upstream


class Operator(EagerOperator[Call]):
    """A kernel as a differentiable function of its `Call`, which PyTorch's tracers can record.

    Args:
        name: The name of the registered operator. Exported programs hold it and the schema, so a new argument must
            come last and have a default.
        kind: The class of its calls.
        tensors: The schema of a call's tensors.
        constants: The schema of a call's constants.
        outputs: The number of outputs.
        **options: Those of `EagerOperator`.
    """

    def __init__(
        self,
        name: str,
        kind: type[Call],
        tensors: str,
        constants: str,
        *,
        outputs: int,
        **options: Collection[int],
    ) -> None:
        super().__init__(kind, **options)
        self.name, self._tensor_arguments = name, tensors.count(",") + 1
        returns = f"({', '.join(['Tensor'] * outputs)})"
        self.forward = dispatch.register(
            f"{name}({tensors}, {constants}) -> {returns}", self._forward_operator, fake=self._fake_forward
        )
        self.backward = dispatch.register(
            f"{name}_backward(Tensor?[] saved, Tensor?[] upstream, bool[] wanted, {tensors}, {constants}) -> Tensor[]",
            self._backward_operator,
            fake=self._fake_backward,
        )
        dispatch.register_autograd(name, self._differentiable_operator)

    def __call__(self, call: Call) -> Tensors:
        """Return the results of a call whose arguments are known to fit, with None for those that it lacks."""
        if dispatch.is_compiled_by_old_torch():
            return dispatch.uncompiled(self.__call__)(call)
        if dispatch.is_traced() or not dispatch.may_skip_dispatcher(*call.tensors):
            outputs = _as_sequence(self.forward(*self.arguments(call)))
            return _present(outputs, call.output_layouts())[: call.num_results]
        return super().__call__(call)

    def arguments(self, call: Call) -> tuple[object, ...]:
        """Return a call as the arguments of the registered operator."""
        return *call.tensors, *call.constants

    def trial(self, call: Call, upstream: Tensors | None, wanted: Sequence[bool]) -> Results:
        """Return the results, and given `upstream` the gradients, from the call's backend and no other."""
        kernels = _Formula if call.backend == "torch" else call.kernels(call.backend)
        outputs, grads = _empty_outputs(call), () if upstream is None else self._empty_grads(call, wanted)
        kernels.forward(call, outputs)
        if upstream is not None:
            kernels.backward(call, outputs[call.num_results :], upstream, grads)
        return _filled(outputs[: call.num_results]), _filled(grads)

    def _kernels(self, call: Call, x: Any, upstream: Tensors | None, grads: Tensors | None) -> Kernels:
        """Choose by the device of `x` first: an exported model may be moved, and a GPU tensor must never reach C."""
        backend = call.backend
        if x.is_cpu and (backend == "cpu" or not is_interpreted()):
            return call.kernels("cpu")
        return (
            call.kernels("triton") if backend == "triton" or checked.passes(call.case(upstream, grads), x) else _Formula
        )

    def _unusual_grads(self, call: Call, saved: Tensors, upstream: Tensors, wanted: Sequence[bool]) -> Tensors:
        return self.backward(saved, upstream, wanted, *self.arguments(call))

    def _call_of(self, arguments: Sequence[Any]) -> Call:
        return self.kind.of(arguments[: self._tensor_arguments], arguments[self._tensor_arguments :])

    def _returned(self, outputs: Tensors, call: Call) -> Any:
        """Return the outputs as the schema has them: in a tuple, or alone."""
        found = _without_none(outputs, call)
        return tuple(found) if len(found) > 1 else found[0]

    def _forward_operator(self, *arguments: Any) -> Any:
        call = self._readable_call(self._call_of(arguments))
        call.check()
        return self._returned(self._outputs(call), call)

    def _fake_forward(self, *arguments: Any) -> Any:
        call = self._call_of(arguments)
        return self._returned(_empty_outputs(call), call)

    def _differentiable_operator(self, *arguments: Any) -> Any:
        call = self._call_of(arguments)
        return self._returned(_Differentiable.apply(self, call, False, *call.tensors[: call.num_inputs]), call)

    def _backward_operator(
        self, saved: Tensors, upstream: Tensors, wanted: Sequence[bool], *arguments: Any
    ) -> list[Tensor]:
        call = self._readable_call(self._call_of(arguments))
        call.check()
        layouts, results, first = call.output_layouts(), call.num_results, _first(call)
        fits = (len(upstream), len(saved), len(wanted)) == (results, len(layouts) - results, call.num_inputs)
        given = (
            _present([x if x is None else dispatch.with_memory(x) for x in (*upstream, *saved)], layouts)
            if fits
            else []
        )
        for index, (x, layout) in enumerate(zip(given, layouts, strict=False)):
            is_unused = x is None and index < results and index not in self._always_given
            if layout is not None and not is_unused:
                fits &= x is not None and (x.shape, x.dtype) == layout and x.device == first.device
        if not fits:
            raise ValueError(f"egt_dgl::{self.name}_backward takes saved outputs, and gradients like the results")
        return _without_none(self._grads(call, given[results:], given[:results], wanted), call)

    def _fake_backward(self, _: Tensors, __: Tensors, wanted: Sequence[bool], *arguments: Any) -> list[Tensor]:
        call = self._call_of(arguments)
        return _without_none(self._empty_grads(call, wanted), call)


class _Differentiable(torch.autograd.Function):
    """The autograd rule of every operator. A direct call skips the dispatcher, and returns only the results."""

    @staticmethod
    def forward(ctx: Any, operator: Any, call: EagerCall, is_direct: bool, *inputs: Tensor | None) -> Tensors:
        if is_direct:
            outputs = present = operator._outputs(call)
        else:
            with dispatch.below_autograd():
                outputs = _as_sequence(operator.forward(*operator.arguments(call)))
            present = _present(outputs, call.output_layouts())
            ctx.mark_non_differentiable(*outputs[call.num_results :])
        results = call.num_results
        ctx.set_materialize_grads(False)  # an unused result for each edge then costs nothing going backward
        ctx.save_for_backward(*inputs, *present[results:])
        ctx.rest = operator, call.tensors[len(inputs) :], call.constants, [x is not None for x in present[:results]]
        ctx.layouts = _layouts(inputs) if is_direct else None
        return tuple(outputs[:results] if is_direct else outputs)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> Tensors:
        (operator, others, constants, present), wanted, kept = ctx.rest, ctx.needs_input_grad[3:], ctx.saved_tensors
        inputs, saved = kept[: len(wanted)], kept[len(wanted) :]
        call = operator.kind.of((*inputs, *others), constants)
        upstream = operator._with_zeros(call, given, present)
        if any(x is not None and dispatch.backward_needs_formula(x) for x in upstream):
            grads = _formula_grads(call, saved, upstream)
        elif _layouts(inputs) == ctx.layouts and dispatch.may_skip_dispatcher(*upstream, *inputs):
            grads = operator._grads(call, saved, upstream, wanted)
        else:
            grads = operator._unusual_grads(call, saved, upstream, wanted)
        return None, None, None, *[grad if want else None for grad, want in zip(grads, wanted, strict=True)]


class _Formula:
    """The plain formula in the place of a backend's kernels."""

    @staticmethod
    def forward(call: Call, outputs: Tensors) -> None:
        _fill(outputs, call.formula()(*call.tensors[: call.num_inputs]))

    @staticmethod
    def backward(call: Call, saved: Tensors, upstream: Tensors, grads: Tensors) -> None:
        formula, inputs = call.formula(), call.tensors[: call.num_inputs]

        def product(varied: dict[int, Tensor]) -> Tensor:
            outputs = formula(*(varied.get(index, x) for index, x in enumerate(inputs)))
            pairs = zip(outputs, upstream, strict=False)
            return torch.stack([(y * grad).sum() for y, grad in pairs if y is not None and grad is not None]).sum()

        # Inside an operator autograd is switched off, but `torch.func` is not.
        wanted = {index: x for index, x in enumerate(inputs) if x is not None and grads[index] is not None}
        found = torch.func.grad(product)(wanted)
        _fill(grads, [found.get(index) for index in range(len(inputs))])


def _formula_grads(call: EagerCall, saved: Tensors, upstream: Tensors) -> Tensors:
    return dispatch.formula_grads(call.formula(), call.tensors[: call.num_inputs], [*upstream, *[None] * len(saved)])


def _first(call: EagerCall) -> Tensor:
    first = call.tensors[0]
    assert first is not None
    return first


def _empty_outputs(call: EagerCall) -> Tensors:
    empty = _first(call).new_empty
    return [layout and empty(layout[0], dtype=layout[1]) for layout in call.output_layouts()]


def _layouts(tensors: Tensors) -> list[tuple[torch.Size, torch.dtype, torch.device]]:
    """Return what was checked going forward. It changes if a tensor's `.data` is replaced."""
    return [(x.shape, x.dtype, x.device) for x in tensors if x is not None]


def _as_sequence(returned: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [returned] if isinstance(returned, Tensor) else returned


def _without_none(tensors: Tensors, call: Call) -> list[Tensor]:
    """Put empty tensors in the place of absent ones, as an operator cannot return None."""
    return [_first(call).new_empty(0) if x is None else x for x in tensors]


def _present(tensors: Tensors, layouts: Sequence[Layout | None]) -> Tensors:
    """Undo `_without_none`."""
    return [None if layout is None else x for x, layout in zip(tensors, layouts, strict=True)]


def _filled(tensors: Tensors) -> list[Tensor]:
    return [x for x in tensors if x is not None and x.numel()]


def _fill(targets: Tensors, values: Tensors) -> None:
    for target, value in zip(targets, values, strict=True):
        if target is not None and value is not None:
            target.copy_(value)
