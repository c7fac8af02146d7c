"""Which edges a program takes.

A row is a node's edges. One program takes one row, for as many heads as fill a tile. But a hub would keep its program
busy long after the others have ended, so the edge list is also cut into windows of equal length, each with a program
of its own. A row that is longer than a window is left to the windows that start inside it. They write partial
results, which `merge` adds in a fixed order. So there are no atomics, and the host need not know any row's length.
"""

import triton
import triton.language as tl

from egt_dgl.attention.backends.triton.tiles import LOWEST, finish_softmax, gather, head_range, start_softmax

OF_THE_GRAPH = ["indptr", "rows", "edges", "window"]  # arguments that must not make Triton compile another binary
OF_A_SWEEP = [*OF_THE_GRAPH, "indices", "edge", "others", "windows", "seed", "threshold"]


@triton.jit
def _row_at(indptr: tl.tensor, rows: tl.tensor, position: tl.tensor) -> tl.tensor:
    """Return the row that holds this position, by bisection."""
    low = position * 0
    high = low + rows
    while high - low > 1:
        middle = (low + high) // 2
        is_before = tl.load(indptr + middle) <= position
        low = tl.where(is_before, middle, low)
        high = tl.where(is_before, high, middle)
    return low


@triton.jit
def _extent(indptr: tl.tensor, row: tl.tensor, edges: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.load(indptr + row), 0), tl.minimum(tl.load(indptr + row + 1), edges)


@triton.jit
def find_work(indptr: tl.tensor, rows: tl.tensor, edges: tl.tensor, window: tl.tensor, windows: tl.tensor) -> tl.tensor:
    """Return this program's row, the first and the end position of its edges, and whether they are the whole row.

    The windows' programs come first. A program with nothing to do gets no edges.
    """
    program = tl.program_id(0).to(tl.int64)
    is_window = program < windows
    row = program - windows
    if is_window:
        row = _row_at(indptr, rows, program * window)
    first, end = _extent(indptr, row, edges)
    is_long = end - first > window
    if is_window:
        # A row's first window also takes the row's edges before it.
        first = tl.where((program - 1) * window < first, first, program * window)
        end = tl.minimum(end, (program + 1) * window)
    return row, first, tl.where(is_long == is_window, end, first), (end - first <= window) & (program >= windows)


@triton.jit
def put(
    whole: tl.tensor, partial: tl.tensor, value: tl.tensor, row: tl.tensor, is_whole: tl.tensor, windows: tl.tensor,
    head: tl.tensor, H: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
    PARTIAL_WIDTH: tl.constexpr, PARTIAL_COLUMN: tl.constexpr,
) -> None:  # fmt: skip
    """Store a `[heads, BLOCK]` result: a row's in `whole`, a window's in some columns of `partial`."""
    column = tl.arange(0, BLOCK)[None, :]
    inside = (head[:, None] < H) & (column < WIDTH)
    if is_whole:  # not part of the mask, which Triton's interpreter would then take for integers
        tl.store(whole + (row * H + head[:, None]) * WIDTH + column, value.to(whole.dtype.element_ty), inside)
    if partial is not None:
        program = tl.program_id(0).to(tl.int64)
        if program < windows:
            tl.store(partial + (program * H + head[:, None]) * PARTIAL_WIDTH + PARTIAL_COLUMN + column, value, inside)


@triton.jit
def pair(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    """Return two `[heads]` tensors as the columns of one."""
    return tl.where(tl.arange(0, 2)[None, :] == 0, first[:, None], second[:, None])


@triton.jit(do_not_specialize=OF_THE_GRAPH)
def merge(
    indptr: tl.tensor, partial: tl.tensor, a: tl.tensor, b: tl.tensor, softmax_stats: tl.tensor,
    rows: tl.tensor, edges: tl.tensor, window: tl.tensor,
    H: tl.constexpr, A: tl.constexpr, B: tl.constexpr,
    BLOCK_E: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_A: tl.constexpr, BLOCK_B: tl.constexpr,
    PLUS_ONE: tl.constexpr,
) -> None:  # fmt: skip
    """Add up each long row's windows into `a` and `b`, of widths A and B, in the program of its first window.

    `partial` is `[windows, heads, A + B + 2]`. With `softmax_stats` each window is a softmax of its own, and its
    last two columns are its row_max and row_sum; with PLUS_ONE the row has one more score, of zero.
    """
    WIDTH: tl.constexpr = A + B + 2
    at = tl.program_id(0).to(tl.int64)
    row = _row_at(indptr, rows, at * window)
    first, end = _extent(indptr, row, edges)
    leads = (end - first > window) & ((at - 1) * window < first)
    last = tl.where(leads, (end + window - 1) // window, at)
    head = head_range(BLOCK_H)
    sum_a, sum_b = tl.zeros([BLOCK_H, BLOCK_A], tl.float32), tl.zeros([BLOCK_H, BLOCK_B], tl.float32)
    row_max, row_sum = start_softmax(leads & PLUS_ONE, BLOCK_H)
    while at < last:
        place = at + tl.arange(0, BLOCK_E)
        live = place < last
        share = tl.full([BLOCK_E, BLOCK_H], 1, tl.float32)
        if softmax_stats is not None:
            used = live[:, None] & (head[None, :] < H)
            stats = partial + (place[:, None] * H + head[None, :]) * WIDTH + A + B
            maxima = tl.load(stats, used, LOWEST)
            higher = tl.maximum(row_max, tl.max(maxima, 0))
            shrink = tl.exp(row_max - higher)
            share = tl.load(stats + 1, used, 0.0) * tl.exp(maxima - higher[None, :])
            sum_a, sum_b = sum_a * shrink[:, None], sum_b * shrink[:, None]
            row_max, row_sum = higher, row_sum * shrink + tl.sum(share, 0)
        sum_a += tl.sum(share[:, :, None] * gather(partial, place * (H * WIDTH), live, head, H, WIDTH, A, BLOCK_A), 0)
        if b is not None:
            parts = gather(partial + A, place * (H * WIDTH), live, head, H, WIDTH, B, BLOCK_B)
            sum_b += tl.sum(share[:, :, None] * parts, 0)
        at += BLOCK_E
    if softmax_stats is not None:
        row_sum = finish_softmax(row_sum)
        sum_a, sum_b = sum_a / row_sum[:, None], sum_b / row_sum[:, None]
        put(softmax_stats, None, pair(row_max, row_sum), row, leads, 0, head, H, 2, 2, 0, 0)
    if a is not None:
        put(a, None, sum_a, row, leads, 0, head, H, A, BLOCK_A, 0, 0)
    if b is not None:
        put(b, None, sum_b, row, leads, 0, head, H, B, BLOCK_B, 0, 0)
