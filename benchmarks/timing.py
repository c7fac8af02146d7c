"""How every benchmark measures and records. It needs torch alone."""

import csv
import ctypes
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

Key = TypeVar("Key")
Call = Callable[[], Any]
Row = dict[str, Any]


def interleaved(work: Mapping[Key, Call], rounds: int, warm_up: int = 1) -> dict[Key, Row]:
    """Each call's median and quartiles in ms. The calls take turns, so that all meet the same machine."""
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    seconds: dict[Key, list[float]] = {name: [] for name in work}
    for _ in range(warm_up + rounds):
        for name, call in work.items():
            wait()
            start = time.perf_counter()
            call()
            wait()
            seconds[name].append(time.perf_counter() - start)
    return {name: _milliseconds(times[warm_up:]) for name, times in seconds.items()}


def _milliseconds(seconds: Sequence[float]) -> Row:
    low, median, high = statistics.quantiles(seconds, n=4, method="inclusive")
    return {"ms": round(1e3 * median, 3), "ms_q1": round(1e3 * low, 3), "ms_q3": round(1e3 * high, 3)}


def on_threads(threads: int, call: Call) -> Call:
    def limited() -> Any:
        torch.set_num_threads(threads)
        return call()

    return limited


def with_gradients(function: Callable[..., Any], inputs: Sequence[Tensor], upstream: Tensor) -> Call:
    """A call that runs `function` forward and backward, and gives the result and the gradients."""

    def call() -> list[Tensor]:
        out = function(*inputs)
        return [out.detach(), *torch.autograd.grad(out, inputs, upstream)]

    return call


def check_agreement(calls: Mapping[Key, Call], tolerance: float) -> None:
    """A peer counts only if it gives the tensors that the first call gives."""
    expected = next(iter(calls.values()))()
    for name, call in calls.items():
        for found, truth in zip(call(), expected, strict=True):
            if not (found - truth).float().norm() <= tolerance * truth.float().norm():
                raise SystemExit(f"{name} computes another function than ours")


def extra_mb(call: Call, device: torch.device) -> float:
    """By how much the call raises the memory in use, its results included. On the CPU this needs Linux."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        allocated = torch.cuda.memory_allocated()
        call()
        return round((torch.cuda.max_memory_allocated() - allocated) / 2**20, 1)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    resident = memory_mb("VmRSS")
    call()
    return round(memory_mb("VmHWM") - resident, 1)


def memory_mb(field: str) -> float:
    """VmRSS, or its peak VmHWM, of this process."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


class Table:
    """A CSV file that is written again with each new case, so that a run that is cut short keeps its rows."""

    def __init__(self, path: Path, **facts: object) -> None:
        self.path, self.facts = path, facts
        self.rows: list[Row] = []

    def add(self, rows: Iterable[Row]) -> None:
        self.rows += [{**row, **self.facts} for row in rows]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("w", newline="") as file:
            columns = list(dict.fromkeys(key for row in self.rows for key in row))
            writer = csv.DictWriter(file, columns, lineterminator="\n")
            writer.writeheader()
            writer.writerows(self.rows)

    def add_case(self, about: Row, timed: Mapping[tuple[str, int], Row]) -> None:
        """`timed` has an entry for each method and number of threads."""
        self.add({**about, "method": method, "threads": threads, **row} for (method, threads), row in timed.items())
        times = ", ".join(f"{method} on {threads}: {row['ms']:g}" for (method, threads), row in timed.items())
        print(*about.values(), "| ms |", times, flush=True)
