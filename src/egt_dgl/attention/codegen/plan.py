"""This module decides, once for each program and target, whether kernels or blocks run it, and joins both to autograd."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor

from egt_dgl.attention.codegen import blocks
from egt_dgl.attention.codegen.check import check
from egt_dgl.attention.codegen.hoisting import Hoisted, hoist
from egt_dgl.attention.codegen.kernel import Kernel, Target
from egt_dgl.attention.codegen.lowering import Wanted
from egt_dgl.attention.codegen.program import NotFusable, Program
from egt_dgl.attention.codegen.recording import autocast_type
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

    def __call__(self, graph: Adjacency, tensors: dict[int, Tensor]) -> tuple[Tensor, ...]:
        """Compute the results, given the tensor of each slot that no step writes."""
        inputs, dropouts = self.hoisted.inputs(graph, tensors), self.hoisted.rest.dropouts
        seeds = torch.randint(2**62, (dropouts,), device=inputs[0].device) if dropouts else None
        return _Propagate.apply(self, graph, seeds, *inputs)

    def backward_kernel(self, wanted: Wanted, like: Tensor) -> Kernel | None:
        """Return the kernel for these gradients, which is built when they are first asked for."""
        if self.kernel is not None and wanted not in self._backward_kernels and not dispatch.is_capturing(like):
            try:
                self._backward_kernels[wanted] = _without_modes(self._checked, self.kernel.program, wanted)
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


class _Propagate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Plan, graph: Adjacency, seeds: Tensor | None, *inputs: Tensor) -> tuple[Tensor, ...]:
        if plan.kernel is None:
            results, saved = blocks.forward(plan.hoisted.rest, graph, inputs, seeds), list[Tensor]()
        else:
            results, saved = plan.kernel.forward(graph, inputs, seeds)
        ctx.save_for_backward(*inputs, *saved)
        ctx.call = plan, graph, seeds, autocast_type(inputs[0]), _layouts(inputs)
        ctx.set_materialize_grads(False)  # an unused result for each edge costs nothing going backward
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        (plan, graph, seeds, autocast, layouts), tensors = ctx.call, ctx.saved_tensors
        inputs, saved, program = tensors[: len(layouts)], tensors[len(layouts) :], plan.hoisted.rest
        if _layouts(inputs) != layouts:
            raise RuntimeError("a tensor's shape, type or device was changed between the forward and the backward pass")
        wanted = Wanted(tuple([x is not None for x in upstream]), ctx.needs_input_grad[3:])
        given = [x for x in upstream if x is not None]
        if not given:
            return (None,) * (3 + len(inputs))
        needs_formula = any(map(dispatch.backward_needs_formula, given)) or not dispatch.may_skip_dispatcher(*given)
        if not needs_formula and (kernel := plan.backward_kernel(wanted, inputs[0])):
            return None, None, None, *kernel.backward(graph, inputs, seeds, saved, upstream)
        with torch.autocast(inputs[0].device.type, autocast) if autocast else nullcontext():
            if needs_formula or dispatch.is_capturing(inputs[0]):
                grads = dispatch.formula_grads(lambda *xs: program.formula(graph, xs, seeds), inputs, upstream)
            else:
                grads = blocks.backward(program, graph, inputs, seeds, upstream, wanted.grads)
        return None, None, None, *grads


def _layouts(tensors: Sequence[Tensor]) -> list[tuple[torch.Size, torch.dtype, torch.device]]:
    return [(x.shape, x.dtype, x.device) for x in tensors]
