"""What the benchmarks share. It needs torch alone."""

import csv
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

HEADS, WIDTH = 4, 16
Attend = Callable[..., Any]


def interleaved(work: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Seconds for each call, taken in turns after a round of warming up, so that all meet the same machine."""
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    seconds: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(rounds + 1):
        for name, call in work.items():
            wait()
            start = time.perf_counter()
            call()
            wait()
            seconds[name].append(time.perf_counter() - start)
    return {name: times[1:] for name, times in seconds.items()}


def milliseconds(seconds: Sequence[float]) -> dict[str, float]:
    low, median, high = statistics.quantiles(seconds, n=4, method="inclusive")
    return {"ms": round(1e3 * median, 3), "ms_q1": round(1e3 * low, 3), "ms_q3": round(1e3 * high, 3)}


def compare(
    contenders: Mapping[str, Attend], nodes: int, rounds: int, like: Tensor, tolerance: float
) -> tuple[dict[str, dict[str, float]], dict[str, Callable[[], object]]]:
    """Times forward plus backward, and forward alone, once all agree with the first. Also returns the former calls."""
    *inputs, grad = (torch.randn(nodes, HEADS, WIDTH).to(like).requires_grad_() for _ in range(4))

    def both(attend: Attend) -> Callable[[], list[Tensor]]:
        def call() -> list[Tensor]:
            out = attend(*inputs)
            return [out.detach(), *torch.autograd.grad(out, inputs, grad)]

        return call

    calls: dict[str, Any] = {name: both(attend) for name, attend in contenders.items()}
    expected = next(iter(calls.values()))()
    for name, call in calls.items():
        for found, truth in zip(call(), expected, strict=True):
            if not (found - truth).float().norm() <= tolerance * truth.float().norm():
                raise SystemExit(f"{name} computes another function than the fused kernel")
    whole = interleaved(calls, rounds)
    with torch.no_grad():
        forward = interleaved({name: lambda f=f: f(*inputs) for name, f in contenders.items()}, rounds)
    rows = {name: {**milliseconds(whole[name]), "forward_ms": milliseconds(forward[name])["ms"]} for name in calls}
    return rows, calls


def add_speedups(rows: Mapping[str, dict[str, Any]]) -> None:
    """Each peer's time over ours; for ours, that of the fastest peer."""
    peers = [row for name, row in rows.items() if name != "ours"]
    for row in peers:
        row["speedup"] = round(row["ms"] / rows["ours"]["ms"], 2)
    if peers:
        rows["ours"]["speedup"] = min(row["speedup"] for row in peers)


def memory_mb(field: str) -> float:
    """VmRSS, or its peak VmHWM, of this process (Linux)."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    print(f"Written to {path}")
