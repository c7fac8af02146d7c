"""A run: one model, data set, split and seed. Executing it gives its record."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from egt_dgl import machine, native
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.nn.architectures import MODELS
from egt_dgl.records import FORMAT, Curves, Record
from egt_dgl.settings import Settings
from egt_dgl.studies.own_layer import OwnLayer
from egt_dgl.studies.probes import PROBES, unseparated_by_wl
from egt_dgl.studies.spec import KERNEL, REFINEMENT
from egt_dgl.training.loop import fit
from egt_dgl.training.problem import Problem
from egt_dgl.training.wl_kernel import fit_kernel

MATHS = 1
"""Raised whenever a change to the code changes results, so that older records are not reused."""


@dataclass(frozen=True)
class Run:
    dataset: str
    model: str
    base: str
    settings: Settings
    seed: int
    fold: int
    backend: str
    device: str  # the kind: "cpu" or "cuda"
    data: str  # the data set's fingerprint
    own: OwnLayer | None = None

    @property
    def identity(self) -> dict[str, Any]:
        """Everything that can change the result."""
        plain = {key: getattr(self, key) for key in ("dataset", "model", "seed", "fold", "backend", "device", "data")}
        code = {"code": self.own.digest if self.own else self.base, "maths": MATHS}
        return {**plain, "settings": self.settings.changes(), **code}

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()[:16]

    def __str__(self) -> str:
        return f"{self.model} on {self.dataset}, seed {self.seed}" + f", fold {self.fold}" * bool(self.settings.folds)


@contextmanager
def one_thread() -> Iterator[None]:
    """So that a result does not depend on the machine's cores, or on how many runs go side by side."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # saturated sigmoids produce them, and some processors crawl on them
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(False)


def execute(run: Run, data: Dataset, device: str, on_epoch: Callable[[], object] = lambda: None) -> Record:
    started, cpu_started = time.perf_counter(), time.process_time()
    with one_thread():
        curves = _curves(run, data, torch.device(device), on_epoch)
    on_gpu = run.device == "cuda"
    return {
        "format": FORMAT,
        "id": run.id,
        **run.identity,
        "metric": data.metric,
        "seconds": round(time.perf_counter() - started, 2),
        "cpu_seconds": round(time.process_time() - cpu_started, 2),
        "finished": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "hardware": torch.cuda.get_device_name(device)
        if on_gpu
        else f"{machine.processor()}, {native.instruction_set()}",
        "versions": machine.versions(),
        "commit": machine.commit(),
        "curves": curves,
    }


def _curves(run: Run, data: Dataset, device: torch.device, on_epoch: Callable[[], object]) -> Curves:
    if run.base == KERNEL:
        return fit_kernel(data, run.settings, run.seed, run.fold)
    if run.base == REFINEMENT:
        return {"test": [unseparated_by_wl(data, run.settings.layers)]}
    architecture = run.own.architecture() if run.own else MODELS[run.base]
    if data.metric in PROBES:
        return {"test": [PROBES[data.metric](data, architecture, run.settings, run.seed)]}
    problem = Problem.prepare(data, architecture, run.settings, run.seed, run.fold, device)
    return fit(problem.new_model(run.backend), problem, lambda _: on_epoch())
