"""The check that each Triton binary must pass before "auto" runs it. A binary that fails is left to the plain formula.

The check is made inside the operator, so it sees the real tensors of a compiled or exported model too.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from hashlib import sha256
from pathlib import Path

import torch
from torch import Tensor

from egt_dgl.attention.backends.accuracy import Checkable, measure
from egt_dgl.errors import PerformanceWarning, warn
from egt_dgl.native import dispatch

verdicts: dict[tuple[torch.device, Checkable], bool] = {}
"""Whether each case that this process has met passed its check."""


def passes(case: Checkable, x: Tensor) -> bool:
    """Return whether Triton may run this case on the device of `x`. The first time, that takes a check."""
    verdict = verdicts.get((x.device, case))
    if verdict is not None:
        return verdict
    if os.environ.get("EGT_CHECK_KERNELS") == "0":
        return True
    if dispatch.is_capturing(x):  # which cannot wait for a result
        return False
    # Another thread has none of the caller's modes: no autocast, default device or disabled gradients.
    with ThreadPoolExecutor(1) as pool:
        error = pool.submit(_check, case, x.device).exception()
    if isinstance(error, torch.cuda.OutOfMemoryError):
        raise error
    verdicts[x.device, case] = error is None
    if error is not None:
        what = f"{case.name}, {case.heads} × {case.width}, {case.dtype}, on {x.device}"
        warn(
            f"A Triton kernel failed its check ({what}), so plain PyTorch runs in its place: {error}",
            PerformanceWarning,
        )
    return error is None


def _check(case: Checkable, device: torch.device) -> None:
    """Raise unless the case passes. A pass is kept in Triton's cache, for this model of GPU and these versions."""
    import triton.runtime.cache

    model = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    key = sha256(repr((case, model, torch.__version__, triton.__version__, _sources())).encode()).hexdigest()
    stored = triton.runtime.cache.get_cache_manager(key)
    if not stored.get_file("passed"):
        errors = measure(case, device, "triton")
        if not errors.passes:
            raise ArithmeticError(f"it differs from float64 by {max(errors.forward, errors.backward):.1e}")
        stored.put(repr(errors), "passed", binary=False)


@cache
def _sources() -> str:
    """Return a hash of the kernels' code."""
    return sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))).hexdigest()
