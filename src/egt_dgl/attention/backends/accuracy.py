"""A backend's errors against float64, on a small graph with a hub. `egt check` and the first-use check ask."""

from typing import NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.backends import load
from egt_dgl.attention.backends.call import OPTIONAL_GRADS, Call
from egt_dgl.attention.backends.cpu import ACTIVATIONS
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import SCORES, Operands, Variant, cast, operand_shapes, sum_type

_EDGES, _HUB = 512, 265  # the hub has more edges than Triton's shortest window
_FEW_NODES, _MANY_NODES = 8, 72  # which make long rows and short ones


class Case(NamedTuple):
    """All that tells one compiled kernel from another."""

    score: str
    activation: str
    operands: tuple[str, ...]
    dropout: bool = False
    dtype: torch.dtype = torch.float32
    heads: int = 4
    width: int = 16
    features: int = 3  # of edge_attr
    weight_heads: int = 4  # of edge_weight
    few_in_edges: bool = False
    few_out_edges: bool = False
    grads: tuple[str, ...] | None = OPTIONAL_GRADS  # the per-edge ones that are wanted; None for no backward pass

    @property
    def name(self) -> str:
        extras = [name for name in self.operands if name in OPTIONAL_GRADS] + ["dropout"] * self.dropout
        return " +".join(["sum" if self.score == "none" else f"{self.score} {self.activation}", *extras])


CASES = [
    Case(name, activation, ("v", *score.needs, *extras), dropout=bool(extras))
    for name, score in SCORES.items()
    for activation in (ACTIVATIONS[:1] if name == "none" else ACTIVATIONS)
    for extras in ((), (*score.takes, "edge_weight"))
]
"""Each score with each activation: bare, and with all that it takes."""


class Errors(NamedTuple):
    """The largest error of any output or gradient, over that tensor's largest entry (if it is above one)."""

    forward: float
    backward: float
    tolerance: float

    @property
    def passes(self) -> bool:
        return self.forward <= self.tolerance and self.backward <= self.tolerance


def measure(case: Case, device: torch.device, backend: str) -> Errors:
    """`backend` is "cpu", "triton" or "torch"."""
    found = _run(case, device, backend, case.dtype if backend == "triton" else sum_type(case.dtype))
    expected = _run(case, torch.device("cpu"), "torch", torch.float64)
    forward, backward = (max(map(_error, xs, ys), default=0.0) for xs, ys in zip(found, expected, strict=True))
    return Errors(forward, backward, tolerance=max(1e-4, 4 * torch.finfo(case.dtype).eps))


def _error(found: Tensor, expected: Tensor) -> float:
    error = (found.cpu().double() - expected).abs().max() / expected.abs().max().clamp(min=1)
    return float(error.nan_to_num(torch.inf))


def _run(case: Case, device: torch.device, backend: str, dtype: torch.dtype) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs and the gradients, for inputs that depend on the case alone."""
    generator = torch.Generator().manual_seed(0)

    def random(shape: tuple[int, ...]) -> Tensor:
        # Every type holds these exactly, and float32 their sums, so that no rounding crosses the kink of a ReLU.
        return torch.randint(-128, 129, shape, generator=generator).to(device, dtype) / 64

    num_src, num_dst = (_MANY_NODES if few else _FEW_NODES for few in (case.few_out_edges, case.few_in_edges))
    src, dst = (torch.randint(nodes - 1, (_EDGES,), generator=generator) for nodes in (num_src, num_dst))
    src[:_HUB] = dst[-_HUB:] = 1
    graph = Adjacency(src.to(device), dst.to(device), num_src, num_dst)
    sizes = {"edges": _EDGES, "heads": case.heads, "width": case.width, "features": case.features}
    shapes = operand_shapes(case.score, num_src=num_src, num_dst=num_dst, **sizes)
    shapes["edge_weight"] = (_EDGES, min(case.weight_heads, case.heads))
    operands = Operands(**{name: random(shapes[name]) for name in case.operands})
    call = Call(
        operands=cast(operands, case.score, dtype, sum_type(dtype)),
        seed=torch.tensor(2**40 + 1, device=device) if case.dropout else None,
        by_dst=graph.rows("dst"),
        by_src=graph.rows("src"),
        variant=Variant(case.score, case.activation, scale=case.width**-0.5, dropout=0.25 * case.dropout),
        longest_row=_EDGES,
        backend=backend,
    )
    outputs, grads = call.empty_outputs(), call.empty_grads(case.grads or ())
    load(backend).forward(call, outputs)
    values = [x for x in (outputs.out, outputs.edge_out) if x.numel()]
    if case.grads is None:
        return values, []
    d_out, d_edge_out = (random(x.shape).to(x.dtype) for x in (outputs.out, outputs.edge_out))
    load(backend).backward(call, outputs, d_out, d_edge_out, grads)
    return values, [x for x in grads if x is not None and x.numel()]
