"""This module defines a run, which is one model on one split of a data set with one seed, and executes it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple, cast

import torch
from threadpoolctl import threadpool_limits

from egt_dgl import native
from egt_dgl.attention.backends.choice import BACKENDS, choose_backend
from egt_dgl.compat.records import FORMER_BACKENDS
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.records.model_versions import model_version
from egt_dgl.records.runs import FORMAT, Record, checksum, id_of
from egt_dgl.settings import Settings
from egt_dgl.studies.attention_mass import attention_mass
from egt_dgl.studies.leak import fit_with_leak
from egt_dgl.studies.probes import PROBES, unseparated_by_wl
from egt_dgl.studies.spec import KERNEL
from egt_dgl.studies.user_layer import UserLayer
from egt_dgl.training.loop import fit
from egt_dgl.training.memory import memory_advice
from egt_dgl.training.metrics import metric_of
from egt_dgl.training.preparation import prepare
from egt_dgl.training.wl_kernel import fit_kernel
from egt_dgl.utils import machine


class DataFacts(NamedTuple):
    """These facts are all that a run knows about its data set."""

    fingerprint: str
    former_fingerprints: tuple[str, ...]
    edge_features: bool
    splits: int  # the official splits that each seed runs on


@dataclass(frozen=True)
class Run:
    """A run is a frozen description of one training, from which its id follows."""

    dataset: str
    model: str
    base: str
    settings: Settings
    seed: int
    fold: int  # of a cross-validation, or which of the official splits
    backend: str  # "auto" is left to the worker, which alone can try the kernels
    data: DataFacts
    own: UserLayer | None = None

    @cached_property
    def identity(self) -> dict[str, object]:
        """The identity holds everything that can change the result, except the backend and the device."""
        changes, code = self.settings.changes(), self.own.digest if self.own else self.base
        what = {"dataset": self.dataset, "data": self.data.fingerprint, "model": self.model, "code": code}
        return {**what, "maths": self.model_version(), "settings": changes, "seed": self.seed, "fold": self.fold}

    def model_version(self) -> int:
        """Return the version of what the model computes under this run's settings."""
        return model_version(self.base, self.settings.changes(), self.data.edge_features)

    def id(self, **more: object) -> str:
        """Return the run's id. With a `backend` and a `device`, this is the id of its record."""
        return id_of({**self.identity, **more})

    @cached_property
    def related_ids(self) -> list[str]:
        """These are the ids that its record has on each backend and device, under each fingerprint of its data."""
        backends = BACKENDS if self.base in MODELS or self.own else ("numpy", *FORMER_BACKENDS)
        places = product(backends, ("cpu", "cuda", "mps"), (self.data.fingerprint, *self.data.former_fingerprints))
        return [self.id(backend=backend, device=device, data=data) for backend, device, data in places]

    def is_done_by(self, record: Record) -> bool:
        """Return whether a record with one of the `related_ids` makes this run unnecessary. Any device will do."""
        return self.backend in ("auto", record["backend"]) or record.get("any_backend", False)

    def __str__(self) -> str:
        name = f"{self.model} on {self.dataset}, seed {self.seed}"
        if self.settings.folds:
            return f"{name}, fold {self.fold}"
        return f"{name}, split {self.fold}" if self.data.splits > 1 else name


@contextmanager
def one_thread() -> Iterator[None]:
    """Run the block on one thread, so that its result depends neither on the cores nor on the runs beside it."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # saturated sigmoids produce them, and some processors crawl on them
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(False)


def execute(run: Run, data: Dataset, device: torch.device, on_epoch: Callable[[], object] = lambda: None) -> Record:
    """Train and score the run, and return its record."""
    started, cpu_started = time.perf_counter(), time.process_time()
    with one_thread(), memory_advice(data, run.settings):
        measured, backend, device = _measure(run, data, device, on_epoch)
    kernel = (native.instruction_set() or "no compiled kernel") if device.type == "cpu" else device.type
    record = {
        "format": FORMAT,
        "id": run.id(backend=backend, device=device.type),
        **run.identity | {"backend": backend, "device": device.type},
        "former_data": list(run.data.former_fingerprints),
        "edge_features": run.data.edge_features,
        "splits": run.data.splits,
        "own_split": bool(data.splits or (data.links and data.links.given)),
        "metric": metric_of(data, run.settings),
        "seconds": round(time.perf_counter() - started, 2),
        "cpu_seconds": round(time.process_time() - cpu_started, 2),
        "finished": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "hardware": torch.cuda.get_device_name(device) if kernel == "cuda" else f"{machine.processor()}, {kernel}",
        "versions": machine.versions(),
        "commit": machine.commit(),
        **measured,
        "checksum": checksum(metric_of(data, run.settings), measured["curves"]),
    }
    return cast(Record, record)


def _measure(run: Run, data: Dataset, device: torch.device, on_epoch: Callable) -> tuple[dict, str, torch.device]:
    """Return the record's measurements, and the backend and device that really computed them."""
    architecture, cpu = run.own.architecture() if run.own else MODELS.get(run.base), torch.device("cpu")
    if run.base == KERNEL:
        return {"curves": fit_kernel(data, run.settings, run.seed, run.fold)}, "numpy", cpu
    if architecture is None:
        return {"curves": {"test": [unseparated_by_wl(data, run.settings.layers)]}}, "numpy", cpu
    fold, further = partial(prepare, data, architecture, run.settings, run.seed, device=device), {}
    if data.metric in PROBES:  # in float64, which only the CPU's kernels take
        curves, device = {"test": [PROBES[data.metric](data, architecture, run.settings, run.seed)]}, cpu
    elif run.settings.leak_weights:
        curves = fit_with_leak(run.id(fold=None, backend=run.backend), fold, run.fold, run.backend, on_epoch)
    else:
        prepared = fold(run.fold)
        model = prepared.new_model(run.backend)
        curves = fit(model, prepared, lambda _: on_epoch())
        if architecture.traits.attention:
            further["attention_mass"] = attention_mass(model, prepared)
    without_op = "dgl" if architecture.needs_dgl else "torch"
    # Asked only now, as "auto" falls back when a kernel fails the check on its first use.
    on_kernels = architecture.has_backend or architecture.distances
    backend = choose_backend(run.backend, device) if on_kernels else without_op
    return {"curves": curves, **further}, backend, device
