"""The local executor: worker processes that turn runs into records."""

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import InputError, MissingPackage
from egt_dgl.machine import keep_freed_memory
from egt_dgl.records import Record
from egt_dgl.studies.run import Run, execute

Outcome = tuple[Run, Record | str]
"""A run with its record, or with the reason why it failed."""

Executor = Callable[[Iterable[tuple[Run, Dataset]], Callable[[Run], object]], Iterator[Outcome]]
"""Takes the work, lazily, and a function to call after each epoch; yields outcomes as they come."""


def attempt(run: Run, data: Dataset, device: str, on_epoch: Callable[[], object] = lambda: None) -> Record | str:
    try:
        return execute(run, data, device, on_epoch)
    except (InputError, MissingPackage, FloatingPointError) as error:
        return str(error)
    except torch.cuda.OutOfMemoryError:
        return "the GPU ran out of memory; if runs share it, lower --jobs"
    except Exception:
        return traceback.format_exc(limit=-3).strip()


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
        try:
            self.pipe.send((run, None if self.data == run.data.fingerprint else data))
        except OSError:
            return  # it has died, which the next read reports
        self.data = run.data.fingerprint

    def stop(self) -> None:
        self.process.terminate()
        self.process.join()
        self.pipe.close()


def local_executor(devices: Sequence[str]) -> Executor:
    """A worker for each entry of `devices`. One that dies fails its own run only, and is replaced."""

    def run_all(work: Iterable[tuple[Run, Dataset]], on_epoch: Callable[[Run], object]) -> Iterator[Outcome]:
        pending, unused = iter(work), list(devices)
        idle: list[_Worker] = []
        busy: dict[Any, _Worker] = {}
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
                for pipe in wait(list(busy)):
                    worker = busy[pipe]
                    try:
                        message = worker.pipe.recv()
                    except (EOFError, OSError):
                        busy.pop(pipe).stop()
                        unused.append(worker.device)
                        yield (worker.run, f"its worker died (exit code {worker.process.exitcode}); out of memory?")
                        continue
                    if message is None:
                        on_epoch(worker.run)
                    else:
                        idle.append(busy.pop(pipe))
                        yield worker.run, message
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
    data: Any = None
    try:
        while True:
            run, new = pipe.recv()
            data = new or data
            pipe.send(attempt(run, data, device, lambda: pipe.send(None)))
    except (EOFError, ConnectionError):
        return
