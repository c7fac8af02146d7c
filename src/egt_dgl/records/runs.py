"""This module reads and writes run records, which lie in DIR/STUDY/records/ID.json or packed in a zip file.

Studies write the records, and reports read nothing else.
"""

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

from egt_dgl.compat.records import upgrade_layout, upgrade_record
from egt_dgl.errors import InputError, StorageWarning, warn
from egt_dgl.metrics import METRICS
from egt_dgl.settings import DEFAULTS, Count
from egt_dgl.utils.files import lock_on, replacing, write_text
from egt_dgl.utils.user_code import digest_of

FORMAT = 1
ARCHIVE = "records.zip"
IDENTITY = ("dataset", "data", "model", "code", "maths", "settings", "seed", "fold", "backend", "device")
"""These keys of a record can change its result, and its id is their hash."""
MARGIN = 0.5
"""Unless a study says otherwise, a difference within this many points is too small to matter."""

SettingValues = dict[str, Any]  # by the setting's name, as in a study file
Rule = Literal["validation", "gin", "train"]
Point = tuple[str, Any]  # a swept setting and its value
Curves = dict[str, list[FiniteFloat]]
"""Curves hold `loss` and `train` from each epoch's training pass, then `validation`, `validation_loss` and `test`."""
AttentionMass = list[tuple[float, float]]
"""Each pair holds the mean degree of a group of nodes, and the mean sum of the weights on their in-edges."""


class Record(TypedDict):
    """A record describes one finished run.

    Attributes:
        format: The version of this format.
        id: The hash of the keys in `IDENTITY`.
        dataset: The name of the data set.
        data: The fingerprint of its contents.
        model: The model's name in the study.
        code: The name of the built-in model, or a hash of a user's layer, its options and the settings that it takes.
        maths: The model's version, from `model_versions.py`.
        settings: The settings that differ from the defaults. A user's function is written as `file.py:name@HASH`.
        seed: The random seed.
        fold: The number of the cross-validation fold, or of the official split.
        backend: The backend that really computed the run.
        device: The type of device on which it ran.
        any_backend: Whether the record stands for a run on whichever backend is asked for.
        former_data: The fingerprints that earlier releases gave the same data.
        edge_features: Whether the data has edge features, or None if that is unknown.
        own_split: Whether the data came with its own split, or None if that is unknown.
        splits: The number of official splits on which each seed runs.
        metric: The name of the metric.
        curves: The loss and the scores after each epoch.
        checksum: A hash of the metric and the curves.
        attention_mass: For a model with attention over edges, pairs of a degree and the mean total weight at that
            degree.
        seconds: The run's wall-clock time.
        cpu_seconds: Its processor time.
        finished: When it ended, in ISO 8601.
        hardware: The processor or GPU.
        versions: The versions of Python and of the main libraries.
        commit: The checkout's commit, or None for an installed package.
    """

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
    any_backend: NotRequired[bool]
    former_data: list[str]
    edge_features: bool | None
    own_split: bool | None
    splits: Annotated[int, Field(ge=0)]
    metric: str
    curves: Curves
    checksum: NotRequired[str]
    attention_mass: NotRequired[AttentionMass]
    seconds: FiniteFloat
    cpu_seconds: FiniteFloat
    finished: str
    hardware: str
    versions: dict[str, str]
    commit: str | None


class Cell(NamedTuple):
    """A cell is one entry of a study's table, with the settings that differ from the defaults."""

    dataset: str
    model: str
    point: Point | None
    settings: SettingValues


class Layout(NamedTuple):
    """A layout states what a study asks for, so that a report can tell what is missing or has changed."""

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
    command: str = "run"  # the command of `egt` that made it


_RECORD, _LAYOUT = TypeAdapter(Record), TypeAdapter(Layout)


def id_of(identity: Mapping[str, object]) -> str:
    """Return the id of the run with this identity."""
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def checksum(metric: str, curves: Curves) -> str:
    """Return a hash by which an edited or damaged curve is detected."""
    return digest_of(metric, {key: list(map(float, curve)) for key, curve in curves.items()})


def best_epoch(curves: Curves, metric: str) -> int:
    """Return the epoch with the best validation score, counted from 0. The lower validation loss breaks a tie."""
    scores = zip(curves["validation"], curves["validation_loss"], strict=True)
    ranks = [(-METRICS[metric].direction * score, loss) for score, loss in scores]
    return ranks.index(min(ranks))


def fingerprints(record: Record) -> set[str]:
    """Return every fingerprint of the record's data set. Records that share one were made on the same data."""
    return {record["data"], *record["former_data"]}


def study_folders(folder: Path) -> list[Path]:
    """Return the folders of the studies under `folder`."""
    return sorted(path.parent for path in folder.glob("*/study.json"))


def _write_json(path: Path, content: Mapping[str, object]) -> None:
    write_text(path, json.dumps(content, separators=(",", ":")) + "\n")


def write_record(folder: Path, record: Record) -> None:
    """Write a record into a study's folder."""
    _write_json(folder / "records" / f"{record['id']}.json", record)


def write_layout(folder: Path, layout: Layout) -> None:
    """Write a study's study.json."""
    cells = [cell._asdict() for cell in layout.cells]
    _write_json(folder / "study.json", {"format": FORMAT, **layout._asdict(), "cells": cells})


def read_layout(folder: Path) -> Layout:
    """Read and check a study's study.json."""
    path = folder / "study.json"
    with _catching_damage() as damage:
        content = upgrade_layout(_load(path, path.read_bytes()))
        layout = _LAYOUT.validate_python({key: content[key] for key in Layout._fields if key in content})
        if {cell.point[0] for cell in layout.cells if cell.point} != set(layout.sweep) and layout.cells:
            raise ValueError("its cells do not match its sweep")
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
def _catching_damage() -> Iterator[list[str]]:
    """End the block at a ValueError, and put its cause in the yielded list."""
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
    """Raise a ValueError unless the record describes a complete run and is stored under its own id."""
    if not name == record["id"] == id_of({key: dict(record)[key] for key in IDENTITY}):
        raise ValueError("its id does not match its run")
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
        raise ValueError("its curves do not match their checksum")


class RecordStore:
    """A store lists one study's records as they are now, loose or packed. A loose file overrides a packed one."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._archive = folder, _open_archive(folder / ARCHIVE)
        self.loose = {path.stem: path for path in folder.glob("records/[!.]*.json")}
        self.ids = self.loose.keys() | {name.removesuffix(".json") for name in self._archive.namelist()}

    def content(self, run_id: str) -> tuple[Path, bytes | None]:
        """Return the record's path and its bytes, which are None if it has been removed."""
        path, name = self.folder / ARCHIVE, f"{run_id}.json"
        if run_id in self.loose:
            with suppress(FileNotFoundError):
                return self.loose[run_id], self.loose[run_id].read_bytes()
            self._archive = _open_archive(path)  # another command may have packed it
        with _refusing_damage(path):
            return path / name, self._archive.read(name) if name in self._archive.namelist() else None

    def read(self, run_id: str) -> Record | None:
        """Return the record, or None if it is absent or damaged. Its run then counts as not done."""
        path, content = self.content(run_id)
        if content is None:
            return None
        with _catching_damage() as damage:
            record = _RECORD.validate_python(upgrade_record(_load(path, content)))
            _check(record, run_id)
            return record
        warn(f"{path} is not a valid run record ({damage[0]}), so its run does not count as done", StorageWarning)
        return None


def _open_archive(path: Path) -> ZipFile:
    with _refusing_damage(path):
        return ZipFile(BytesIO(path.read_bytes())) if path.exists() else ZipFile(BytesIO(), "w")


@contextmanager
def _refusing_damage(archive: Path) -> Iterator[None]:
    try:
        yield
    except (BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"{archive} is damaged ({error}); restore it, or move it away to repeat its runs") from None


def read_records(folder: Path) -> list[Record]:
    """Return all valid records of a study, in order of their ids."""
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


class RecordIndex:
    """An index lists the records that are now in a study's folder and in the folders of the studies beside it."""

    def __init__(self, folder: Path) -> None:
        self._stores = [RecordStore(study) for study in dict.fromkeys([folder, *study_folders(folder.parent)])]

    def reuse(self, ids: Sequence[str], is_suitable: Callable[[Record], bool]) -> bool:
        """Return whether a suitable record has one of these ids, and copy it in if another study holds it."""
        for store in self._stores:
            for record in map(store.read, filter(store.ids.__contains__, ids)):
                if record and is_suitable(record):
                    if store is not self._stores[0]:
                        write_record(self._stores[0].folder, record)
                    return True
        return False
