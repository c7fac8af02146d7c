"""The gated sum on a GPU. A program takes one row of edges, or a window of a long one, for a block of columns.

`backends/triton/work.py` shares out the edges and merges the windows; to it each column is a head of width one.
The backward kernel runs twice: by destination for the gradients of a and of the edges, by source for those of b and v.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from egt_dgl.attention.backends.operator import Tensors
from egt_dgl.attention.backends.triton import launch, tiles
from egt_dgl.attention.backends.triton.work import OF_THE_GRAPH, find_work, put
from egt_dgl.attention.gate.call import Call
from egt_dgl.attention.graph.adjacency import CSR, has_short_rows

_UNSPECIALISED = [*OF_THE_GRAPH, "indices", "edge", "others", "windows"]


@triton.jit
def _read(x: tl.tensor, offsets: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Load a tile in float32. An absent tensor is zero."""
    tile = tl.zeros([1, 1], tl.float32)
    if x is not None:
        tile = tl.load(x + offsets, inside, 0.0).to(tl.float32)
    return tile


@triton.jit
def _write(x: tl.tensor, offsets: tl.tensor, tile: tl.tensor, inside: tl.tensor) -> None:
    if x is not None:
        tl.store(x + offsets, tile.to(x.dtype.element_ty), inside)


@triton.jit
def _through_division(
    d_out: tl.tensor, value_sum: tl.tensor, gate_sum: tl.tensor, eps: tl.tensor, offsets: tl.tensor, inside: tl.tensor
) -> tl.tensor:
    """Return the gradient of the destinations' value_sum, and their normalised result if there is one."""
    upstream, mean = _read(d_out, offsets, inside), _read(value_sum, offsets, inside)
    if gate_sum is not None:
        inverse = tl.where(inside, 1 / (_read(gate_sum, offsets, inside) + eps), 0.0)
        upstream, mean = upstream * inverse, mean * inverse
    return upstream, mean


@triton.jit(do_not_specialize=_UNSPECIALISED)
def gate_forward(
    indptr: tl.tensor, indices: tl.tensor, edge: tl.tensor,
    a: tl.tensor, b: tl.tensor, v: tl.tensor, edge_feat: tl.tensor, edge_value: tl.tensor,
    edge_out: tl.tensor, first: tl.tensor, second: tl.tensor, partial: tl.tensor,
    rows: tl.tensor, others: tl.tensor, edges: tl.tensor, window: tl.tensor, windows: tl.tensor,
    a_stride: tl.tensor, b_stride: tl.tensor, v_stride: tl.tensor,
    H: tl.constexpr, BLOCK_E: tl.constexpr, BLOCK_H: tl.constexpr,
) -> None:  # fmt: skip
    """Write value_sum to `first`, and gate_sum to `second`."""
    row, at, end, is_whole = find_work(indptr, rows, edges, window, windows)
    columns = tiles.head_range(BLOCK_H)
    column = columns[None, :]
    own = _read(a, row * a_stride + column, column < H)
    values, gates = tl.zeros([BLOCK_E, BLOCK_H], tl.float32), tl.zeros([BLOCK_E, BLOCK_H], tl.float32)
    while at < end:
        src, ids, live = tiles.load_edges(indices, edge, at + tl.arange(0, BLOCK_E), end, others, edges)
        inside, of_edge = live[:, None] & (column < H), ids[:, None] * H + column
        score = own + _read(b, src[:, None] * b_stride + column, inside) + _read(edge_feat, of_edge, inside)
        _write(edge_out, of_edge, score, inside)
        gate, _ = tiles.activate(score, "sigmoid")
        gate = tl.where(inside, gate, 0.0)
        values += gate * (_read(v, src[:, None] * v_stride + column, inside) + _read(edge_value, of_edge, inside))
        gates += gate
        at += BLOCK_E
    put(first, partial, tl.sum(values, 0)[:, None], row, is_whole, windows, columns, H, 1, 1, 4, 0)
    if second is not None:
        put(second, partial, tl.sum(gates, 0)[:, None], row, is_whole, windows, columns, H, 1, 1, 4, 1)


@triton.jit(do_not_specialize=_UNSPECIALISED)
def gate_backward(
    indptr: tl.tensor, indices: tl.tensor, edge: tl.tensor,
    a: tl.tensor, b: tl.tensor, v: tl.tensor, edge_feat: tl.tensor, edge_value: tl.tensor,
    value_sum: tl.tensor, gate_sum: tl.tensor, d_out: tl.tensor, d_edge_out: tl.tensor,
    d_edge_feat: tl.tensor, d_edge_value: tl.tensor, first: tl.tensor, second: tl.tensor, partial: tl.tensor,
    rows: tl.tensor, others: tl.tensor, edges: tl.tensor, window: tl.tensor, windows: tl.tensor,
    a_stride: tl.tensor, b_stride: tl.tensor, v_stride: tl.tensor, eps: tl.tensor,
    BY_SOURCE: tl.constexpr, H: tl.constexpr, BLOCK_E: tl.constexpr, BLOCK_H: tl.constexpr,
) -> None:  # fmt: skip
    """Write the gradient of a to `first`; or by source that of b, and that of v to `second`."""
    row, at, end, is_whole = find_work(indptr, rows, edges, window, windows)
    columns = tiles.head_range(BLOCK_H)
    column = columns[None, :]
    if BY_SOURCE:
        own, value = _read(b, row * b_stride + column, column < H), _read(v, row * v_stride + column, column < H)
    else:
        own = _read(a, row * a_stride + column, column < H)
        upstream, mean = _through_division(d_out, value_sum, gate_sum, eps, row * H + column, column < H)
    d_own, d_v = tl.zeros([BLOCK_E, BLOCK_H], tl.float32), tl.zeros([BLOCK_E, BLOCK_H], tl.float32)
    while at < end:
        nodes, ids, live = tiles.load_edges(indices, edge, at + tl.arange(0, BLOCK_E), end, others, edges)
        node, inside, of_edge = nodes[:, None], live[:, None] & (column < H), ids[:, None] * H + column
        if BY_SOURCE:
            other = _read(a, node * a_stride + column, inside)
            upstream, mean = _through_division(d_out, value_sum, gate_sum, eps, node * H + column, inside)
        else:
            other, value = _read(b, node * b_stride + column, inside), _read(v, node * v_stride + column, inside)
        gate, slope = tiles.activate(own + other + _read(edge_feat, of_edge, inside), "sigmoid")
        d_gate = upstream * (value + _read(edge_value, of_edge, inside) - mean)
        d_score = tl.where(inside, d_gate * slope + _read(d_edge_out, of_edge, inside), 0.0)
        d_message = tl.where(inside, upstream * gate, 0.0)
        _write(d_edge_feat, of_edge, d_score, inside)
        _write(d_edge_value, of_edge, d_message, inside)
        d_own += d_score
        d_v += d_message
        at += BLOCK_E
    put(first, partial, tl.sum(d_own, 0)[:, None], row, is_whole, windows, columns, H, 1, 1, 4, 0)
    if BY_SOURCE:
        put(second, partial, tl.sum(d_v, 0)[:, None], row, is_whole, windows, columns, H, 1, 1, 4, 1)


def forward(call: Call, outputs: Tensors) -> None:
    """Fill the outputs."""
    out, edge_out, value_sum, gate_sum = outputs
    first = out if value_sum is None else value_sum
    _sweep(gate_forward, call, call.by_dst, len(call.v), first, gate_sum, **_inputs(call), edge_out=edge_out)
    if out is not None and value_sum is not None and gate_sum is not None:  # only now are a hub's sums whole
        torch.div(value_sum, gate_sum + call.eps, out=out)


def backward(call: Call, saved: Tensors, upstream: Tensors, grads: Tensors) -> None:
    """Fill the gradients."""
    d_a, d_b, d_v, d_edge_feat, d_edge_value = grads
    named = zip(("value_sum", "gate_sum", "d_out", "d_edge_out"), (*saved, *upstream), strict=True)
    read = {**_inputs(call), **{name: launch.aligned(x) for name, x in named}, "eps": call.eps}
    by_dst = {"d_edge_feat": d_edge_feat, "d_edge_value": d_edge_value, "BY_SOURCE": False}
    by_src = {"d_edge_feat": None, "d_edge_value": None, "BY_SOURCE": True}
    _sweep(gate_backward, call, call.by_dst, len(call.v), d_a, None, **read, **by_dst)
    _sweep(gate_backward, call, call.by_src(), len(call.a), d_b, d_v, **read, **by_src)


def _inputs(call: Call) -> dict[str, object]:
    nodes = {name: launch.aligned_rows(getattr(call, name)) for name in "abv"}
    strides = {f"{name}_stride": launch.row_stride(x) for name, x in nodes.items()}
    edges = {"edge_feat": launch.aligned(call.edge_feat), "edge_value": launch.aligned(call.edge_value)}
    return {**nodes, **strides, **edges}


def _sweep(
    kernel: triton.JITFunction, call: Call, rows: CSR, others: int, first: Tensor | None, second: Tensor | None,
    **arguments: object,
) -> None:  # fmt: skip
    """Make one pass over all edges, which sums each row into `first` and `second`."""
    width = call.v.shape[1]
    columns = min(launch.block(width), 128)
    edges = min(4 if has_short_rows(rows.num_edges, rows.num_rows) else 16, 1024 // columns)
    arguments.update(H=width, BLOCK_E=edges, BLOCK_H=columns, num_warps=max(1, edges * columns // 256))
    sweep = launch.Sweep(rows, others, call.longest_row, arguments)
    sweep.run(kernel, launch.Sums(first, second, (1, 1)), first=first, second=second)
