"""Try a new step on a few random rows, to learn its results' shapes and that it keeps edges apart."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.codegen.program import SHARED, NotFusable, Ref, Slot, Step

_ROWS, _SOME_ROWS, _A_ROW = 13, [9, 2, 12, 5, 0, 7, 3, 10], 3


class Outcome(NamedTuple):
    """A description of what a step returns."""

    results: tuple[tuple[tuple[int, ...], torch.dtype], ...]  # the shape, without the rows, and the type of each
    container: type | None = None  # of several results
    in_place: bool = False
    is_view: bool = False  # whether the results share memory with the first tensor among the arguments
    is_identity: bool = False  # whether the result is that tensor itself


class _StepFails(NotFusable):
    """The step raises an error on the sample."""


def probe(step: Step, slots: tuple[Slot, ...], tensors: dict[int, Tensor], autocast: torch.dtype | None) -> Outcome:
    """Run the step on the CPU, on some rows and then on a few of those in another order.

    Raises:
        NotFusable: Unless each row of the results depends on the same row of the arguments alone, and their shapes
            on no tensor's values.
    """
    generator = torch.Generator().manual_seed(0)
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
        torch.autocast("cpu", autocast, enabled=autocast is not None, cache_enabled=False),
    ):
        samples = {slot: _sample(slots[slot], tensors.get(slot), generator) for slot in step.reads}
        outcome = _row_by_row(step, slots, samples)
        # The sample is too short for `x[1000:] = 0` to touch it, so each such number is also tried within the sample.
        for changed in () if step.name in ("view", "reshape") else _with_a_small_integer(step):
            with suppress(_StepFails):
                _row_by_row(changed, slots, samples)
        for integer in (0, 1):
            others = {i: -x if x.is_floating_point() else torch.full_like(x, integer) for i, x in samples.items()}
            with suppress(_StepFails):
                if _row_by_row(step, slots, others).results != outcome.results:
                    raise NotFusable(f"the shape that `{step.name}` returns depends on a tensor's values")
    return outcome


def _sample(slot: Slot, real: Tensor | None, generator: torch.Generator) -> Tensor:
    """Make numbers that lie in the domain of most functions, or indices that are likely to be valid."""
    shape = slot.shape if slot.home == SHARED else (_ROWS, *slot.shape)
    if slot.dtype.is_floating_point or slot.dtype.is_complex:
        return (torch.rand(shape, generator=generator, device="cpu") / 2 + 0.25).to(slot.dtype)
    if slot.home == SHARED and real is not None:
        return real.to("cpu", copy=True)
    return torch.randint(2, shape, generator=generator, device="cpu").to(slot.dtype)


def _with_a_small_integer(step: Step) -> Iterator[Step]:
    """Yield a copy of the step for each large integer among its arguments, with a row of the sample in its place."""

    def variants(x: Any) -> Iterator[Any]:
        if type(x) is Ref or len(x) == 1:
            return
        kind, value = x
        if kind is int and abs(value) >= len(_SOME_ROWS):
            yield int, _A_ROW if value > 0 else -_A_ROW
        elif kind in (tuple, list, slice):
            for index, part in enumerate(value):
                yield from ((kind, (*value[:index], other, *value[index + 1 :])) for other in variants(part))

    count, names = len(step.args), [name for name, _ in step.kwargs]
    for _, arguments in variants((tuple, (*step.args, *(x for _, x in step.kwargs)))):
        yield step._replace(args=arguments[:count], kwargs=tuple(zip(names, arguments[count:], strict=True)))


def _row_by_row(step: Step, slots: tuple[Slot, ...], samples: dict[int, Tensor]) -> Outcome:
    """Return what the step gives on the samples, or raise unless a part of their rows gives that part of it."""
    outcome, many = _try(step, {slot: x.clone() for slot, x in samples.items()})
    _, few = _try(
        step, {slot: x.clone() if slots[slot].home == SHARED else x[_SOME_ROWS] for slot, x in samples.items()}
    )
    if len(many) != len(few) or not all(map(_are_same_rows, many, few)):
        raise NotFusable(f"`{step.name}` mixes edges, tells them by position, or moves them out of the first dimension")
    return outcome


def _try(step: Step, samples: dict[int, Tensor]) -> tuple[Outcome, list[Tensor]]:
    before, generator = {slot: x._version for slot, x in samples.items()}, torch.get_rng_state()
    first = samples[step.reads[0]]
    layout = first.shape, first.stride()
    try:
        returned: Any = step.call(samples)
    except Exception as error:  # of any kind, as the step is any function of PyTorch
        raise _StepFails(f"`{step.name}` fails on a part of the edges ({error})") from None
    if not torch.equal(torch.get_rng_state(), generator):
        raise NotFusable(f"`{step.name}` is random")
    if changed := [slot for slot, x in samples.items() if x._version != before[slot]]:
        if changed != [getattr(step.args[0], "slot", None)] or (first.shape, first.stride()) != layout:
            raise NotFusable(f"`{step.name}` changes a tensor in place")
        return Outcome(((tuple(first.shape[1:]), first.dtype),), in_place=True), [first]
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if not results or not all(type(x) is Tensor and x.is_cpu and x.layout == torch.strided for x in results):
        raise NotFusable(f"`{step.name}` does not return a dense tensor")
    return Outcome(
        results=tuple((tuple(x.shape[1:]), x.dtype) for x in results),
        container=None if isinstance(returned, Tensor) else type(returned),
        is_view=any(x.untyped_storage().data_ptr() == first.untyped_storage().data_ptr() for x in results),
        is_identity=returned is first,
    ), results


def _are_same_rows(many: Tensor, few: Tensor) -> bool:
    if many.shape[:1] != (_ROWS,) or few.shape != (len(_SOME_ROWS), *many.shape[1:]):
        return False
    tolerance = 1e-2 if many.element_size() < 4 else 1e-4
    return torch.allclose(many[_SOME_ROWS], few, rtol=tolerance, atol=tolerance / 10, equal_nan=True)
