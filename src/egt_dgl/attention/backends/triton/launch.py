"""Tile sizes, and the launches: one for each sweep, and one more to merge long rows if there may be any.

Triton compiles a binary for each set of constants, types, absent arguments, and addresses or strides that 16 divides.
Here all of those follow from an `accuracy.Case`, so the binary that a small graph has checked serves any other.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from egt_dgl.attention import dropout
from egt_dgl.attention.backends.call import Call
from egt_dgl.attention.backends.operator import Tensors
from egt_dgl.attention.backends.triton import launcher, work
from egt_dgl.attention.backends.triton.backward import grads as grads_kernel
from egt_dgl.attention.backends.triton.forward import softmax_terms, sums, weights
from egt_dgl.attention.graph.adjacency import CSR, has_short_rows
from egt_dgl.attention.spec import Operands

_SHORTEST_WINDOW, _MOST_WINDOWS = 256, 4096
_NO_TERMS = dict.fromkeys(("scores", "softmax_stats", "d_shares", "means"))
_NO_UPSTREAM = dict.fromkeys(("d_out", "d_edge_out", "d_weights"))
_NO_EDGE_GRADS = dict.fromkeys(("d_att", "d_edge_attr", "d_edge_weight", "d_edge_feat", "d_bias"))


def windows(edges: int, longest_row: int) -> tuple[int, int]:
    """Return how many windows `work.py` cuts the edges into, and their length."""
    length = max(_SHORTEST_WINDOW, edges // _MOST_WINDOWS)
    return (0, edges) if min(longest_row, edges) <= length else (-(-edges // length), length)


def block(size: int) -> int:
    """Round up to a power of two."""
    return 1 << max(0, size - 1).bit_length()


@cache
def _tiling(heads: int, width: int, score_width: int, features: int, short_rows: bool) -> dict[str, int]:
    """Return the constants of `forward.py`."""
    columns = block(max(width, features))
    together = min(block(heads), max(1, 128 // columns))
    edges = max(1, min(4 if short_rows else 16, 1024 // (together * columns)))
    sizes = {"D": width, "Q": score_width, "F": features}
    blocks = {f"BLOCK_{name}": block(size) for name, size in sizes.items()}
    warps = min(8, max(1, edges * together * columns // 256))
    return {"H": heads, **sizes, "BLOCK_E": edges, "BLOCK_H": together, **blocks, "num_warps": warps}


class Sums(NamedTuple):
    """The outputs that a long row's windows add to, with the widths of the first two, as `work.merge` takes them."""

    a: Tensor | None
    b: Tensor | None
    widths: tuple[int, int]
    softmax_stats: Tensor | None = None
    plus_one: bool = False


class Sweep:
    """One pass over all edges, grouped by one end. `arguments` are those that each of its kernels may take."""

    def __init__(self, rows: CSR, others: int, longest_row: int, arguments: dict[str, Any]) -> None:
        """Take over `arguments`, which hold the tile sizes, for rows whose edges lead to `others` nodes."""
        self.rows, self.edges, self.arguments = rows.num_rows, rows.num_edges, arguments
        self.windows, window = windows(self.edges, longest_row)
        self.head_blocks = -(-arguments["H"] // arguments["BLOCK_H"])
        arguments["indptr"], arguments["indices"], arguments["edge"] = rows
        arguments.update(rows=self.rows, others=others, edges=self.edges, window=window, windows=self.windows)

    def floats(self, rows: int, columns: int) -> Tensor:
        """Return an empty float32 tensor `[rows, heads, columns]`."""
        return self.arguments["indptr"].new_empty((rows, self.arguments["H"], columns), dtype=torch.float32)

    def run(self, kernel: triton.JITFunction, merged: Sums, **own: object) -> None:
        """Launch a kernel with these further arguments, and then merge the long rows if there may be any."""
        if not self.rows:
            return
        (a, b, (width_a, width_b), stats, plus_one), arguments = merged, self.arguments | own
        has_windows = self.windows > 0
        arguments["partial"] = self.floats(self.windows, width_a + width_b + 2) if has_windows else _unused(self.device)
        launcher.launch(kernel, (self.windows + self.rows, self.head_blocks), arguments)
        if has_windows and (a is not None or b is not None or stats is not None):
            arguments.update(a=a, b=b, softmax_stats=stats, PLUS_ONE=plus_one and stats is not None, layout=None)
            arguments.update(A=width_a, B=width_b, BLOCK_A=block(width_a), BLOCK_B=block(width_b))
            launcher.launch(work.merge, (self.windows, self.head_blocks), arguments)

    @property
    def device(self) -> torch.device:
        """The device that holds the graph."""
        return self.arguments["indptr"].device


@cache
def _unused(device: torch.device) -> Tensor:
    """Return a stand-in for the windows' results where there are none, so that the same binary serves."""
    return torch.empty(0, dtype=torch.float32, device=device)


def _operands(call: Call) -> dict[str, Any]:
    """Return the arguments that all kernels of one call share."""
    (values, q, k, att, edge_feat, edge_attr, q_edge, bias, edge_weight), variant = call.operands, call.variant
    v, q, k = aligned_rows(values if variant.gives_sums else None), aligned_rows(q), aligned_rows(k)
    return {
        "v": v, "q": q, "k": k, "v_stride": row_stride(v), "q_stride": row_stride(q), "k_stride": row_stride(k),
        "att": aligned(att), "edge_feat": aligned(edge_feat), "edge_attr": aligned(edge_attr),
        "q_edge": aligned(q_edge), "bias": aligned(bias), "edge_weight": aligned(edge_weight),
        "SCORE": variant.score.name, "scale": float(variant.scale), "negative_slope": float(variant.negative_slope),
        "ACTIVATION": variant.activation, "clamp": None if variant.clamp is None else float(variant.clamp),
        "WEIGHT_HEADS": 0 if edge_weight is None else edge_weight.shape[1],
        "seed": call.seed, "threshold": dropout.threshold(variant.dropout), "boost": dropout.boost(variant.dropout),
        "layout": call.operands.v.dtype,
    }  # fmt: skip


def _sweep(call: Call, shared: dict[str, Any], rows: CSR, others: int, *, reads_ids: bool) -> Sweep:
    """Prepare a sweep. `reads_ids` says whether it needs the edges' ids even if no operand has a row for each edge."""
    x = call.operands
    width, features = x.width, 0 if x.edge_attr is None else x.edge_attr.shape[1]
    short_rows = has_short_rows(rows.num_edges, rows.num_rows)
    tiling = _tiling(x.v.shape[1], width, 1 if call.variant.score.is_scalar else width, features, short_rows)
    sweep = Sweep(rows, others, call.longest_row, shared | tiling)
    if not reads_ids and x.edge_feat is x.edge_attr is x.bias is x.edge_weight is call.seed is None:
        sweep.arguments["edge"] = None
    return sweep


def _softmax_terms(call: Call, sweep: Sweep, upstream: dict[str, Any]) -> dict[str, Any]:
    """Return what the kernel `softmax_terms` stores, given the outputs' gradients if going backward."""
    if not call.variant.is_softmax:
        return _NO_TERMS
    terms = _NO_TERMS | {"scores": sweep.floats(sweep.edges, 1), "softmax_stats": sweep.floats(sweep.rows, 2)}
    if upstream is not _NO_UPSTREAM:
        terms.update(d_shares=sweep.floats(sweep.edges, 1), means=sweep.floats(sweep.rows, 1))
    merged = Sums(terms["means"], None, (1, 0), terms["softmax_stats"], call.variant.activation == "softmax_plus_one")
    sweep.run(softmax_terms, merged, **terms, **upstream)
    return terms


def forward(call: Call, outputs: Tensors) -> None:
    """Fill the outputs."""
    (out, edge_out, result), variant, shared, sources = outputs, call.variant, _operands(call), call.operands.v.shape[0]
    if variant.gives_sums:
        sweep, edge_out = _sweep(call, shared, call.by_dst, sources, reads_ids=False), _with_columns(edge_out)
        stats = sweep.floats(sweep.rows, 2) if variant.is_softmax else None
        widths = sweep.arguments["D"], sweep.arguments["F"]
        merged = Sums(out, edge_out, widths, stats, variant.activation == "softmax_plus_one")
        sweep.run(sums, merged, out=out, edge_out=edge_out, softmax_stats=stats)
    if variant.gives_weights:
        sweep = _sweep(call, shared, call.by_dst, sources, reads_ids=True)
        sweep.run(weights, Sums(None, None, (0, 0)), result=result, **_softmax_terms(call, sweep, _NO_UPSTREAM))


def backward(call: Call, saved: Tensors, upstream: Tensors, gradients: Tensors) -> None:
    """Fill the gradients."""
    grads, variant, (d_out, d_edge_out, d_weights) = Operands._make(gradients), call.variant, upstream
    shared, reads_ids = _operands(call), variant.is_softmax or variant.gives_weights
    sweep = _sweep(call, shared, call.by_dst, grads.v.shape[0], reads_ids=reads_ids)
    read = {"d_out": _with_columns(d_out), "d_edge_out": _with_columns(d_edge_out), "d_weights": aligned(d_weights)}
    read |= _softmax_terms(call, sweep, read)
    width, score_width = sweep.arguments["D"], sweep.arguments["Q"]

    # Each program, or each block of heads, writes its own share of a gradient that several have a part in.
    shares = {}
    if grads.att is not None:
        shares["att"] = grads.att.new_empty(sweep.windows + sweep.rows, *grads.att.shape)
    if sweep.head_blocks > 1:
        for name in ("edge_attr", "edge_weight") if shared["WEIGHT_HEADS"] == 1 else ("edge_attr",):
            if (grad := getattr(grads, name)) is not None:
                shares[name] = grad.new_empty(sweep.head_blocks, *grad.shape)
    to = grads._replace(**shares) if shares else grads
    if not to.q is to.att is to.edge_attr is to.edge_weight is to.edge_feat is to.bias is None:
        merged = Sums(to.q, _with_columns(to.q_edge), (score_width, sweep.arguments["F"]))
        sweep.run(
            grads_kernel, merged, **read, BY_SOURCE=False, d_own=merged.a, d_second=merged.b, d_att=to.att,
            d_edge_attr=to.edge_attr, d_edge_weight=to.edge_weight, d_edge_feat=to.edge_feat, d_bias=to.bias,
        )  # fmt: skip
    for name, parts in shares.items():
        torch.sum(parts, 0, out=getattr(grads, name))

    merged = Sums(_with_columns(grads.v), grads.k, (width, score_width))
    if merged.a is not None or merged.b is not None:
        sweep = _sweep(call, shared, call.by_src or call.graph().rows("src"), sweep.rows, reads_ids=reads_ids)
        sweep.run(grads_kernel, merged, **read, **_NO_EDGE_GRADS, BY_SOURCE=True, d_own=merged.b, d_second=merged.a)


def row_stride(x: Tensor | None) -> int:
    """Return the distance between two rows, or zero for an absent tensor."""
    return 0 if x is None else x.stride(0)


def _with_columns(x: Tensor | None) -> Tensor | None:
    """Return the tensor aligned, or None if it has no columns."""
    return None if x is None or x.shape[2] == 0 else aligned(x)


def aligned(x: Tensor | None) -> Tensor | None:
    """Return `x`, or a copy if Triton would not take it for a new contiguous tensor."""
    if x is None or (x.is_contiguous() and x.data_ptr() % 16 == 0):
        return x
    return x.clone(memory_format=torch.contiguous_format)


def aligned_rows(x: Tensor | None) -> Tensor | None:
    """Do as `aligned` does, but let the rows lie apart, as they do after one joint projection."""
    if x is None:
        return None
    shape, stride = x.shape, x.stride(0)
    row = shape[1] if len(shape) == 2 else shape[1] * shape[2]
    if stride == row:
        return aligned(x)
    is_alike = (stride == 1, stride % 16 == 0) == (row == 1, row % 16 == 0) and stride < 2**31
    fits = is_alike and x[:1].is_contiguous() and x.data_ptr() % 16 == 0
    return x if fits else x.clone(memory_format=torch.contiguous_format)
