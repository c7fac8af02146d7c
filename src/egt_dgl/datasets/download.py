"""Download a data set's files, so that they appear complete and checked or not at all."""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

from filelock import FileLock

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.io.files import reading
from egt_dgl.errors import InputError

_RETRIES = 2


def _fetch(urls: Mapping[str, str], folder: Path) -> None:
    import pooch

    files = pooch.Pooch(folder, "", dict.fromkeys(urls), dict(urls), retry_if_failed=_RETRIES)
    for name in urls:
        try:
            files.fetch(name, downloader=pooch.HTTPDownloader(progressbar=True, timeout=30))
        except OSError as error:
            if not hasattr(error, "response"):  # not the network's fault, but the disk's
                raise
            answer = error.response
            cause = type(error).__name__ if answer is None else f"HTTP {answer.status_code} {answer.reason}"
            raise InputError(f"the download failed {1 + _RETRIES} times ({cause})") from error


def download(
    urls: Mapping[str, str], member: str | None, folder: Path, read: Callable[[Path], Dataset], first: str
) -> Dataset:
    """Download `urls` (by file name) into `folder`, once `read` has accepted them.

    With `member`, the one download is a zip archive, and `member` is its folder that holds the files.
    `first` is the file whose presence shows that the set is there, so it is moved last.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.parent / f".{folder.name}.lock")
    with lock, tempfile.TemporaryDirectory(dir=folder.parent, prefix=".download-") as scratch:
        if (folder / first).exists():
            return read(folder)
        staged = Path(scratch)
        _fetch(urls, staged)
        try:
            if member is not None:
                archive = staged / next(iter(urls))
                with reading(archive), zipfile.ZipFile(archive) as zipped:
                    # ZipFile drops ".." and roots from names, and writes no links.
                    zipped.extractall(staged / "files", [x for x in zipped.namelist() if x.startswith(member)])
                staged = staged / "files" / member
            data = read(staged)
        except InputError as error:  # the scratch folder is about to go, so the message should not name it
            raise type(error)(str(error).replace(scratch + os.sep, "the downloaded ")) from error
        for path in sorted((x for x in staged.rglob("*") if x.is_file()), key=lambda x: x == staged / first):
            target = folder / path.relative_to(staged)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, target)
        return data
