"""This module assigns runs to devices, and estimates the time and memory that they need."""

from collections.abc import Collection
from itertools import cycle, islice

import torch

from egt_dgl.attention.backends.choice import choose_backend, dgl_runs_on
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import InputError, PerformanceWarning, import_dgl, warn
from egt_dgl.studies.probes import PROBES
from egt_dgl.studies.run import Run
from egt_dgl.tasks import find_task
from egt_dgl.training.devices import choose_device, usable_gpus
from egt_dgl.utils import machine

_DENSE_ATTENTION = {"Graphormer": 4, "NAGphormer": 3}
_EPOCHS_TO_THE_BEST = 100
_MOST_SHARING = 4
_CUDA_CONTEXT = 0.75 * 2**30  # each worker's own, with cuBLAS's workspace
_FREE_OF_8_GB = 7 * 2**30


def device_for(name: str, backends: Collection[str]) -> torch.device:
    """Return the device of this name, if all these backends run on it. Where they do not, "auto" is the CPU."""
    device = choose_device("cpu" if name == "auto" and "cpu" in backends else name)
    if "dgl" in backends and import_dgl() and not dgl_runs_on(device):
        cause = f"your own layers and --backend dgl need DGL, whose build cannot use {device}; see environment-cuda.yml"
        if name != "auto":
            raise InputError(cause)
        warn(f"running on the CPU, as {cause}", PerformanceWarning)
        device = torch.device("cpu")
    for backend in backends:
        choose_backend(backend, device)
    return device


def worker_devices(
    device: torch.device, all_gpus: bool, jobs: int | None, work: list[tuple[Run, Dataset]]
) -> list[str]:
    """Return a device for each local worker. With `all_gpus`, every usable GPU gets workers."""
    if device.type != "cuda":
        return [str(device)] * (jobs or (machine.cores() if device.type == "cpu" else 1))
    gpus = usable_gpus() if all_gpus else [device]
    free = min(torch.cuda.mem_get_info(gpu)[0] for gpu in gpus)
    sharing = min((runs_per_gpu(run, data, free) for run, data in work), default=1)
    return list(islice(cycle(map(str, gpus)), jobs or max(len(gpus), min(sharing * len(gpus), machine.cores()))))


def runs_per_gpu(run: Run, data: Dataset, free_bytes: int = _FREE_OF_8_GB) -> int:
    """Estimate how many such runs fit on one GPU.

    A small run leaves a GPU idle while Python prepares the next step, so several share it. A layer holds some twenty
    vectors for each node, and a few for each edge if the fused kernel turns out not to work. That is doubled for a
    captured epoch's own memory pool, and a fifth of the free memory is left unused.
    """
    s, share = run.settings, find_task(data.task).batch_share(data, run.settings)
    layer = s.width * (20 * data.num_nodes + 4 * _edges(run, data)) * _DENSE_ATTENTION.get(run.base, 1)
    needed = _CUDA_CONTEXT + 4 * (data.num_nodes * data.features.width + 2 * share * s.layers * layer)
    return max(1, min(_MOST_SHARING, int(0.8 * free_bytes / needed)))


def estimated_seconds(run: Run, data: Dataset) -> float:
    """Estimate the run's time on one core, by a formula that was fitted to the reference runs."""
    s = run.settings
    per_edge = {"GAT": 0.8e-6, "GATv2": 1.6e-6}.get(run.base, 0.2e-6) if run.backend == "dgl" else 0.2e-6
    layer = 4e-6 * data.num_nodes * (s.width / 64) ** 2 + per_edge * _edges(run, data) * s.width / 64
    epochs = min(s.epochs, (s.patience or s.epochs) + _EPOCHS_TO_THE_BEST)  # most runs stop long before their limit
    return (1 if data.metric in PROBES else epochs) * s.layers * (layer + 0.002) * _DENSE_ATTENTION.get(run.base, 1)


def _edges(run: Run, data: Dataset) -> float:
    return data.edges.shape[1] * (1 + run.settings.noise) + data.num_nodes
