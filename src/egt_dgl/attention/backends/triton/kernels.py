"""The forward and the backward kernel. A program walks its edges a tile at a time, and adds up in float32.

Nothing is kept for each edge: the backward kernel computes the weights again. It runs twice. The sweep by
destination gives the gradients of q, q_edge and att and those for each edge; the sweep by source those of k and v.

H is the number of heads, D their width, Q the width of q and k (1 for GAT), and F that of `edge_attr`.
"""

import triton
import triton.language as tl

from egt_dgl.attention.backends.triton import tiles
from egt_dgl.attention.backends.triton.tiles import LOWEST, gather, leaky_relu, own_row
from egt_dgl.attention.backends.triton.work import OF_THE_GRAPH, find_work, pair, put

_UNSPECIALISED = [*OF_THE_GRAPH, "indices", "edge", "others", "windows", "seed", "threshold"]


@triton.jit(do_not_specialize=_UNSPECIALISED)
def forward(
    indptr: tl.tensor, indices: tl.tensor, edge: tl.tensor,
    v: tl.tensor, q: tl.tensor, k: tl.tensor, att: tl.tensor, edge_feat: tl.tensor, edge_attr: tl.tensor,
    q_edge: tl.tensor, bias: tl.tensor, edge_weight: tl.tensor, seed: tl.tensor,
    out: tl.tensor, edge_out: tl.tensor, softmax_stats: tl.tensor, partial: tl.tensor,
    rows: tl.tensor, others: tl.tensor, edges: tl.tensor, window: tl.tensor, windows: tl.tensor,
    v_stride: tl.tensor, q_stride: tl.tensor, k_stride: tl.tensor,
    scale: tl.tensor, negative_slope: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    SCORE: tl.constexpr, ACTIVATION: tl.constexpr, WEIGHT_HEADS: tl.constexpr,
    H: tl.constexpr, D: tl.constexpr, Q: tl.constexpr, F: tl.constexpr,
    BLOCK_E: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_F: tl.constexpr,
) -> None:  # fmt: skip
    row, at, end, is_whole = find_work(indptr, rows, edges, window, windows)
    head = tiles.head_range(BLOCK_H)
    query = own_row(q, row * q_stride, head, H, Q, BLOCK_Q)
    query_edge = own_row(q_edge, row * (H * F), head, H, F, BLOCK_F)
    attention = own_row(att, 0, head, H, D, BLOCK_D)
    total = tl.zeros([BLOCK_E, BLOCK_H, BLOCK_D], tl.float32)
    edge_total = tl.zeros([BLOCK_E, BLOCK_H, BLOCK_F], tl.float32)
    row_max, row_sum = tl.full([BLOCK_H], LOWEST, tl.float32), tl.zeros([BLOCK_H], tl.float32)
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
            score = tiles.raw_score(
                query, key, attention, query_edge, attr, bias, ids, used, head, scale, negative_slope, SCORE, H, F
            )
            if SCORE == "gat":
                score = leaky_relu(score, negative_slope)
            if ACTIVATION == "softmax":  # against the highest score so far
                score = tl.where(used, score, LOWEST)
                higher = tl.maximum(row_max, tl.max(score, 0))
                shrink = tl.exp(row_max - higher)
                weight = tl.where(used, tl.exp(score - higher[None, :]), 0.0)
                total, edge_total = total * shrink[None, :, None], edge_total * shrink[None, :, None]
                row_max, row_sum = higher, row_sum * shrink + tl.sum(weight, 0)
            else:
                weight, _ = tiles.activate(score, ACTIVATION)
        if edge_weight is not None:
            weight *= tiles.load_edge_weight(edge_weight, ids, used, head, WEIGHT_HEADS)
        if seed is not None:
            weight *= tiles.kept_by_dropout(seed, threshold, boost, ids, head, H)
        weight = tl.where(used, weight, 0.0)[:, :, None]
        total += weight * message
        if F > 0:
            edge_total += weight * attr
        at += BLOCK_E

    result, edge_result = tl.sum(total, 0), tl.sum(edge_total, 0)
    if softmax_stats is not None:
        # The largest term is one, so the floor only matters where there is no finite score, and gives zeros there.
        row_sum = tl.where(row_sum < 0.5, 0.5, row_sum)
        result, edge_result = result / row_sum[:, None], edge_result / row_sum[:, None]
        put(softmax_stats, partial, pair(row_max, row_sum), row, is_whole, windows, head, H, 2, 2, D + F + 2, D + F)
    put(out, partial, result, row, is_whole, windows, head, H, D, BLOCK_D, D + F + 2, 0)
    if F > 0:
        put(edge_out, partial, edge_result, row, is_whole, windows, head, H, F, BLOCK_F, D + F + 2, D)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def backward(
    indptr: tl.tensor, indices: tl.tensor, edge: tl.tensor,
    v: tl.tensor, q: tl.tensor, k: tl.tensor, att: tl.tensor, edge_feat: tl.tensor, edge_attr: tl.tensor,
    q_edge: tl.tensor, bias: tl.tensor, edge_weight: tl.tensor, seed: tl.tensor,
    out: tl.tensor, edge_out: tl.tensor, softmax_stats: tl.tensor, means: tl.tensor,
    d_out: tl.tensor, d_edge_out: tl.tensor,
    d_own: tl.tensor, d_second: tl.tensor, d_att: tl.tensor, d_edge_feat: tl.tensor, d_edge_attr: tl.tensor,
    d_bias: tl.tensor, d_edge_weight: tl.tensor, partial: tl.tensor,
    rows: tl.tensor, others: tl.tensor, edges: tl.tensor, window: tl.tensor, windows: tl.tensor,
    v_stride: tl.tensor, q_stride: tl.tensor, k_stride: tl.tensor,
    scale: tl.tensor, negative_slope: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    BY_SOURCE: tl.constexpr, SCORE: tl.constexpr, ACTIVATION: tl.constexpr, WEIGHT_HEADS: tl.constexpr,
    H: tl.constexpr, D: tl.constexpr, Q: tl.constexpr, F: tl.constexpr,
    BLOCK_E: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_F: tl.constexpr,
) -> None:  # fmt: skip
    """`d_own` and `d_second` are the gradients of q and q_edge; or by source, of k and v.

    Under softmax the sweep by destination leaves `means` = d_out · out for the other. `d_att` has a row for each
    program. `d_edge_attr`, and `d_edge_weight` if the heads share it, have a layer for each block of heads.
    """
    row, at, end, is_whole = find_work(indptr, rows, edges, window, windows)
    head = tiles.head_range(BLOCK_H)
    attention = own_row(att, 0, head, H, D, BLOCK_D)
    if BY_SOURCE:
        own_key = own_row(k, row * k_stride, head, H, Q, BLOCK_Q)
        own_value = own_row(v, row * v_stride, head, H, D, BLOCK_D)
        second_total = tl.zeros([BLOCK_E, BLOCK_H, BLOCK_D], tl.float32)
    else:
        query = own_row(q, row * q_stride, head, H, Q, BLOCK_Q)
        query_edge = own_row(q_edge, row * (H * F), head, H, F, BLOCK_F)
        upstream = own_row(d_out, row * (H * D), head, H, D, BLOCK_D)
        edge_upstream = own_row(d_edge_out, row * (H * F), head, H, F, BLOCK_F)
        second_total = tl.zeros([BLOCK_E, BLOCK_H, BLOCK_F], tl.float32)
        if softmax_stats is not None:
            at_head, inside = row * H + head[None, :], head[None, :] < H
            row_max = tl.load(softmax_stats + 2 * at_head, inside, 0.0)
            row_sum = tl.load(softmax_stats + 2 * at_head + 1, inside, 1.0)
            mean = tl.sum(upstream * own_row(out, row * (H * D), head, H, D, BLOCK_D), 2)
            if F > 0:
                mean += tl.sum(edge_upstream * own_row(edge_out, row * (H * F), head, H, F, BLOCK_F), 2)
            if tl.program_id(0) >= windows:
                tl.store(means + at_head, mean, inside)
    own_total = tl.zeros([BLOCK_E, BLOCK_H, BLOCK_Q], tl.float32)
    att_total = tl.zeros([BLOCK_E, BLOCK_H, BLOCK_D], tl.float32)
    column, feature = tl.arange(0, BLOCK_D)[None, None, :], tl.arange(0, BLOCK_F)[None, :]
    layer = tl.program_id(1).to(tl.int64) * edges

    while at < end:
        node, ids, live = tiles.load_edges(indices, edge, at + tl.arange(0, BLOCK_E), end, others, edges)
        used = live[:, None] & (head[None, :] < H)
        if BY_SOURCE:
            key, message = own_key, own_value
            query = gather(q, node * q_stride, live, head, H, Q, Q, BLOCK_Q)
            query_edge = gather(q_edge, node * (H * F), live, head, H, F, F, BLOCK_F)
            upstream = gather(d_out, node * (H * D), live, head, H, D, D, BLOCK_D)
            edge_upstream = gather(d_edge_out, node * (H * F), live, head, H, F, F, BLOCK_F)
            if softmax_stats is not None:
                at_heads = node[:, None] * H + head[None, :]
                row_max = tl.load(softmax_stats + 2 * at_heads, used, 0.0)
                row_sum = tl.load(softmax_stats + 2 * at_heads + 1, used, 1.0)
                mean = tl.load(means + at_heads, used, 0.0)
        else:
            key = gather(k, node * k_stride, live, head, H, Q, Q, BLOCK_Q)
            message = gather(v, node * v_stride, live, head, H, D, D, BLOCK_D)
        attr = tiles.load_edge_attr(edge_attr, ids, live, F, BLOCK_F)
        if edge_feat is not None:
            feat = gather(edge_feat, ids * (H * D), live, head, H, D, D, BLOCK_D)
            key, message = tiles.with_edge_feat(key, message, feat, SCORE)

        # The weight and its slope.
        weight = tl.full([BLOCK_E, BLOCK_H], 1, tl.float32)
        if SCORE != "none":
            raw = tiles.raw_score(
                query, key, attention, query_edge, attr, bias, ids, used, head, scale, negative_slope, SCORE, H, F
            )
            score = raw
            if SCORE == "gat":
                score = leaky_relu(raw, negative_slope)
            if ACTIVATION == "softmax":  # a recomputed score may round above the stored row_max
                weight = tl.exp(tl.where(score > row_max, 0.0, score - row_max)) / row_sum
                slope = weight
            else:
                weight, slope = tiles.activate(score, ACTIVATION)

        # Back through the weight's factors.
        d_weight = tl.sum(upstream * message, 2)
        if F > 0:
            d_weight += tl.sum(edge_upstream * attr, 2)
        factor = tl.full([BLOCK_E, BLOCK_H], 1, tl.float32)
        if seed is not None:
            factor = tiles.kept_by_dropout(seed, threshold, boost, ids, head, H)
        if d_edge_weight is not None:
            share = tl.where(used, d_weight * weight * factor, 0.0)
            if WEIGHT_HEADS == 1:
                tl.store(d_edge_weight + layer + ids, tl.sum(share, 1), live)
            else:
                tl.store(d_edge_weight + ids[:, None] * H + head[None, :], share, used)
        if edge_weight is not None:
            factor *= tiles.load_edge_weight(edge_weight, ids, used, head, WEIGHT_HEADS)
        weight = tl.where(used, weight * factor, 0.0)[:, :, None]
        d_message = weight * upstream
        if SCORE == "none" and edge_feat is not None:
            d_message = tl.where(message > 0, d_message, 0.0)
        d_feat = d_message
        if BY_SOURCE:
            second_total += d_message

        # Back through the score.
        if SCORE != "none":
            d_weight *= factor
            if ACTIVATION == "softmax":
                d_weight -= mean
            d_raw = tl.where(used, d_weight * slope, 0.0)
            if SCORE == "gat":
                d_raw = tl.where(raw > 0, d_raw, d_raw * negative_slope)
            if d_bias is not None:
                tl.store(d_bias + ids[:, None] * H + head[None, :], d_raw, used)
            d_score = d_raw[:, :, None]
            if SCORE == "gat":
                own_total += d_score
            if SCORE == "gatv2":
                d_feat = d_score * tl.where(query + key > 0, attention, attention * negative_slope)
                own_total += d_feat
                att_total += d_score * leaky_relu(query + key, negative_slope)
            if SCORE == "dot":
                d_score *= scale
                if BY_SOURCE:
                    own_total += d_score * query
                else:
                    own_total += d_score * key
                    second_total += d_score * attr
                    d_feat += d_score * query
                if d_edge_attr is not None:
                    shares = tl.sum(d_score * query_edge + weight * edge_upstream, 1)
                    tl.store(d_edge_attr + (layer + ids[:, None]) * F + feature, shares, live[:, None] & (feature < F))
        if d_edge_feat is not None:
            to = d_edge_feat + (ids[:, None, None] * H + head[None, :, None]) * D + column
            tl.store(to, d_feat.to(d_edge_feat.dtype.element_ty), used[:, :, None] & (column < D))
        at += BLOCK_E

    if BY_SOURCE:
        if d_own is not None:
            put(d_own, partial, tl.sum(own_total, 0), row, is_whole, windows, head, H, Q, BLOCK_Q, D + Q + 2, D)
        put(d_second, partial, tl.sum(second_total, 0), row, is_whole, windows, head, H, D, BLOCK_D, D + Q + 2, 0)
    else:
        if d_own is not None:
            put(d_own, partial, tl.sum(own_total, 0), row, is_whole, windows, head, H, Q, BLOCK_Q, Q + F + 2, 0)
        if F > 0:
            put(d_second, partial, tl.sum(second_total, 0), row, is_whole, windows, head, H, F, BLOCK_F, Q + F + 2, Q)
        if d_att is not None:
            program = tl.program_id(0).to(tl.int64)
            put(d_att, None, tl.sum(att_total, 0), program, program >= 0, 0, head, H, D, BLOCK_D, 0, 0)
