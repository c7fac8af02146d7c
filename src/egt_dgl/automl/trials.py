"""A trial is one training of a network. `train` runs one, one for each fold, or one for each recipe."""

import hashlib
import json
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter

import torch

from egt_dgl.automl.own_activation import sample_weights
from egt_dgl.automl.progress import blamed_on, read_snapshot, write_snapshot
from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import StorageWarning, TooLarge, warn
from egt_dgl.metrics import METRICS
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.nn.models.model import Model
from egt_dgl.records.model_versions import model_version
from egt_dgl.records.runs import Curves, best_epoch
from egt_dgl.settings import Settings
from egt_dgl.training.loop import Fitting, Snapshot, TrainingState, check_tensors, is_over, own_generators, take_best
from egt_dgl.training.memory import memory_advice
from egt_dgl.training.metrics import metric_of
from egt_dgl.training.preparation import PreparedData, prepare

STORE_EVERY, STORING_SHARE = 5.0, 0.05
"""Snapshots are stored every so many seconds, or more rarely if they would take over this share of the time."""


@dataclass(eq=False)
class Trial:
    """A trial says what is trained, and holds how far that has come, so that it can be paused."""

    model: str
    recipe: str
    settings: Settings
    fold: int
    state: TrainingState = field(default_factory=lambda: TrainingState({}, {}))
    snapshot: Snapshot | None = None
    file: Path | None = None  # that it was recalled from
    seconds: float = 0.0
    stopped: str | None = None  # why it was given up before its end
    error: Exception | None = None  # if that was a failure

    @property
    def epochs(self) -> int:
        """Return the number of epochs that are done."""
        return self.state.epochs

    def blaming_file(self) -> AbstractContextManager[None]:
        """Return a context in which errors name the snapshot that the trial was recalled from, if there is one."""
        return blamed_on(self.file) if self.file else nullcontext()


@dataclass(eq=False)
class Runner:
    """A runner trains trials on one data set. With a `folder`, it keeps their snapshots there and resumes them."""

    data: Dataset
    seed: int
    device: torch.device
    backend: str
    folder: Path | None
    on_epoch: Callable[[Curves], object] | None
    with_test: bool = False  # whether each epoch scores the test set too, as the snapshots of earlier releases did
    _built: tuple[Trial, PreparedData, Model] | None = None  # the latest
    _unused: tuple[Trial, PreparedData] | None = None
    _store_at: float = 0.0

    def is_over(self, trial: Trial) -> bool:
        """Say whether the trial has reached its end or was stopped."""
        return bool(trial.stopped) or is_over(trial.state, trial.settings, metric_of(self.data, trial.settings))

    def stop(self, trials: Sequence[Trial], why: str) -> None:
        """Give up those of the trials that are not over."""
        for trial in trials:
            trial.stopped = trial.stopped if self.is_over(trial) else why

    def validation(self, trial: Trial) -> float:
        """Return the trial's best validation score so far."""
        curves = trial.state.curves
        return curves["validation"][best_epoch(curves, metric_of(self.data, trial.settings))]

    def best(self, trials: Sequence[Trial]) -> Trial:
        """Return the best by validation of the trials that have begun, and of equals the first."""
        sign = METRICS[metric_of(self.data, trials[0].settings)].direction
        return max((trial for trial in trials if trial.epochs), key=lambda trial: sign * self.validation(trial))

    def recall(self, trials: Sequence[Trial]) -> bool:
        """Load the trials' stored snapshots, and say whether there were any."""
        for trial in trials:
            if self.folder and (path := self._path(self.folder, trial)).exists():
                trial.snapshot, trial.seconds = read_snapshot(path)
                trial.state, trial.file = trial.snapshot.state, path
        return any(trial.file for trial in trials)

    def run(self, trial: Trial, until: float = math.inf) -> None:
        """Train until the trial is over, or has had `until` seconds in all. It gets an epoch if it has had fewer."""
        if self.is_over(trial) or trial.seconds >= until:
            return
        started = perf_counter() - trial.seconds
        with own_generators(self.device), memory_advice(self.data, trial.settings):
            prepared, network = self._build(trial)
            fitting, goes_on = Fitting(network, prepared, self.with_test), True
            if trial.snapshot:
                with trial.blaming_file():
                    fitting.restore(trial.snapshot)
            while goes_on:
                fitting.step()
                trial.state, trial.seconds = fitting.state, perf_counter() - started
                goes_on = not self.is_over(trial) and trial.seconds < until
                if not goes_on or (self.folder and perf_counter() >= self._store_at):
                    self._keep(trial, fitting)
                if self.on_epoch:
                    self.on_epoch(trial.state.curves)

    def at_best_epoch(self, trial: Trial) -> tuple[PreparedData, Model]:
        """Return the trial's data and its network, with the weights of its best epoch."""
        with own_generators(self.device), memory_advice(self.data, trial.settings):
            prepared, network = self._built[1:] if self._built and self._built[0] is trial else self._build(trial)
            with trial.blaming_file():
                check_tensors(trial.state.weights, network.state_dict(), "best")
            take_best(network, trial.state)
            return prepared, network.eval()

    def prepare(self, trial: Trial) -> PreparedData:
        """Prepare the trial's data, which its next run then takes."""
        self._built = None  # its memory is free before the next takes any
        if not (self._unused and self._unused[0] is trial):
            with memory_advice(self.data, trial.settings):
                self._unused = (
                    trial,
                    prepare(self.data, MODELS[trial.model], trial.settings, self.seed, trial.fold, self.device),
                )
        return self._unused[1]

    def _build(self, trial: Trial) -> tuple[PreparedData, Model]:
        prepared, self._unused = self.prepare(trial), None
        self._built = trial, prepared, prepared.new_model(self.backend)
        return self._built[1:]

    def _keep(self, trial: Trial, fitting: Fitting) -> None:
        started = perf_counter()
        trial.snapshot = fitting.snapshot()
        if self.folder:
            try:
                write_snapshot(self._path(self.folder, trial), trial.snapshot, trial.seconds)
            except OSError as error:
                message = f"progress cannot be stored there ({error.strerror}); training goes on without it"
                warn(f"{self.folder}: {message}", StorageWarning)
        self._store_at = perf_counter() + max(STORE_EVERY, (perf_counter() - started) / STORING_SHARE)

    def _path(self, folder: Path, trial: Trial) -> Path:
        """Name a snapshot's file after all that shapes the trial."""
        changes = trial.settings.changes()
        version = model_version(trial.model, changes, self.data.edge_features is not None)
        identity = [self.data.fingerprint, changes, version, self.seed, trial.fold, self.with_test]
        identity += sample_weights(trial.settings)
        key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]
        return folder / f"{trial.model}-{key}.safetensors"


def race(runner: Runner, trials: Sequence[Trial], seconds: float) -> None:
    """Share the time among the trials.

    The first is the default, and runs to its end if it can. The others each get a start, out of half of what is left.
    Then the most promising of the unfinished ones runs to its end, then the next, while there is time.
    """

    def left() -> float:
        return seconds - sum(trial.seconds for trial in trials)

    def run(trial: Trial, until: float) -> None:
        try:
            runner.run(trial, until)
        except (FloatingPointError, TooLarge) as error:
            trial.stopped, trial.error = "out of memory" if isinstance(error, TooLarge) else "diverged", error

    first, *others = trials
    run(first, seconds)
    for trial in others:
        if left() > 0 or not any(other.epochs for other in trials):
            run(trial, max(seconds - first.seconds, 1e-9) / (2 * len(others)))
    while left() > 0 and (unfinished := [trial for trial in trials if trial.epochs and not runner.is_over(trial)]):
        leader = runner.best(unfinished)
        run(leader, leader.seconds + max(left(), 1e-3))
    runner.stop(trials, "out of time")
