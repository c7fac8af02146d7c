"""A training keeps snapshots on disk, from which it goes on after a kill. Nothing in them is pickled."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, ValidationError, field_validator
from safetensors import SafetensorError, safe_open

from egt_dgl.automl.checkpoint import check_finite
from egt_dgl.compat.models import upgrade_snapshot
from egt_dgl.errors import InputError
from egt_dgl.records.runs import Curves
from egt_dgl.settings import explain
from egt_dgl.training.loop import Snapshot, Tensors, TrainingState
from egt_dgl.utils.files import replacing

FORMAT = 2


class _About(BaseModel):
    """A snapshot holds these fields beside its tensors."""

    model_config = ConfigDict(allow_inf_nan=False, extra="forbid")

    format: int
    curves: Curves
    order: dict[str, Any]
    seconds: NonNegativeFloat
    checksum: str | None

    @field_validator("curves")
    @classmethod
    def _complete(cls, curves: Curves) -> Curves:
        lengths = {len(curves.get(key, ())) for key in ("loss", "train", "validation", "validation_loss", *curves)}
        if len(lengths) > 1 or 0 in lengths:
            raise ValueError("some are empty or short")
        return curves


def write_snapshot(path: Path, snapshot: Snapshot, seconds: float) -> None:
    """Store a snapshot with the `seconds` that its training has taken so far."""
    groups = {"best": snapshot.state.weights, **snapshot.tensors}
    flat = {f"{name}/{key}": x.contiguous() for name, group in groups.items() for key, x in group.items()}
    about = _About(format=FORMAT, curves=snapshot.state.curves, order=snapshot.order, seconds=seconds, checksum=None)
    about.checksum = _checksum(about, flat)
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(flat, {"about": json.dumps(about.model_dump())}))


def read_snapshot(path: Path) -> tuple[Snapshot, float]:
    """Read and check what `write_snapshot` stored."""
    with blamed_on(path):
        with safe_open(path, "pt") as file:
            content = upgrade_snapshot(json.loads(file.metadata()["about"]))
        if content["format"] != FORMAT:
            raise ValueError(f"it has format {content['format']}, but this egt_dgl reads format {FORMAT}")
        about, flat = _About(**content), safetensors.torch.load(path.read_bytes())
        if about.checksum not in (None, _checksum(about, flat)):
            raise ValueError("it is damaged: its contents do not match their checksum")
        check_finite(flat)
        groups: dict[str, Tensors] = {}
        for name, tensor in flat.items():
            group, key = name.split("/")
            groups.setdefault(group, {})[key] = tensor
        return Snapshot(TrainingState(about.curves, groups.pop("best")), about.order, groups), about.seconds


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    """Turn what goes wrong as a snapshot is read, or put into a model, into an error that names its file."""
    try:
        yield
    except (SafetensorError, ValueError, LookupError, TypeError, RuntimeError, OverflowError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        cause = f"it lacks {error}" if isinstance(error, KeyError) else cause
        raise InputError(f"{path}: cannot go on from it ({cause}); delete it to start that training again") from None


def _checksum(about: _About, tensors: Tensors) -> str:
    digest = hashlib.sha256(json.dumps(about.model_dump(exclude={"checksum"}), sort_keys=True).encode())
    for name, x in sorted(tensors.items()):
        digest.update(f"{name} {x.dtype} {list(x.shape)}".encode())
        digest.update(x.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
