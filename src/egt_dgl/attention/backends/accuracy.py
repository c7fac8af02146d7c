"""A backend's errors against float64, on a small graph with a hub. `egt check` and the first-use check ask."""

from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from egt_dgl.attention.activations import ACTIVATIONS
from egt_dgl.attention.backends import load
from egt_dgl.attention.backends.call import OPTIONAL_GRADS, Call
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import SCORES, Attended, Operands, Variant, cast, operand_shapes, sum_type

_EDGES, _HUB = 512, 265  # the hub has more edges than Triton's shortest window
_FEW_NODES, _MANY_NODES = 8, 72  # which make long rows and short ones
_CLAMP = 1.2345  # which no score is likely to round to

Results = tuple[list[Tensor], list[Tensor]]
"""The outputs, and the gradients."""


class Checkable(Protocol):
    """A case of any kernel: all that tells one compiled binary from another."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> torch.dtype: ...
    @property
    def heads(self) -> int: ...
    @property
    def width(self) -> int: ...
    def run(self, device: torch.device, backend: str, dtype: torch.dtype) -> Results:
        """On inputs that depend on the case alone."""


class Case(NamedTuple):
    """A case of the family in `spec.py`."""

    score: str
    activation: str
    operands: tuple[str, ...]
    dropout: bool = False
    clamp: bool = False
    gives: Literal["sums", "weights", "both"] = "sums"
    dtype: torch.dtype = torch.float32
    heads: int = 4
    width: int = 16
    features: int = 3  # of edge_attr
    weight_heads: int = 4  # of edge_weight
    few_in_edges: bool = False
    few_out_edges: bool = False
    grads: tuple[str, ...] | None = OPTIONAL_GRADS  # the per-edge ones that are wanted; None for no backward pass
    uses_weights: bool = True  # whether the weights, if it gives them, have a gradient

    @property
    def name(self) -> str:
        words = ["sum" if self.score == "none" else f"{self.score} {self.activation}"]
        words += [name for name in self.operands if name in OPTIONAL_GRADS and name not in SCORES[self.score].needs]
        words += ["dropout"] * self.dropout + ["clamp"] * self.clamp + ["weights"] * (self.gives == "both")
        return " +".join(words) + " (weights alone)" * (self.gives == "weights")

    def run(self, device: torch.device, backend: str, dtype: torch.dtype) -> Results:
        return _run(self, device, backend, dtype)


def _bare(score: str, activation: str) -> Case:
    return Case(score, activation, ("v", *SCORES[score].needs))


def _full(score: str, activation: str) -> Case:
    operands = ("v", *SCORES[score].needs, *SCORES[score].takes, "edge_weight")
    return Case(score, activation, operands, dropout=True, clamp=score != "none", gives="both")


CASES = [
    *(_bare("dot", activation) for activation in ACTIVATIONS),
    *(_bare(score, activation) for score in ("gat", "gatv2") for activation in ("sigmoid", "softmax")),
    *(_full(score, activation) for score in ("dot", "gat", "gatv2") for activation in ("sigmoid", "softmax")),
    *(_bare(score, "identity")._replace(gives="weights") for score in ("dot", "gat", "gatv2")),
    _bare("given", "softmax")._replace(gives="weights"),
    *(make(score, "identity") for score in ("given", "none") for make in (_bare, _full)),
]
"""Each activation; each score, bare and with all that it takes; and the steps of `steps.py`."""


class Errors(NamedTuple):
    """The largest error of any output or gradient, over that tensor's largest entry (if it is above one)."""

    forward: float
    backward: float
    tolerance: float

    @property
    def passes(self) -> bool:
        return self.forward <= self.tolerance and self.backward <= self.tolerance


def measure(case: Checkable, device: torch.device, backend: str) -> Errors:
    """`backend` is "cpu", "triton" or "torch"."""
    found = case.run(device, backend, case.dtype if backend == "triton" else sum_type(case.dtype))
    expected = case.run(torch.device("cpu"), "torch", torch.float64)
    forward, backward = (max(map(_error, xs, ys), default=0.0) for xs, ys in zip(found, expected, strict=True))
    return Errors(forward, backward, tolerance=max(1e-4, 4 * torch.finfo(case.dtype).eps))


def _error(found: Tensor, expected: Tensor) -> float:
    error = (found.cpu().double() - expected).abs().max() / expected.abs().max().clamp(min=1)
    return float(error.nan_to_num(torch.inf))


def sample_values(
    shape: tuple[int, ...], generator: torch.Generator, device: torch.device, dtype: torch.dtype
) -> Tensor:
    """Every type holds these exactly, and float32 their sums, so that no rounding crosses the kink of a ReLU."""
    return torch.randint(-128, 129, shape, generator=generator).to(device, dtype) / 64


def sample_graph(
    few_in_edges: bool, few_out_edges: bool, generator: torch.Generator, device: torch.device
) -> Adjacency:
    """With a hub and an isolated node on each side."""
    num_src, num_dst = (_MANY_NODES if few else _FEW_NODES for few in (few_out_edges, few_in_edges))
    src, dst = (torch.randint(nodes - 1, (_EDGES,), generator=generator) for nodes in (num_src, num_dst))
    src[:_HUB] = dst[-_HUB:] = 1
    return Adjacency(src.to(device), dst.to(device), num_src, num_dst)


def _run(case: Case, device: torch.device, backend: str, dtype: torch.dtype) -> Results:
    generator = torch.Generator().manual_seed(0)

    def random(shape: tuple[int, ...]) -> Tensor:
        return sample_values(shape, generator, device, dtype)

    graph = sample_graph(case.few_in_edges, case.few_out_edges, generator, device)
    num_src, num_dst = graph.num_src, graph.num_dst
    sizes = {"edges": _EDGES, "heads": case.heads, "width": case.width, "features": case.features}
    shapes = operand_shapes(case.score, num_src=num_src, num_dst=num_dst, **sizes)
    shapes["edge_weight"] = (_EDGES, min(case.weight_heads, case.heads))
    if case.gives == "weights":
        shapes["v"] = (num_src, case.heads, 0)
    clamp = _CLAMP if case.clamp else None
    operands = Operands(**{name: random(shapes[name]) for name in case.operands})
    call = Call(
        operands=cast(operands, case.score, dtype, sum_type(dtype)),
        seed=torch.tensor(2**40 + 1, device=device) if case.dropout else None,
        by_dst=graph.rows("dst"),
        by_src=graph.rows("src"),
        variant=Variant(case.score, case.activation, case.width**-0.5, 0.2, 0.25 * case.dropout, clamp, case.gives),
        longest_row=_EDGES,
        backend=backend,
    )
    outputs, grads = call.empty_outputs(), call.empty_grads(case.grads or ())
    load(backend).forward(call, outputs)
    values = [x for x in outputs if x is not None and x.numel()]
    if case.grads is None:
        return values, []
    upstream = Attended._make(x if x is None else random(x.shape).to(x.dtype) for x in outputs)
    load(backend).backward(call, upstream if case.uses_weights else upstream._replace(weights=None), grads)
    return values, [x for x in grads if x is not None and x.numel()]
