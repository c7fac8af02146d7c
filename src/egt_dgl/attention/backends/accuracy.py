"""A backend's errors against float64 on a small graph with a hub, for `egt check` and the first-use check."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import sum_type

_EDGES, _HUB = 512, 265  # the hub has more edges than Triton's shortest window
_FEW_NODES, _MANY_NODES = 8, 72  # which make long rows and short ones

Results = tuple[list[Tensor], list[Tensor]]
"""The outputs, and the gradients."""


class Checkable(Protocol):
    """A case of any kernel: all that tells one compiled binary from another."""

    @property
    def name(self) -> str:
        """The name under which `egt check` and warnings list the case."""

    @property
    def dtype(self) -> torch.dtype:
        """The type of the inputs."""

    @property
    def heads(self) -> int:
        """The number of heads."""

    @property
    def width(self) -> int:
        """The number of columns in each head."""

    def run(self, device: torch.device, backend: str, dtype: torch.dtype) -> Results:
        """Return the results and the gradients on inputs that depend on the case alone."""


class Errors(NamedTuple):
    """The largest error of any output or gradient, over that tensor's largest entry (if it is above one)."""

    forward: float
    backward: float
    tolerance: float

    @property
    def passes(self) -> bool:
        """Whether both errors are within the tolerance."""
        return self.forward <= self.tolerance and self.backward <= self.tolerance


def measure(case: Checkable, device: torch.device, backend: str) -> Errors:
    """Return the errors of the backend "cpu", "triton" or "torch" on one case."""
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
    """Draw values that every type holds exactly, so that no rounding of their sums crosses the kink of a ReLU."""
    return torch.randint(-128, 129, shape, generator=generator).to(device, dtype) / 64


def sample_graph(
    few_in_edges: bool, few_out_edges: bool, generator: torch.Generator, device: torch.device
) -> Adjacency:
    """Draw a graph that has a hub and an isolated node on each side."""
    num_src, num_dst = (_MANY_NODES if few else _FEW_NODES for few in (few_out_edges, few_in_edges))
    src, dst = (torch.randint(nodes - 1, (_EDGES,), generator=generator) for nodes in (num_src, num_dst))
    src[:_HUB] = dst[-_HUB:] = 1
    return Adjacency(src.to(device), dst.to(device), num_src, num_dst)
