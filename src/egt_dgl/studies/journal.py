"""This module opens Optuna's journal in a way that survives a killed process and a full disk."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

from egt_dgl.compat.records import upgrade_journal
from egt_dgl.errors import InputError, import_extra
from egt_dgl.utils.files import lock_on, replacing

if TYPE_CHECKING:
    from optuna import Study
    from optuna.trial import FrozenTrial

optuna = import_extra("optuna", "tune")
storages = optuna.storages
FINISHED = optuna.trial.TrialState.COMPLETE, optuna.trial.TrialState.PRUNED
_CREATE_TRIAL = 4  # among the op codes of the journal's format


def open_search(path: Path, name: str, pruner: object, is_valid: Callable[["FrozenTrial"], bool]) -> "Study":
    """Return the Optuna study in the journal, or a new one. A damaged journal is refused and left as it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Optuna's own locks are files, which a killed process leaves behind; those are not heeded.
    no_lock = SimpleNamespace(acquire=lambda: True, release=lambda: None)
    try:
        _check_and_repair(path)
        storage = storages.JournalStorage(_Journal(str(path), no_lock))
        if path.stat().st_size:
            study = optuna.load_study(storage=storage, study_name=name, pruner=pruner)
        else:
            options = {"direction": "maximize", "load_if_exists": True}
            study = optuna.create_study(storage=storage, study_name=name, pruner=pruner, **options)
        for trial in study.get_trials(states=FINISHED):
            if not is_valid(trial) or (trial.state.name == "COMPLETE" and not math.isfinite(trial.value)):
                raise ValueError(f"trial {trial.number} is incomplete")
    except OSError:
        raise
    except Exception as error:  # Optuna checks nothing that it reads, and fails in many ways
        cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        raise InputError(
            f"{path} is damaged ({cause}); restore it, or move it away to start the search again"
        ) from None
    return study


def _check_and_repair(path: Path) -> None:
    """Drop an entry that a killed process left unfinished, and raise a ValueError at any other damage."""
    with lock_on(path):
        content = path.read_bytes() if path.exists() else b""
        for number, line in enumerate(content.split(b"\n")[:-1], 1):
            last = upgrade_journal(line).splitlines()[-1:]
            if b"\0" in line or not last or not line.endswith((last[0], last[0] + b"\r")):
                raise ValueError(f"line {number} is not a record")
        upgraded, trials = upgrade_journal(content), 0
        for entry in map(json.loads, upgraded.splitlines()):  # Optuna would pass over these in silence
            trials += entry["op_code"] == _CREATE_TRIAL
            if entry.get("trial_id", -1) >= trials:
                raise ValueError(f"trial {entry['trial_id']} was never created")
        if upgraded != content:
            with replacing(path) as scratch:
                scratch.write_bytes(upgraded)


class _Journal(storages.journal.JournalFileBackend):  # type: ignore[name-defined]
    def append_logs(self, logs: list[dict]) -> None:
        with lock_on(path := Path(self._file_path)):
            _drop_unfinished_record(path)
            try:
                super().append_logs(logs)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from error


def _drop_unfinished_record(path: Path) -> None:
    with path.open("rb+") as file:
        file.seek(max(0, path.stat().st_size - 1))
        if file.read() not in (b"", b"\n"):
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)
