"""This module executes runs in worker processes on this machine."""

import gc
import multiprocessing
import os
import signal
import threading
import traceback
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import NamedTuple

import torch

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import EGTWarning, InputError, MissingPackage
from egt_dgl.records.runs import Record
from egt_dgl.studies.resources import device_for
from egt_dgl.studies.run import Run, execute
from egt_dgl.utils.machine import keep_freed_memory


class Outcome(NamedTuple):
    """An outcome is a run's record or the reason why it failed, with the warnings that it raised."""

    run: Run
    result: Record | str  # or why it failed
    warnings: Sequence[tuple[str, type[EGTWarning]]] = ()


Outcomes = Generator[Outcome, None, None]
Executor = Callable[[Iterable[tuple[Run, Dataset]], Callable[[Run], object]], Outcomes]
"""An executor takes the work, lazily, and a function to call after each epoch. It yields outcomes as they come."""


def attempt(run: Run, data: Dataset, device: str, on_epoch: Callable[[], object] = lambda: None) -> Outcome:
    """Execute a run, and catch its errors and warnings."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            result: Record | str = execute(run, data, device_for(device, [run.backend]), on_epoch)
        except (InputError, MissingPackage, FloatingPointError) as error:
            result = str(error) + ". If runs share the GPU, lower --jobs first" * ("out of memory" in str(error))
        except Exception:
            result = traceback.format_exc(limit=-3).strip()
    if torch.cuda.is_initialized():  # other workers may share this GPU
        gc.collect()
        torch.cuda.empty_cache()
    raised = [(str(x.message), x.category if issubclass(x.category, EGTWarning) else EGTWarning) for x in caught]
    return Outcome(run, result, raised)


class _Worker:
    def __init__(self, device: str) -> None:
        context = multiprocessing.get_context("spawn")
        self.device, self.data = device, ""
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, device), daemon=True)
        # Ctrl-C reaches the whole process group. The child inherits this, and leaves it to us.
        on_main = threading.current_thread() is threading.main_thread()
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN) if on_main else None
        try:
            self.process.start()
        finally:
            if on_main:
                signal.signal(signal.SIGINT, handler)
        theirs.close()

    def start(self, run: Run, data: Dataset) -> None:
        self.run = run
        with suppress(OSError):  # it has died, which the next read reports
            self.pipe.send((run, None if self.data == run.data.fingerprint else data))
        self.data = run.data.fingerprint

    def receive(self) -> Outcome | None:
        """Return the run's outcome, or None at the end of an epoch."""
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            self.stop()
            return Outcome(self.run, f"its worker died (exit code {self.process.exitcode}), perhaps for lack of memory")

    def stop(self) -> None:
        self.process.terminate()
        self.process.join()
        self.pipe.close()


def local_executor(devices: Sequence[str]) -> Executor:
    """Return an executor with a worker for each entry of `devices`.

    A worker that dies fails only its own run, and is replaced.
    """

    def run_all(work: Iterable[tuple[Run, Dataset]], on_epoch: Callable[[Run], object]) -> Outcomes:
        pending, unused, idle, busy = iter(work), list(devices), list[_Worker](), dict[object, _Worker]()
        try:
            while True:
                starting = []
                while (idle or unused) and (task := next(pending, None)):
                    worker = idle.pop() if idle else _Worker(unused.pop(0))
                    busy[worker.pipe] = worker
                    starting.append((worker, task))
                for worker, task in starting:  # sending waits for a new worker's imports, so all start first
                    worker.start(*task)
                if not busy:
                    return
                for worker in [busy[pipe] for pipe in wait([worker.pipe for worker in busy.values()])]:
                    if (outcome := worker.receive()) is None:
                        on_epoch(worker.run)
                        continue
                    idle.append(busy.pop(worker.pipe))
                    # Some of CUDA's errors spoil all that a process does after them.
                    if worker.pipe.closed or (isinstance(outcome.result, str) and worker.device != "cpu"):
                        idle.pop().stop()
                        unused.append(worker.device)
                    yield outcome
        finally:
            for worker in (*idle, *busy.values()):
                worker.stop()

    return run_all


def _serve(pipe: Connection, device: str) -> None:
    def follow_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    keep_freed_memory()
    with warnings.catch_warnings(action="ignore"), suppress(InputError):  # the command has said all that
        device_for(device, ["auto"])
    with suppress(EOFError, ConnectionError):
        run, data = pipe.recv()
        while True:
            pipe.send(attempt(run, data, device, lambda: pipe.send(None)))
            run, new = pipe.recv()
            data = new or data
