"""Represent a recorded function as data: numbered tensors, and the PyTorch calls between them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.codegen.edges import Edges, PlainEdges
from egt_dgl.attention.graph.adjacency import Adjacency

# What a tensor's rows depend on, as bits. A tensor without rows is shared by all edges.
SHARED, DST, SRC, EDGE, NEIGHBOURS = 0, 1, 2, 4, 8


class NotFusable(Exception):
    """The function cannot run as a fused kernel, for the reason that the message gives.

    Attributes:
        is_transient: whether the cause lies in this call, such as a tracer or a device, and not in the function.
    """

    def __init__(self, reason: str, *, is_transient: bool = False) -> None:
        super().__init__(reason)
        self.is_transient = is_transient


class Slot(NamedTuple):
    """A slot describes one tensor of a program. Its shape leaves out the rows, if it has any."""

    home: int
    shape: tuple[int, ...]
    dtype: torch.dtype

    def layout(self, graph: Adjacency) -> tuple[tuple[int, ...], torch.dtype]:
        """Return the whole tensor's shape and type."""
        if self.home == SHARED:
            return self.shape, self.dtype
        rows = graph.num_dst if self.home == DST else graph.num_src if self.home == SRC else graph.num_edges
        return (rows, *self.shape), self.dtype


@dataclass(frozen=True, eq=False)
class Ref:
    """A reference stands for a slot's tensor among a call's arguments."""

    slot: int


ref = cache(Ref)  # one object for each slot, so that references compare by identity
NUM_EDGES, DEVICE = ("number of edges",), ("device",)  # arguments that are filled in when a step runs


class Step(NamedTuple):
    """A step is one call of a PyTorch function, or of the method of `Edges` that `function` names.

    An argument is a `Ref`, `NUM_EDGES`, `DEVICE`, or a pair of a type and a hashable form of the value.
    """

    function: Callable[..., Any] | str
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...] = ()
    writes: tuple[int, ...] = ()
    in_place: bool = False  # whether it changes its first argument; a copy is then changed, and is the result

    @property
    def name(self) -> str:
        """The function's name, without its underscores."""
        if isinstance(self.function, str):
            return self.function
        name = getattr(self.function, "__name__", str(self.function))
        return (self.function.__self__.__name__ if name == "__get__" else name).strip("_")  # type: ignore[attr-defined]

    @property
    def reads(self) -> list[int]:
        """The slots among the arguments, in their order."""
        return _slots_in((*self.args, *(x for _, x in self.kwargs)))

    def call(self, values: dict[int, Tensor], edges: Edges | None = None) -> Any:
        """Call the function on these tensors as they are, and return what it returns."""
        function = getattr(edges, self.function) if isinstance(self.function, str) else self.function
        reader = _Reader(values, self)
        return function(*map(reader.read, self.args), **{name: reader.read(x) for name, x in self.kwargs})

    def run(self, values: dict[int, Tensor], edges: Edges | None = None) -> None:
        """Add the step's results to `values`, and change nothing that is there."""
        if self.in_place:
            target = self.args[0].slot
            results = values[target].clone()
            self.call({**values, target: results}, edges)
        else:
            results = self.call(values, edges)
        values.update(zip(self.writes, [results] if isinstance(results, Tensor) else results, strict=True))


class _Reader(NamedTuple):
    values: dict[int, Tensor]
    step: Step

    def read(self, x: Any) -> Any:
        if type(x) is Ref:
            return self.values[x.slot]
        if len(x) == 1:
            first = self.values[self.step.reads[0]]
            return first.shape[0] if x == NUM_EDGES else first.device
        kind, value = x
        if kind is slice:
            return slice(*map(self.read, value))
        if kind is tuple or kind is list:
            return kind(map(self.read, value))
        return float.fromhex(value) if kind is float else value


def _slots_in(arguments: Iterable[Any]) -> list[int]:
    slots = []
    for x in arguments:
        if type(x) is Ref:
            slots.append(x.slot)
        elif x[0] in (tuple, list, slice):
            slots += _slots_in(x[1])
    return slots


@dataclass(frozen=True, eq=False)
class Program:
    """A program computes `outputs` for each edge, and reduces each of them as `reduce` says."""

    slots: tuple[Slot, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    reduce: tuple[str | None, ...]

    def pruned(self) -> "Program":
        """Return the program without the steps that no output needs."""
        return replace(self, steps=steps_for(self.outputs, self.steps))

    @cached_property
    def inputs(self) -> tuple[int, ...]:
        """The slots that are read and that no step writes."""
        read = {slot for step in self.steps for slot in step.reads}.union(self.outputs)
        return tuple(sorted(read.difference(slot for step in self.steps for slot in step.writes)))

    @cached_property
    def results(self) -> list[Slot]:
        """The slots of the outputs once they are reduced."""
        pairs = zip(self.outputs, self.reduce, strict=True)
        return [self.slots[slot]._replace(home=DST if how else EDGE) for slot, how in pairs]

    @cached_property
    def draws(self) -> int:
        """The number of steps that draw random numbers, each of which takes a seed."""
        return sum(step.function == "uniform" for step in self.steps)

    def gather(self, inputs: Sequence[Tensor], dst: Tensor, src: Tensor, ids: Tensor | None) -> list[Tensor]:
        """Gather the inputs' rows for the edges with these ends and ids. Without ids, those are all the edges."""
        indices = {SHARED: None, DST: dst, SRC: src, EDGE: ids}
        found = [indices[self.slots[slot].home] for slot in self.inputs]
        return [x if index is None else x.index_select(0, index) for x, index in zip(inputs, found, strict=True)]

    def on_rows(self, rows: Sequence[Tensor], edges: PlainEdges) -> list[Tensor]:
        """Run the steps on gathered rows, and reduce the results."""
        values = dict(zip(self.inputs, rows, strict=True))
        for step in self.steps:
            step.run(values, edges)
        return [edges.reduce(values[slot], how) for slot, how in zip(self.outputs, self.reduce, strict=True)]

    def formula(self, graph: Adjacency, inputs: Sequence[Tensor], seeds: Tensor | None) -> list[Tensor]:
        """Compute the results on all edges at once, in operations that PyTorch can differentiate again and again."""
        return self.on_rows(self.gather(inputs, graph.dst, graph.src, None), PlainEdges(graph, seeds))


def steps_for(slots: Iterable[int], steps: Sequence[Step]) -> tuple[Step, ...]:
    """Return the steps that these slots depend on, in their order."""
    needed, kept = set(slots), []
    for step in reversed(steps):
        if needed.intersection(step.writes):
            needed.update(step.reads)
            kept.append(step)
    return tuple(reversed(kept))
