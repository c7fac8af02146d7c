"""A tile of edges: loading their rows, and their scores, activations and dropout.

Tiles are `[edges, heads, columns]` in float32. What all of a tile's edges share has one edge, and an absent operand
is a zero of that rank, so the same formulas serve a sweep by destination and one by source.
"""

import triton
import triton.language as tl

LOWEST = tl.constexpr(-3.0e38)


@triton.jit
def head_range(BLOCK_H: tl.constexpr) -> tl.tensor:
    """Return the indices of the heads that this program computes."""
    return tl.program_id(1) * BLOCK_H + tl.arange(0, BLOCK_H)


@triton.jit
def load_edges(
    indices: tl.tensor, edge: tl.tensor, place: tl.tensor, end: tl.tensor, others: tl.tensor, edges: tl.tensor
) -> tl.tensor:
    """Load the other ends and ids of the edges at these places, and say which are live. No id is out of range."""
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
    """Load the rows of `x` that begin at these offsets."""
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
    """Load one row, which all edges share."""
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
    """Load the edges' features, `[edges, 1, features]`, which are the same for all heads."""
    return gather(edge_attr, ids * F, live, tl.arange(0, 1), 1, 0, F, BLOCK_F)


@triton.jit
def with_edge_feat(key: tl.tensor, message: tl.tensor, feat: tl.tensor, SCORE: tl.constexpr) -> tl.tensor:
    """Return the key and the message, with the edge's features added as the score prescribes."""
    if SCORE == "none":
        message += feat
        message = tl.where(message < 0, 0.0, message)
    elif SCORE == "given":
        message += feat
    else:
        key += feat
        if SCORE == "dot":
            message += feat
    return key, message


@triton.jit
def leaky_relu(x: tl.tensor, negative_slope: tl.tensor) -> tl.tensor:
    """Scale the negative entries of `x` by `negative_slope`."""
    return tl.where(x > 0, x, x * negative_slope)


@triton.jit
def raw_score(
    query: tl.tensor, key: tl.tensor, att: tl.tensor, query_edge: tl.tensor, attr: tl.tensor,
    bias: tl.tensor, ids: tl.tensor, used: tl.tensor, head: tl.tensor, scale: tl.tensor, negative_slope: tl.tensor,
    SCORE: tl.constexpr, H: tl.constexpr, F: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return the scores of `spec.py`, `[edges, heads]`, before GAT's LeakyReLU."""
    if SCORE == "given":
        score = tl.zeros([1, 1], tl.float32)
    elif SCORE == "gat":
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
def limit(score: tl.tensor, negative_slope: tl.tensor, clamp: tl.tensor, SCORE: tl.constexpr) -> tl.tensor:
    """Return a raw score after GAT's LeakyReLU and the clamp, and the slope of that."""
    slope = tl.full(score.shape, 1, tl.float32)
    if SCORE == "gat":
        slope = tl.where(score > 0, slope, negative_slope)
        score = leaky_relu(score, negative_slope)
    if clamp is not None:
        slope = tl.where(tl.abs(score) <= clamp, slope, 0.0)
        score = tl.where(score > clamp, clamp, tl.where(score < -clamp, -clamp, score))
    return score, slope


@triton.jit
def activate(score: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    """Return an elementwise activation and its slope. No exponential can overflow."""
    if ACTIVATION == "identity":
        value, slope = score, tl.full(score.shape, 1, tl.float32)
    elif ACTIVATION == "relu":
        value, slope = tl.where(score < 0, 0.0, score), tl.where(score > 0, 1.0, 0.0)
    elif ACTIVATION == "squared_relu":
        positive = tl.where(score < 0, 0.0, score)
        value, slope = positive * positive, 2 * positive
    elif ACTIVATION == "sigmoid":
        e = tl.exp(-tl.abs(score))
        r = 1 / (1 + e)
        value, slope = tl.where(score > 0, r, e * r), e * r * r
    elif ACTIVATION == "softplus":
        e = tl.exp(-tl.abs(score))
        # 1 + e loses a small e, so the series takes over.
        log1p = tl.where(e < 0.0625, e * (1 - e * (1 / 2 - e * (1 / 3 - e * (1 / 4 - e * (1 / 5))))), tl.log(1 + e))
        value, slope = tl.where(score < 0, 0.0, score) + log1p, tl.where(score > 0, 1.0, e) / (1 + e)
    else:
        tl.static_assert(ACTIVATION == "tanh", "no such activation")
        e = tl.exp(-2 * tl.abs(score))
        r = 1 / (1 + e)
        # Near zero 1 - e cancels, so the series takes over.
        square = score * score
        series = score * (1 - square * (1 / 3 - square * (2 / 15 - square * (17 / 315))))
        value, slope = tl.where(square < 0.0225, series, tl.where(score > 0, 1 - e, e - 1) * r), 4 * e * r * r
        value = tl.where(score == float("-inf"), 0.0, value)  # which masks the edge
    return value, slope


@triton.jit
def start_softmax(has_extra_zero: tl.tensor, BLOCK_H: tl.constexpr) -> tl.tensor:
    """Return a row's row_max and row_sum before its first edge."""
    zeros = tl.zeros([BLOCK_H], tl.float32)
    return zeros + tl.where(has_extra_zero, 0.0, LOWEST), zeros + tl.where(has_extra_zero, 1.0, 0.0)


@triton.jit
def continue_softmax(score: tl.tensor, used: tl.tensor, row_max: tl.tensor, row_sum: tl.tensor) -> tl.tensor:
    """Return a tile's terms against the highest score so far, the factor for earlier terms, and the new statistics."""
    score = tl.where(used, score, LOWEST)
    higher = tl.maximum(row_max, tl.max(score, 0))
    shrink = tl.exp(row_max - higher)
    terms = tl.where(used, tl.exp(score - higher[None, :]), 0.0)
    return terms, shrink, higher, row_sum * shrink + tl.sum(terms, 0)


@triton.jit
def finish_softmax(row_sum: tl.tensor) -> tl.tensor:
    """Put a floor under the sum. The largest term is one, so it only matters where there is no finite score."""
    return tl.where(row_sum < 0.5, 0.5, row_sum)


@triton.jit
def stored_softmax(
    scores: tl.tensor, at_edges: tl.tensor, softmax_stats: tl.tensor, at_nodes: tl.tensor, used: tl.tensor
) -> tl.tensor:
    """Return the weights, from what the kernel `softmax_terms` has left."""
    row_max = tl.load(softmax_stats + 2 * at_nodes, used, 0.0)
    row_sum = tl.load(softmax_stats + 2 * at_nodes + 1, used, 1.0)
    return tl.exp(tl.load(scores + at_edges, used, 0.0) - row_max) / row_sum


@triton.jit
def kept_by_dropout(seed: tl.tensor, threshold: tl.tensor, boost: tl.tensor, counter: tl.tensor) -> tl.tensor:
    """Return zero or the boost, by the hash of `dropout.py`, for counter = edge * heads + head."""
    bits = tl.load(seed)
    h = (counter + bits).to(tl.uint32)
    h = (h ^ (h >> 16)) * 0x21F0AAAD + (bits >> 32).to(tl.uint32)
    h = (h ^ (h >> 15)) * 0x735A2D97
    return tl.where((h >> 1).to(tl.int32) >= threshold, boost, 0.0)


@triton.jit
def times_factors(
    x: tl.tensor, edge_weight: tl.tensor, seed: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    ids: tl.tensor, used: tl.tensor, head: tl.tensor, H: tl.constexpr, WEIGHT_HEADS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Multiply `x` by `edge_weight` and dropout, and return zero outside the tile's edges and heads."""
    if edge_weight is not None:
        x *= tl.load(edge_weight + ids[:, None] * WEIGHT_HEADS + head[None, :] % WEIGHT_HEADS, used, 0.0)
    if seed is not None:
        x *= kept_by_dropout(seed, threshold, boost, ids[:, None] * H + head[None, :])
    return tl.where(used, x, 0.0)


@triton.jit
def weight_grad(
    upstream: tl.tensor, message: tl.tensor, edge_upstream: tl.tensor, attr: tl.tensor, d_weights: tl.tensor,
    at_edges: tl.tensor, used: tl.tensor, F: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return the gradient of each finished weight: through its message, its `edge_attr`, and its own output."""
    d_weight = tl.zeros(used.shape, tl.float32) + tl.sum(upstream * message, 2)
    if F > 0:
        d_weight += tl.sum(edge_upstream * attr, 2)
    if d_weights is not None:
        d_weight += tl.load(d_weights + at_edges, used, 0.0)
    return d_weight
