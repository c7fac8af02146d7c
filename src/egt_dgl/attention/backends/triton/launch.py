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
from egt_dgl.attention.backends.call import OPTIONAL_GRADS, Call
from egt_dgl.attention.backends.triton import work
from egt_dgl.attention.backends.triton.backward import grads as grads_kernel
from egt_dgl.attention.backends.triton.forward import softmax_terms, sums, weights
from egt_dgl.attention.graph.adjacency import CSR
from egt_dgl.attention.spec import Attended, Operands

SCORES = ("dot", "gat", "gatv2", "given", "none")
ACTIVATIONS = ("sigmoid", "tanh", "relu", "squared_relu", "softplus", "softmax", "softmax_plus_one", "identity")
_SHORTEST_WINDOW, _MOST_WINDOWS = 256, 4096
_STRIDED = ("v", "q", "k")  # their rows may lie apart, as they do after one joint projection
_UPSTREAM = ("d_out", "d_edge_out", "d_weights")


def has_short_rows(rows: CSR) -> bool:
    return rows.num_edges < 8 * rows.num_rows


def windows(edges: int, longest_row: int) -> tuple[int, int]:
    """How many windows `work.py` cuts the edges into, and their length."""
    length = max(_SHORTEST_WINDOW, edges // _MOST_WINDOWS)
    return (0, edges) if min(longest_row, edges) <= length else (-(-edges // length), length)


def block(size: int) -> int:
    return 1 << max(0, size - 1).bit_length()


@cache
def _tiling(heads: int, width: int, score_width: int, features: int, short_rows: bool) -> dict[str, int]:
    """The constants of `forward.py`."""
    columns = block(max(width, features))
    together = min(block(heads), max(1, 128 // columns))
    edges = max(1, min(4 if short_rows else 16, 1024 // (together * columns)))
    sizes = {"D": width, "Q": score_width, "F": features}
    blocks = {f"BLOCK_{name}": block(size) for name, size in sizes.items()}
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
        heads, width, attr = call.operands.v.shape[1], call.operands.width, call.operands.edge_attr
        score_width = 1 if spec.SCORES[call.variant.score].is_scalar else width
        self.tiling = _tiling(heads, width, score_width, 0 if attr is None else attr.shape[1], has_short_rows(rows))
        self.head_blocks = -(-heads // self.tiling["BLOCK_H"])
        self.windows, self.window = windows(rows.num_edges, call.longest_row)

    def run(self, kernel: triton.JITFunction, merged: _Sums, widths: tuple[int, int], **arguments: object) -> None:
        """`widths` are those of `merged.a` and `merged.b`."""
        call, rows, tiling, x, variant = self.call, self.rows, self.tiling, self.call.operands, self.call.variant
        if not rows.num_rows:
            return
        partial = self.floats(self.windows, sum(widths) + 2)
        shared = {"partial": partial, "rows": rows.num_rows, "edges": rows.num_edges, "window": self.window}
        needs_ids = call.seed is not None or any(getattr(x, name) is not None for name in OPTIONAL_GRADS)
        needs_ids |= kernel is not sums and (variant.is_softmax or variant.gives_weights)
        launch(
            kernel, (self.windows + rows.num_rows, self.head_blocks),
            indptr=rows.indptr, indices=rows.indices, edge=rows.edge if needs_ids else None,
            others=self.others, windows=self.windows, **shared, **arguments, **tiling,
            **x._asdict() | {"v": x.v if variant.gives_sums else None},
            v_stride=x.v.stride(0) if variant.gives_sums else 0, q_stride=_row_stride(x.q), k_stride=_row_stride(x.k),
            SCORE=variant.score, scale=float(variant.scale), negative_slope=float(variant.negative_slope),
            ACTIVATION=variant.activation, clamp=None if variant.clamp is None else float(variant.clamp),
            WEIGHT_HEADS=0 if x.edge_weight is None else x.edge_weight.shape[1],
            seed=call.seed, threshold=dropout.threshold(variant.dropout), boost=dropout.boost(variant.dropout),
        )  # fmt: skip
        if self.windows and any(y is not None for y in merged):
            launch(
                work.merge, (self.windows, self.head_blocks), indptr=rows.indptr, **shared, **merged._asdict(),
                A=widths[0], B=widths[1], BLOCK_A=block(widths[0]), BLOCK_B=block(widths[1]),
                **{name: tiling[name] for name in ("H", "BLOCK_E", "BLOCK_H", "num_warps")},
                PLUS_ONE=variant.activation == "softmax_plus_one" and merged.softmax_stats is not None,
            )  # fmt: skip

    def floats(self, rows: int, columns: int) -> Tensor:
        return self.call.operands.v.new_empty((rows, self.tiling["H"], columns), dtype=torch.float32)

    def find_softmax_terms(self, upstream: dict[str, Tensor | None] | None) -> dict[str, Tensor | None]:
        """What the kernel `softmax_terms` stores, given the outputs' gradients if going backward."""
        terms: dict[str, Tensor | None] = dict.fromkeys(("scores", "softmax_stats", "d_shares", "means"))
        if self.call.variant.is_softmax:
            nodes, edges = self.rows.num_rows, self.rows.num_edges
            terms.update(scores=self.floats(edges, 1), softmax_stats=self.floats(nodes, 2))
            if upstream:
                terms.update(d_shares=self.floats(edges, 1), means=self.floats(nodes, 1))
            merged = _Sums(terms["means"], None, terms["softmax_stats"])
            self.run(softmax_terms, merged, (1, 0), **terms, **upstream or dict.fromkeys(_UPSTREAM))
        return terms

    def layers(self, grad: Tensor | None) -> Tensor | None:
        """Room for each block of heads to write its share of a gradient that all heads have a part in."""
        return grad if grad is None or self.head_blocks == 1 else grad.new_empty(self.head_blocks, *grad.shape)


def launch(kernel: triton.JITFunction, grid: tuple[int, int], *, indptr: Tensor, **arguments: object) -> None:
    with torch.cuda.device_of(indptr):
        kernel[grid](indptr, **arguments)


def forward(call: Call, outputs: Attended) -> None:
    sweep = _Sweep(_in_usual_layout(call), call.by_dst, call.operands.v.shape[0])
    if call.variant.gives_sums:
        stats = sweep.floats(call.by_dst.num_rows, 2) if call.variant.is_softmax else None
        merged, widths = _Sums(outputs.out, _dense(outputs.edge_out), stats), (sweep.tiling["D"], sweep.tiling["F"])
        sweep.run(sums, merged, widths, out=merged.a, edge_out=merged.b, softmax_stats=stats)
    if call.variant.gives_weights:
        terms = sweep.find_softmax_terms(None)
        read = {name: terms[name] for name in ("scores", "softmax_stats")}
        sweep.run(weights, _Sums(None, None), (0, 0), result=outputs.weights, **read)


def backward(call: Call, upstream: Attended, grads: Operands) -> None:
    call, (num_dst, heads, _), width = _in_usual_layout(call), upstream.out.shape, call.operands.width
    sweep = _Sweep(call, call.by_dst, grads.v.shape[0])
    read = dict(zip(_UPSTREAM, map(_dense, upstream), strict=True))
    read |= sweep.find_softmax_terms(read)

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
        merged = _Sums(grads.q, _dense(grads.q_edge))
        own = {"d_own": merged.a, "d_second": merged.b, "BY_SOURCE": False}
        sweep.run(grads_kernel, merged, (score_width, features), **read, **own, **others)
    for name, parts in others.items():
        if parts is not (total := getattr(grads, name.removeprefix("d_"))) and parts is not None:
            torch.sum(parts, 0, out=total)

    merged = _Sums(_dense(grads.v), grads.k)
    if merged.a is not None or merged.b is not None:
        assert call.by_src is not None
        own = {"d_own": merged.b, "d_second": merged.a, "BY_SOURCE": True, **dict.fromkeys(others)}
        _Sweep(call, call.by_src, num_dst).run(grads_kernel, merged, (width, score_width), **read, **own)


def _row_stride(x: Tensor | None) -> int:
    return 0 if x is None else x.stride(0)


def _dense(x: Tensor | None) -> Tensor | None:
    """None for a tensor without columns."""
    return None if x is None or x.shape[2] == 0 else aligned(x)


def aligned(x: Tensor, *, any_row_stride: bool = False) -> Tensor:
    """`x`, or a copy if Triton would not take it for a new contiguous tensor."""
    fits = x.is_contiguous()
    if any_row_stride:
        row, stride = x.shape[1:].numel(), x.stride(0)
        fits = (fits or x[:1].is_contiguous()) and (stride == 1, stride % 16 == 0) == (row == 1, row % 16 == 0)
    return x if fits and x.data_ptr() % 16 == 0 else x.clone(memory_format=torch.contiguous_format)


def _in_usual_layout(call: Call) -> Call:
    named = zip(Operands._fields, call.operands, strict=True)
    operands = (x if x is None else aligned(x, any_row_stride=name in _STRIDED) for name, x in named)
    return call._replace(operands=Operands._make(operands))
