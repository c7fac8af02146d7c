"""Order a lowered program into sweeps over the nodes, and each sweep into passes over a node's edges.

A pass ends where a value needs a sum or maximum over all of the node's edges. Later passes, and the backward sweeps,
compute again whatever is elementwise. Only sums over a width are stored, as one number for each edge and head. So
memory stays small, and every pass sees the same bits, which a softmax and the ties of a maximum rely on.
"""

from collections.abc import Iterable
from typing import NamedTuple

from egt_dgl.attention.codegen.ir import OVER_EDGES, WITHIN_AN_EDGE, Buffer, Value, ancestors, home_of
from egt_dgl.attention.codegen.lowering import Lowered
from egt_dgl.attention.codegen.program import DST, EDGE, SHARED, SRC


class Pass(NamedTuple):
    """A pass is one loop over a node's edges."""

    reductions: dict[Value, Value]  # each sum or maximum over the edges, with its term
    stores: dict[Buffer, Value]  # a row of the edge's is written; a row of the source's is added to

    @property
    def values(self) -> list[Value]:
        """The values that the pass computes for each edge."""
        return [*self.reductions.values(), *self.stores.values()]


class Sweep(NamedTuple):
    """A sweep is one kernel, which takes each destination in turn, or each source."""

    by: int
    passes: list[Pass]
    results: dict[Buffer, Value]  # for the node; a shared buffer gets the sum over all nodes

    @property
    def written(self) -> list[Buffer]:
        """The buffers that the sweep writes."""
        return [*(buffer for one in self.passes for buffer in one.stores), *self.results]

    @property
    def values(self) -> list[Value]:
        """All the values that the sweep computes, arguments first."""
        targets = [*(x for one in self.passes for x in one.values), *self.results.values()]
        return ancestors(targets, is_reduction)

    @property
    def buffers(self) -> list[Buffer]:
        """All the buffers that the sweep reads or writes, in the order of a kernel's arguments."""
        return sorted({*self.written, *(x.detail for x in self.values if x.op == "load")})

    def is_of_node(self, x: Value) -> bool:
        """Say whether a value is the same for all of a node's edges."""
        return not x.home & ~self.by


def is_reduction(x: Value) -> bool:
    """Say whether a value is a sum or a maximum over edges."""
    return x.op in OVER_EDGES


def forward_sweep(lowered: Lowered) -> Sweep:
    """Schedule the results, and the buffers called "saved", which the backward pass reads."""
    saved = {buffer: x for x, buffer in _saved(lowered).items()}
    return _sweep(DST, lowered.outputs | saved, {})


def backward_sweeps(lowered: Lowered, *, scatters: bool) -> list[Sweep]:
    """Schedule the gradients.

    Args:
        lowered: a program with its gradients.
        scatters: whether one sweep may add to the sources' rows. If not, a second sweep takes each source in turn.
    """
    known, grads = _saved(lowered), lowered.grads.items()
    first = {
        to: x.over_edges("sum") if to.home in (DST, SHARED) else x for to, x in grads if scatters or to.home != SRC
    }
    second = {to: x for to, x in grads if to not in first}
    needed = ancestors(second.values(), lambda x: x in known or is_reduction(x) or _is_worth_storing(x))
    handed = _buffers("handed", (x for x in needed if x not in known and (is_reduction(x) or _is_worth_storing(x))))
    first |= {buffer: x for x, buffer in handed.items()}
    second = {to: x.over_edges("sum", SRC) for to, x in second.items()}
    sweeps = (DST, first, known), (SRC, second, known | handed)
    return [_sweep(by, targets, loaded) for by, targets, loaded in sweeps if targets]


def _is_worth_storing(x: Value) -> bool:
    return x.op in WITHIN_AN_EDGE and x.shape.width == 1


def _saved(lowered: Lowered) -> dict[Value, Buffer]:
    sums = filter(_is_worth_storing, ancestors(lowered.outputs.values()))
    return _buffers("saved", dict.fromkeys([*lowered.statistics, *sums]))


def _buffers(name: str, values: Iterable[Value]) -> dict[Value, Buffer]:
    return {x: Buffer(f"{name}{index}", EDGE if x.home & ~DST else DST, x.shape) for index, x in enumerate(values)}


def _with_loads(targets: Iterable[Value], known: dict[Value, Buffer], *, within_pass: bool) -> dict[Value, Value]:
    """Map the targets, and what they depend on, to values in which every known one is loaded."""
    new: dict[Value, Value] = {}
    for x in ancestors(targets, lambda x: x in known or (within_pass and is_reduction(x))):
        if x in known:
            new[x] = x.builder.load(known[x])
        elif within_pass and is_reduction(x):
            new[x] = x
        else:
            args = tuple(new[y] for y in x.args)
            home = home_of(args) if args and not is_reduction(x) else x.home
            new[x] = x.builder.make(x.op, args, x.detail, x.shape, home)
    return new


def _sweep(by: int, targets: dict[Buffer, Value], known: dict[Value, Buffer]) -> Sweep:
    new = _with_loads(targets.values(), known, within_pass=False)
    results = {to: new[x] for to, x in targets.items() if to.home in (by, SHARED)}
    stores = {to: new[x] for to, x in targets.items() if to not in results}

    # Each reduction comes in the first pass that can compute it, unless nothing but the node's results needs it.
    values = ancestors([*results.values(), *stores.values()])
    ready: dict[Value, int] = {}
    for x in values:
        ready[x] = max((ready[y] for y in x.args), default=0) + is_reduction(x)
    reductions = list(filter(is_reduction, values))
    terms = [*stores.values(), *(x.args[0] for x in reductions)]
    early, last = set(ancestors(terms)), max((ready[x] for x in terms), default=-1)

    passes, stored = [], dict[Value, Buffer]()
    homes = {x: to for to, x in stores.items() if to.name.startswith(("saved", "handed"))}
    for number in range(last + 1):
        here = {x: x.args[0] for x in reductions if (ready[x] - 1 if x in early else last) == number}
        writes = {to: x for to, x in stores.items() if stored.get(x) != to} if number == last else {}
        needed = ancestors([*here.values(), *writes.values()], lambda x: x in stored or is_reduction(x))
        sums = [x for x in needed if _is_worth_storing(x) and x.home & ~by and x not in stored and number < last]
        kept = {x: homes.get(x, Buffer(f"kept{len(stored) + i}", EDGE, x.shape)) for i, x in enumerate(sums)}
        writes |= {to: x for x, to in kept.items()}
        new = _with_loads([*here.values(), *writes.values()], stored, within_pass=True)
        passes.append(Pass({x: new[term] for x, term in here.items()}, {to: new[x] for to, x in writes.items()}))
        stored.update(kept)

    read = {x.detail for x in Sweep(by, passes, results).values if x.op == "load"}
    passes = [
        one._replace(stores={to: x for to, x in one.stores.items() if to in read or to in stores}) for one in passes
    ]
    return Sweep(by, passes, results)
