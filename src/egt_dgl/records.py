"""Run records on disk: DIR/STUDY/records/ID.json, or packed. Studies write them, and reports read nothing else."""

import json
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from egt_dgl.errors import InputError
from egt_dgl.files import lock_on, replacing, write_text
from egt_dgl.metrics import METRICS

Record = dict[str, Any]
"""`docs/formats.md` lists the keys."""

Curves = dict[str, list[float]]
"""For each epoch: `loss` and `train` from the training pass itself, `validation`, `validation_loss`, `test`."""

FORMAT = 1
ARCHIVE = "records.zip"
_KEYS = {"id", "dataset", "model", "settings", "seed", "fold", "backend", "device", "data", "metric", "curves"}


def direction(metric: str) -> int:
    """1 if higher is better, -1 if lower is."""
    return METRICS[metric].direction


def best_epoch(curves: Curves, metric: str) -> int:
    """That of the best validation score, counted from 0. Small parts tie often; the lower loss then decides."""
    scores = zip(curves["validation"], curves["validation_loss"], strict=True)
    ranks = [(-direction(metric) * score, loss) for score, loss in scores]
    return ranks.index(min(ranks))


def write_layout(folder: Path, layout: dict[str, Any]) -> None:
    """Store what the study asks for, so that a report can tell what is missing or was changed."""
    write_text(folder / "study.json", json.dumps({"format": FORMAT, **layout}, separators=(",", ":")) + "\n")


def read_layout(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / "study.json").read_bytes())
    except ValueError as error:
        raise InputError(f"{folder / 'study.json'} is damaged ({error}); `egt run` writes it again") from None


def write_record(folder: Path, record: Record) -> None:
    write_text(folder / "records" / f"{record['id']}.json", json.dumps(record, separators=(",", ":")) + "\n")


class Stored:
    """One study's records at this moment: loose files, and those in its archive. A loose file is the newer of two."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.loose = {path.stem: path for path in folder.glob("records/*.json") if not path.name.startswith(".")}
        self._archive = self._open_archive()
        self.ids = self.loose.keys() | {name.removesuffix(".json") for name in self._archive.namelist()}

    def _open_archive(self) -> ZipFile:
        path = self.folder / ARCHIVE
        if not path.exists():
            return ZipFile(BytesIO(), "w")
        with _undamaged(path):
            return ZipFile(BytesIO(path.read_bytes()))

    def content(self, run_id: str) -> tuple[Path, bytes | None]:
        """Where the record lies, and its bytes; none if it has been removed."""
        if run_id in self.loose:
            with suppress(FileNotFoundError):
                return self.loose[run_id], self.loose[run_id].read_bytes()
            self._archive = self._open_archive()  # another command may have packed it
        path, name = self.folder / ARCHIVE, f"{run_id}.json"
        with _undamaged(path):
            return path / name, self._archive.read(name) if name in self._archive.namelist() else None

    def read(self, run_id: str) -> Record | None:
        """None if the record is absent or damaged; its run then counts as not done."""
        path, content = self.content(run_id)
        return None if content is None else _parse(path, content)


@contextmanager
def _undamaged(archive: Path) -> Iterator[None]:
    try:
        yield
    except (BadZipFile, zlib.error) as error:
        raise InputError(f"{archive} is damaged ({error}); restore it, or move it away to run its runs again") from None


def _parse(path: Path, content: bytes) -> Record | None:
    try:
        record = json.loads(content)
        version = record["format"]
    except (ValueError, KeyError, TypeError):
        record, version = {}, FORMAT
    if version != FORMAT:
        raise InputError(f"{path}: has format {version}, but this egt_dgl reads format {FORMAT}; upgrade it")
    if not record.keys() >= _KEYS or record["id"] != path.stem:
        warnings.warn(f"{path} is not a whole run record, and is ignored", stacklevel=1)
        return None
    return record


def read_records(folder: Path) -> list[Record]:
    stored = Stored(folder)
    return [record for record in map(stored.read, sorted(stored.ids)) if record]


def pack_records(folder: Path) -> None:
    """Move the loose records into the study's archive. A damaged one stays where it is."""
    with lock_on(folder / ARCHIVE):
        stored = Stored(folder)
        whole = {run_id: path for run_id, path in stored.loose.items() if stored.read(run_id)}
        if not whole:
            return
        stored.loose = whole
        contents = {run_id: stored.content(run_id)[1] for run_id in sorted(stored.ids)}
        with replacing(folder / ARCHIVE) as scratch, ZipFile(scratch, "w") as archive:
            for run_id, content in contents.items():
                if content is not None:  # a ZipInfo has a fixed date, so the same records give the same bytes
                    archive.writestr(ZipInfo(f"{run_id}.json"), content, ZIP_DEFLATED, compresslevel=9)
        for run_id, path in whole.items():
            if path.read_bytes() == contents[run_id]:  # unless its run has just been made again
                path.unlink()


class Shelf:
    """The records that lie, at this moment, in a study's folder and in those of the studies beside it."""

    def __init__(self, folder: Path) -> None:
        others = sorted(path.parent for path in folder.parent.glob("*/study.json") if path.parent != folder)
        self.folder = folder
        self._studies = [Stored(study) for study in (folder, *others)]

    def adopt(self, ids: Sequence[str], suits: Callable[[Record], bool]) -> bool:
        """Whether a record with one of these ids suits. One from another study is copied in."""
        for study in self._studies:
            for run_id in filter(study.ids.__contains__, ids):
                record = study.read(run_id)
                if record and suits(record):
                    if study.folder != self.folder:
                        write_record(self.folder, record)
                    return True
        return False


def fingerprints(record: Record) -> set[str]:
    """All that the record's data set has been known by. Records that share one are on the same data."""
    return {record["data"], *record.get("former_data", ())}
