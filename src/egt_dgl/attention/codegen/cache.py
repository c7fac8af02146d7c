"""Keep generated kernels on disk, for all of a user's processes."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path

import platformdirs
from filelock import FileLock


def cached_file(key: str, suffix: str, write: Callable[[Path], object]) -> Path:
    """Return the file for this key, which `write` makes unless some process has made it before.

    Only one process writes, and a file appears whole or not at all. Its name ends in the hash of its content, so a
    damaged one is made again, and never loaded.
    """
    folder, stem = _writable(os.environ.get("EGT_KERNEL_CACHE")), _digest(key.encode())
    folder.mkdir(parents=True, exist_ok=True)
    if found := _intact(folder, stem, suffix):
        return found
    with FileLock(folder / f"{stem}.lock"):
        if found := _intact(folder, stem, suffix):
            return found
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            write(draft := Path(scratch, f"kernel{suffix}"))
            return draft.replace(folder / f"{stem}-{_digest(draft.read_bytes())}{suffix}")


def _intact(folder: Path, stem: str, suffix: str) -> Path | None:
    paths = folder.glob(f"{stem}-*{suffix}")
    return next((path for path in paths if path.stem == f"{stem}-{_digest(path.read_bytes())}"), None)


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:32]


@cache
def _writable(named: str | None) -> Path:
    """Return the cache's folder, or one that lasts as long as the process if that cannot be written to."""
    folder = Path(named).absolute() if named else platformdirs.user_cache_path("egt_dgl") / "kernels"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="egt_dgl-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
