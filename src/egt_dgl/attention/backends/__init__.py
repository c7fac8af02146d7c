"""The ways to compute the op. `choice.py` says which one runs, and `call.py` what a fused one looks like."""

from functools import cache
from importlib import import_module
from types import ModuleType

MODULES = {"cpu": "cpu", "triton": "triton.launch", "dgl": "reference", "torch": "plain"}


@cache
def load(backend: str) -> ModuleType:
    """Imported on first use, as Triton is optional and slow to import."""
    return import_module(f"{__name__}.{MODULES[backend]}")
