"""Work that is recorded once as a CUDA graph and then replayed, so that Python launches nothing."""

import gc
import os
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain

import torch
from torch import Tensor

from egt_dgl.errors import PerformanceWarning, warn

Work = Callable[[], Tensor]

WARM_UP = 3
"""Ordinary calls before the capture. They compile kernels and build indices."""

# Atomic additions round differently each time, and Adam enlarges that where a gradient is near zero. So a replay's
# result may differ by a share of itself, and each group of its state by a share of the step that it took.
_RESULT_TOLERANCE, _STEP_TOLERANCE = 0.02, 0.1

_broken: list[torch.cuda.CUDAGraph] = []  # torch's allocator may still point to a graph whose capture broke off
_idle_streams: dict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)


def can_capture(device: torch.device) -> bool:
    """Return whether work on the device may be recorded as a CUDA graph."""
    return device.type == "cuda" and os.environ.get("EGT_CAPTURE") != "0"


class Capture:
    """A CUDA graph of some work. Each `run(work)` has the effect of one call, and overwrites the last one's result.

    After the warm-up the work is recorded, and if a replay does what the work does, it is replayed from then on.
    The work must use the same tensors each time, change none but the groups in `state`, and never wait for the device.
    """

    def __init__(self, device: torch.device, state: Sequence[Sequence[Tensor]] = ()) -> None:
        self._device, self._state, self._calls = device, [group for group in state if group], 0
        self.record: tuple[torch.cuda.CUDAGraph, Tensor] | None = None
        # Freeing a graph frees the cuBLAS workspace of the stream it was recorded on, so no two live ones share one.
        idle = _idle_streams[device]
        self._stream = idle.pop() if idle else torch.cuda.Stream(device)
        weakref.finalize(self, idle.append, self._stream)

    def run(self, work: Work) -> Tensor:
        """Do the work: eagerly while warming up, and then by replaying its CUDA graph."""
        self._calls += 1
        with torch.cuda.device(self._device), _on_stream(self._stream):
            if self.record is None:
                return self._run_and_record(work) if self._calls == WARM_UP + 1 else work()
            self.record[0].replay()
            return self.record[1]

    def _run_and_record(self, work: Work) -> Tensor:
        """Make the ordinary call that counts, then check a replay from the same state and random numbers against it."""
        start = self._save()
        expected = work()
        end = self._save()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # the graph has a memory pool of its own, which cannot use what is cached
        try:
            graph, result = _record(work, self._device)
            self._restore(*start)
            graph.replay()
            same_result = torch.allclose(result, expected, rtol=_RESULT_TOLERANCE, equal_nan=True)
            if not same_result or not all(map(_same_step, start[0], end[0], self._save()[0])):
                raise RuntimeError("its replay differed from an ordinary step")
            self.record = graph, result
        except Exception as error:
            cause = str(error).partition("\n")[0]
            warn(f"capturing a CUDA graph failed, so training goes on without it: {cause}", PerformanceWarning)
        self._restore(*end)
        return expected

    def _save(self) -> tuple[list[list[Tensor]], Tensor]:
        return [[x.clone() for x in group] for group in self._state], torch.cuda.get_rng_state()

    def _restore(self, copies: list[list[Tensor]], generator: Tensor) -> None:
        for tensor, copy in zip(chain(*self._state), chain(*copies), strict=True):
            tensor.copy_(copy)
        torch.cuda.set_rng_state(generator)


def _same_step(*groups: list[Tensor]) -> bool:
    before, after, replayed = (torch.cat([x.flatten() for x in group]).float() for group in groups)
    return bool((replayed - after).norm() <= _STEP_TOLERANCE * (after - before).norm())


def _record(work: Work, device: torch.device) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    # torch.cuda.graph is not used, as it leaves its stream current if the capture cannot be ended.
    graph = torch.cuda.CUDAGraph()
    with ExitStack() as afterwards:
        if gc.isenabled():  # freeing some other graph would break the capture
            gc.disable()
            afterwards.callback(gc.enable)
        graph.capture_begin()
        afterwards.callback(_end_capture, graph, device)
        # torch then refuses to wait for the device before CUDA is asked to, which leaves the capture fit to be ended.
        afterwards.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
        with warnings.catch_warnings(action="ignore"):  # that this mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        return graph, work()


def _end_capture(graph: torch.cuda.CUDAGraph, device: torch.device) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        # The random generator now refuses to draw until some capture has come to its end.
        _broken.append(graph)
        trivial = torch.cuda.CUDAGraph()
        trivial.capture_begin()
        torch.zeros(1, device=device)
        trivial.capture_end()
        raise


@contextmanager
def _on_stream(side: torch.cuda.Stream) -> Iterator[None]:
    """Work on a side stream, as the default one cannot be captured and warming up belongs on the one that is."""
    main = torch.cuda.current_stream()
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        main.wait_stream(side)
