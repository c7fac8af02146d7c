"""Tile sizes, and the launches: one for each sweep, and one more to merge long rows if there may be any."""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention import dropout
from egt_dgl.attention.backends.triton import kernels, work
from egt_dgl.attention.graph.adjacency import CSR
from egt_dgl.attention.spec import ACTIVATIONS, SCORES, Operands, Problem, Results

SHORTEST_WINDOW, _MOST_WINDOWS = 256, 4096


class _Tiling(NamedTuple):
    """The constants of `kernels.py`, in their order."""

    H: int
    D: int
    Q: int
    F: int
    BLOCK_E: int
    BLOCK_H: int
    BLOCK_D: int
    BLOCK_Q: int
    BLOCK_F: int

    @property
    def head_blocks(self) -> int:
        return -(-self.H // self.BLOCK_H)

    @property
    def warps(self) -> int:
        return min(8, max(1, self.BLOCK_E * self.BLOCK_H * max(self.BLOCK_D, self.BLOCK_F) // 256))


def _block(size: int) -> int:
    return 1 << max(0, size - 1).bit_length()


@cache
def _tiling(heads: int, width: int, score_width: int, features: int, short_rows: bool) -> _Tiling:
    columns = _block(max(width, features))
    together = min(_block(heads), max(1, 128 // columns))
    edges = max(1, min(4 if short_rows else 16, 1024 // (together * columns)))
    sizes = (width, score_width, features)
    return _Tiling(heads, *sizes, edges, together, *map(_block, sizes))


class _Sweep:
    """One pass over all edges, grouped by one end."""

    def __init__(self, problem: Problem, rows: CSR, others: int) -> None:
        self.problem, self.rows, self.others = problem, rows, others
        self.count, self.edges = rows.indptr.shape[0] - 1, rows.edge.shape[0]
        x, variant = problem.operands, problem.variant
        _, heads, width = x.v.shape
        features = 0 if x.edge_attr is None else x.edge_attr.shape[1]
        self.tiling = _tiling(
            heads, width, 1 if variant.score == "gat" else width, features, self.edges < 8 * self.count
        )
        self.window = max(SHORTEST_WINDOW, self.edges // _MOST_WINDOWS)
        self.windows = -(-self.edges // self.window)
        if min(problem.longest_row, self.edges) <= self.window:
            self.windows, self.window = 0, self.edges

    def run(self, kernel: Any, tensors: tuple[Any, ...], sums: tuple[Any, Any, Any], **constants: Any) -> None:
        """`tensors` are the kernel's arguments, and `sums` those that a long row's windows add to, as in `merge`."""
        if not self.count:
            return
        x, variant, tiling = self.problem.operands, self.problem.variant, self.tiling
        widths = [0 if y is None else y.numel() // (self.count * tiling.H) for y in sums[:2]]
        if constants.get("BY_SOURCE"):
            widths[1] = tiling.Q
        partial = None
        if self.windows and sums[0] is not None:
            partial = x.v.new_empty(self.windows, tiling.H, sum(widths) + 2, dtype=torch.float32)
        per_edge = (x.edge_feat, x.edge_attr, x.bias, x.edge_weight, self.problem.seed)
        edge = None if all(y is None for y in per_edge) else self.rows.edge
        launch(
            kernel,
            (self.windows + self.count, tiling.head_blocks),
            *(self.rows.indptr, self.rows.indices, edge, *x, self.problem.seed, *tensors, partial),
            *(self.count, self.others, self.edges, self.window, self.windows),
            *(0 if y is None else y.stride(0) for y in (x.v, x.q, x.k)),
            *(
                variant.scale,
                variant.negative_slope,
                dropout.threshold(variant.dropout),
                dropout.boost(variant.dropout),
            ),
            *constants.values(),
            *(SCORES.index(variant.score), ACTIVATIONS.index(variant.activation)),
            0 if x.edge_weight is None else x.edge_weight.shape[1],
            *tiling,
            warps=tiling.warps,
        )
        if partial is not None:
            launch(
                work.merge,
                (self.windows, tiling.head_blocks),
                *(self.rows.indptr, partial, *sums, self.count, self.edges, self.window),
                *(tiling.H, *widths, tiling.BLOCK_E, tiling.BLOCK_H, *map(_block, widths)),
                warps=tiling.warps,
            )


def launch(kernel: Any, grid: tuple[int, int], *arguments: Any, warps: int) -> None:
    start = arguments[0]
    if start.is_cuda and start.device.index != torch.cuda.current_device():
        with torch.cuda.device(start.device):
            kernel[grid](*arguments, num_warps=warps)
    else:
        kernel[grid](*arguments, num_warps=warps)


def forward(problem: Problem, results: Results) -> None:
    problem = _with_plain_strides(problem)
    sums = (results.out, _or_none(results.edge_out), _or_none(results.softmax_stats))
    _Sweep(problem, problem.by_dst, problem.operands.v.shape[0]).run(kernels.forward, sums, sums)


def backward(problem: Problem, results: Results, d_out: Tensor, d_edge_out: Tensor, grads: Operands) -> None:
    assert problem.by_src is not None
    num_src, (num_dst, heads, width) = grads.v.shape[0], d_out.shape
    by_src, problem = problem.by_src, _with_plain_strides(problem)
    means = d_out.new_empty(num_dst, heads, dtype=torch.float32) if problem.variant.is_softmax else None
    read = (*map(_or_none, results), means, d_out.contiguous(), _or_none(d_edge_out))

    sweep = _Sweep(problem, problem.by_dst, num_src)
    d_att = None if grads.att is None else grads.att.new_empty(sweep.windows + num_dst, heads, width)
    d_edge_attr, d_edge_weight = _layers(grads.edge_attr, sweep), grads.edge_weight
    if d_edge_weight is not None and d_edge_weight.shape[1] == 1:
        d_edge_weight = _layers(d_edge_weight, sweep)
    written = (grads.q, grads.q_edge, d_att, grads.edge_feat, d_edge_attr, grads.bias, d_edge_weight)
    if any(x is not None for x in written):
        sweep.run(kernels.backward, read + written, (grads.q, _or_none(grads.q_edge), None), BY_SOURCE=False)
    for parts, total in ((d_att, grads.att), (d_edge_attr, grads.edge_attr), (d_edge_weight, grads.edge_weight)):
        if parts is not None and parts is not total:
            torch.sum(parts, 0, out=total)

    written = (grads.k, grads.v, None, None, None, None, None)
    _Sweep(problem, by_src, num_dst).run(kernels.backward, read + written, (grads.v, grads.k, None), BY_SOURCE=True)


def _layers(grad: Tensor | None, sweep: _Sweep) -> Tensor | None:
    """Room for each block of heads to write its share of a gradient that all heads have a part in."""
    blocks = sweep.tiling.head_blocks
    return grad if grad is None or blocks == 1 else grad.new_empty(blocks, *grad.shape)


def _or_none(x: Tensor | None) -> Tensor | None:
    return None if x is None or x.shape[2] == 0 else x.contiguous()


def _with_plain_strides(problem: Problem) -> Problem:
    """Only the rows of q, k and v may lie apart, as they do after one joint projection."""
    v, q, k, *others = problem.operands
    strided = (x if x is None or x.dim() == 2 or x.stride(1) == x.shape[2] else x.contiguous() for x in (v, q, k))
    operands = Operands._make([*strided, *(x if x is None else x.contiguous() for x in others)])
    return problem._replace(operands=operands)
