"""Rewrite what is done to a concatenation of rows as the same done to each of its pieces.

`linear(cat([a, b], -1), w)` is `linear(a, left) + linear(b, right)` for the two parts of `w`, and `hoisting` can move
each term out to its own nodes. Likewise `(cat([a, b], -1) * w).sum(-1)` becomes two sums that the kernels have.
"""

from dataclasses import replace
from functools import reduce
from typing import Any

import torch

from egt_dgl.attention.codegen.program import SHARED, Program, Ref, Slot, Step, ref

_OF_EACH_NUMBER = {"relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid", "softplus", "abs", "square"}


def without_concatenations(program: Program) -> Program:
    """Return a program with the same results that, where it can, never joins rows along their last dimension."""
    rewriter = _Rewriter(program)
    for step in program.steps:
        if not rewriter.as_sum(step):
            rewriter.steps.append(step)
            rewriter.note_pieces(step)
    return replace(program, slots=tuple(rewriter.slots), steps=tuple(rewriter.steps)).pruned()


class _Rewriter:
    def __init__(self, program: Program) -> None:
        self.slots, self.steps = list(program.slots), list[Step]()
        self.pieces: dict[int, list[int]] = {}  # of each slot that is a concatenation

    def note_pieces(self, step: Step) -> None:
        """If the step's result is a concatenation, add steps that compute its pieces."""
        result, reads = self.slots[step.writes[0]], step.reads
        if step.name in ("cat", "concat", "concatenate") and result.shape:
            slots = [self.slots[slot] for slot in reads]
            if len(slots) > 1 and all(
                (x.shape[:-1], x.dtype) == (result.shape[:-1], result.dtype) and x.home and x.shape for x in slots
            ):
                self.pieces[step.writes[0]] = reads
            return
        joined = next((slot for slot in reads if slot in self.pieces), None)
        if joined is None or result.shape[-1:] != self.slots[joined].shape[-1:]:
            return
        others = [slot for slot in reads if slot != joined]
        is_product = step.name in ("mul", "rmul") and all(self.slots[slot].shape for slot in others)
        if is_product or (not others and (step.name in _OF_EACH_NUMBER or self._picks_heads(step))):
            parts = self._each_piece(step, joined, dict.fromkeys(others, -1))
            self.pieces[step.writes[0]] = [
                self._add(part, (*result.shape[:-1], width), result) for part, width in parts
            ]

    def as_sum(self, step: Step) -> bool:
        """If the step adds up the columns of a concatenation, add steps that do so piece by piece."""
        joined, result = getattr(step.args[0], "slot", None) if step.args else None, self.slots[step.writes[0]]
        if joined not in self.pieces:
            return False
        weights = [slot for slot in step.reads[1:] if self.slots[slot].home == SHARED]
        if step.name == "sum" and self._is_last_dimension(step):
            parts = self._each_piece(step, joined, {})
        elif step.name == "linear" and weights and weights == step.reads[1:] and len(step.args) > 1:
            (first, width), *rest = self._each_piece(step, joined, {weights[0]: -1})
            parts = [(first, width), *((x._replace(args=tuple(map(ref, x.reads[:2])), kwargs=()), n) for x, n in rest)]
        elif step.name == "matmul" and weights and len(self.slots[weights[0]].shape) <= 2:
            parts = self._each_piece(step, joined, {weights[0]: 0})
        else:
            return False
        terms = [self._add(part, result.shape, result) for part, _ in parts]
        total = reduce(lambda x, y: self._add(Step(torch.add, (ref(x), ref(y))), result.shape, result), terms)
        self.steps.append(Step(torch.clone, (ref(total),), writes=step.writes))
        return True

    def _each_piece(self, step: Step, joined: int, cut: dict[int, int]) -> list[tuple[Step, int]]:
        """Copy the step for each piece, and give its width. The slots in `cut` are cut to match, along a dimension."""
        parts, start = [], 0
        for piece in self.pieces[joined]:
            width, changed = self.slots[piece].shape[-1], {joined: piece}
            for slot, dim in cut.items():
                shape = list(self.slots[slot].shape)
                if shape[dim] > 1:
                    shape[dim] = width
                    narrow = Step(torch.narrow, (ref(slot), (int, dim), (int, start), (int, width)))
                    changed[slot] = self._add(narrow, tuple(shape), self.slots[slot])
            args = tuple(_renamed(x, changed) for x in step.args)
            parts.append(
                (step._replace(args=args, kwargs=tuple((k, _renamed(x, changed)) for k, x in step.kwargs)), width)
            )
            start += width
        return parts

    def _add(self, step: Step, shape: tuple[int, ...], like: Slot) -> int:
        home = reduce(int.__or__, (self.slots[slot].home for slot in step.reads))
        self.steps.append(step._replace(writes=(len(self.slots),)))
        self.slots.append(Slot(home, shape, like.dtype))
        return len(self.slots) - 1

    def _is_last_dimension(self, step: Step) -> bool:
        dim = step.args[1] if len(step.args) > 1 else dict(step.kwargs).get("dim")
        return dim in ((int, -1), (int, len(self.slots[step.reads[0]].shape)))

    def _picks_heads(self, step: Step) -> bool:
        """Say whether the step is `x[:, i]` or the like, which leaves the last dimension alone."""
        if step.name != "getitem" or step.args[1][0] is not tuple:
            return False
        index = step.args[1][1]
        return len(index) <= len(self.slots[step.reads[0]].shape) and all(x[0] in (int, slice) for x in index)


def _renamed(x: Any, changed: dict[int, int]) -> Any:
    return ref(changed.get(x.slot, x.slot)) if type(x) is Ref else x
