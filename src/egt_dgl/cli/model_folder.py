"""Guard the folder of `egt train --out`: the model in it, a training's progress, and a failed save."""

import hashlib
import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from egt_dgl.automl.checkpoint import check_free, holds_finished_model, read_metadata
from egt_dgl.automl.predictor import Predictor
from egt_dgl.errors import InputError

_FORCED = "begun-with-force"  # a file in the folder of a training's progress


class ModelFolder:
    """A training writes to a model folder. A `command` is whatever describes a training, as JSON."""

    def __init__(self, path: Path, force: bool, resume: bool) -> None:
        """Refuse now what need not wait for the data to be read."""
        self._path, self._force, self._resume, self._command = path, force, resume, ""
        self._metadata, self._existed, self._is_new = None, path.exists(), True
        self._earlier = list(path.glob("progress-????????????"))
        self._unfinished = [x for x in self._earlier if any(x.glob("[!.]*.safetensors"))]
        try:
            self._metadata = read_metadata(path)[0] if (path / "model.json").exists() else None
        except InputError as error:
            if resume and not force:
                raise InputError(f"{error}. To let a training replace that model, add --force") from None
        if (self._unfinished or (self._metadata and self._metadata.interrupted)) and not (force or resume):
            raise InputError(f"{path} holds an interrupted training; pass --resume to go on, or --force to start again")
        check_free(path, force or resume)

    @property
    def _progress(self) -> Path:
        return self._path / f"progress-{self._command}"

    @property
    def _holds_own_model(self) -> bool:
        return self._resume and self._metadata is not None and self._metadata.command == self._command

    @property
    def is_finished(self) -> bool:
        """Say whether the folder holds the finished model of the command that is to be resumed."""
        interrupted = self._metadata and self._metadata.interrupted
        return self._holds_own_model and not interrupted and self._is_new

    def holds_work(self, command: object = None) -> bool:
        """Say whether the folder holds progress or a model of this `command`, or without one of any."""
        keys = {x.name.removeprefix("progress-") for x in self._unfinished}
        keys |= {self._metadata.command or ""} if self._metadata else set()
        return bool(keys) if command is None else _key(command) in keys

    def begin(self, command: object) -> Path:
        """Return the folder for the training's progress. The command that made some progress never deletes it."""
        self._command = _key(command)
        goes_on = self._resume or (self._progress / _FORCED).exists()
        self._is_new = not (goes_on and self._progress in self._unfinished)
        if self._resume and self._is_new and not self._holds_own_model:
            if self._unfinished:
                raise InputError(f"--resume: the training in {self._path} had other data or options; give the same")
            print(f"  {self._path} holds no progress to resume, so training starts")
        check_free(self._path, self._force or self._holds_own_model)
        if not self._resume and self._is_new:
            shutil.rmtree(self._progress, ignore_errors=True)
        elif not self._resume:
            print(f"  going on from where this command was stopped; to start again, delete {self._progress}")
        if self._force and not self.is_finished:
            with suppress(OSError):  # training says so, if nothing can be stored there
                self._progress.mkdir(parents=True, exist_ok=True)
                (self._progress / _FORCED).touch()
        return self._progress

    def drop_new_progress(self) -> None:
        """Delete what this command has written, unless it went on from earlier progress."""
        if self._is_new:
            shutil.rmtree(self._progress, ignore_errors=True)
        if not self._existed:
            with suppress(OSError):
                self._path.rmdir()  # if nothing else is in it

    def save(self, model: Predictor) -> Path:
        """Save the model and return its folder. If the save fails, the error says where the model went.

        An interrupted model waits beside its snapshots, if the folder holds a finished one.
        """
        model.metadata.command = self._command
        waits = model.metadata.interrupted and holds_finished_model(self._path)
        folder, overwrite = self._progress if waits else self._path, waits or self._force or self._holds_own_model
        try:
            model.save(folder, overwrite=overwrite, with_split=True, with_report=True)
        except (OSError, InputError) as error:
            cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else error
            raise InputError(f"{cause}. {_save_elsewhere(model)}") from error
        if not model.metadata.interrupted:
            for progress in (self._progress, *(self._earlier if self._force else ())):
                shutil.rmtree(progress, ignore_errors=True)
        return folder


def _key(command: object) -> str:
    return hashlib.sha256(json.dumps(command, sort_keys=True).encode()).hexdigest()[:12]


def _save_elsewhere(model: Predictor) -> str:
    """Try a few places that may lie on different disks, and say where the model went."""
    for parent in (".", None, Path.home()):
        folder = None
        try:
            folder = Path(tempfile.mkdtemp(prefix="egt-model-", dir=parent)).resolve()
            model.save(folder, with_split=True, with_report=True)
            return f"The model was saved to {folder} instead"
        except OSError:
            if folder:
                shutil.rmtree(folder, ignore_errors=True)
    return "The model could not be saved elsewhere either; make room, and add --resume to the command"
