"""Move a step that the kernels lack out of the loop over edges, if it reads one kind of rows alone.

`linear(x[source])` is `linear(x)[source]`, so PyTorch can compute it once for each node, and the kernel gathers that.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.codegen.concatenation import without_concatenations
from egt_dgl.attention.codegen.lowering import MissingStep, lower
from egt_dgl.attention.codegen.program import DST, EDGE, SHARED, SRC, Program, Step, steps_for
from egt_dgl.attention.graph.adjacency import Adjacency

# These give finite results and gradients for any finite row.
_HARMLESS = {
    "linear",
    "matmul",
    "einsum",
    "getitem",
    "view",
    "reshape",
    "chunk",
    "split",
    "unbind",
    "cat",
    "relu",
    "narrow",
}


class Hoisted(NamedTuple):
    """A hoisted program is some steps on whole tensors, and then a program that the kernels can compute."""

    steps: tuple[Step, ...]
    rest: Program
    guarded: tuple[int, ...]  # inputs whose rows without an edge must not reach the steps

    def inputs(self, graph: Adjacency, tensors: dict[int, Tensor]) -> list[Tensor]:
        """Run the steps, and return the inputs of the rest."""
        if not self.steps:
            return [tensors[slot] for slot in self.rest.inputs]
        slots = self.rest.slots
        values = tensors | {slot: _with_used_rows(tensors[slot], graph, slots[slot].home) for slot in self.guarded}
        for step in self.steps:
            step.run(values)
        return [tensors[slot] if slot in tensors else values[slot].to(slots[slot].dtype) for slot in self.rest.inputs]


def hoist(program: Program) -> Hoisted:
    """Move out as few steps as will let the kernels compute the rest.

    Raises:
        NotFusable: if a step that they lack reads several kinds of rows.
    """
    program = without_concatenations(program)
    moved: set[tuple[int, ...]] = set()
    while True:
        rest = replace(program, steps=tuple(step for step in program.steps if step.writes not in moved)).pruned()
        try:
            lower(rest)
            break
        except MissingStep as error:
            if program.slots[error.step.writes[0]].home not in (DST, SRC, EDGE, SHARED):
                raise
            moved.add(error.step.writes)
    steps = steps_for(rest.inputs, program.steps)
    risky = steps_for((slot for step in steps if step.name not in _HARMLESS for slot in step.writes), steps)
    read = {slot for step in risky for slot in step.reads}.intersection(program.inputs)
    return Hoisted(steps, rest, tuple(slot for slot in sorted(read) if program.slots[slot].home in (DST, SRC)))


def _with_used_rows(x: Tensor, graph: Adjacency, home: int) -> Tensor:
    """Give each node without an edge the row of one that has an edge.

    The function never sees such a node, so its row may lie outside the function's domain, and would then turn a
    gradient of zero into NaN.
    """
    degrees, ends = (graph.in_degrees, graph.dst) if home == DST else (graph.out_degrees, graph.src)
    return x.index_select(0, torch.where(degrees > 0, torch.arange(len(x), device=x.device), ends[0]))
