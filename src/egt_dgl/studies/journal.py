"""Optuna's journal, made to survive a kill and a full disk."""

from pathlib import Path
from types import SimpleNamespace

from egt_dgl.errors import import_extra
from egt_dgl.files import lock_on, replacing
from egt_dgl.migrations import upgrade_journal

storages = import_extra("optuna", "tune").storages


def open_journal(path: Path) -> object:
    """Optuna's own locks are files, which a killed process leaves behind; those are not heeded."""
    with lock_on(path):
        content = path.read_bytes() if path.exists() else b""
        if (upgraded := upgrade_journal(content)) != content:
            with replacing(path) as scratch:
                scratch.write_bytes(upgraded)
    return storages.JournalStorage(_Journal(str(path), SimpleNamespace(acquire=lambda: True, release=lambda: None)))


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
