"""This module tries a new step on a few random rows, to learn its results' shapes and that it keeps edges apart."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.codegen.program import SHARED, NotFusable, Slot, Step

_ROWS, _SOME_ROWS = 13, [9, 2, 12, 5, 0, 7, 3, 10]


class Outcome(NamedTuple):
    """An outcome says what a step returns."""

    results: tuple[tuple[tuple[int, ...], torch.dtype], ...]  # the shape, without the rows, and the type of each
    container: type | None = None  # of several results
    in_place: bool = False
    is_view: bool = False  # whether the results share memory with the first tensor among the arguments
    is_identity: bool = False  # whether the result is that tensor itself


def probe(step: Step, slots: tuple[Slot, ...], tensors: dict[int, Tensor], autocast: torch.dtype | None) -> Outcome:
    """Run the step on the CPU, on some rows and then on a few of those in another order.

    Raises:
        NotFusable: unless each row of the results depends on the same row of the arguments alone.
    """
    generator = torch.Generator().manual_seed(0)
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.random.fork_rng(devices=[]),
        torch.autocast("cpu", autocast, enabled=autocast is not None, cache_enabled=False),
    ):
        samples = {slot: _sample(slots[slot], tensors.get(slot), generator) for slot in step.reads}
        fewer = {slot: x.clone() if slots[slot].home == SHARED else x[_SOME_ROWS] for slot, x in samples.items()}
        try:
            (outcome, results), (_, fewer_results) = _try(step, samples), _try(step, fewer)
        except NotFusable:
            raise
        except Exception as error:  # of any kind, as the step is any function of PyTorch
            raise NotFusable(f"`{step.name}` fails on a part of the edges ({error})") from None
        pairs = zip(results, fewer_results, strict=False)
        if len(results) != len(fewer_results) or not all(_are_same_rows(x, y) for x, y in pairs):
            raise NotFusable(f"`{step.name}` is random, mixes edges, or moves them out of the first dimension")
    return outcome


def _sample(slot: Slot, real: Tensor | None, generator: torch.Generator) -> Tensor:
    """Make numbers that lie in the domain of most functions, or indices that are likely to be valid."""
    shape = slot.shape if slot.home == SHARED else (_ROWS, *slot.shape)
    if slot.dtype.is_floating_point or slot.dtype.is_complex:
        return (torch.rand(shape, generator=generator, device="cpu") / 2 + 0.25).to(slot.dtype)
    if slot.home == SHARED and real is not None:
        return real.to("cpu", copy=True)
    return torch.randint(2, shape, generator=generator, device="cpu").to(slot.dtype)


def _try(step: Step, samples: dict[int, Tensor]) -> tuple[Outcome, list[Tensor]]:
    before = {slot: x._version for slot, x in samples.items()}
    first = samples[step.reads[0]]
    layout = first.shape, first.stride()
    returned: Any = step.call(samples)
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
