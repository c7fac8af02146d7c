"""The GPU kernels. A program takes one piece of one row, and as many heads as fill a tile.

A piece that is a whole row writes its result; the pieces of a long row write to spare rows, which `merge`
adds in a fixed order. So there are no atomics, and nothing is stored per edge. Sums are in float32.
"""

import triton
import triton.language as tl

SIGMOID, TANH, SOFTMAX = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
_LOWEST = tl.constexpr(-3.0e38)


@triton.jit
def _piece(pieces: tl.tensor) -> tl.tensor:
    """Its row, first edge, end, and spare row or -1; all int64, as every offset then is."""
    at = pieces + tl.program_id(0).to(tl.int64) * 4
    return tl.load(at), tl.load(at + 1), tl.load(at + 2), tl.load(at + 3)


@triton.jit
def _tile(H: tl.constexpr, D: tl.constexpr, BH: tl.constexpr, BD: tl.constexpr) -> tl.tensor:
    """The program's heads, and their offsets within a node's row with the mask for those."""
    head = tl.program_id(1) * BH + tl.arange(0, BH)
    column = tl.arange(0, BD)
    return head, head[:, None] * D + column[None, :], (head[:, None] < H) & (column[None, :] < D)


@triton.jit
def _row(x: tl.tensor, at: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(x + at, inside, 0.0).to(tl.float32)


@triton.jit
def _gather(x: tl.tensor, starts: tl.tensor, live: tl.tensor, offsets: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """`[edges, heads, width]`."""
    return _row(x, starts[:, None, None] + offsets[None, :, :], live[:, None, None] & inside[None, :, :])


@triton.jit
def _put(
    out: tl.tensor,
    spares: tl.tensor,
    row: tl.tensor,
    spare: tl.tensor,
    size: tl.tensor,
    offsets: tl.tensor,
    inside: tl.tensor,
    value: tl.tensor,
) -> None:
    if spare < 0:
        tl.store(out + row * size + offsets, value.to(out.dtype.element_ty), inside)
    else:
        tl.store(spares + spare * size + offsets, value, inside)


@triton.jit
def _factor(
    edge_weight: tl.tensor, ids: tl.tensor, head: tl.tensor, used: tl.tensor, WEIGHT_HEADS: tl.constexpr
) -> tl.tensor:
    return tl.load(edge_weight + ids[:, None] * WEIGHT_HEADS + head[None, :] % WEIGHT_HEADS, used, 0.0)


@triton.jit
def _activate(score: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    """A weight and its derivative by the score, from an exponential that cannot overflow."""
    if ACTIVATION == SIGMOID:
        e = tl.exp(-tl.abs(score))
        r = 1 / (1 + e)
        value, slope = tl.where(score > 0, r, e * r), e * r * r
    else:
        e = tl.exp(-2 * tl.abs(score))
        r = 1 / (1 + e)
        # Near zero 1 - e cancels, so the series takes over.
        square = score * score
        series = score * (1 - square * (1 / 3 - square * (2 / 15 - square * (17 / 315))))
        value, slope = tl.where(square < 0.0225, series, tl.where(score > 0, 1 - e, e - 1) * r), 4 * e * r * r
    return value, slope


@triton.jit
def forward(
    pieces: tl.tensor, other: tl.tensor, edge: tl.tensor, q: tl.tensor, k: tl.tensor, v: tl.tensor,
    edge_weight: tl.tensor, out: tl.tensor, spares: tl.tensor, stats: tl.tensor, spare_stats: tl.tensor,
    scale: tl.tensor,
    ACTIVATION: tl.constexpr, WEIGHT_HEADS: tl.constexpr, H: tl.constexpr, D: tl.constexpr, BE: tl.constexpr,
    BH: tl.constexpr, BD: tl.constexpr,
) -> None:  # fmt: skip
    """Under softmax, `stats[row]` gets each head's peak score and sum of exponentials."""
    row, at, end, spare = _piece(pieces)
    head, offsets, inside = _tile(H, D, BH, BD)
    query = _row(q, row * (H * D) + offsets, inside)
    total = tl.zeros([BE, BH, BD], tl.float32)
    peak, mass = tl.full([BH], _LOWEST, tl.float32), tl.zeros([BH], tl.float32)
    while at < end:
        place = at + tl.arange(0, BE)
        live = place < end
        starts = tl.load(other + place, live, 0).to(tl.int64) * (H * D)
        score = tl.sum(_gather(k, starts, live, offsets, inside) * query[None, :, :], 2) * scale
        if ACTIVATION == SOFTMAX:
            score = tl.where(live[:, None], score, _LOWEST)
            higher = tl.maximum(peak, tl.max(score, 0))
            shrink = tl.exp(peak - higher)
            weight = tl.where(live[:, None], tl.exp(score - higher[None, :]), 0.0)
            total, mass, peak = total * shrink[None, :, None], mass * shrink + tl.sum(weight, 0), higher
        else:
            weight, _ = _activate(score, ACTIVATION)
        if WEIGHT_HEADS > 0:
            weight *= _factor(edge_weight, tl.load(edge + place, live, 0), head, live[:, None], WEIGHT_HEADS)
        total += weight[:, :, None] * _gather(v, starts, live, offsets, inside)
        at += BE
    result = tl.sum(total, 0)
    if ACTIVATION == SOFTMAX:
        result /= tl.where(mass == 0, 1.0, mass)[:, None]
        _put(stats, spare_stats, row, spare, 3 * H, head, head < H, peak)
        _put(stats, spare_stats, row, spare, 3 * H, head + H, head < H, mass)
    _put(out, spares, row, spare, H * D, offsets, inside, result)


@triton.jit
def backward(
    pieces: tl.tensor, other: tl.tensor, edge: tl.tensor, near: tl.tensor, far: tl.tensor, near_value: tl.tensor,
    far_value: tl.tensor, edge_weight: tl.tensor, out: tl.tensor, stats: tl.tensor, d_near: tl.tensor,
    near_spares: tl.tensor, d_value: tl.tensor, value_spares: tl.tensor, d_weight: tl.tensor, scale: tl.tensor,
    BY_SOURCE: tl.constexpr, WEIGHT_GRAD: tl.constexpr, ACTIVATION: tl.constexpr, WEIGHT_HEADS: tl.constexpr,
    H: tl.constexpr, D: tl.constexpr, BE: tl.constexpr, BH: tl.constexpr, BD: tl.constexpr,
) -> None:  # fmt: skip
    """By destination, (near, far, near_value, far_value) are (q, k, grad, v); by source, (k, q, v, grad).

    The sweep by destination comes first: under softmax it leaves grad · out in `stats` for the other.
    """
    row, at, end, spare = _piece(pieces)
    head, offsets, inside = _tile(H, D, BH, BD)
    own = _row(near, row * (H * D) + offsets, inside)
    own_value = _row(near_value, row * (H * D) + offsets, inside)
    if ACTIVATION == SOFTMAX and not BY_SOURCE:
        own_stats = stats + row * (3 * H) + head
        row_peak, row_mass = tl.load(own_stats, head < H, 0.0), tl.load(own_stats + H, head < H, 1.0)
        row_shared = tl.sum(own_value * _row(out, row * (H * D) + offsets, inside), 1)
        tl.store(own_stats + 2 * H, row_shared, head < H)
    total, value_total = tl.zeros([BE, BH, BD], tl.float32), tl.zeros([BE, BH, BD], tl.float32)
    while at < end:
        place = at + tl.arange(0, BE)
        live = place < end
        used = live[:, None] & (head[None, :] < H)
        nodes = tl.load(other + place, live, 0).to(tl.int64)
        theirs = _gather(far, nodes * (H * D), live, offsets, inside)
        their_value = _gather(far_value, nodes * (H * D), live, offsets, inside)
        score = tl.sum(theirs * own[None, :, :], 2) * scale
        upstream = tl.sum(their_value * own_value[None, :, :], 2)
        if ACTIVATION == SOFTMAX:
            if BY_SOURCE:
                their_stats = stats + nodes[:, None] * (3 * H) + head[None, :]
                peak, mass = tl.load(their_stats, used, 0.0), tl.load(their_stats + H, used, 1.0)
                shared = tl.load(their_stats + 2 * H, used, 0.0)
            else:
                peak, mass, shared = row_peak[None, :], row_mass[None, :], row_shared[None, :]
            # A recomputed score may round above the stored peak.
            weight = tl.exp(tl.where(score > peak, 0.0, score - peak)) / mass
            slope = weight
        else:
            weight, slope = _activate(score, ACTIVATION)
        if WEIGHT_HEADS > 0:
            ids = tl.load(edge + place, live, 0)
            if WEIGHT_GRAD:
                tl.store(d_weight + ids[:, None] * H + head[None, :], weight * upstream, used)
            factor = _factor(edge_weight, ids, head, used, WEIGHT_HEADS)
            weight, upstream = weight * factor, upstream * factor
        if ACTIVATION == SOFTMAX:
            upstream -= shared
        total += (slope * upstream)[:, :, None] * theirs
        if BY_SOURCE:
            value_total += weight[:, :, None] * their_value
        at += BE
    _put(d_near, near_spares, row, spare, H * D, offsets, inside, tl.sum(total, 0) * scale)
    if BY_SOURCE:
        _put(d_value, value_spares, row, spare, H * D, offsets, inside, tl.sum(value_total, 0))


@triton.jit
def merge(
    pieces: tl.tensor, out: tl.tensor, spares: tl.tensor, stats: tl.tensor, spare_stats: tl.tensor,
    NORMALISED: tl.constexpr, H: tl.constexpr, D: tl.constexpr, BE: tl.constexpr, BH: tl.constexpr, BD: tl.constexpr,
) -> None:  # fmt: skip
    """Here a piece is a long row and its range of spare rows. If `NORMALISED`, each spare is a softmax of its own."""
    row, at, end, _ = _piece(pieces)
    head, offsets, inside = _tile(H, D, BH, BD)
    total = tl.zeros([BH, BD], tl.float32)
    peak, mass = tl.full([BH], _LOWEST, tl.float32), tl.zeros([BH], tl.float32)
    while at < end:
        place = at + tl.arange(0, BE)
        live = place < end
        parts = _gather(spares, place * (H * D), live, offsets, inside)
        if NORMALISED:
            used = live[:, None] & (head[None, :] < H)
            their_stats = spare_stats + place[:, None] * (3 * H) + head[None, :]
            peaks = tl.load(their_stats, used, _LOWEST)
            higher = tl.maximum(peak, tl.max(peaks, 0))
            shrink = tl.exp(peak - higher)
            share = tl.load(their_stats + H, used, 0.0) * tl.exp(peaks - higher[None, :])
            total, mass, peak = total * shrink[:, None], mass * shrink + tl.sum(share, 0), higher
            parts *= share[:, :, None]
        total += tl.sum(parts, 0)
        at += BE
    if NORMALISED:
        total /= tl.where(mass == 0, 1.0, mass)[:, None]
        tl.store(stats + row * (3 * H) + head, peak, head < H)
        tl.store(stats + row * (3 * H) + H + head, mass, head < H)
    tl.store(out + row * (H * D) + offsets, total.to(out.dtype.element_ty), inside)
