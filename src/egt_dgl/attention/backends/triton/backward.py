"""The backward kernel, whose constants are those of `forward.py`.

It computes the weights again, and runs twice. The sweep by destination gives the gradients of q, q_edge and att and
those for each edge; the sweep by source those of k and v. Under a softmax, `forward.softmax_terms` runs first.
"""

import triton
import triton.language as tl

from egt_dgl.attention.backends.triton import tiles
from egt_dgl.attention.backends.triton.tiles import gather, leaky_relu, own_row
from egt_dgl.attention.backends.triton.work import OF_A_SWEEP, find_work, put


@triton.jit(do_not_specialize=OF_A_SWEEP)
def grads(
    indptr: tl.tensor, indices: tl.tensor, edge: tl.tensor,
    v: tl.tensor, q: tl.tensor, k: tl.tensor, att: tl.tensor, edge_feat: tl.tensor, edge_attr: tl.tensor,
    q_edge: tl.tensor, bias: tl.tensor, edge_weight: tl.tensor, seed: tl.tensor,
    d_out: tl.tensor, d_edge_out: tl.tensor, d_weights: tl.tensor,
    scores: tl.tensor, softmax_stats: tl.tensor, d_shares: tl.tensor, means: tl.tensor,
    d_own: tl.tensor, d_second: tl.tensor, d_att: tl.tensor, d_edge_feat: tl.tensor, d_edge_attr: tl.tensor,
    d_bias: tl.tensor, d_edge_weight: tl.tensor, partial: tl.tensor,
    rows: tl.tensor, others: tl.tensor, edges: tl.tensor, window: tl.tensor, windows: tl.tensor,
    v_stride: tl.tensor, q_stride: tl.tensor, k_stride: tl.tensor,
    scale: tl.tensor, negative_slope: tl.tensor, clamp: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    BY_SOURCE: tl.constexpr, SCORE: tl.constexpr, ACTIVATION: tl.constexpr, WEIGHT_HEADS: tl.constexpr,
    H: tl.constexpr, D: tl.constexpr, Q: tl.constexpr, F: tl.constexpr,
    BLOCK_E: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_F: tl.constexpr,
) -> None:  # fmt: skip
    """Write the gradients of q and q_edge to `d_own` and `d_second`; or by source, those of k and v.

    `d_att` has a row for each program. `d_edge_attr`, and `d_edge_weight` if the heads share it, have a layer for
    each block of heads.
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
    own_total = tl.zeros([BLOCK_E, BLOCK_H, BLOCK_Q], tl.float32)
    att_total = tl.zeros([BLOCK_E, BLOCK_H, BLOCK_D], tl.float32)
    column, feature = tl.arange(0, BLOCK_D)[None, None, :], tl.arange(0, BLOCK_F)[None, :]
    layer = tl.program_id(1).to(tl.int64) * edges

    while at < end:
        node, ids, live = tiles.load_edges(indices, edge, at + tl.arange(0, BLOCK_E), end, others, edges)
        used, at_edges = live[:, None] & (head[None, :] < H), ids[:, None] * H + head[None, :]
        if BY_SOURCE:
            dst = node
            key, message = own_key, own_value
            query = gather(q, node * q_stride, live, head, H, Q, Q, BLOCK_Q)
            query_edge = gather(q_edge, node * (H * F), live, head, H, F, F, BLOCK_F)
            upstream = gather(d_out, node * (H * D), live, head, H, D, D, BLOCK_D)
            edge_upstream = gather(d_edge_out, node * (H * F), live, head, H, F, F, BLOCK_F)
        else:
            dst = node * 0 + row
            key = gather(k, node * k_stride, live, head, H, Q, Q, BLOCK_Q)
            message = gather(v, node * v_stride, live, head, H, D, D, BLOCK_D)
        attr = tiles.load_edge_attr(edge_attr, ids, live, F, BLOCK_F)
        if edge_feat is not None:
            feat = gather(edge_feat, ids * (H * D), live, head, H, D, D, BLOCK_D)
            key, message = tiles.with_edge_feat(key, message, feat, SCORE)

        # The weight before its factors, and its slope.
        activated, at_nodes = tl.full([BLOCK_E, BLOCK_H], 1, tl.float32), dst[:, None] * H + head[None, :]
        if SCORE != "none":
            raw = tiles.raw_score(
                query, key, attention, query_edge, attr, bias, ids, used, head, scale, negative_slope, SCORE, H, F
            )
            score, slope = tiles.limit(raw, negative_slope, clamp, SCORE)
            if softmax_stats is not None:
                activated = tiles.stored_softmax(scores, at_edges, softmax_stats, at_nodes, used)
                slope *= activated
            else:
                activated, own_slope = tiles.activate(score, ACTIVATION)
                slope *= own_slope

        # Back through the message and the weight's factors.
        d_weight = tiles.weight_grad(upstream, message, edge_upstream, attr, d_weights, at_edges, used, F)
        if d_edge_weight is not None:
            share = tiles.times_factors(d_weight * activated, None, seed, threshold, boost, ids, used, head, H, 0)
            if WEIGHT_HEADS == 1:
                tl.store(d_edge_weight + layer + ids, tl.sum(share, 1), live)
            else:
                tl.store(d_edge_weight + at_edges, share, used)
        weight = tl.zeros([BLOCK_E, BLOCK_H], tl.float32)  # without messages; a score may be infinite
        if d_out is not None:
            weight = tiles.times_factors(
                activated, edge_weight, seed, threshold, boost, ids, used, head, H, WEIGHT_HEADS
            )
        d_feat, d_attr = weight[:, :, None] * upstream, weight[:, :, None] * edge_upstream
        if SCORE == "none" and edge_feat is not None:
            d_feat = tl.where(message > 0, d_feat, 0.0)
        if BY_SOURCE:
            second_total += d_feat

        # Back through the score.
        if SCORE != "none":
            if softmax_stats is not None:
                d_weight = tl.load(d_shares + at_edges, used, 0.0) - tl.load(means + at_nodes, used, 0.0)
            else:
                d_weight = tiles.times_factors(
                    d_weight, edge_weight, seed, threshold, boost, ids, used, head, H, WEIGHT_HEADS
                )
            d_raw = tl.where(used, d_weight * slope, 0.0)
            if d_bias is not None:
                tl.store(d_bias + at_edges, d_raw, used)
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
                    d_attr += d_score * query_edge
        if d_edge_attr is not None:
            inside = live[:, None] & (feature < F)
            tl.store(d_edge_attr + (layer + ids[:, None]) * F + feature, tl.sum(d_attr, 1), inside)
        if d_edge_feat is not None:
            to = d_edge_feat + (ids[:, None, None] * H + head[None, :, None]) * D + column
            tl.store(to, d_feat.to(d_edge_feat.dtype.element_ty), used[:, :, None] & (column < D))
        at += BLOCK_E

    if BY_SOURCE:
        if d_own is not None:
            put(d_own, partial, tl.sum(own_total, 0), row, is_whole, windows, head, H, Q, BLOCK_Q, D + Q + 2, D)
        if d_second is not None:
            put(d_second, partial, tl.sum(second_total, 0), row, is_whole, windows, head, H, D, BLOCK_D, D + Q + 2, 0)
    else:
        if d_own is not None:
            put(d_own, partial, tl.sum(own_total, 0), row, is_whole, windows, head, H, Q, BLOCK_Q, Q + F + 2, 0)
        if d_second is not None:
            put(d_second, partial, tl.sum(second_total, 0), row, is_whole, windows, head, H, F, BLOCK_F, Q + F + 2, Q)
        if d_att is not None:
            program = tl.program_id(0).to(tl.int64)
            put(d_att, None, tl.sum(att_total, 0), program, program >= 0, 0, head, H, D, BLOCK_D, 0, 0)
