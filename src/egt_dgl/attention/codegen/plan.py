"""Decide, once for each program and target, whether kernels or blocks run it."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from egt_dgl.attention.backends.operator import EagerOperator, Layout, Tensors
from egt_dgl.attention.codegen import blocks
from egt_dgl.attention.codegen.check import check
from egt_dgl.attention.codegen.hoisting import Hoisted, hoist
from egt_dgl.attention.codegen.kernel import Kernel, Target
from egt_dgl.attention.codegen.lowering import Wanted
from egt_dgl.attention.codegen.program import NotFusable, Program
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.errors import PerformanceWarning, warn
from egt_dgl.native import dispatch

_Built = TypeVar("_Built")


class Plan:
    """A plan runs one program: as checked kernels if `target` can compile it, and otherwise on blocks of edges.

    Attributes:
        kernel: the forward kernel, if there is one.
        obstacle: why there is none, if one was asked for.
    """

    def __init__(self, program: Program, target: Target | None) -> None:
        self.hoisted, self.target, self.obstacle = Hoisted((), program, ()), target, ""
        self.kernel: Kernel | None = None
        self._backward_kernels: dict[Wanted, Kernel | None] = {}
        if target is not None:
            try:
                hoisted = _without_modes(hoist, program)
                self.kernel, self.hoisted = _without_modes(self._checked, hoisted.rest, None), hoisted
            except NotFusable as error:
                self.obstacle = str(error)
        self.program = self.hoisted.rest
        self.outputs = [*self.program.results, *(self.kernel.saved.values() if self.kernel else ())]

    def __call__(self, graph: Adjacency, tensors: dict[int, Tensor], autocast: torch.dtype | None) -> Any:
        """Compute the results, given the tensor of each slot that no step writes."""
        inputs, draws = self.hoisted.inputs(graph, tensors), self.program.draws
        seeds = torch.randint(2**62, (draws,), device=inputs[0].device) if draws else None
        return _operator(_Call(inputs, self, graph, seeds, autocast))

    def forward(self, call: "_Call", outputs: Any) -> None:
        """Fill the results, and what the backward pass reads."""
        if self.kernel is None:
            blocks.forward(self.program, call.graph, call.tensors, call.seeds, outputs)
        else:
            self.kernel.forward(call.graph, call.tensors, call.seeds, outputs)

    def backward(self, call: "_Call", saved: Any, upstream: Tensors, grads: Tensors) -> None:
        """Fill the gradients that are not None."""
        wanted = Wanted(tuple([x is not None for x in upstream]), tuple([x is not None for x in grads]))
        if kernel := self._backward_kernel(wanted, call.tensors[0]):
            kernel.backward(call.graph, call.tensors, call.seeds, saved, upstream, grads)
        else:
            with call.as_forward():
                blocks.backward(self.program, call.graph, call.tensors, call.seeds, upstream, grads)

    def _backward_kernel(self, wanted: Wanted, like: Tensor) -> Kernel | None:
        """Return the kernel for these gradients, which is built when they are first asked for."""
        if self.kernel is not None and wanted not in self._backward_kernels and not dispatch.is_capturing(like):
            try:
                self._backward_kernels[wanted] = _without_modes(self._checked, self.program, wanted)
            except NotFusable as error:
                self._backward_kernels[wanted] = None
                warn(f"A function's gradients are computed on blocks of edges, as {error}.", PerformanceWarning)
        return self._backward_kernels.get(wanted)

    def _checked(self, program: Program, wanted: Wanted | None) -> Kernel:
        assert self.target is not None
        kernel = Kernel(program, self.target, wanted)
        if os.environ.get("EGT_CHECK_KERNELS") != "0":
            check(self.kernel or kernel, None if wanted is None else kernel, wanted, self.target.device)
        return kernel


def _without_modes(build: Callable[..., _Built], *arguments: Any) -> _Built:
    """Build in another thread, which has no autocast, default device, disabled gradients or hooks of the caller's."""
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(build, *arguments).result()
        except (NotFusable, MemoryError, torch.cuda.OutOfMemoryError):
            raise
        except Exception as error:  # of many kinds, from PyTorch's decompositions or from Triton
            raise NotFusable(f"compiling it failed ({type(error).__name__}: {error})") from error


class _Call(NamedTuple):
    """One use of a plan, in the form that the operator takes."""

    tensors: Any
    plan: Plan
    graph: Adjacency
    seeds: Tensor | None
    autocast: torch.dtype | None

    @classmethod
    def of(cls, tensors: Tensors, constants: Sequence[Any]) -> "_Call":
        return cls(tensors, *constants)

    @property
    def constants(self) -> Sequence[Any]:
        return self[1:]

    @property
    def num_inputs(self) -> int:
        return len(self.tensors)

    @property
    def num_results(self) -> int:
        return len(self.plan.program.outputs)

    @property
    def backend(self) -> str:
        return self.plan.target.backend if self.plan.target else "torch"

    def check(self) -> None:
        program = self.plan.program
        for x, slot in zip(self.tensors, program.inputs, strict=True):
            if (x.shape, x.dtype) != program.slots[slot].layout(self.graph) or x.device != self.graph.dst.device:
                raise ValueError("a tensor's shape, type or device has changed since the forward pass")

    def output_layouts(self) -> list[Layout]:
        return [slot.layout(self.graph) for slot in self.plan.outputs]

    def kernels(self, backend: str) -> Plan:
        return self.plan

    def formula(self) -> Callable[..., Tensors]:
        def of_inputs(*inputs: Tensor) -> Tensors:
            with self.as_forward():
                results = self.plan.program.formula(self.graph, inputs, self.seeds)
            return [*results, *[None] * (len(self.plan.outputs) - len(results))]

        return of_inputs

    def as_forward(self) -> AbstractContextManager[Any]:
        """Restore the autocast of the forward pass, without which the steps' types may not fit."""
        return torch.autocast(self.graph.dst.device.type, self.autocast) if self.autocast else nullcontext()


_operator = EagerOperator(_Call, always_given=(), strided_dims=range(2, 8))
