"""Run records on disk: DIR/STUDY/records/ID.json, or packed. Studies write them, and reports read nothing else."""

import hashlib
import json
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError
from typing_extensions import TypedDict  # the one that pydantic takes on Python 3.11

from egt_dgl.compat.migrations import upgrade_layout, upgrade_record
from egt_dgl.errors import InputError, StorageWarning, warn
from egt_dgl.metrics import METRICS
from egt_dgl.settings import DEFAULTS, Count
from egt_dgl.utils.files import lock_on, replacing, write_text
from egt_dgl.utils.user_code import digest_of

FORMAT = 1
ARCHIVE = "records.zip"
IDENTITY = ("dataset", "data", "model", "code", "maths", "settings", "seed", "fold", "backend", "device")
"""The keys of a record that can change its result, and of which its id is the hash."""
MARGIN = 0.5
"""Unless a study says otherwise, a difference within so many points is of no practical size."""

SettingValues = dict[str, Any]  # by the setting's name, as in a study file
Rule = Literal["validation", "gin", "train"]
Point = tuple[str, Any]  # a swept setting and its value
Curves = dict[str, list[FiniteFloat]]
"""For each epoch: `loss` and `train` from the training pass itself, `validation`, `validation_loss`, `test`."""
AttentionMass = list[tuple[float, float]]
"""For groups of nodes of like degree: their mean degree, and the mean sum of their in-edges' weights."""


class Record(TypedDict):
    """One finished run. `docs/reference/formats.md` explains the keys."""

    format: int
    id: str
    dataset: str
    data: str
    model: str
    code: str
    maths: int
    settings: SettingValues
    seed: int
    fold: int
    backend: str
    device: str
    any_backend: NotRequired[bool]  # it stands for a run on whichever backend is asked for
    former_data: list[str]
    edge_features: bool | None  # None, here and below, if that is unknown
    own_split: bool | None
    splits: Annotated[int, Field(ge=0)]
    metric: str
    curves: Curves
    checksum: NotRequired[str]  # of the metric and the curves
    attention_mass: NotRequired[AttentionMass]
    seconds: FiniteFloat
    cpu_seconds: FiniteFloat
    finished: str
    hardware: str
    versions: dict[str, str]
    commit: str | None


class Cell(NamedTuple):
    """One figure of a study's table, with the settings that differ from the defaults."""

    dataset: str
    model: str
    point: Point | None
    settings: SettingValues


class Layout(NamedTuple):
    """What a study asks for, so that a report can tell what is missing or was changed."""

    title: str
    paper_table: int | None
    built_in: bool
    rule: Rule
    seeds: Count
    max_runs: dict[str, Count]
    sweep: list[str]
    cells: list[Cell]
    baselines: Sequence[str] = ()  # the models that the others are compared with
    margin: Annotated[FiniteFloat, Field(ge=0)] = MARGIN
    command: str = "run"  # that of `egt` which made it


_RECORD, _LAYOUT = TypeAdapter(Record), TypeAdapter(Layout)


def id_of(identity: Mapping[str, object]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def checksum(metric: str, curves: Curves) -> str:
    return digest_of(metric, {key: list(map(float, curve)) for key, curve in curves.items()})


def best_epoch(curves: Curves, metric: str) -> int:
    """That of the best validation score, counted from 0. Small parts tie often; the lower loss then decides."""
    scores = zip(curves["validation"], curves["validation_loss"], strict=True)
    ranks = [(-METRICS[metric].direction * score, loss) for score, loss in scores]
    return ranks.index(min(ranks))


def fingerprints(record: Record) -> set[str]:
    """All that the record's data set has been known by. Records that share one are on the same data."""
    return {record["data"], *record["former_data"]}


def study_folders(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob("*/study.json"))


def _write_json(path: Path, content: Mapping[str, object]) -> None:
    write_text(path, json.dumps(content, separators=(",", ":")) + "\n")


def write_record(folder: Path, record: Record) -> None:
    _write_json(folder / "records" / f"{record['id']}.json", record)


def write_layout(folder: Path, layout: Layout) -> None:
    cells = [cell._asdict() for cell in layout.cells]
    _write_json(folder / "study.json", {"format": FORMAT, **layout._asdict(), "cells": cells})


def read_layout(folder: Path) -> Layout:
    path = folder / "study.json"
    with _naming_the_cause() as damage:
        content = upgrade_layout(_load(path, path.read_bytes()))
        layout = _LAYOUT.validate_python({key: content[key] for key in Layout._fields if key in content})
        if {cell.point[0] for cell in layout.cells if cell.point} != set(layout.sweep) and layout.cells:
            raise ValueError("its cells do not go with its sweep")
        return layout
    raise InputError(f"{path} is damaged ({damage[0]}); `egt run` writes it again, and the runs stay done")


def _load(path: Path, text: bytes) -> dict[str, Any]:
    content = json.loads(text)
    version = content.get("format") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path}: has format {version}, but this egt_dgl reads format {FORMAT}; upgrade it")
    if version != FORMAT:
        raise ValueError("it has no format number")
    return content


@contextmanager
def _naming_the_cause() -> Iterator[list[str]]:
    """A ValueError ends the block, and leaves its cause in the list."""
    damage: list[str] = []
    try:
        yield damage
    except InputError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        damage.append(f"{'.'.join(map(str, first['loc']))}: {first['msg'].lower()}")
    except ValueError as error:
        damage.append(str(error))


def _check(record: Record, name: str) -> None:
    """Raises ValueError unless the record is that of a whole run, under its own name."""
    if not name == record["id"] == id_of({key: dict(record)[key] for key in IDENTITY}):
        raise ValueError("its id is not that of its run")
    curves, metric, settings = record["curves"], record["metric"], {**DEFAULTS, **record["settings"]}
    if metric in ("pairs", "change"):  # a measurement of an untrained model
        keys, length = {"test"}, 1
    elif metric not in METRICS:
        raise ValueError(f"unknown metric {metric!r}")
    elif record["code"] == "WL-SVM":  # five numbers of rounds, and seven penalties
        keys, length = {"train", "validation", "validation_loss", "test"}, 35
    else:
        keys, length = {"loss", "train", "validation", "validation_loss", "test"}, settings["epochs"]
    if absent := [key for key in sorted(keys) if not curves.get(key)]:
        raise ValueError(f"its curve {absent[0]!r} is empty")
    if "loss" in keys and settings["patience"] and len(curves["validation"]) == len(curves["validation_loss"]):
        length = min(length, best_epoch(curves, metric) + 1 + settings["patience"])
    for key, curve in curves.items():
        if len(curve) != length:
            raise ValueError(f"its curve {key!r} has {len(curve)} entries, not {length}")
    if "checksum" in record and record["checksum"] != checksum(metric, curves):
        raise ValueError("its curves are not those that were written")


class RecordStore:
    """One study's records at this moment: loose files, and those in its archive. A loose file is the newer of two."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._archive = folder, _open_archive(folder / ARCHIVE)
        self.loose = {path.stem: path for path in folder.glob("records/[!.]*.json")}
        self.ids = self.loose.keys() | {name.removesuffix(".json") for name in self._archive.namelist()}

    def content(self, run_id: str) -> tuple[Path, bytes | None]:
        """Where the record lies, and its bytes; none if it has been removed."""
        path, name = self.folder / ARCHIVE, f"{run_id}.json"
        if run_id in self.loose:
            with suppress(FileNotFoundError):
                return self.loose[run_id], self.loose[run_id].read_bytes()
            self._archive = _open_archive(path)  # another command may have packed it
        with _undamaged(path):
            return path / name, self._archive.read(name) if name in self._archive.namelist() else None

    def read(self, run_id: str) -> Record | None:
        """None if the record is absent or damaged; its run then counts as not done."""
        path, content = self.content(run_id)
        if content is None:
            return None
        with _naming_the_cause() as damage:
            record = _RECORD.validate_python(upgrade_record(_load(path, content)))
            _check(record, run_id)
            return record
        warn(f"{path} is not a whole run record ({damage[0]}), so its run does not count as done", StorageWarning)
        return None


def _open_archive(path: Path) -> ZipFile:
    with _undamaged(path):
        return ZipFile(BytesIO(path.read_bytes())) if path.exists() else ZipFile(BytesIO(), "w")


@contextmanager
def _undamaged(archive: Path) -> Iterator[None]:
    try:
        yield
    except (BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"{archive} is damaged ({error}); restore it, or move it away to run its runs again") from None


def read_records(folder: Path) -> list[Record]:
    store = RecordStore(folder)
    return [record for record in map(store.read, sorted(store.ids)) if record]


def pack_records(folder: Path) -> None:
    """Move the loose records into the study's archive. A damaged one stays where it is."""
    with lock_on(folder / ARCHIVE):
        store = RecordStore(folder)
        store.loose = {run_id: path for run_id, path in store.loose.items() if store.read(run_id)}
        if not store.loose:
            return
        contents = {run_id: store.content(run_id)[1] for run_id in sorted(store.ids)}
        with replacing(folder / ARCHIVE) as scratch, ZipFile(scratch, "w") as archive:
            for run_id, content in contents.items():
                if content is not None:  # a ZipInfo has a fixed date, so the same records give the same bytes
                    archive.writestr(ZipInfo(f"{run_id}.json"), content, ZIP_DEFLATED, compresslevel=9)
        for run_id, path in store.loose.items():
            if path.read_bytes() == contents[run_id]:  # unless its run has just been made again
                path.unlink()


class Shelf:
    """The records that lie, at this moment, in a study's folder and in those of the studies beside it."""

    def __init__(self, folder: Path) -> None:
        self._stores = [RecordStore(study) for study in dict.fromkeys([folder, *study_folders(folder.parent)])]

    def adopt(self, ids: Sequence[str], suits: Callable[[Record], bool]) -> bool:
        """Whether a record with one of these ids suits. One from another study is copied in."""
        for store in self._stores:
            for record in map(store.read, filter(store.ids.__contains__, ids)):
                if record and suits(record):
                    if store is not self._stores[0]:
                        write_record(self._stores[0].folder, record)
                    return True
        return False
