"""Tile sizes, and the launches: one for each sweep, and one more to merge long rows if there may be any.

Triton compiles a binary for each set of constants, types, absent arguments, and addresses or strides that 16 divides.
Here all of those follow from an `accuracy.Case`, so the binary that a small graph has checked serves any other.
"""

from functools import cache
from typing import NamedTuple

import torch
import triton
from torch import Tensor

from egt_dgl.attention import dropout, spec
from egt_dgl.attention.backends.call import OPTIONAL_GRADS, Call, Outputs
from egt_dgl.attention.backends.triton import kernels, work
from egt_dgl.attention.graph.adjacency import CSR
from egt_dgl.attention.spec import Operands

SCORES = ("dot", "gat", "gatv2", "none")
ACTIVATIONS = ("sigmoid", "tanh", "softmax")
_SHORTEST_WINDOW, _MOST_WINDOWS = 256, 4096
_STRIDED = ("v", "q", "k")  # their rows may lie apart, as they do after one joint projection


def has_short_rows(rows: CSR) -> bool:
    return rows.num_edges < 8 * rows.num_rows


def _block(size: int) -> int:
    return 1 << max(0, size - 1).bit_length()


@cache
def _tiling(heads: int, width: int, score_width: int, features: int, short_rows: bool) -> dict[str, int]:
    """The constants of `kernels.py`."""
    columns = _block(max(width, features))
    together = min(_block(heads), max(1, 128 // columns))
    edges = max(1, min(4 if short_rows else 16, 1024 // (together * columns)))
    sizes = {"D": width, "Q": score_width, "F": features}
    blocks = {f"BLOCK_{name}": _block(size) for name, size in sizes.items()}
    warps = min(8, max(1, edges * together * columns // 256))
    return {"H": heads, **sizes, "BLOCK_E": edges, "BLOCK_H": together, **blocks, "num_warps": warps}


class _Sums(NamedTuple):
    """The outputs that a long row's windows add to, as `merge` takes them."""

    a: Tensor | None
    b: Tensor | None
    softmax_stats: Tensor | None = None


class _Sweep:
    """One pass over all edges, grouped by one end."""

    def __init__(self, call: Call, rows: CSR, others: int) -> None:
        spec.check_known(call.variant, "backend 'triton'", SCORES, ACTIVATIONS)
        self.call, self.rows, self.others = call, rows, others
        (_, heads, width), attr, edges = call.operands.v.shape, call.operands.edge_attr, rows.num_edges
        score_width = 1 if spec.SCORES[call.variant.score].is_scalar else width
        self.tiling = _tiling(heads, width, score_width, 0 if attr is None else attr.shape[1], has_short_rows(rows))
        self.head_blocks = -(-heads // self.tiling["BLOCK_H"])
        self.window = max(_SHORTEST_WINDOW, edges // _MOST_WINDOWS)
        self.windows = -(-edges // self.window)
        if min(call.longest_row, edges) <= self.window:
            self.windows, self.window = 0, edges

    def run(self, kernel: triton.JITFunction, sums: _Sums, widths: tuple[int, int], **arguments: object) -> None:
        """`widths` are those of `sums.a` and `sums.b`."""
        call, rows, tiling, x, variant = self.call, self.rows, self.tiling, self.call.operands, self.call.variant
        if not rows.num_rows:
            return
        partial = x.v.new_empty(self.windows, tiling["H"], sum(widths) + 2, dtype=torch.float32)
        shared = {"partial": partial, "rows": rows.num_rows, "edges": rows.num_edges, "window": self.window}
        needs_ids = call.seed is not None or any(getattr(x, name) is not None for name in OPTIONAL_GRADS)
        launch(
            kernel, (self.windows + rows.num_rows, self.head_blocks),
            indptr=rows.indptr, indices=rows.indices, edge=rows.edge if needs_ids else None,
            others=self.others, windows=self.windows, **shared, **x._asdict(), **arguments, **tiling,
            v_stride=_row_stride(x.v), q_stride=_row_stride(x.q), k_stride=_row_stride(x.k),
            SCORE=variant.score, scale=variant.scale, negative_slope=variant.negative_slope,
            ACTIVATION=variant.activation, WEIGHT_HEADS=0 if x.edge_weight is None else x.edge_weight.shape[1],
            seed=call.seed, threshold=dropout.threshold(variant.dropout), boost=dropout.boost(variant.dropout),
        )  # fmt: skip
        if self.windows and sums.a is not None:
            launch(
                work.merge, (self.windows, self.head_blocks), indptr=rows.indptr, **shared, **sums._asdict(),
                A=widths[0], B=widths[1], BLOCK_A=_block(widths[0]), BLOCK_B=_block(widths[1]),
                **{name: tiling[name] for name in ("H", "BLOCK_E", "BLOCK_H", "num_warps")},
            )  # fmt: skip

    def layers(self, grad: Tensor | None) -> Tensor | None:
        """Room for each block of heads to write its share of a gradient that all heads have a part in."""
        return grad if grad is None or self.head_blocks == 1 else grad.new_empty(self.head_blocks, *grad.shape)


def launch(kernel: triton.JITFunction, grid: tuple[int, int], *, indptr: Tensor, **arguments: object) -> None:
    with torch.cuda.device_of(indptr):
        kernel[grid](indptr, **arguments)


def forward(call: Call, outputs: Outputs) -> None:
    sweep, written = _Sweep(_in_usual_layout(call), call.by_dst, call.operands.v.shape[0]), _dense(**outputs._asdict())
    sweep.run(kernels.forward, _Sums(*written.values()), (sweep.tiling["D"], sweep.tiling["F"]), **written)


def backward(call: Call, outputs: Outputs, d_out: Tensor, d_edge_out: Tensor, grads: Operands) -> None:
    call, (num_dst, heads, width) = _in_usual_layout(call), d_out.shape
    assert call.by_src is not None
    read = _dense(**outputs._asdict(), d_out=d_out, d_edge_out=d_edge_out)
    read["means"] = d_out.new_empty(num_dst, heads, dtype=torch.float32)
    if not call.variant.is_softmax:
        read.update(dict.fromkeys((*Outputs._fields, "means")))

    sweep = _Sweep(call, call.by_dst, grads.v.shape[0])
    score_width, features = sweep.tiling["Q"], sweep.tiling["F"]
    is_shared = grads.edge_weight is not None and grads.edge_weight.shape[1] == 1
    others = {
        "d_att": None if grads.att is None else grads.att.new_empty(sweep.windows + num_dst, heads, width),
        "d_edge_attr": sweep.layers(grads.edge_attr),
        "d_edge_weight": sweep.layers(grads.edge_weight) if is_shared else grads.edge_weight,
        "d_edge_feat": grads.edge_feat,
        "d_bias": grads.bias,
    }
    if grads.q is not None or any(x is not None for x in others.values()):
        sums = _Sums(grads.q, grads.q_edge if features else None)
        own = {"d_own": grads.q, "d_second": grads.q_edge, "BY_SOURCE": False}
        sweep.run(kernels.backward, sums, (score_width, features), **read, **own, **others)
    for name, parts in others.items():
        if parts is not (total := getattr(grads, name.removeprefix("d_"))) and parts is not None:
            torch.sum(parts, 0, out=total)

    own = {"d_own": grads.k, "d_second": grads.v, "BY_SOURCE": True, **dict.fromkeys(others)}
    sweep = _Sweep(call, call.by_src, num_dst)
    sweep.run(kernels.backward, _Sums(grads.v, grads.k), (width, score_width), **read, **own)


def _row_stride(x: Tensor | None) -> int:
    return 0 if x is None else x.stride(0)


def _dense(**tensors: Tensor | None) -> dict[str, Tensor | None]:
    """None for a tensor without columns."""
    return {name: None if x is None or x.shape[2] == 0 else _aligned(x) for name, x in tensors.items()}


def _aligned(x: Tensor, *, any_row_stride: bool = False) -> Tensor:
    """`x`, or a copy if Triton would not take it for a new contiguous tensor."""
    fits = x.is_contiguous()
    if any_row_stride:
        row, stride = x.shape[1:].numel(), x.stride(0)
        fits = (fits or x[:1].is_contiguous()) and (stride == 1, stride % 16 == 0) == (row == 1, row % 16 == 0)
    return x if fits and x.data_ptr() % 16 == 0 else x.clone(memory_format=torch.contiguous_format)


def _in_usual_layout(call: Call) -> Call:
    named = zip(Operands._fields, call.operands, strict=True)
    operands = (x if x is None else _aligned(x, any_row_stride=name in _STRIDED) for name, x in named)
    return call._replace(operands=Operands._make(operands))
