"""Which backends can run here, and what "auto" means."""

import warnings
from functools import cache
from importlib.util import find_spec
from types import ModuleType

import torch

from egt_dgl import native
from egt_dgl.attention.spec import ACTIVATIONS
from egt_dgl.errors import InputError, MissingPackage, import_dgl
from egt_dgl.native.dispatch import constant_when_compiled

BACKENDS = ("auto", "cpu", "triton", "dgl", "torch")
FUSED_BACKENDS = ("cpu", "triton")


def check_options(activation: str, backend: str, scale: float | None) -> None:
    if activation not in ACTIVATIONS:
        raise ValueError(f"unknown activation {activation!r}; choose from: {', '.join(ACTIVATIONS)}")
    check_backend(backend)
    if scale is not None and not (isinstance(scale, int | float) and -float("inf") < scale < float("inf")):
        raise ValueError(f"scale must be a finite number, not {scale!r}; to learn a scale, multiply q by it")


def check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise ValueError(f"unknown backend {backend!r}; choose from: {', '.join(BACKENDS)}")


@constant_when_compiled
def choose_backend(backend: str, device: torch.device, dtype: torch.dtype = torch.float32) -> str:
    """What "auto" means for such tensors; any other name is returned if it can take them."""
    check_backend(backend)
    if backend == "auto":
        if device.type == "cpu":
            return "cpu" if native.instruction_set() else _without_kernel()
        if device.type == "cuda" and dtype != torch.float64 and _has_triton():
            return "triton"
        return "torch"
    if backend == "cpu" and device.type != "cpu":
        raise InputError(f"backend 'cpu' cannot take tensors on {device}; use backend 'auto'")
    if backend == "cpu" and not native.instruction_set():
        raise InputError(f"backend 'cpu' {native.why_absent()}")
    if backend == "triton":
        if not _has_triton():
            raise MissingPackage("backend 'triton' needs Triton: pip install triton")
        triton_backend().check_fits(device, dtype)
    if backend == "dgl" and import_dgl() and not dgl_runs_on(device):
        raise InputError(f"this build of DGL cannot run on {device}; see environment-cuda.yml")
    return backend


def available_backends() -> list[str]:
    """The backends that can run on this machine."""
    usable = {
        "cpu": native.instruction_set(),
        "triton": torch.cuda.is_available() and _has_triton(),
        "dgl": dgl_runs_on(torch.device("cpu")),
        "torch": True,
    }
    return [name for name, works in usable.items() if works]


@cache
def dgl_runs_on(device: torch.device) -> bool:
    try:
        dgl = import_dgl()
    except MissingPackage:
        return False
    try:
        return device.type in ("cpu", "cuda") and dgl.graph(([0], [0])).to(device) is not None
    except dgl.DGLError:
        return False


@cache
def _without_kernel() -> str:
    warnings.warn(
        f"egt_dgl uses the slower backend 'torch', as its fused CPU kernel {native.why_absent()}.",
        stacklevel=2,
    )
    return "torch"


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


def triton_backend() -> ModuleType:
    """Imported on first use, as Triton is optional and slow to import."""
    from egt_dgl.attention.backends import triton

    return triton
