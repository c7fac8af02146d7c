"""Running out of a GPU's memory, as an error that says what to change."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.errors import TooLarge
from egt_dgl.settings import Settings
from egt_dgl.tasks import find_task


@contextmanager
def memory_advice(data: Dataset, settings: Settings | None = None) -> Iterator[None]:
    """Give the `settings` of a training, and none for a model that is already trained."""
    try:
        yield
    except RuntimeError as error:  # cuBLAS, Triton and Apple's GPUs do not raise torch's own class
        if not re.search("out of memory|ALLOC_FAILED", str(error)):
            raise
        traceback.clear_frames(error.__traceback__)  # which hold the tensors
        advice = f"To use less, {find_task(data.task).to_save_memory}, or lower width. " if settings else ""
        raise TooLarge(f"{data.name}: the GPU ran out of memory. {advice}--device cpu uses the main memory") from None
