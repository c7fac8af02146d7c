"""What "auto" runs on a GPU: each Triton binary once it has passed its check, and after any failure the plain formula.

The check is made inside the operator, so it sees the real tensors of a compiled or exported model too.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import torch
from torch import Tensor

from egt_dgl.attention.backends import load
from egt_dgl.attention.backends.accuracy import Case, Checkable, measure
from egt_dgl.attention.backends.call import OPTIONAL_GRADS, Call
from egt_dgl.attention.spec import Attended, Operands
from egt_dgl.errors import PerformanceWarning, warn
from egt_dgl.native import dispatch

failures: list[Checkable] = []
_passed: set[tuple[torch.device, Checkable]] = set()


def forward(call: Call, outputs: Attended) -> None:
    load("triton" if passes(_case(call, None), call.operands.v) else "torch").forward(call, outputs)


def backward(call: Call, upstream: Attended, grads: Operands) -> None:
    wanted = tuple(name for name in OPTIONAL_GRADS if getattr(grads, name) is not None)
    case = _case(call, wanted)._replace(uses_weights=upstream.weights is not None)
    load("triton" if passes(case, call.operands.v) else "torch").backward(call, upstream, grads)


def _case(call: Call, grads: tuple[str, ...] | None) -> Case:
    x, has_short_rows = call.operands, load("triton").has_short_rows
    return Case(
        score=call.variant.score,
        activation=str(call.variant.activation),
        operands=tuple(name for name, y in zip(Operands._fields, x, strict=True) if y is not None),
        dropout=call.seed is not None,
        clamp=call.variant.clamp is not None,
        gives=call.variant.gives,
        dtype=x.v.dtype,
        heads=x.v.shape[1],
        width=x.width,
        features=0 if x.edge_attr is None else x.edge_attr.shape[1],
        weight_heads=0 if x.edge_weight is None else x.edge_weight.shape[1],
        few_in_edges=has_short_rows(call.by_dst),
        few_out_edges=grads is not None and call.by_src is not None and has_short_rows(call.by_src),
        grads=grads,
    )


def passes(case: Checkable, x: Tensor) -> bool:
    """Whether Triton may run this case on the device of `x`. The first time, that takes a check."""
    if failures or (x.device, case) in _passed or os.environ.get("EGT_CHECK_KERNELS") == "0":
        return not failures
    if dispatch.is_capturing(x):  # which cannot wait for a result
        return False
    # Another thread has none of the caller's modes: no autocast, default device or disabled gradients.
    with ThreadPoolExecutor(1) as pool:
        error = pool.submit(_check, case, x.device).exception()
    if isinstance(error, torch.cuda.OutOfMemoryError):
        raise error
    if error is None:
        _passed.add((x.device, case))
    else:
        failures.append(case)
        what = f"{case.name}, {case.heads} × {case.width}, {case.dtype}, on {x.device}"
        warn(f"Triton failed its check ({what}), so the slower backend 'torch' runs: {error}", PerformanceWarning)
    return error is None


def _check(case: Checkable, device: torch.device) -> None:
    """Raise unless the case passes. A pass is kept in Triton's cache, for this model of GPU and these versions."""
    import triton.runtime.cache

    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    model = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    key = sha256(repr((case, model, torch.__version__, triton.__version__, sources)).encode()).hexdigest()
    stored = triton.runtime.cache.get_cache_manager(key)
    if not stored.get_file("passed"):
        errors = measure(case, device, "triton")
        if not errors.passes:
            raise ArithmeticError(f"it differs from float64 by {max(errors.forward, errors.backward):.1e}")
        stored.put(repr(errors), "passed", binary=False)
