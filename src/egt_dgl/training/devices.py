"""This module chooses the device that a name stands for, and explains why a GPU does not work."""

import os
import sys
import warnings
from functools import cache

import torch

from egt_dgl.attention.backends.choice import choose_backend
from egt_dgl.errors import InputError, PerformanceWarning, warn
from egt_dgl.utils import nvidia


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device of this name, after a test that it computes.

    "auto" and "cuda" stand for the first GPU on which a computation succeeds. Without one, "auto" is the CPU.
    """
    name = str(name).lower()
    if name in ("auto", "cuda"):
        count = torch.cuda.device_count()
        current = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
        for index in [current, *range(count)] if count else ():
            if failure(torch.device("cuda", index)) is None:
                return torch.device("cuda", index)
        if name == "auto":
            _warn_of_idle_gpu()
            return torch.device("cpu")
        raise InputError(f"device 'cuda' was asked for, but {why_no_gpu() or 'no GPU was found'}")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda", "mps"):
        raise InputError(f"unknown device {name!r}; choose from: auto, cpu, cuda, cuda:N, mps")
    if device.type == "cuda" and device.index >= torch.cuda.device_count():
        raise InputError(f"device {name!r} was asked for, but torch sees {torch.cuda.device_count()} GPUs")
    if cause := failure(device):
        raise InputError(f"device {name!r} was asked for, but does not work: {cause}")
    return device


def usable_gpus() -> list[torch.device]:
    """Return the GPUs on which a small computation succeeds."""
    devices = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    return [device for device in devices if failure(device) is None]


@cache
def failure(device: torch.device) -> str | None:
    """Return why a small computation fails on the device, or None. torch also counts GPUs that its build cannot use."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ones = torch.ones(2, 2, device=device)
            total = float((ones @ ones).sum())
    except Exception as error:  # torch raises several kinds, AssertionError among them
        return str(error).strip().partition("\n")[0]
    return None if total == 8 else "it computed a wrong sum"


def why_no_gpu() -> str | None:
    """Explain why a GPU that is present cannot be used, and what to do.

    Return None if it is absent or hidden on purpose.
    """
    gpus, seen = nvidia.listed_gpus(), torch.cuda.device_count()
    if not seen and (not gpus or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")):
        return None
    cause = failure(torch.device("cuda", 0)) if torch.version.cuda else f"torch {torch.__version__} has no CUDA"
    build = nvidia.build_for(gpus)
    if "out of memory" in str(cause) or "busy" in str(cause):
        remedy = "`nvidia-smi` lists the programs that are using it"
    elif build is None:
        remedy = f"Its driver is version {gpus[0].driver}; install NVIDIA's driver {nvidia.BUILDS[0].driver} or later"
    else:
        remedy = nvidia.install_advice(build)
    return f"the {gpus[0].name if gpus else 'GPU'} cannot be used ({cause}). {remedy}"


@cache
def _warn_of_idle_gpu() -> None:
    if why := why_no_gpu():
        warn(f"running on the CPU, as {why}", PerformanceWarning)


def describe(device: torch.device) -> str:
    """Return the device's name for a message, with the model of a GPU."""
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


@cache
def announce(device: torch.device, backend: str = "auto") -> None:
    """Print once in this process, on standard error, where the work runs and with which kernel."""
    print(f"Device: {describe(device)}; attention kernel: {choose_backend(backend, device)}", file=sys.stderr)
