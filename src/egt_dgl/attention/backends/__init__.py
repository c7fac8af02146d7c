"""The ways to compute the op. `choice.py` says which one runs, and `operator.py` how a fused one meets PyTorch."""

from functools import cache
from importlib import import_module
from typing import Any

MODULES = {"cpu": "cpu", "triton": "triton.launch", "dgl": "reference", "torch": "plain"}


@cache
def load(backend: str, package: str | None = None) -> Any:
    """Import a backend of the edge kernel, or of another package's, on first use. Triton is optional, and slow."""
    return import_module(f"egt_dgl.attention.{package}.{backend}" if package else f"{__name__}.{MODULES[backend]}")
