"""A tile of edges: loading their rows, and their scores, activations and dropout.

Tiles are `[edges, heads, columns]` in float32. What all of a tile's edges share has one edge, and an absent operand
is a zero of that rank, so the same formulas serve a sweep by destination and one by source.
"""

import triton
import triton.language as tl

LOWEST = tl.constexpr(-3.0e38)


@triton.jit
def head_range(BLOCK_H: tl.constexpr) -> tl.tensor:
    return tl.program_id(1) * BLOCK_H + tl.arange(0, BLOCK_H)


@triton.jit
def load_edges(
    indices: tl.tensor, edge: tl.tensor, place: tl.tensor, end: tl.tensor, others: tl.tensor, edges: tl.tensor
) -> tl.tensor:
    """The other ends and ids of the edges at these places, and which are live. An id out of range is never used."""
    node = tl.load(indices + place, place < end, 0).to(tl.int64)
    ids, live = place, (place < end) & (node >= 0) & (node < others)
    if edge is not None:
        ids = tl.load(edge + place, live, 0).to(tl.int64)
        live = live & (ids >= 0) & (ids < edges)
    return node, ids, live


@triton.jit
def gather(
    x: tl.tensor, offsets: tl.tensor, live: tl.tensor, head: tl.tensor,
    H: tl.constexpr, HEAD_STRIDE: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The rows of `x` that begin at these offsets."""
    if x is None:
        tile = tl.zeros([1, 1, 1], tl.float32)
    else:
        column = tl.arange(0, BLOCK)[None, None, :]
        inside = live[:, None, None] & (head[None, :, None] < H) & (column < WIDTH)
        tile = tl.load(x + offsets[:, None, None] + (head[None, :, None] * HEAD_STRIDE + column), inside, 0.0)
    return tile.to(tl.float32)


@triton.jit
def own_row(
    x: tl.tensor, offset: tl.tensor, head: tl.tensor, H: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    """One row, which all edges share."""
    if x is None:
        tile = tl.zeros([1, 1], tl.float32)
    else:
        column = tl.arange(0, BLOCK)[None, :]
        tile = tl.load(x + offset + (head[:, None] * WIDTH + column), (head[:, None] < H) & (column < WIDTH), 0.0)
    return tile.to(tl.float32)[None, :, :]


@triton.jit
def load_edge_attr(
    edge_attr: tl.tensor, ids: tl.tensor, live: tl.tensor, F: tl.constexpr, BLOCK_F: tl.constexpr
) -> tl.tensor:
    """`[edges, 1, features]`, the same for all heads."""
    return gather(edge_attr, ids * F, live, tl.arange(0, 1), 1, 0, F, BLOCK_F)


@triton.jit
def with_edge_feat(key: tl.tensor, message: tl.tensor, feat: tl.tensor, SCORE: tl.constexpr) -> tl.tensor:
    if SCORE == "none":
        message += feat
        message = tl.where(message < 0, 0.0, message)
    else:
        key += feat
        if SCORE == "dot":
            message += feat
    return key, message


@triton.jit
def leaky_relu(x: tl.tensor, negative_slope: tl.tensor) -> tl.tensor:
    return tl.where(x > 0, x, x * negative_slope)


@triton.jit
def raw_score(
    query: tl.tensor, key: tl.tensor, att: tl.tensor, query_edge: tl.tensor, attr: tl.tensor,
    bias: tl.tensor, ids: tl.tensor, used: tl.tensor, head: tl.tensor, scale: tl.tensor, negative_slope: tl.tensor,
    SCORE: tl.constexpr, H: tl.constexpr, F: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """`[edges, heads]`: the scores of `spec.py`, but for GAT's LeakyReLU."""
    if SCORE == "gat":
        score = tl.sum(query + key, 2)
    elif SCORE == "gatv2":
        score = tl.sum(att * leaky_relu(query + key, negative_slope), 2)
    else:
        tl.static_assert(SCORE == "dot", "no such score")
        score = tl.sum(query * key, 2)
        if F > 0:
            score += tl.sum(query_edge * attr, 2)
        score *= scale
    if bias is not None:
        score += tl.load(bias + ids[:, None] * H + head[None, :], used, 0.0)
    return score


@triton.jit
def activate(score: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    """Sigmoid or tanh, and its slope, from an exponential that cannot overflow."""
    if ACTIVATION == "sigmoid":
        e = tl.exp(-tl.abs(score))
        r = 1 / (1 + e)
        value, slope = tl.where(score > 0, r, e * r), e * r * r
    else:
        tl.static_assert(ACTIVATION == "tanh", "no such activation")
        e = tl.exp(-2 * tl.abs(score))
        r = 1 / (1 + e)
        # Near zero 1 - e cancels, so the series takes over.
        square = score * score
        series = score * (1 - square * (1 / 3 - square * (2 / 15 - square * (17 / 315))))
        value, slope = tl.where(square < 0.0225, series, tl.where(score > 0, 1 - e, e - 1) * r), 4 * e * r * r
    return value, slope


@triton.jit
def kept_by_dropout(
    seed: tl.tensor, threshold: tl.tensor, boost: tl.tensor, ids: tl.tensor, head: tl.tensor, H: tl.constexpr
) -> tl.tensor:
    """Zero or the boost, by the hash of `dropout.py`."""
    bits = tl.load(seed)
    h = (ids[:, None] * H + head[None, :] + bits).to(tl.uint32)
    h = (h ^ (h >> 16)) * 0x21F0AAAD + (bits >> 32).to(tl.uint32)
    h = (h ^ (h >> 15)) * 0x735A2D97
    return tl.where((h >> 1).to(tl.int32) >= threshold, boost, 0.0)


@triton.jit
def load_edge_weight(
    edge_weight: tl.tensor, ids: tl.tensor, used: tl.tensor, head: tl.tensor, WEIGHT_HEADS: tl.constexpr
) -> tl.tensor:
    return tl.load(edge_weight + ids[:, None] * WEIGHT_HEADS + head[None, :] % WEIGHT_HEADS, used, 0.0)
