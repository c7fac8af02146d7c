"""The Expressive Graph Transformer: sparse attention that can count neighbours."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from egt_dgl.attention import edge_attention
    from egt_dgl.automl.predictor import load_model
    from egt_dgl.automl.trainer import train
    from egt_dgl.interop.convert import convert
    from egt_dgl.nn import EGTLayer

__version__ = "0.3.0"
__all__ = ["EGTLayer", "convert", "edge_attention", "load_model", "train"]

# Unset, DGL prints a notice and writes to the home folder when it is first imported.
os.environ.setdefault("DGLBACKEND", "pytorch")

_HOMES = {
    "EGTLayer": "nn",
    "convert": "interop.convert",
    "edge_attention": "attention",
    "load_model": "automl.predictor",
    "train": "automl.trainer",
}


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `egt --help` should not pay.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"egt_dgl.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
