"""Whether a device exists, and whether the chosen models can run on it."""

from collections.abc import Mapping

import torch

from egt_dgl.attention.op import dgl_runs_on
from egt_dgl.errors import InputError, import_dgl
from egt_dgl.nn.architectures import Architecture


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
    needy = [name for name, architecture in architectures.items() if architecture.needs_dgl]
    if needy and import_dgl() and not dgl_runs_on(device):
        others = [name for name in architectures if name not in needy] or ["EGT"]
        raise InputError(
            f"{', '.join(needy)} need a CUDA build of DGL to run on {device} (see environment-cuda.yml); "
            f"without one, choose among {', '.join(others)}"
        )
