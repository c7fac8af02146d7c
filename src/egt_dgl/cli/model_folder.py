"""The folder of `egt train --out`: what may be replaced in it, the training's progress, and a save that fails."""

import hashlib
import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from egt_dgl.errors import InputError
from egt_dgl.training.checkpoint import check_free, read_metadata
from egt_dgl.training.trained import TrainedModel


class ModelFolder:
    def __init__(self, path: Path, force: bool, resume: bool) -> None:
        """Refuses now what need not wait for the data to be read."""
        self._path, self._force, self._resume, self._command = path, force, resume, ""
        self._metadata, self._existed, self._is_new = None, path.exists(), True
        with suppress(InputError):
            self._metadata = read_metadata(path)[0]
        if self._metadata and self._metadata.interrupted and not (force or resume):
            raise InputError(f"{path} holds an interrupted training; pass --resume to go on, or --force to start again")
        check_free(path, force or (resume and self._metadata is not None))

    @property
    def _progress(self) -> Path:
        return self._path / f"progress-{self._command}"

    @property
    def _holds_own_model(self) -> bool:
        return self._resume and self._metadata is not None and self._metadata.command == self._command

    @property
    def is_finished(self) -> bool:
        interrupted = self._metadata and self._metadata.interrupted
        return self._holds_own_model and not interrupted and not self._progress.exists()

    def begin(self, command: object) -> Path:
        """The folder for the progress of the training that `command` describes."""
        self._command = hashlib.sha256(json.dumps(command, sort_keys=True).encode()).hexdigest()[:12]
        self._is_new = not (self._resume and self._progress.exists())
        if not self._resume:
            shutil.rmtree(self._progress, ignore_errors=True)
        elif self._is_new and not self._holds_own_model:
            if any(self._path.glob("progress-????????????")):
                raise InputError(f"--resume: the training in {self._path} had other data or options; give the same")
            print(f"  {self._path} holds no progress to resume, so training starts")
        check_free(self._path, self._force or self._holds_own_model)
        return self._progress

    def drop_new_progress(self) -> None:
        if self._is_new:
            shutil.rmtree(self._progress, ignore_errors=True)
        if not self._existed:
            with suppress(OSError):
                self._path.rmdir()  # if nothing else is in it

    def save(self, model: TrainedModel) -> Path | None:
        """Gives the file of the split. If the save fails, the error says where the model is instead."""
        model.metadata.command = self._command
        try:
            split_file = model.save(self._path, overwrite=self._force or self._holds_own_model, with_split=True)
        except (OSError, InputError) as error:
            cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else error
            raise InputError(f"{cause}. {_save_elsewhere(model)}") from error
        if not model.metadata.interrupted:
            shutil.rmtree(self._progress, ignore_errors=True)
        return split_file


def _save_elsewhere(model: TrainedModel) -> str:
    """These places may lie on different disks."""
    for parent in (".", None, Path.home()):
        folder = None
        try:
            folder = Path(tempfile.mkdtemp(prefix="egt-model-", dir=parent)).resolve()
            model.save(folder, with_split=True)
            return f"The model was saved to {folder} instead"
        except OSError:
            if folder:
                shutil.rmtree(folder, ignore_errors=True)
    return "The model could not be saved elsewhere either; make room, and add --resume to the command"
