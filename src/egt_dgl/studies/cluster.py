"""This module executes runs on a Ray cluster. Data and user code travel with the runs, so no file system is shared."""

import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

from packaging.specifiers import SpecifierSet

from egt_dgl import __version__
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import InputError, MissingPackage, import_extra
from egt_dgl.studies.resources import runs_per_gpu
from egt_dgl.studies.run import Run
from egt_dgl.studies.workers import Executor, Outcome, Outcomes, attempt
from egt_dgl.utils.machine import cores, keep_freed_memory

_RETRIES = 3
CHECKED_RAY = SpecifierSet(">=2.30,<2.62")
"""This repeats setup.cfg. Before widening it, check in Ray's source that `on_loopback` covers all that Ray contacts."""


@contextmanager
def on_loopback() -> Iterator[ModuleType]:
    """Yield `ray`, set up so that the nodes started in the block talk only to this machine.

    Even with usage reporting off, Ray's API server queries cloud metadata addresses, and no public option leaves that
    server out. Its private starter is therefore replaced, and a release of Ray that has not been checked is refused.
    """
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    ray = import_extra("ray", "ray")
    if ray.__version__ not in CHECKED_RAY:
        raise MissingPackage(
            f"--ray local cannot keep Ray {ray.__version__} to this machine. "
            f'Run pip install "ray{CHECKED_RAY}", or start a cluster yourself and give its address.'
        )
    constants, services = ray._private.ray_constants, ray._private.services
    before = constants.ENABLE_RAY_CLUSTER, services.start_api_server
    constants.ENABLE_RAY_CLUSTER = False  # the variable above is read only when Ray is first imported
    services.start_api_server = lambda *_, **__: (None, None)
    try:
        yield ray
    finally:
        constants.ENABLE_RAY_CLUSTER, services.start_api_server = before


def _connect(address: str, jobs: int | None) -> ModuleType:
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
    """Return an executor that sends the runs to the cluster at `address`.

    Each run asks for one CPU, and for a share of a GPU if `device` is "cuda", or is "auto" on a cluster with GPUs. A
    run whose worker or node dies is tried again.
    """

    def run_all(work: Iterable[tuple[Run, Dataset]], _: Callable[[Run], object]) -> Outcomes:
        if not (tasks := list(work)):
            return
        ray, stored, running = _connect(address, jobs), {}, {}
        try:
            gpus = ray.cluster_resources().get("GPU", 0) if device in ("auto", "cuda") else 0
            if device == "cuda" and not gpus:
                raise InputError("--device cuda was asked for, but the Ray cluster has no GPU")
            if device == "auto":
                print("Device: the cluster's " + ("GPUs" if gpus else "CPUs, as it has no GPU"), file=sys.stderr)
            # A GPU worker ends with its run, or Ray would hand on a share of the GPU that it still fills.
            remote = ray.remote(num_cpus=1, max_retries=_RETRIES, max_calls=1 if gpus else 0)(_work)
            for run, data in tasks:
                if data.fingerprint not in stored:  # as bytes: Ray would otherwise hand the arrays over read-only
                    stored[data.fingerprint] = ray.put(pickle.dumps(data))
                share = 1 / runs_per_gpu(run, data) if gpus and run.backend != "cpu" else 0
                place = "cpu" if device == "auto" and not share else device
                versions = __version__, run.model_version()
                running[remote.options(num_gpus=share).remote(run, stored[data.fingerprint], place, versions)] = run
            while running:
                for done in ray.wait(list(running), timeout=1)[0]:
                    run = running.pop(done)
                    try:
                        yield ray.get(done)
                    except ray.exceptions.RayError as error:
                        yield Outcome(run, str(error))
        finally:
            ray.shutdown()

    return run_all


def _work(run: Run, data: bytes, device: str, versions: tuple[str, int]) -> Outcome:
    if (own := (__version__, run.model_version())) != versions:
        return Outcome(run, f"its worker has the versions {own} of egt_dgl and of this model, not {versions}")
    keep_freed_memory()
    return attempt(run, pickle.loads(data), device)
