"""The kernels that sweep by destination and keep no gradient. A program walks its edges a tile at a time, in float32.

H is the number of heads, D their width, Q the width of q and k (1 for GAT), and F that of `edge_attr`.
"""

import triton
import triton.language as tl

from egt_dgl.attention.backends.triton import tiles
from egt_dgl.attention.backends.triton.tiles import gather, own_row
from egt_dgl.attention.backends.triton.work import OF_A_SWEEP, find_work, pair, put


@triton.jit(do_not_specialize=OF_A_SWEEP)
def sums(
    indptr: tl.tensor, indices: tl.tensor, edge: tl.tensor,
    v: tl.tensor, q: tl.tensor, k: tl.tensor, att: tl.tensor, edge_feat: tl.tensor, edge_attr: tl.tensor,
    q_edge: tl.tensor, bias: tl.tensor, edge_weight: tl.tensor, seed: tl.tensor,
    out: tl.tensor, edge_out: tl.tensor, softmax_stats: tl.tensor, partial: tl.tensor,
    rows: tl.tensor, others: tl.tensor, edges: tl.tensor, window: tl.tensor, windows: tl.tensor,
    v_stride: tl.tensor, q_stride: tl.tensor, k_stride: tl.tensor,
    scale: tl.tensor, negative_slope: tl.tensor, clamp: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    SCORE: tl.constexpr, ACTIVATION: tl.constexpr, WEIGHT_HEADS: tl.constexpr,
    H: tl.constexpr, D: tl.constexpr, Q: tl.constexpr, F: tl.constexpr,
    BLOCK_E: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_F: tl.constexpr,
) -> None:  # fmt: skip
    """Compute `out` and `edge_out`, and store nothing for each edge."""
    row, at, end, is_whole = find_work(indptr, rows, edges, window, windows)
    head = tiles.head_range(BLOCK_H)
    query = own_row(q, row * q_stride, head, H, Q, BLOCK_Q)
    query_edge = own_row(q_edge, row * (H * F), head, H, F, BLOCK_F)
    attention = own_row(att, 0, head, H, D, BLOCK_D)
    total = tl.zeros([BLOCK_E, BLOCK_H, BLOCK_D], tl.float32)
    edge_total = tl.zeros([BLOCK_E, BLOCK_H, BLOCK_F], tl.float32)
    row_max, row_sum = tiles.start_softmax(is_whole & (ACTIVATION == "softmax_plus_one"), BLOCK_H)
    while at < end:
        src, ids, live = tiles.load_edges(indices, edge, at + tl.arange(0, BLOCK_E), end, others, edges)
        used = live[:, None] & (head[None, :] < H)
        key = gather(k, src * k_stride, live, head, H, Q, Q, BLOCK_Q)
        message = gather(v, src * v_stride, live, head, H, D, D, BLOCK_D)
        attr = tiles.load_edge_attr(edge_attr, ids, live, F, BLOCK_F)
        if edge_feat is not None:
            feat = gather(edge_feat, ids * (H * D), live, head, H, D, D, BLOCK_D)
            key, message = tiles.with_edge_feat(key, message, feat, SCORE)

        weight = tl.full([BLOCK_E, BLOCK_H], 1, tl.float32)
        if SCORE != "none":
            raw = tiles.raw_score(
                query, key, attention, query_edge, attr, bias, ids, used, head, scale, negative_slope, SCORE, H, F
            )
            score, _ = tiles.limit(raw, negative_slope, clamp, SCORE)
            if softmax_stats is not None:
                weight, shrink, row_max, row_sum = tiles.continue_softmax(score, used, row_max, row_sum)
                total, edge_total = total * shrink[None, :, None], edge_total * shrink[None, :, None]
            else:
                weight, _ = tiles.activate(score, ACTIVATION)
        weight = tiles.times_factors(weight, edge_weight, seed, threshold, boost, ids, used, head, H, WEIGHT_HEADS)
        total += weight[:, :, None] * message
        if F > 0:
            edge_total += weight[:, :, None] * attr
        at += BLOCK_E

    result, edge_result = tl.sum(total, 0), tl.sum(edge_total, 0)
    if softmax_stats is not None:
        row_sum = tiles.finish_softmax(row_sum)
        result, edge_result = result / row_sum[:, None], edge_result / row_sum[:, None]
        put(softmax_stats, partial, pair(row_max, row_sum), row, is_whole, windows, head, H, 2, 2, D + F + 2, D + F)
    put(out, partial, result, row, is_whole, windows, head, H, D, BLOCK_D, D + F + 2, 0)
    if F > 0:
        put(edge_out, partial, edge_result, row, is_whole, windows, head, H, F, BLOCK_F, D + F + 2, D)


@triton.jit(do_not_specialize=OF_A_SWEEP)
def softmax_terms(
    indptr: tl.tensor, indices: tl.tensor, edge: tl.tensor,
    v: tl.tensor, q: tl.tensor, k: tl.tensor, att: tl.tensor, edge_feat: tl.tensor, edge_attr: tl.tensor,
    q_edge: tl.tensor, bias: tl.tensor, edge_weight: tl.tensor, seed: tl.tensor,
    d_out: tl.tensor, d_edge_out: tl.tensor, d_weights: tl.tensor,
    scores: tl.tensor, softmax_stats: tl.tensor, d_shares: tl.tensor, means: tl.tensor, partial: tl.tensor,
    rows: tl.tensor, others: tl.tensor, edges: tl.tensor, window: tl.tensor, windows: tl.tensor,
    v_stride: tl.tensor, q_stride: tl.tensor, k_stride: tl.tensor,
    scale: tl.tensor, negative_slope: tl.tensor, clamp: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    SCORE: tl.constexpr, ACTIVATION: tl.constexpr, WEIGHT_HEADS: tl.constexpr,
    H: tl.constexpr, D: tl.constexpr, Q: tl.constexpr, F: tl.constexpr,
    BLOCK_E: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_F: tl.constexpr,
) -> None:  # fmt: skip
    """Store the `scores`, and each row's row_max and row_sum.

    Going backward it also stores `d_shares`, the gradients of the softmax's results, and their `means` over each row,
    weighted by those results.

    Later kernels read these, as two binaries may round one dot product differently. Where scores are large, a weight
    would then be far off; and where a weight is nearly one, d_share - mean would be all error.
    """
    row, at, end, is_whole = find_work(indptr, rows, edges, window, windows)
    head = tiles.head_range(BLOCK_H)
    query = own_row(q, row * q_stride, head, H, Q, BLOCK_Q)
    query_edge = own_row(q_edge, row * (H * F), head, H, F, BLOCK_F)
    attention = own_row(att, 0, head, H, D, BLOCK_D)
    upstream = own_row(d_out, row * (H * D), head, H, D, BLOCK_D)
    edge_upstream = own_row(d_edge_out, row * (H * F), head, H, F, BLOCK_F)
    mean = tl.zeros([BLOCK_H], tl.float32)
    row_max, row_sum = tiles.start_softmax(is_whole & (ACTIVATION == "softmax_plus_one"), BLOCK_H)
    while at < end:
        src, ids, live = tiles.load_edges(indices, edge, at + tl.arange(0, BLOCK_E), end, others, edges)
        used = live[:, None] & (head[None, :] < H)
        key = gather(k, src * k_stride, live, head, H, Q, Q, BLOCK_Q)
        message = gather(v, src * v_stride, live, head, H, D, D, BLOCK_D)
        attr = tiles.load_edge_attr(edge_attr, ids, live, F, BLOCK_F)
        if edge_feat is not None:
            feat = gather(edge_feat, ids * (H * D), live, head, H, D, D, BLOCK_D)
            key, message = tiles.with_edge_feat(key, message, feat, SCORE)

        at_edges = ids[:, None] * H + head[None, :]
        raw = tiles.raw_score(
            query, key, attention, query_edge, attr, bias, ids, used, head, scale, negative_slope, SCORE, H, F
        )
        score, _ = tiles.limit(raw, negative_slope, clamp, SCORE)
        tl.store(scores + at_edges, score, used)
        terms, shrink, row_max, row_sum = tiles.continue_softmax(score, used, row_max, row_sum)
        if means is not None:
            d_weight = tiles.weight_grad(upstream, message, edge_upstream, attr, d_weights, at_edges, used, F)
            d_share = tiles.times_factors(
                d_weight, edge_weight, seed, threshold, boost, ids, used, head, H, WEIGHT_HEADS
            )
            tl.store(d_shares + at_edges, d_share, used)
            mean = mean * shrink + tl.sum(terms * d_share, 0)
        at += BLOCK_E

    row_sum = tiles.finish_softmax(row_sum)
    put(softmax_stats, partial, pair(row_max, row_sum), row, is_whole, windows, head, H, 2, 2, 3, 1)
    if means is not None:
        put(means, partial, (mean / row_sum)[:, None], row, is_whole, windows, head, H, 1, 1, 3, 0)


@triton.jit(do_not_specialize=OF_A_SWEEP)
def weights(
    indptr: tl.tensor, indices: tl.tensor, edge: tl.tensor,
    v: tl.tensor, q: tl.tensor, k: tl.tensor, att: tl.tensor, edge_feat: tl.tensor, edge_attr: tl.tensor,
    q_edge: tl.tensor, bias: tl.tensor, edge_weight: tl.tensor, seed: tl.tensor,
    scores: tl.tensor, softmax_stats: tl.tensor, result: tl.tensor, partial: tl.tensor,
    rows: tl.tensor, others: tl.tensor, edges: tl.tensor, window: tl.tensor, windows: tl.tensor,
    v_stride: tl.tensor, q_stride: tl.tensor, k_stride: tl.tensor,
    scale: tl.tensor, negative_slope: tl.tensor, clamp: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    SCORE: tl.constexpr, ACTIVATION: tl.constexpr, WEIGHT_HEADS: tl.constexpr,
    H: tl.constexpr, D: tl.constexpr, Q: tl.constexpr, F: tl.constexpr,
    BLOCK_E: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_F: tl.constexpr,
) -> None:  # fmt: skip
    """Compute each edge's weights, in a kernel of their own so that asking for them changes no bit of the sums."""
    row, at, end, _is_whole = find_work(indptr, rows, edges, window, windows)
    head = tiles.head_range(BLOCK_H)
    query = own_row(q, row * q_stride, head, H, Q, BLOCK_Q)
    query_edge = own_row(q_edge, row * (H * F), head, H, F, BLOCK_F)
    attention = own_row(att, 0, head, H, D, BLOCK_D)
    while at < end:
        src, ids, live = tiles.load_edges(indices, edge, at + tl.arange(0, BLOCK_E), end, others, edges)
        used, at_edges = live[:, None] & (head[None, :] < H), ids[:, None] * H + head[None, :]
        weight = tl.full([BLOCK_E, BLOCK_H], 1, tl.float32)
        if softmax_stats is not None:
            weight = tiles.stored_softmax(scores, at_edges, softmax_stats, (ids * 0 + row)[:, None] * H + head, used)
        elif SCORE != "none":
            key = gather(k, src * k_stride, live, head, H, Q, Q, BLOCK_Q)
            key += gather(edge_feat, ids * (H * D), live, head, H, D, D, BLOCK_D)
            attr = tiles.load_edge_attr(edge_attr, ids, live, F, BLOCK_F)
            raw = tiles.raw_score(
                query, key, attention, query_edge, attr, bias, ids, used, head, scale, negative_slope, SCORE, H, F
            )
            score, _ = tiles.limit(raw, negative_slope, clamp, SCORE)
            weight, _ = tiles.activate(score, ACTIVATION)
        weight = tiles.times_factors(weight, edge_weight, seed, threshold, boost, ids, used, head, H, WEIGHT_HEADS)
        tl.store(result + at_edges, weight, used)
        at += BLOCK_E
