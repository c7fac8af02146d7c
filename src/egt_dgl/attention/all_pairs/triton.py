"""All-pairs attention on a GPU, in the manner of FlashAttention's variable-length form.

A program takes one head and a tile of one graph's queries, and walks over that graph's keys. Going backward, one
kernel does the same for the gradients of q and the bias, and another takes a tile of keys for those of k and v. So
there are no atomics. Each program finds its tile from the offsets, so the host need not know any graph's size.

H is the number of heads, D their width, and BLOCK the side of a tile of pairs.
"""

import torch
import triton
import triton.language as tl

from egt_dgl.attention import dropout
from egt_dgl.attention.activations import SOFTMAXES
from egt_dgl.attention.all_pairs.call import Call
from egt_dgl.attention.all_pairs.pairs import Pairs
from egt_dgl.attention.backends.operator import Tensors
from egt_dgl.attention.backends.triton import launch, launcher, tiles
from egt_dgl.attention.backends.triton.tiles import finish_softmax, start_softmax

_UNSPECIALISED = ["indptr", "other_ptr", "first_pairs", "graphs", "rows", "others", "pairs", "seed", "threshold"]


@triton.jit
def _extent(ptr: tl.tensor, graph: tl.tensor, rows: tl.tensor) -> tl.tensor:
    """Return a graph's first row and its size, within bounds whatever the offsets are."""
    first = tl.minimum(tl.maximum(tl.load(ptr + graph), 0), rows)
    return first, tl.minimum(tl.maximum(tl.load(ptr + graph + 1), first), rows) - first


@triton.jit
def _find_tile(
    indptr: tl.tensor, other_ptr: tl.tensor, first_pairs: tl.tensor, graphs: tl.tensor, rows: tl.tensor,
    others: tl.tensor, BLOCK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return this program's places within its graph, the graph's extent on either side, and its first pair.

    Graph g's programs start at `indptr[g] // BLOCK + g`, which leaves room for its last, partial tile.
    A program to spare gets no rows on the other side.
    """
    program = tl.program_id(0).to(tl.int64)
    graph = program * 0
    high = graph + graphs
    while high - graph > 1:
        middle = (graph + high) // 2
        is_before = tl.load(indptr + middle) // BLOCK + middle <= program
        graph = tl.where(is_before, middle, graph)
        high = tl.where(is_before, high, middle)
    first, size = _extent(indptr, graph, rows)
    other_first, other_size = _extent(other_ptr, graph, others)
    start = tl.maximum(program - graph - first // BLOCK, 0) * BLOCK
    first_pair = program * 0
    if first_pairs is not None:
        first_pair = tl.load(first_pairs + graph)
    return start + tl.arange(0, BLOCK), first, size, other_first, tl.where(start < size, other_size, 0), first_pair


@triton.jit
def _load_rows(
    x: tl.tensor, stride: tl.tensor, row: tl.tensor, live: tl.tensor, D: tl.constexpr, BLOCK_D: tl.constexpr
) -> tl.tensor:
    """Load some rows of this program's head in float32, `[rows, BLOCK_D]`."""
    column = tl.arange(0, BLOCK_D)[None, :]
    place = x + row[:, None] * stride + (tl.program_id(1) * D + column)
    return tl.load(place, live[:, None] & (column < D), 0.0).to(tl.float32)


@triton.jit
def _store_rows(
    x: tl.tensor, tile: tl.tensor, row: tl.tensor, live: tl.tensor,
    H: tl.constexpr, D: tl.constexpr, BLOCK_D: tl.constexpr,
) -> None:  # fmt: skip
    column = tl.arange(0, BLOCK_D)[None, :]
    place = x + row[:, None] * (H * D) + (tl.program_id(1) * D + column)
    tl.store(place, tile.to(x.dtype.element_ty), live[:, None] & (column < D))


@triton.jit
def _score(
    query: tl.tensor, key: tl.tensor, i: tl.tensor, j: tl.tensor, queries: tl.tensor, keys: tl.tensor,
    first_pair: tl.tensor, bias: tl.tensor, pairs: tl.tensor, scale: tl.tensor,
    seed: tl.tensor, threshold: tl.tensor, boost: tl.tensor, H: tl.constexpr, PRECISION: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return the scores of queries i and keys j, dropout's factors, which pairs exist, and where their bias lies."""
    pair, used = first_pair + i[:, None] * keys + j[None, :], (i[:, None] < queries) & (j[None, :] < keys)
    score, place = tl.dot(query, tl.trans(key), input_precision=PRECISION) * scale, pair
    if bias is not None:
        used, place = used & (pair >= 0) & (pair < pairs), tl.program_id(1).to(tl.int64) * pairs + pair
        score += tl.load(bias + place, used, 0.0)
    kept = tl.full([1, 1], 1, tl.float32)
    if seed is not None:
        kept = tiles.kept_by_dropout(seed, threshold, boost, pair * H + tl.program_id(1))
    return score, kept, used, place


@triton.jit
def _extend_softmax(score: tl.tensor, used: tl.tensor, row_max: tl.tensor, row_sum: tl.tensor) -> tl.tensor:
    """Return the tile's terms against the highest score so far, the factor for earlier terms, and new statistics."""
    score = tl.where(used, score, float("-inf"))
    higher = tl.maximum(row_max, tl.max(score, 1))
    terms, shrink = tl.exp(score - higher[:, None]), tl.exp(row_max - higher)
    return terms, shrink, higher, row_sum * shrink + tl.sum(terms, 1)


@triton.jit
def _back_through_weights(
    score: tl.tensor, kept: tl.tensor, used: tl.tensor, d_weight: tl.tensor,
    row_max: tl.tensor, row_sum: tl.tensor, mean: tl.tensor, ACTIVATION: tl.constexpr, SOFTMAX: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return the weights after dropout, and the scores' gradient."""
    if SOFTMAX:  # a recomputed score may round above row_max
        weight = tl.exp(tl.where(score > row_max[:, None], 0.0, score - row_max[:, None])) / row_sum[:, None]
        d_score = weight * (d_weight * kept - mean[:, None])
    else:
        weight, slope = tiles.activate(score, ACTIVATION)
        d_score = slope * d_weight * kept
    return tl.where(used, weight * kept, 0.0), tl.where(used, d_score, 0.0)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def all_pairs_forward(
    indptr: tl.tensor, other_ptr: tl.tensor, first_pairs: tl.tensor,
    q: tl.tensor, k: tl.tensor, v: tl.tensor, bias: tl.tensor, seed: tl.tensor, out: tl.tensor,
    graphs: tl.tensor, rows: tl.tensor, others: tl.tensor, pairs: tl.tensor,
    q_stride: tl.tensor, k_stride: tl.tensor, v_stride: tl.tensor,
    scale: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    ACTIVATION: tl.constexpr, SOFTMAX: tl.constexpr, PRECISION: tl.constexpr,
    H: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr, BLOCK_D: tl.constexpr,
) -> None:  # fmt: skip
    """Sum the weighted values for one tile of queries."""
    i, q_first, queries, k_first, keys, pair = _find_tile(indptr, other_ptr, first_pairs, graphs, rows, others, BLOCK)
    query = _load_rows(q, q_stride, q_first + i, i < queries, D, BLOCK_D)
    total = tl.zeros([BLOCK, BLOCK_D], tl.float32)
    row_max, row_sum = start_softmax(ACTIVATION == "softmax_plus_one", BLOCK)
    at = keys * 0
    while at < keys:
        j = at + tl.arange(0, BLOCK)
        key = _load_rows(k, k_stride, k_first + j, j < keys, D, BLOCK_D)
        score, kept, used, _ = _score(
            query, key, i, j, queries, keys, pair, bias, pairs, scale, seed, threshold, boost, H, PRECISION
        )
        if SOFTMAX:
            weight, shrink, row_max, row_sum = _extend_softmax(score, used, row_max, row_sum)
            total *= shrink[:, None]
        else:
            weight = tl.where(used, tiles.activate(score, ACTIVATION)[0], 0.0)
        value = _load_rows(v, v_stride, k_first + j, j < keys, D, BLOCK_D)
        total += tl.dot(weight * kept, value, input_precision=PRECISION)
        at += BLOCK
    if SOFTMAX:
        total /= finish_softmax(row_sum)[:, None]
    _store_rows(out, total, q_first + i, i < queries, H, D, BLOCK_D)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def all_pairs_by_query(
    indptr: tl.tensor, other_ptr: tl.tensor, first_pairs: tl.tensor,
    q: tl.tensor, k: tl.tensor, v: tl.tensor, bias: tl.tensor, seed: tl.tensor,
    d_out: tl.tensor, stats: tl.tensor, d_q: tl.tensor, d_bias: tl.tensor,
    graphs: tl.tensor, rows: tl.tensor, others: tl.tensor, pairs: tl.tensor,
    q_stride: tl.tensor, k_stride: tl.tensor, v_stride: tl.tensor,
    scale: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    ACTIVATION: tl.constexpr, SOFTMAX: tl.constexpr, PRECISION: tl.constexpr,
    H: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr, BLOCK_D: tl.constexpr,
) -> None:  # fmt: skip
    """Compute the gradients of q and the bias. Under softmax, a first walk stores each row's `stats`."""
    i, q_first, queries, k_first, keys, pair = _find_tile(indptr, other_ptr, first_pairs, graphs, rows, others, BLOCK)
    query = _load_rows(q, q_stride, q_first + i, i < queries, D, BLOCK_D)
    upstream = _load_rows(d_out, H * D, q_first + i, i < queries, D, BLOCK_D)
    total, mean = tl.zeros([BLOCK, BLOCK_D], tl.float32), tl.zeros([BLOCK], tl.float32)
    row_max, row_sum = start_softmax(ACTIVATION == "softmax_plus_one", BLOCK)
    for walk in tl.static_range(0 if SOFTMAX else 1, 2):
        at = keys * 0
        while at < keys:
            j = at + tl.arange(0, BLOCK)
            key = _load_rows(k, k_stride, k_first + j, j < keys, D, BLOCK_D)
            score, kept, used, place = _score(
                query, key, i, j, queries, keys, pair, bias, pairs, scale, seed, threshold, boost, H, PRECISION
            )
            value = _load_rows(v, v_stride, k_first + j, j < keys, D, BLOCK_D)
            d_weight = tl.dot(upstream, tl.trans(value), input_precision=PRECISION)
            if walk == 0:
                terms, shrink, row_max, row_sum = _extend_softmax(score, used, row_max, row_sum)
                mean = mean * shrink + tl.sum(terms * kept * d_weight, 1)
            else:
                _, d_score = _back_through_weights(
                    score, kept, used, d_weight, row_max, row_sum, mean, ACTIVATION, SOFTMAX
                )
                if d_bias is not None:
                    tl.store(d_bias + place, d_score, used)
                total += tl.dot(d_score, key, input_precision=PRECISION)
            at += BLOCK
        if walk == 0:
            row_sum = finish_softmax(row_sum)
            mean /= row_sum
            of_row = stats + ((q_first + i) * H + tl.program_id(1)) * 3
            tl.store(of_row, row_max, i < queries)
            tl.store(of_row + 1, row_sum, i < queries)
            tl.store(of_row + 2, mean, i < queries)
    _store_rows(d_q, total * scale, q_first + i, i < queries, H, D, BLOCK_D)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def all_pairs_by_key(
    indptr: tl.tensor, other_ptr: tl.tensor, first_pairs: tl.tensor,
    q: tl.tensor, k: tl.tensor, v: tl.tensor, bias: tl.tensor, seed: tl.tensor,
    d_out: tl.tensor, stats: tl.tensor, d_k: tl.tensor, d_v: tl.tensor,
    graphs: tl.tensor, rows: tl.tensor, others: tl.tensor, pairs: tl.tensor,
    q_stride: tl.tensor, k_stride: tl.tensor, v_stride: tl.tensor,
    scale: tl.tensor, threshold: tl.tensor, boost: tl.tensor,
    ACTIVATION: tl.constexpr, SOFTMAX: tl.constexpr, PRECISION: tl.constexpr,
    H: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr, BLOCK_D: tl.constexpr,
) -> None:  # fmt: skip
    """Compute the gradients of one tile of keys and values."""
    j, k_first, keys, q_first, queries, pair = _find_tile(indptr, other_ptr, first_pairs, graphs, rows, others, BLOCK)
    key = _load_rows(k, k_stride, k_first + j, j < keys, D, BLOCK_D)
    value = _load_rows(v, v_stride, k_first + j, j < keys, D, BLOCK_D)
    key_total, value_total = tl.zeros([BLOCK, BLOCK_D], tl.float32), tl.zeros([BLOCK, BLOCK_D], tl.float32)
    row_max, row_sum = start_softmax(ACTIVATION == "softmax_plus_one", BLOCK)
    at, mean = queries * 0, tl.zeros([BLOCK], tl.float32)
    while at < queries:
        i = at + tl.arange(0, BLOCK)
        query = _load_rows(q, q_stride, q_first + i, i < queries, D, BLOCK_D)
        upstream = _load_rows(d_out, H * D, q_first + i, i < queries, D, BLOCK_D)
        if SOFTMAX:
            of_row = stats + ((q_first + i) * H + tl.program_id(1)) * 3
            row_max, row_sum = tl.load(of_row, i < queries, 0.0), tl.load(of_row + 1, i < queries, 1.0)
            mean = tl.load(of_row + 2, i < queries, 0.0)
        score, kept, used, _ = _score(
            query, key, i, j, queries, keys, pair, bias, pairs, scale, seed, threshold, boost, H, PRECISION
        )
        d_weight = tl.dot(upstream, tl.trans(value), input_precision=PRECISION)
        weight, d_score = _back_through_weights(
            score, kept, used, d_weight, row_max, row_sum, mean, ACTIVATION, SOFTMAX
        )
        key_total += tl.dot(tl.trans(d_score), query, input_precision=PRECISION)
        value_total += tl.dot(tl.trans(weight), upstream, input_precision=PRECISION)
        at += BLOCK
    _store_rows(d_k, key_total * scale, k_first + j, j < keys, H, D, BLOCK_D)
    _store_rows(d_v, value_total, k_first + j, j < keys, H, D, BLOCK_D)


def forward(call: Call, outputs: Tensors) -> None:
    """Fill the tensors in `outputs`."""
    _launch(all_pairs_forward, call, by_key=False, **_shared(call), out=outputs[0])


def backward(call: Call, saved: Tensors, upstream: Tensors, grads: Tensors) -> None:
    """Fill the tensors in `grads`, given the gradients of the results."""
    (d_out,), (d_q, d_k, d_v, d_bias) = upstream, grads
    assert d_out is not None
    stats = d_out.new_empty(*d_out.shape[:2], 3, dtype=torch.float32) if call.activation in SOFTMAXES else None
    shared = {**_shared(call), "d_out": launch.aligned(d_out), "stats": stats}
    _launch(all_pairs_by_query, call, by_key=False, **shared, d_q=d_q, d_bias=d_bias)
    _launch(all_pairs_by_key, call, by_key=True, **shared, d_k=d_k, d_v=d_v)


def _shared(call: Call) -> dict[str, object]:
    """Return the arguments that all three kernels take."""
    features = {name: launch.aligned_rows(getattr(call, name)) for name in "qkv"}
    numbers_pairs = call.bias is not None or call.seed is not None
    # Three TF32 products are as exact as float32, and one holds half precision exactly.
    precision = "ieee" if torch.version.hip else "tf32x3" if call.q.dtype == torch.float32 else "tf32"
    return {
        **features,
        **{f"{name}_stride": launch.row_stride(x) for name, x in features.items()},
        "first_pairs": Pairs(call.q_ptr, call.ptr).first_pairs() if numbers_pairs else None,
        "bias": launch.aligned(call.bias),
        "pairs": 0 if call.bias is None else call.bias.shape[1],
        "scale": call.scale,
        "seed": call.seed,
        "threshold": dropout.threshold(call.dropout),
        "boost": dropout.boost(call.dropout),
        "ACTIVATION": call.activation,
        "SOFTMAX": call.activation in SOFTMAXES,
        "PRECISION": precision,
    }


def _launch(kernel: triton.JITFunction, call: Call, *, by_key: bool, **arguments: object) -> None:
    sides = [(call.q_ptr, len(call.q)), (call.ptr, len(call.k))]
    (indptr, rows), (other_ptr, others) = reversed(sides) if by_key else sides
    (_, heads, width), graphs = call.q.shape, len(indptr) - 1
    columns = max(16, launch.block(width))
    side = 16 if columns > 64 else 32 if call.has_small_graphs or columns > 32 else 64
    if rows and graphs:
        arguments.update(indptr=indptr, other_ptr=other_ptr, graphs=graphs, rows=rows, others=others)
        arguments.update(H=heads, D=width, BLOCK=side, BLOCK_D=columns, num_warps=4)
        launcher.launch(kernel, (rows // side + graphs, heads), arguments)
