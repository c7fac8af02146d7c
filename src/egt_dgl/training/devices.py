"""Whether a device exists, and whether the chosen models can run on it."""

from collections.abc import Mapping

import torch

from egt_dgl.attention.backends.choice import dgl_runs_on
from egt_dgl.errors import InputError, import_dgl
from egt_dgl.nn.models.architectures import Architecture


def parse_device(name: str) -> torch.device:
    try:
        device = torch.device(name.lower())
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"unknown device {name!r}; choose from: cpu, cuda, cuda:N")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name!r} was asked for, but torch sees {torch.cuda.device_count()} GPUs")
    return device


def check_dgl(architectures: Mapping[str, Architecture], device: torch.device) -> None:
    """A user's own layer is given a DGL graph."""
    needy = [name for name, architecture in architectures.items() if architecture.needs_dgl]
    if needy and import_dgl() and not dgl_runs_on(device):
        raise InputError(
            f"{', '.join(needy)} take DGL graphs, so on {device} they need a CUDA build of DGL; "
            "see environment-cuda.yml"
        )
