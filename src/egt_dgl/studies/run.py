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
from egt_dgl.model_versions import model_version
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.records import FORMAT, Curves, Record
from egt_dgl.settings import Settings
from egt_dgl.studies.leak import fit_with_leak
from egt_dgl.studies.own_layer import OwnLayer
from egt_dgl.studies.probes import PROBES, unseparated_by_wl
from egt_dgl.studies.spec import KERNEL, REFINEMENT
from egt_dgl.training.loop import fit
from egt_dgl.training.metrics import metric_of
from egt_dgl.training.problem import Problem
from egt_dgl.training.wl_kernel import fit_kernel

_BACKENDS = ("cpu", "triton", "dgl", "torch")
_ONCE_ON_DGL_ALONE = ("GCN", "GAT", "GATv2", "GraphSAGE", "GIN")


@dataclass(frozen=True)
class DataFacts:
    """What a run and its record say of their data set."""

    fingerprint: str
    former_fingerprints: tuple[str, ...]
    edge_features: bool
    splits: int  # the official splits that each seed runs on
    own_split: bool  # the split comes with the data, and is not drawn

    @classmethod
    def of(cls, data: Dataset, splits: int) -> "DataFacts":
        own_split = bool(data.split or data.given_links)
        return cls(data.fingerprint, data.former_fingerprints, data.edge_features is not None, splits, own_split)


@dataclass(frozen=True)
class Run:
    dataset: str
    model: str
    base: str
    settings: Settings
    seed: int
    fold: int  # of a cross-validation, or which of the official splits
    backend: str
    any_backend: bool  # nobody asked for this backend, so another's record will do
    device: str  # the kind: "cpu" or "cuda"
    data: DataFacts
    own: OwnLayer | None = None

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Everything that can change the result."""
        return {
            "dataset": self.dataset,
            "model": self.model,
            "seed": self.seed,
            "fold": self.fold,
            "backend": self.backend,
            "device": self.device,
            "data": self.data.fingerprint,
            "settings": self.settings.changes(),
            "code": self.own.digest if self.own else self.base,
            "maths": self.model_version(),
        }

    def model_version(self) -> int:
        return model_version(self.base, self.settings.changes(), self.data.edge_features)

    @cached_property
    def id(self) -> str:
        return _hashed(self.identity)

    @cached_property
    def related_ids(self) -> list[str]:
        """This run's id, then those that it has on other backends and under its data's former fingerprints."""
        fingerprints = (self.data.fingerprint, *self.data.former_fingerprints)
        # Release 0.1.0 had GraKeL compute the WL kernel, to the same numbers.
        backends = dict.fromkeys((self.backend, *(["grakel"] if self.base == KERNEL else _BACKENDS)))
        return [_hashed({**self.identity, "backend": x, "data": data}) for x in backends for data in fingerprints]

    def is_done_by(self, record: Record) -> bool:
        """Whether a record with one of the `related_ids` makes this run needless."""
        if self.any_backend or record["backend"] == self.backend:
            return True
        # Release 0.1.0, whose records have no `former_data`, ran these on DGL whichever backend was asked for.
        return self.base in _ONCE_ON_DGL_ALONE and "former_data" not in record

    def __str__(self) -> str:
        name = f"{self.model} on {self.dataset}, seed {self.seed}"
        if self.settings.folds:
            return f"{name}, fold {self.fold}"
        return f"{name}, split {self.fold}" if self.data.splits > 1 else name


def _hashed(identity: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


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
    if run.device == "cuda":
        hardware = torch.cuda.get_device_name(device)
        torch.cuda.empty_cache()  # other workers may share this GPU
    else:
        hardware = f"{machine.processor()}, {native.instruction_set() or 'no compiled kernel'}"
    return {
        "format": FORMAT,
        "id": run.id,
        **run.identity,
        "former_data": list(run.data.former_fingerprints),
        "edge_features": run.data.edge_features,
        "splits": run.data.splits,
        "own_split": run.data.own_split,
        "metric": metric_of(data, run.settings),
        "seconds": round(time.perf_counter() - started, 2),
        "cpu_seconds": round(time.process_time() - cpu_started, 2),
        "finished": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "hardware": hardware,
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

    def prepare(fold: int) -> Problem:
        return Problem.prepare(data, architecture, run.settings, run.seed, fold, device)

    if run.settings.leak_weights:
        return fit_with_leak(_hashed({**run.identity, "fold": None}), prepare, run.fold, run.backend, on_epoch)
    problem = prepare(run.fold)
    return fit(problem.new_model(run.backend), problem, lambda _: on_epoch())
