"""The gated sum as an operator.

For each edge e = (j → i), and in each column,

    score[e] = a[i] + b[j] + edge_feat[e]
    value_sum[i] = Σ sigmoid(score[e]) · (v[j] + edge_value[e])
    gate_sum[i] = Σ sigmoid(score[e])
    out[i] = value_sum[i], or normalised value_sum[i] / (gate_sum[i] + eps)

The results are `out` and, on request, `score`. The two sums are saved for a normalised call's backward pass.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from egt_dgl.attention.backends import load
from egt_dgl.attention.backends.accuracy import sample_graph, sample_values
from egt_dgl.attention.backends.operator import Kernels, Layout, Operator, Tensors
from egt_dgl.attention.graph.adjacency import CSR, Adjacency, has_short_rows
from egt_dgl.attention.spec import sum_type

INPUTS = ("a", "b", "v", "edge_feat", "edge_value")


def formula(graph: Adjacency, eps: float | None, *inputs: Tensor | None) -> Tensors:
    """Compute the four outputs in plain PyTorch. `eps` is None for no division."""
    a, b, v, edge_feat, edge_value = (x if x is None else x.to(sum_type(x.dtype)) for x in inputs)
    assert a is not None and b is not None and v is not None
    score, message = a.index_select(0, graph.dst) + b.index_select(0, graph.src), v.index_select(0, graph.src)
    score = score if edge_feat is None else score + edge_feat
    message = message if edge_value is None else message + edge_value
    gate = score.sigmoid()
    value_sum = graph.sum(gate * message)
    if eps is None:
        return value_sum, score, None, None
    gate_sum = graph.sum(gate)
    return value_sum / (gate_sum + eps), score, value_sum, gate_sum


def check_inputs(inputs: Tensors, num_dst: int, num_edges: int) -> None:
    """Raise unless the shapes and devices of the inputs fit each other and the graph."""
    v = inputs[2]
    assert v is not None
    if v.dim() != 2 or v.shape[1] == 0:
        raise ValueError(f"v must have shape [nodes, width], not {list(v.shape)}")
    num_src, width = v.shape
    for name, x, rows in zip(INPUTS, inputs, (num_dst, num_src, num_src, num_edges, num_edges), strict=True):
        if x is not None and x.shape != (rows, width):
            raise ValueError(f"{name} must have shape [{rows}, {width}], not {list(x.shape)}")
        if x is not None and x.device != v.device:
            raise ValueError(f"{name} is on {x.device}, but v is on {v.device}")


class Call(NamedTuple):
    """The arguments of one use. `operator.Call` says what each member is for."""

    a: Tensor
    b: Tensor
    v: Tensor
    edge_feat: Tensor | None
    edge_value: Tensor | None
    dst_indptr: Tensor
    dst_indices: Tensor
    dst_edge: Tensor
    src_indptr: Tensor | None  # only Triton's backward pass needs the edges by source, and can build them
    src_indices: Tensor | None
    src_edge: Tensor | None
    normalise: bool
    eps: float
    get_edges: bool
    longest_row: int
    backend: str

    @classmethod
    def of(cls, tensors: Tensors, constants: Sequence[Any]) -> Self:
        """Build the call that has these tensors and constants."""
        return cls._make([*tensors, *constants])

    @property
    def tensors(self) -> Tensors:
        """The inputs, followed by the tensors that have no gradient."""
        return self[:11]

    @property
    def constants(self) -> Sequence[Any]:
        """The numbers and strings of the operator's schema."""
        return self[11:]

    @property
    def num_inputs(self) -> int:
        """The number of tensors that can have gradients."""
        return len(INPUTS)

    @property
    def num_results(self) -> int:
        """The number of outputs that go to the caller."""
        return 2

    @property
    def inputs(self) -> Tensors:
        """The tensors that can have gradients."""
        return self.a, self.b, self.v, self.edge_feat, self.edge_value

    @property
    def by_dst(self) -> CSR:
        """The edges, grouped by destination."""
        return CSR(self.dst_indptr, self.dst_indices, self.dst_edge)

    def by_src(self) -> CSR:
        """Return the edges grouped by source, and build that index if the call lacks it."""
        if self.src_indptr is None or self.src_indices is None or self.src_edge is None:
            return self._graph().rows("src")
        return CSR(self.src_indptr, self.src_indices, self.src_edge)

    def _graph(self) -> Adjacency:
        dst, src = self.by_dst.ends()
        return Adjacency(src, dst, self.v.shape[0], self.a.shape[0])

    def check(self) -> None:
        """Raise unless the arguments fit each other."""
        rows, v = self.by_dst, self.v
        check_inputs(self.inputs, rows.num_rows, rows.num_edges)
        if any(x is not None and x.dtype != v.dtype for x in self.inputs):
            raise TypeError(f"egt_dgl::gate takes inputs of one type, and v is {v.dtype}")
        rows.check(rows.num_rows, rows.num_edges, v.device)
        if self.src_indptr is not None:
            self.by_src().check(v.shape[0], rows.num_edges, v.device)

    def output_layouts(self) -> Sequence[Layout | None]:
        """Return each output's shape and type, or None for one that this call lacks."""
        shape, dtype = tuple(self.a.shape), self.v.dtype
        scores = ((self.dst_edge.shape[0], shape[1]), dtype) if self.get_edges else None
        sums = (shape, sum_type(dtype)) if self.normalise else None
        return (shape, dtype), scores, sums, sums

    def kernels(self, backend: str) -> Kernels:
        """Return the code of the backend "cpu" or "triton"."""
        return load(backend, "gate")

    def formula(self) -> Callable[..., Tensors]:
        """Return the outputs as a function of the inputs, in plain PyTorch."""
        return partial(formula, self._graph(), self.eps if self.normalise else None)

    def case(self, upstream: Tensors | None, grads: Tensors | None) -> "Case":
        """Return the case that must pass its check before Triton may run this call."""
        edges = self.by_dst.num_edges
        return Case(
            inputs=_present(self.inputs),
            normalise=self.normalise,
            get_edges=self.get_edges,
            dtype=self.v.dtype,
            width=self.v.shape[1],
            few_in_edges=has_short_rows(edges, self.a.shape[0]),
            few_out_edges=grads is not None and has_short_rows(edges, self.v.shape[0]),
            grads=None if grads is None else _present(grads),
            uses_edges=upstream is not None and upstream[1] is not None,
        )


def _present(tensors: Tensors) -> tuple[str, ...]:
    return tuple(name for name, x in zip(INPUTS, tensors, strict=True) if x is not None)


gate = Operator(
    "gate",
    Call,
    "Tensor a, Tensor b, Tensor v, Tensor? edge_feat, Tensor? edge_value, Tensor dst_indptr, Tensor dst_indices, "
    "Tensor dst_edge, Tensor? src_indptr, Tensor? src_indices, Tensor? src_edge",
    "bool normalise, float eps, bool get_edges, int longest_row, str backend",
    outputs=4,
    always_wanted=range(3),
    strided_dims=(2,),
)


class Case(NamedTuple):
    """All that tells one compiled kernel from another, for `accuracy.measure`."""

    inputs: tuple[str, ...] = INPUTS[:3]
    normalise: bool = False
    get_edges: bool = False
    dtype: torch.dtype = torch.float32
    width: int = 64
    few_in_edges: bool = False
    few_out_edges: bool = False
    grads: tuple[str, ...] | None = INPUTS  # None for no backward pass
    uses_edges: bool = False  # whether the scores have a gradient too
    heads: int = 1

    @property
    def name(self) -> str:
        """The name under which `egt check` and warnings list the case."""
        return " +".join(["gate", *self.inputs[3:], *["normalise"] * self.normalise, *["edges"] * self.get_edges])

    def run(self, device: torch.device, backend: str, dtype: torch.dtype) -> tuple[list[Tensor], list[Tensor]]:
        """Return the results and the gradients on inputs that depend on the case alone."""
        generator = torch.Generator().manual_seed(0)
        graph = sample_graph(self.few_in_edges, self.few_out_edges, generator, device)

        def random(rows: int) -> Tensor:
            return sample_values((rows, self.width), generator, device, dtype)

        rows = graph.num_dst, graph.num_src, graph.num_src, graph.num_edges, graph.num_edges
        inputs = [random(count) if name in self.inputs else None for name, count in zip(INPUTS, rows, strict=True)]
        constants = self.normalise, 0.25, self.get_edges, graph.num_edges, backend
        call = Call._make([*inputs, *graph.rows("dst"), *graph.rows("src"), *constants])
        if self.grads is None:
            return gate.trial(call, None, ())
        upstream = random(graph.num_dst), random(graph.num_edges) if self.uses_edges else None
        return gate.trial(call, upstream, [name in self.grads for name in INPUTS])


CASES = [Case(), Case(INPUTS, normalise=True, get_edges=True, uses_edges=True, width=70, few_in_edges=True)]
"""What `egt check` runs: the bare sum, and one with everything."""
