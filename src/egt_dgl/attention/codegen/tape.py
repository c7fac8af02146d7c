"""Remember every sequence of steps that a function has taken, as a tree.

A step that was seen before in the same place costs one look-up. So a function can be recorded at every call, and
whatever Python state it reads, the program that runs is the one that it has just asked for.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from egt_dgl.attention.codegen.probing import Outcome, probe
from egt_dgl.attention.codegen.program import NEIGHBOURS, SHARED, NotFusable, Ref, Slot, Step

MOST_VARIANTS = 16
"""A step may take this many different constants before it is no longer worth compiling."""


@dataclass(eq=False)
class Tape:
    """A tape is the steps so far, with the ways in which they have been continued."""

    slots: tuple[Slot, ...]
    autocast: torch.dtype | None
    steps: tuple[Step, ...] = ()
    outcome: Outcome | None = None  # of the last step
    unsteady: str | None = None  # what keeps changing, if anything does; such a tape is not kept
    following: dict[Any, "Tape | str"] = field(default_factory=dict)  # a text says why a step cannot be recorded
    variants: Counter[Any] = field(default_factory=Counter)  # of each following step, with its numbers left out
    plans: dict[Any, Any] = field(default_factory=dict)  # for functions that ended here

    def with_input(self, slot: Slot) -> "Tape":
        """Return the tape after the function has reached for a tensor of its own."""
        known = self.following.get(slot)
        if isinstance(known, Tape):
            return known
        tape = Tape((*self.slots, slot), self.autocast, self.steps)
        return self._keep(slot, (slot.home, len(slot.shape)), tape, "the shape of a tensor that it closes over")

    def with_step(self, key: tuple[Any, ...], tensors: dict[int, Tensor]) -> "Tape":
        """Return the tape after a call, which `key` gives as its function, arguments and keyword arguments."""
        known = self.following.get(key)
        if isinstance(known, Tape):
            return known
        if known is not None:
            raise NotFusable(known)
        step, home, pattern = Step(*key), SHARED, without_numbers(key)
        for slot in step.reads:
            home |= self.slots[slot].home
        if isinstance(step.function, str):
            _, shape, dtype = self.slots[step.reads[0]]
            outcome, home = Outcome(((shape, dtype),)), home | NEIGHBOURS
        else:
            try:
                outcome = probe(step, self.slots, tensors, self.autocast)
            except NotFusable as error:
                self.variants[pattern] += 1
                if self.variants[pattern] <= MOST_VARIANTS:
                    self.following[key] = str(error)
                raise
        slots = (*self.slots, *(Slot(home, *result) for result in outcome.results))
        step = step._replace(writes=tuple(range(len(self.slots), len(slots))), in_place=outcome.in_place)
        tape = Tape(slots, self.autocast, (*self.steps, step), outcome)
        return self._keep(key, pattern, tape, f"a number that it passes to `{step.name}`")

    def _keep(self, key: Any, pattern: Any, tape: "Tape", what: str) -> "Tape":
        self.variants[pattern] += 1
        tape.unsteady = self.unsteady
        if self.variants[pattern] > MOST_VARIANTS:
            tape.unsteady = what
        else:
            self.following[key] = tape
        return tape


def without_numbers(x: Any) -> Any:
    """Return a step's key with every number replaced by None."""
    if type(x) is Ref or not isinstance(x, tuple):
        return x
    return None if x and (x[0] is int or x[0] is float) else tuple(map(without_numbers, x))
