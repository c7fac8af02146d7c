"""Snapshots of a training on disk, from which it goes on after a kill. Nothing in them is pickled."""

import json
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open

from egt_dgl.errors import InputError
from egt_dgl.files import replacing
from egt_dgl.training.loop import Snapshot, Standing, Tensors

FORMAT = 1


def write_snapshot(path: Path, snapshot: Snapshot, seconds: float) -> None:
    """`seconds` is the time that the training has taken so far."""
    groups = {"best": snapshot.standing.weights, **snapshot.tensors}
    flat = {f"{name}/{key}": x.contiguous() for name, group in groups.items() for key, x in group.items()}
    about = {"format": FORMAT, "curves": snapshot.standing.curves, "order": snapshot.order, "seconds": seconds}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(flat, {"about": json.dumps(about)}))


def read_snapshot(path: Path) -> tuple[Snapshot, float]:
    try:
        with safe_open(path, "pt") as file:
            about = json.loads(file.metadata()["about"])
        if about["format"] != FORMAT:
            raise ValueError(f"it has format {about['format']}, but this egt_dgl reads format {FORMAT}")
        groups: dict[str, Tensors] = {}
        for name, tensor in safetensors.torch.load(path.read_bytes()).items():
            group, key = name.split("/")
            groups.setdefault(group, {})[key] = tensor
        return Snapshot(Standing(about["curves"], groups.pop("best")), about["order"], groups), about["seconds"]
    except (SafetensorError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path}: cannot go on from it ({error}); delete it to start that training again") from None
