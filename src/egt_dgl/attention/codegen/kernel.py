"""This module builds a program's forward or backward kernel for one backend, and runs it on tensors."""

from collections.abc import Sequence
from importlib import import_module
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.codegen.ir import Buffer
from egt_dgl.attention.codegen.lowering import Wanted, compute_type, lower
from egt_dgl.attention.codegen.program import DST, EDGE, SHARED, SRC, NotFusable, Program, Slot
from egt_dgl.attention.codegen.schedule import backward_sweeps, forward_sweep
from egt_dgl.attention.graph.adjacency import Adjacency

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

        self.inputs = {f"in{index}": program.slots[slot] for index, slot in enumerate(program.inputs)}
        self.outputs = {f"out{index}": program.slots[slot] for index, slot in enumerate(program.outputs)}
        self.grads = {f"grad{index}": slot for index, slot in enumerate(self.inputs.values())}
        self.written = {buffer.name: self._slot(buffer) for sweep in sweeps for buffer in sweep.written}
        self.read = {buffer.name: buffer.home for sweep in sweeps for buffer in sweep.buffers}
        self.read = {name: home for name, home in self.read.items() if name not in self.written}
        self.saved = [buffer.name for buffer in forward_sweep(lowered).written if buffer.name.startswith("saved")]

    def _slot(self, buffer: Buffer) -> Slot:
        _, shape, dtype = (self.outputs | self.grads).get(buffer.name, (None, buffer.shape, self.dtype))
        return Slot(buffer.home, shape, dtype if self.backend.READS_ANY_TYPE else self.dtype)

    def forward(
        self, graph: Adjacency, inputs: Sequence[Tensor], seeds: Tensor | None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return the results, and what the backward kernel reads."""
        tensors = self._run(graph, dict(zip(self.inputs, inputs, strict=True)), seeds)
        results = [_as_type(tensors[name], slot.dtype) for name, slot in self.outputs.items()]
        return results, [tensors[name] for name in self.saved]

    def backward(
        self,
        graph: Adjacency,
        inputs: Sequence[Tensor],
        seeds: Tensor | None,
        saved: Sequence[Tensor],
        upstream: Sequence[Tensor | None],
    ) -> list[Tensor | None]:
        """Return each input's gradient, or None where it is not wanted or is zero."""
        given = dict(zip([*self.inputs, *self.saved], [*inputs, *saved], strict=True))
        given |= {f"upstream{index}": x for index, x in enumerate(upstream) if x is not None}
        tensors = self._run(graph, given, seeds)
        return [_as_type(tensors[name], slot.dtype) if name in tensors else None for name, slot in self.grads.items()]

    def _run(self, graph: Adjacency, given: dict[str, Tensor], seeds: Tensor | None) -> dict[str, Tensor]:
        tensors, like = {}, given["in0"]
        for name, home in self.read.items():
            x = given[name] if self.backend.READS_ANY_TYPE else _as_type(given[name], self.dtype)
            tensors[name] = self.backend.readable(x, home != SHARED)
        rows = {SHARED: (), DST: (graph.num_dst,), SRC: (graph.num_src,), EDGE: (graph.num_edges,)}
        for name, (home, shape, dtype) in self.written.items():
            tensors[name] = like.new_empty((*rows[home], *shape), dtype=dtype)
        for launch in self.launchers:
            launch(graph, tensors, seeds)
        return tensors


def _as_type(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)
