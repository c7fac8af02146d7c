"""Check a new kernel against the recorded function itself, on a small graph with random inputs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from egt_dgl.attention.codegen.edges import widened
from egt_dgl.attention.codegen.kernel import Kernel
from egt_dgl.attention.codegen.lowering import Wanted
from egt_dgl.attention.codegen.program import NotFusable, Program, Slot, Step
from egt_dgl.attention.graph.adjacency import Adjacency

_TRIALS = 4


def check(forward: Kernel, backward: Kernel | None, wanted: Wanted | None, device: torch.device) -> None:
    """Raise `NotFusable` unless the results agree or, with a backward kernel, the gradients.

    A function may jump or have a pole, where rounding alone parts two right answers, and it may take positive numbers
    only. So it has a few trials, every other one with positive inputs. One without a NaN to hide behind is preferred.
    """
    passed_with_nans = False
    for trial in range(_TRIALS):
        found, expected, precision = _trial(forward, backward, wanted, device, trial)
        if all(_agree(x, y, precision) for x, y in zip(found, expected, strict=True)):
            if all(y.isfinite().all() for y in expected):
                return
            passed_with_nans = True
        elif all(y.isfinite().all() for y in expected):
            passed_with_nans = False
    if not passed_with_nans:
        raise NotFusable(f"its {'backward' if backward else 'forward'} kernel failed the check against the function")


def _trial(
    forward: Kernel, backward: Kernel | None, wanted: Wanted | None, device: torch.device, trial: int
) -> tuple[list[Tensor], list[Tensor], float]:
    program, generator = forward.program, torch.Generator().manual_seed(trial)
    graph = _graph(generator, has_hubs=device.type == "cuda")
    inputs = _inputs(program, graph, generator, is_positive=bool(trial % 2))
    seeds = torch.randint(2**62, (program.draws,), generator=generator)
    moved = graph.to(device), [x.to(device) for x in inputs], seeds.to(device) if program.draws else None
    found, saved = _empty(program.results, moved[0]), _empty(forward.saved.values(), moved[0])
    forward.forward(*moved, [*found, *saved])
    precision = max(torch.finfo(x.dtype).eps for x in (*inputs, *found) if x.is_floating_point())

    varied = wanted.grads if wanted else [False] * len(inputs)
    leaves = [widened(x).clone().requires_grad_(is_varied) for x, is_varied in zip(inputs, varied, strict=True)]
    expected = _without_rounding(program).formula(graph, leaves, seeds)
    if backward is None or wanted is None:
        return found, expected, precision
    upstream = [torch.randn(x.shape, generator=generator).to(x.dtype) for x in found]
    used = [index for index, is_used in enumerate(wanted.upstream) if is_used]
    grads = [
        torch.full_like(x, torch.nan) if is_varied else None for x, is_varied in zip(moved[1], varied, strict=True)
    ]
    backward.backward(*moved, saved, [x.to(device) if i in used else None for i, x in enumerate(upstream)], grads)
    if terms := [(expected[i] * upstream[i]).sum() for i in used if expected[i].requires_grad]:
        torch.stack(terms).sum().backward()
    return _or_zeros(grads, leaves), _or_zeros([x.grad for x in leaves], leaves), precision


def _without_rounding(program: Program) -> Program:
    """Leave out casts to half precision, as the kernels do. Rounding would make ties for a maximum."""

    def exact(step: Step) -> Step:
        is_cast = step.name in ("to", "type", "type_as", "half", "bfloat16")
        is_half = program.slots[step.writes[0]].dtype in (torch.float16, torch.bfloat16)
        return step._replace(function=lambda x, *_, **__: x.float()) if is_cast and is_half else step

    return replace(program, steps=tuple(map(exact, program.steps)))


def _empty(slots: Iterable[Slot], graph: Adjacency) -> list[Tensor]:
    """Make outputs in which a number that the kernel leaves out is sure to be noticed."""
    return [graph.dst.new_full(slot.layout(graph)[0], torch.nan, dtype=slot.dtype) for slot in slots]


def _or_zeros(grads: Sequence[Tensor | None], inputs: Sequence[Tensor]) -> list[Tensor]:
    return [torch.zeros(x.shape) if grad is None else grad for grad, x in zip(grads, inputs, strict=True)]


def _graph(generator: torch.Generator, has_hubs: bool) -> Adjacency:
    """Make a graph with unused nodes and a repeated edge. On a GPU, each side has a row that is cut into windows."""
    src, dst = torch.randint(1, 6, (2, 24), generator=generator)
    if has_hubs:
        spokes, hub = torch.randint(1, 6, (2, 600), generator=generator), torch.full((600,), 3)
        src, dst = torch.cat([src, spokes[0], hub]), torch.cat([dst, hub, spokes[1]])
    return Adjacency(torch.cat([src, src[:1]]), torch.cat([dst, dst[:1]]), 8, 7)


def _inputs(program: Program, graph: Adjacency, generator: torch.Generator, is_positive: bool) -> list[Tensor]:
    inputs = []
    for slot in program.inputs:
        shape, dtype = program.slots[slot].layout(graph)
        uniform = torch.rand(shape, generator=generator)
        if dtype.is_floating_point:
            inputs.append((uniform * 0.8 + 0.1 if is_positive else uniform * 3 - 1.5).to(dtype))
        else:
            inputs.append((uniform < 0.5 if dtype == torch.bool else uniform * 3 + 1).to(dtype))
    return inputs


def _agree(found: Tensor, expected: Tensor, precision: float) -> bool:
    found, expected = found.cpu().double(), expected.detach().to(found.dtype).double()
    tolerance = max(1e-3, 4 * precision)
    typical = float(expected.abs().nan_to_num(0, 0, 0).mean())
    return torch.allclose(found, expected, rtol=tolerance, atol=tolerance * max(typical, 0.05), equal_nan=True)
