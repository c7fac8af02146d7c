"""This module turns too many outputs, or a GPU that runs out of memory, into errors that say what to change."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.memory import machine_memory
from egt_dgl.errors import TooLarge
from egt_dgl.settings import Settings
from egt_dgl.tasks import find_task

MANY_CLASSES, OUTPUTS_AT_ONCE = 1000, 2**22
_BYTES_PER_OUTPUT = 8  # the least that an epoch takes: it keeps all outputs, and joins them


def has_many_classes(objective: str, items: int, outputs: int) -> bool:
    """Say whether outputs must be computed a block of items at a time, keeping only each item's likeliest class."""
    return objective == "classes" and outputs > MANY_CLASSES and items * outputs > 4 * OUTPUTS_AT_ONCE


def check_outputs(data: Dataset, metric: str) -> None:
    """Refuse more classes or targets than fit into memory."""
    items, outputs = int(data.labelled.sum()), len(data.label_names)
    what = f"{data.name} has {outputs:,} classes or targets for {items:,} labelled items"
    if has_many_classes(data.objective, items, outputs):
        if metric in ("rocauc", "ap"):
            raise TooLarge(f"{what}, too many for {metric}; choose accuracy, balanced-accuracy or macro-f1")
    elif (needed := items * outputs * _BYTES_PER_OUTPUT) > (have := machine_memory()):
        raise TooLarge(f"{what}, which need about {needed / 1e9:,.1f} GB, but this machine has {have / 1e9:,.1f} GB")


@contextmanager
def memory_advice(data: Dataset, settings: Settings | None = None) -> Iterator[None]:
    """Say how to use less of a GPU's memory if it runs out. Pass `settings` for a training, but not for predicting."""
    try:
        yield
    except RuntimeError as error:  # cuBLAS, Triton and Apple's GPUs do not raise torch's own class
        if not re.search("out of memory|ALLOC_FAILED", str(error)):
            raise
        traceback.clear_frames(error.__traceback__)  # which hold the tensors
        advice = f"To use less, {find_task(data.task).to_save_memory}, or lower width. " if settings else ""
        raise TooLarge(f"{data.name}: the GPU ran out of memory. {advice}--device cpu uses the main memory") from None
