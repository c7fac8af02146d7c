"""The Ray executor. Data and a user's layer travel with the runs, so no file system is shared."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from egt_dgl import __version__
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import InputError, import_extra
from egt_dgl.machine import cores, keep_freed_memory
from egt_dgl.records import Record
from egt_dgl.studies.run import MATHS, Run
from egt_dgl.studies.workers import Executor, Outcome, attempt

_RETRIES = 3


@contextmanager
def on_loopback() -> Iterator[Any]:
    """Yields `ray`, set up so that nodes started in the block talk to this machine alone."""
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    ray = import_extra("ray", "ray")
    with (
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with usage reporting off, Ray's API server asks cloud metadata addresses where it runs.
        mock.patch("ray._private.services.start_api_server", return_value=(None, None)),
    ):
        yield ray


def _connect(address: str, jobs: int | None) -> Any:
    options = {"logging_level": "ERROR", "log_to_driver": False}
    if address == "local":
        with on_loopback() as ray:
            ray.init("local", num_cpus=jobs or cores(), include_dashboard=False, **options)
        return ray
    ray = import_extra("ray", "ray")
    try:
        ray.init(address, **options)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"--ray {address}: cannot reach a Ray cluster there: {error}") from None
    return ray


def ray_executor(address: str, device: str, jobs: int | None = None) -> Executor:
    """Each run asks for one CPU, and on "cuda" a GPU too. A run whose worker or node dies is tried again."""
    kind = device.lower().partition(":")[0]

    def run_all(work: Iterable[tuple[Run, Dataset]], _: Callable[[Run], object]) -> Iterator[Outcome]:
        tasks = list(work)
        if not tasks:
            return
        ray = _connect(address, jobs)
        try:
            if kind == "cuda" and not ray.cluster_resources().get("GPU"):
                raise InputError(f"--device {device} was asked for, but the Ray cluster has no GPU")
            remote = ray.remote(num_cpus=1, num_gpus=int(kind == "cuda"), max_retries=_RETRIES)(_work)
            # As bytes: Ray would otherwise hand the arrays over read-only.
            stored = {key: ray.put(pickle.dumps(data)) for key, data in {run.data: x for run, x in tasks}.items()}
            running = {remote.remote(run, stored[run.data], kind, (__version__, MATHS)): run for run, _ in tasks}
            while running:
                for done in ray.wait(list(running), timeout=1)[0]:
                    try:
                        outcome = ray.get(done)
                    except ray.exceptions.RayError as error:
                        outcome = str(error)
                    yield running.pop(done), outcome
        finally:
            ray.shutdown()

    return run_all


def _work(run: Run, data: bytes, device: str, version: tuple[str, int]) -> Record | str:
    if version != (__version__, MATHS):
        return f"its worker has (egt_dgl, maths) versions {__version__, MATHS}, but the driver has {version}"
    keep_freed_memory()
    return attempt(run, pickle.loads(data), device)
