"""The checks of `egt check`, which prove a machine: every kernel variant, an epoch, and a short timing."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch

from egt_dgl.attention import edge_attention
from egt_dgl.attention.all_pairs import call as all_pairs
from egt_dgl.attention.backends import accuracy, cases
from egt_dgl.attention.gate import call as gate
from egt_dgl.datasets import load_dataset
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.settings import Settings
from egt_dgl.training.capture import WARM_UP
from egt_dgl.training.loop import Fitting
from egt_dgl.training.preparation import prepare

KERNELS = (cases, gate, all_pairs)
LOSS_TOLERANCE = 1e-3
NODES, EDGES = 20_000, 400_000


class Outcome(NamedTuple):
    """The result of one check, with what it measured as text."""

    passed: bool
    measured: str


def checks(device: torch.device, backend: str) -> Iterator[tuple[str, Callable[[], Outcome]]]:
    """Yield the name of each check that applies to the device, and the function that runs it."""
    halves = [torch.bfloat16, torch.float16] if device.type == "cuda" else []
    listed: list[accuracy.Checkable] = []
    for kernel in KERNELS:
        listed += [*kernel.CASES, *(kernel.CASES[0]._replace(dtype=dtype) for dtype in halves)]
    for case in listed:
        yield f"{case.name}, {str(case.dtype).removeprefix('torch.')}", partial(_kernel, case, device, backend)
    yield "eager epochs against plain PyTorch on the CPU", partial(_eager, device, backend)
    if device.type == "cuda":
        yield "captured epochs against eager ones", partial(_captured, device, backend)
    yield f"forward and backward on {EDGES:,} edges, 4 x 16", partial(_timing, device, backend)


def _kernel(case: accuracy.Checkable, device: torch.device, backend: str) -> Outcome:
    errors = accuracy.measure(case, device, backend)
    return Outcome(errors.passes, f"error {errors.forward:.0e} forward, {errors.backward:.0e} backward")


def _train(device: torch.device, backend: str, capture: bool) -> Fitting:
    """Train EGT on Cora past the epoch that is captured, without dropout, so that all devices give the same losses."""
    prepared = prepare(load_dataset("Cora"), MODELS["EGT"], Settings(dropout=0), 0, 0, device)
    fitting = Fitting(prepared.new_model(backend), prepared, capture=capture)
    for _ in range(WARM_UP + 3):
        fitting.step()
    return fitting


def _same_losses(found: Fitting, expected: Fitting) -> Outcome:
    gap = np.abs(np.divide(found.state.curves["loss"], expected.state.curves["loss"]) - 1).max()
    return Outcome(bool(gap <= LOSS_TOLERANCE), f"losses differ by {gap:.2%}")


def _eager(device: torch.device, backend: str) -> Outcome:
    return _same_losses(_train(device, backend, capture=False), _train(torch.device("cpu"), "torch", capture=False))


def _captured(device: torch.device, backend: str) -> Outcome:
    captured = _train(device, backend, capture=True)
    if not captured.is_captured:
        return Outcome(False, "nothing was captured, so training runs eagerly")
    return _same_losses(captured, _train(device, backend, capture=False))


def _timing(device: torch.device, backend: str) -> Outcome:
    """Time the kernel beside plain PyTorch. It passes if both give the same result, whatever the times are."""
    edges = torch.randint(NODES, (2, EDGES), device=device)
    inputs = [torch.randn(NODES, 4, 16, device=device, requires_grad=True) for _ in range(3)]

    def run(way: str) -> tuple[float, float]:
        start = perf_counter()
        grads = torch.autograd.grad(edge_attention(edges, *inputs, backend=way).sum(), inputs)
        return float(grads[0].norm()), 1e3 * (perf_counter() - start)  # reading a number waits for the device

    norms, times = zip(*(run(way) for _ in range(6) for way in (backend, "torch")), strict=True)
    ours, plain = median(times[2::2]), median(times[3::2])  # the first round compiles and builds the indices
    measured = f"{ours:.1f} ms; plain PyTorch {plain:.1f} ms ({plain / ours:.1f} times as long)"
    return Outcome(bool(np.isclose(norms[0], norms[1], rtol=1e-3)), measured)
