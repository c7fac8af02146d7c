"""Build a program's forward or backward kernel for one backend, and run it on tensors."""

from collections.abc import Sequence
from importlib import import_module
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.codegen.ir import Buffer
from egt_dgl.attention.codegen.lowering import Wanted, compute_type, lower
from egt_dgl.attention.codegen.program import SHARED, NotFusable, Program, Slot
from egt_dgl.attention.codegen.schedule import backward_sweeps, forward_sweep
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import as_type

_MOST_NUMBERS = 8192  # in one value, for one edge: kernels keep their values in registers or on the stack


class Target(NamedTuple):
    """A target says what a kernel is built for."""

    backend: str  # "cpu" or "triton"
    device: torch.device
    instructions: str = ""  # of the CPU
    scatters: bool = False  # whether the backward pass is one sweep, in which each thread adds to a copy of its own


class Kernel:
    """A kernel is the compiled sweeps of a program's forward pass or, given `wanted`, of its backward pass.

    Raises:
        NotFusable: if it cannot be built.
    """

    def __init__(self, program: Program, target: Target, wanted: Wanted | None = None) -> None:
        self.program, self.dtype = program, compute_type(program)
        lowered = lower(program, wanted)
        sweeps = [forward_sweep(lowered)] if wanted is None else backward_sweeps(lowered, scatters=target.scatters)
        if any(prod(x.shape) > _MOST_NUMBERS for sweep in sweeps for x in sweep.values):
            raise NotFusable(f"one of its tensors has more than {_MOST_NUMBERS} numbers for each edge")
        self.backend = import_module(f"{__package__}.{target.backend}")
        self.launchers = self.backend.launchers(sweeps, self.dtype, target.instructions, target.scatters)

        self.inputs, self.grads = (_names(name, program.inputs) for name in ("in", "grad"))
        self.results, self.upstream = (_names(name, program.outputs) for name in ("out", "upstream"))
        self.saved = {x.name: self._slot(x) for x in forward_sweep(lowered).written if x.name.startswith("saved")}
        self.written = {buffer.name: self._slot(buffer) for sweep in sweeps for buffer in sweep.written}
        self.read = {x.name: x.home for sweep in sweeps for x in sweep.buffers if x.name not in self.written}

    def _slot(self, buffer: Buffer) -> Slot:
        return Slot(buffer.home, buffer.shape, self.dtype)

    def forward(
        self, graph: Adjacency, inputs: Sequence[Tensor], seeds: Tensor | None, outputs: Sequence[Tensor]
    ) -> None:
        """Fill the outputs: the results, and then the tensors that `saved` describes."""
        names = (*self.inputs, *self.results, *self.saved)
        self._run(graph, dict(zip(names, (*inputs, *outputs), strict=True)), seeds)

    def backward(
        self,
        graph: Adjacency,
        inputs: Sequence[Tensor],
        seeds: Tensor | None,
        saved: Sequence[Tensor],
        upstream: Sequence[Tensor | None],
        grads: Sequence[Tensor | None],
    ) -> None:
        """Fill the gradients that are not None."""
        named = zip(
            (*self.inputs, *self.saved, *self.upstream, *self.grads), (*inputs, *saved, *upstream, *grads), strict=True
        )
        self._run(graph, {name: x for name, x in named if x is not None}, seeds)
        for name, x in zip(self.grads, grads, strict=True):
            if x is not None and name not in self.written:
                x.zero_()

    def _run(self, graph: Adjacency, given: dict[str, Tensor], seeds: Tensor | None) -> None:
        tensors, any_type = {}, self.backend.READS_ANY_TYPE
        for name, home in self.read.items():
            tensors[name] = self.backend.readable(
                given[name] if any_type else as_type(given[name], self.dtype), home != SHARED
            )
        for name, slot in self.written.items():
            x = given.get(name)
            fits = x is not None and (any_type or x.dtype == self.dtype)
            tensors[name] = x if fits else given["in0"].new_empty(slot.layout(graph)[0], dtype=self.dtype)
        for launch in self.launchers:
            launch(graph, tensors, seeds)
        for name in self.written:
            if name in given and given[name] is not tensors[name]:
                given[name].copy_(tensors[name].view_as(given[name]))


def _names(name: str, slots: Sequence[int]) -> list[str]:
    return [f"{name}{index}" for index in range(len(slots))]
