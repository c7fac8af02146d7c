"""The `triton` backend: launchers for the kernels in `triton_kernels.py`, and their check on first use."""

import os
import warnings
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from egt_dgl.attention import plain, triton_kernels
from egt_dgl.attention.adjacency import Adjacency
from egt_dgl.attention.fused import CODES
from egt_dgl.errors import InputError

_SHORTEST_CUT, _MOST_CUTS = 256, 4096


class _Plan(NamedTuple):
    pieces: Tensor  # [pieces, 4]: row, first edge, end, spare row or -1
    long_rows: Tensor  # [rows, 4]: row, first spare row, end, unused
    spares: int


def _plan(graph: Adjacency, by: str) -> _Plan:
    """Long rows are cut so that programs get like loads; the number of spare rows is bounded."""
    if ("pieces", by) not in graph.derived:
        start = graph.rows(by).start
        limit = max(_SHORTEST_CUT, graph.num_edges // _MOST_CUTS)
        counts = ((start.diff() + limit - 1) // limit).clamp(min=1)
        row = torch.repeat_interleave(counts)
        first = start[row] + limit * (torch.arange(len(row), device=row.device) - (counts.cumsum(0) - counts)[row])
        cut = counts[row] > 1
        pieces = torch.stack([row, first, start[row + 1].minimum(first + limit), cut.cumsum(0).where(cut, 0) - 1], 1)
        long = (counts > 1).nonzero()[:, 0]
        ends = counts[long].cumsum(0)
        graph.derived["pieces", by] = _Plan(
            pieces, torch.stack([long, ends - counts[long], ends, ends], 1), int(cut.sum())
        )
    return graph.derived["pieces", by]


@cache
def tiling(heads: int, width: int, short_rows: bool) -> dict[str, int]:
    columns = triton.next_power_of_2(width)
    together = min(triton.next_power_of_2(heads), max(1, 128 // columns))
    edges = max(1, min(4 if short_rows else 16, 1024 // (together * columns)))
    warps = min(8, max(1, edges * together * columns // 256))
    return {"H": heads, "D": width, "BE": edges, "BH": together, "BD": columns, "num_warps": warps}


def _launch(kernel: Any, pieces: Tensor, like: Tensor, short_rows: bool, *arguments: Any, **constants: Any) -> None:
    tile = tiling(like.shape[1], like.shape[2], short_rows)
    if len(pieces):
        with torch.cuda.device(like.device) if like.is_cuda else nullcontext():
            kernel[len(pieces), triton.cdiv(tile["H"], tile["BH"])](pieces, *arguments, **constants, **tile)


def _spares(plan: _Plan, *shape: int) -> Tensor:
    return plan.pieces.new_empty(max(1, plan.spares), *shape, dtype=torch.float32)


def _options(activation: str, edge_weight: Tensor | None) -> dict[str, int]:
    return {"ACTIVATION": CODES[activation], "WEIGHT_HEADS": 0 if edge_weight is None else edge_weight.shape[1]}


def forward(
    graph: Adjacency, activation: str, scale: float, q: Tensor, k: Tensor, v: Tensor, edge_weight: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    rows, plan = graph.rows("dst", edge_ids=edge_weight is not None), _plan(graph, "dst")
    out, spares, stats, spare_stats = torch.empty_like(q), _spares(plan, *q.shape[1:]), None, None
    if activation == "softmax":
        stats, spare_stats = spares.new_empty(len(q), 3, q.shape[1]), _spares(plan, 3, q.shape[1])
    results = out, spares, stats, spare_stats
    inputs = rows.other, rows.edge, q, k, v, edge_weight
    short_rows = graph.num_edges < 8 * len(q)
    _launch(
        triton_kernels.forward,
        plan.pieces,
        q,
        short_rows,
        *inputs,
        *results,
        scale,
        **_options(activation, edge_weight),
    )
    _launch(triton_kernels.merge, plan.long_rows, q, False, *results, NORMALISED=stats is not None)
    return out, stats


def backward(
    graph: Adjacency,
    activation: str,
    scale: float,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    edge_weight: Tensor | None,
    stats: Tensor | None,
    out: Tensor | None,
    grad: Tensor,
    d_weight: Tensor | None,
) -> list[Tensor]:
    dq, dk, dv = (torch.empty_like(x) for x in (q, k, v))
    for by, operands, targets in (("dst", (q, k, grad, v), [dq]), ("src", (k, q, v, grad), [dk, dv])):
        rows, plan = graph.rows(by, edge_ids=edge_weight is not None), _plan(graph, by)
        results = [(target, _spares(plan, *q.shape[1:])) for target in targets]
        arguments = (
            rows.other,
            rows.edge,
            *operands,
            edge_weight,
            out,
            stats,
            *results[0],
            *results[-1],
            d_weight,
            scale,
        )
        sweep = {"BY_SOURCE": by == "src", "WEIGHT_GRAD": by == "dst" and d_weight is not None}
        short_rows = graph.num_edges < 8 * len(targets[0])
        _launch(
            triton_kernels.backward,
            plan.pieces,
            q,
            short_rows,
            *arguments,
            **sweep,
            **_options(activation, edge_weight),
        )
        for result in results:
            _launch(triton_kernels.merge, plan.long_rows, q, False, *result, None, None, NORMALISED=False)
    return [dq, dk, dv]


def check_fits(device: torch.device, dtype: torch.dtype) -> None:
    if device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
        raise InputError(f"backend 'triton' takes CUDA tensors, not tensors on {device}; use backend 'auto'")
    if dtype == torch.float64:
        raise InputError("backend 'triton' takes float32, bfloat16 and float16, not float64; use backend 'auto'")


@cache
def passes_check(device: torch.device) -> bool:
    """Whether the kernels give the plain formula's values and gradients on this device. If not, it warns."""
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device.type, enabled=False):
            for activation in CODES:
                _compare(activation, device)
    except Exception as error:
        warnings.warn(
            f"egt_dgl's Triton kernel failed its check on {device}, so a slower backend runs: {error}", stacklevel=2
        )
        return False
    return True


def _compare(activation: str, device: torch.device) -> None:
    generator, nodes, edges = torch.Generator().manual_seed(0), 8, 2 * _SHORTEST_CUT
    with torch.device("cpu"):
        ends = torch.randint(nodes - 1, (2, edges), generator=generator)
        ends[0, : _SHORTEST_CUT + 9] = ends[1, -_SHORTEST_CUT - 9 :] = 0  # a long row in each direction
        *inputs, grad = torch.randn(4, nodes, 4, 16, generator=generator, dtype=torch.float32).to(device).unbind()
    graph = Adjacency(ends[0].to(device), ends[1].to(device), nodes, nodes)
    q, k, v = (x.clone().requires_grad_() for x in inputs)
    out, stats = forward(graph, activation, 0.25, q.detach(), k.detach(), v.detach(), None)
    saved = stats, out if activation == "softmax" else None
    grads = backward(graph, activation, 0.25, q.detach(), k.detach(), v.detach(), None, *saved, grad, None)
    expected = plain.attend(graph, q, k, v, None, activation, 0.25)
    truth = [expected.detach(), *torch.autograd.grad(expected, (q, k, v), grad)]
    torch.testing.assert_close([out, *grads], truth, atol=2e-3, rtol=2e-3)
