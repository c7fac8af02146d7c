"""Every generated Triton kernel calls these hand-written functions.

Values are float32 tiles `[edges, heads, columns]`, with a size of one where they do not vary. A program takes one
node and makes every pass over its edges. A hub's edges are cut into windows, as in `backends/triton/work.py`, and each
of its passes is then a launch, or phase, of its own, which adds up what the windows of earlier phases have stored.
"""

import triton
import triton.language as tl

from egt_dgl.attention.backends.triton.work import find_work


@triton.jit
def find_edges(
    indptr: tl.tensor, rows: tl.tensor, edges: tl.tensor, window: tl.tensor, windows: tl.tensor
) -> tl.tensor:
    """Return what `find_work` does, then whether this program is a window of a hub, and all the hub's windows."""
    row, first, end, is_whole = find_work(indptr, rows, edges, window, windows)
    is_window = (tl.program_id(0) < windows) & (first < end)
    low = (tl.load(indptr + row) + window - 1) // window
    high = (tl.load(indptr + row + 1) + window - 1) // window
    return row, first, end, is_whole, is_window, low, high


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Return the larger, or a NaN that is in either."""
    return tl.where((a > b) | (a != a), a, b)


@triton.jit
def reduce(x: tl.tensor, AXIS: tl.constexpr, IS_MAX: tl.constexpr) -> tl.tensor:
    """Take the sum or the maximum along one axis, which stays."""
    result = tl.sum(tl.where(x != x, x, 0.0) if IS_MAX else x, AXIS)  # Triton's own maximum passes over a NaN
    if IS_MAX:
        result += tl.max(x, AXIS)
    return tl.expand_dims(result, AXIS)


@triton.jit
def finish(
    total: tl.tensor, partial: tl.tensor, inside: tl.tensor, is_window: tl.tensor, low: tl.tensor, high: tl.tensor,
    phases_since: tl.tensor, STRIDE: tl.constexpr, IS_MAX: tl.constexpr, BLOCK_E: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Reduce a pass's tile over its edges. A window stores its part, and in later phases reads all the hub's parts."""
    at = low
    end = tl.where(is_window & (phases_since > 0), high, low)
    while at < end:
        place = at + tl.arange(0, BLOCK_E)[:, None, None]
        if IS_MAX:
            total = maximum(total, tl.load(partial + place * STRIDE, inside & (place < end), float("-inf")))
        else:
            total += tl.load(partial + place * STRIDE, inside & (place < end), 0.0)
        at += BLOCK_E
    result = reduce(total, 0, IS_MAX)
    if is_window & (phases_since == 0):
        tl.store(partial + tl.program_id(0).to(tl.int64) * STRIDE, result, inside)
    return result


@triton.jit
def expm1(x: tl.tensor) -> tl.tensor:
    """Compute exp(x) - 1, by its series where that would cancel."""
    series = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040)))
    return tl.where(tl.abs(x) < 0.34, x + x * x * (1 / 2 + x * (1 / 6 + x * series)), tl.exp(x) - 1)


@triton.jit
def uniform(seed: tl.tensor, counter: tl.tensor) -> tl.tensor:
    """Return numbers from 0 to 1, from the top 24 bits of the hash in `dropout.py`."""
    bits = tl.load(seed)
    h = (counter + bits).to(tl.uint32)
    h = (h ^ (h >> 16)) * 0x21F0AAAD + (bits >> 32).to(tl.uint32)
    h = (h ^ (h >> 15)) * 0x735A2D97
    return (h >> 8).to(tl.float32) * (1 / 16777216)
