"""Which backends can run here, and what "auto" means."""

import os
from functools import cache
from importlib.util import find_spec

import torch

from egt_dgl import native
from egt_dgl.attention.activations import Activation, check_activation
from egt_dgl.attention.backends import MODULES, load
from egt_dgl.errors import InputError, MissingPackage, PerformanceWarning, import_dgl, warn
from egt_dgl.native.dispatch import constant_when_compiled

BACKENDS = ("auto", *MODULES)


def check_options(activation: Activation, backend: str, scale: float | None, clamp: float | None = None) -> None:
    """Raise unless the options that every attention layer takes are valid."""
    check_activation(activation)
    if clamp is not None and (isinstance(clamp, bool) or not isinstance(clamp, int | float) or not clamp > 0):
        raise ValueError(f"clamp must be a positive number or None, not {clamp!r}")
    check_backend(backend)
    if scale is not None and not (isinstance(scale, int | float) and -float("inf") < scale < float("inf")):
        raise ValueError(f"scale must be a finite number, not {scale!r}; to learn a scale, multiply q by it")


def check_backend(backend: str) -> None:
    """Raise unless `backend` names a backend."""
    if backend not in BACKENDS:
        raise ValueError(f"unknown backend {backend!r}; choose from: {', '.join(BACKENDS)}")


@constant_when_compiled
def choose_backend(backend: str, device: torch.device, dtype: torch.dtype = torch.float32) -> str:
    """Return what "auto" means for such tensors, or any other name if that backend can take them."""
    if backend == "auto":
        return _fastest(device, dtype)
    check_backend(backend)
    if backend == "cpu" and device.type != "cpu":
        raise InputError(f"backend 'cpu' cannot take tensors on {device}; use backend 'auto'")
    if backend == "cpu" and not native.instruction_set():
        raise InputError(f"backend 'cpu' {native.why_absent()}")
    if backend == "triton":
        if not _has_triton():
            raise MissingPackage("backend 'triton' needs Triton: pip install triton")
        if device.type != "cuda" and not is_interpreted():
            raise InputError(f"backend 'triton' takes CUDA tensors, not tensors on {device}; use backend 'auto'")
        if dtype == torch.float64:
            raise InputError("backend 'triton' takes float32, bfloat16 and float16, not float64; use backend 'auto'")
        if device.type == "cuda" and why_no_triton():
            raise InputError(f"backend 'triton' cannot run, as {why_no_triton()}")
    if backend == "dgl" and import_dgl() and not dgl_runs_on(device):
        raise InputError(f"this build of DGL cannot run on {device}; see environment-cuda.yml")
    return backend


def _fastest(device: torch.device, dtype: torch.dtype) -> str:
    kind = device.type
    if kind == "cpu":
        return "cpu" if native.instruction_set() else _fall_back(f"its fused CPU kernel {native.why_absent()}")
    if kind != "cuda" or dtype == torch.float64 or not _has_triton():
        return "torch"
    return _fall_back(why_no_triton()) if why_no_triton() else "triton"


@cache
def _fall_back(cause: str) -> str:
    warn(f"egt_dgl uses the slower backend 'torch', as {cause}.", PerformanceWarning)
    return "torch"


def available_backends() -> list[str]:
    """Return the names of the backends that can run on this machine."""
    usable = {
        "cpu": native.instruction_set(),
        "triton": torch.cuda.is_available() and not why_no_triton(),
        "dgl": dgl_runs_on(torch.device("cpu")),
        "torch": True,
    }
    return [name for name, works in usable.items() if works]


@cache
def dgl_runs_on(device: torch.device) -> bool:
    """Return whether DGL is installed, and has kernels for the device."""
    try:
        dgl = import_dgl()
    except MissingPackage:
        return False
    try:
        return device.type in ("cpu", "cuda") and dgl.graph(([0], [0])).to(device) is not None
    except dgl.DGLError:
        return False


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None


@cache
def why_no_triton() -> str | None:
    """Return why Triton cannot use a working GPU, if so. Its driver is C that it compiles when first asked."""
    if not _has_triton():
        return "Triton is not installed"
    try:
        load("triton").triton.runtime.driver.active.get_current_target()
    except Exception as error:  # of many kinds, from the import, the compiler or the GPU's driver
        return (
            f"Triton cannot start ({error}). It needs a C compiler and Python.h: "
            "on Debian or Ubuntu, `apt install gcc python3-dev`"
        )
    return None


def is_interpreted() -> bool:
    """Return whether Triton's interpreter is on, which runs the kernels slowly on CPU tensors, for the tests."""
    return os.environ.get("TRITON_INTERPRET") == "1"
