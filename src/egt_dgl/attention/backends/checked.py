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
from egt_dgl.attention.backends.accuracy import Case, measure
from egt_dgl.attention.backends.call import OPTIONAL_GRADS, Call, Outputs
from egt_dgl.attention.spec import Operands
from egt_dgl.errors import PerformanceWarning, warn
from egt_dgl.native import dispatch

failures: list[Case] = []
_passed: set[tuple[torch.device, Case]] = set()


def forward(call: Call, outputs: Outputs) -> None:
    load("triton" if _passes(call, None) else "torch").forward(call, outputs)


def backward(call: Call, outputs: Outputs, d_out: Tensor, d_edge_out: Tensor, grads: Operands) -> None:
    wanted = tuple(name for name in OPTIONAL_GRADS if getattr(grads, name) is not None)
    load("triton" if _passes(call, wanted) else "torch").backward(call, outputs, d_out, d_edge_out, grads)


def _passes(call: Call, grads: tuple[str, ...] | None) -> bool:
    x, has_short_rows = call.operands, load("triton").has_short_rows
    case = Case(
        score=call.variant.score,
        activation=call.variant.activation,
        operands=tuple(name for name, y in zip(Operands._fields, x, strict=True) if y is not None),
        dropout=call.seed is not None,
        dtype=x.v.dtype,
        heads=x.v.shape[1],
        width=x.v.shape[2],
        features=0 if x.edge_attr is None else x.edge_attr.shape[1],
        weight_heads=0 if x.edge_weight is None else x.edge_weight.shape[1],
        few_in_edges=has_short_rows(call.by_dst),
        few_out_edges=grads is not None and call.by_src is not None and has_short_rows(call.by_src),
        grads=grads,
    )
    if failures or (x.v.device, case) in _passed or os.environ.get("EGT_CHECK_KERNELS") == "0":
        return not failures
    if dispatch.is_capturing(x.v):  # which cannot wait for a result
        return False
    # Another thread has none of the caller's modes: no autocast, default device or disabled gradients.
    with ThreadPoolExecutor(1) as pool:
        error = pool.submit(_check, case, x.v.device).exception()
    if isinstance(error, torch.cuda.OutOfMemoryError):
        raise error
    if error is None:
        _passed.add((x.v.device, case))
    else:
        failures.append(case)
        what = f"{case.name}, {case.heads} × {case.width}, {case.dtype}, on {x.v.device}"
        warn(f"Triton failed its check ({what}), so the slower backend 'torch' runs: {error}", PerformanceWarning)
    return error is None


def _check(case: Case, device: torch.device) -> None:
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
