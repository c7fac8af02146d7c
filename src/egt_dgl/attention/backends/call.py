"""One use of the fused edge kernel, which is the registered operator `egt_dgl::attention`."""

from collections.abc import Callable, Sequence
from operator import is_not
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor

from egt_dgl.attention.backends import load, plain
from egt_dgl.attention.backends.accuracy import Results, sample_graph, sample_values
from egt_dgl.attention.backends.operator import Kernels, Layout, Operator, Tensors
from egt_dgl.attention.dropout import check_seed
from egt_dgl.attention.graph.adjacency import CSR, Adjacency, has_short_rows
from egt_dgl.attention.scores import find_score
from egt_dgl.attention.spec import Attended, Operands, Variant, cast, check_operands, operand_shapes, sum_type
from egt_dgl.native import dispatch

OPTIONAL_GRADS = ("edge_feat", "edge_attr", "bias", "edge_weight")  # for each edge, so they are made only on request
MOST_THREADS_FOR_ONE_SWEEP = 4  # as in backward.h
_NAMES, _NO_CSR = Operands._fields, (None, None, None)
_CLAMP = 1.2345  # which no score of a check is likely to round to


class Call(NamedTuple):
    """The operands, indices and constants of one use. `operator.Call` says what each member is for."""

    operands: Operands
    seed: Tensor | None  # an int64 scalar on the operands' device, if there is dropout
    by_dst: CSR
    by_src: CSR | None  # only a backward pass needs it, and builds it if it is missing
    variant: Variant
    longest_row: int  # no row of either kind has more edges than this
    backend: str

    @classmethod
    def of(cls, tensors: Sequence[Any], constants: Sequence[Any]) -> Self:
        """Build the call that has these tensors and constants."""
        *operands, seed = tensors[:-6]
        by_dst, by_src = CSR(*tensors[-6:-3]), None if tensors[-3] is None else CSR(*tensors[-3:])
        score, activation, scale, negative_slope, dropout, longest_row, backend, *last = constants
        variant = Variant(find_score(score), activation, scale, negative_slope, dropout, *last)
        return cls(Operands(*operands), seed, by_dst, by_src, variant, longest_row, backend)

    @property
    def tensors(self) -> Tensors:
        """The inputs, followed by the tensors that have no gradient."""
        return *self.operands, self.seed, *self.by_dst, *(self.by_src or _NO_CSR)

    @property
    def constants(self) -> Sequence[Any]:
        """The numbers and strings of the operator's schema."""
        score, activation, scale, negative_slope, dropout, clamp, gives = self.variant
        return score.name, activation, scale, negative_slope, dropout, self.longest_row, self.backend, clamp, gives

    @property
    def num_inputs(self) -> int:
        """The number of tensors that can have gradients."""
        return len(_NAMES)

    @property
    def num_results(self) -> int:
        """The number of outputs that go to the caller."""
        return 3

    def check(self) -> None:
        """Raise unless the arguments fit each other."""
        v, rows = self.operands.v, self.by_dst
        check_seed(self.seed, self.variant.dropout, v.device)
        check_operands(self.operands, self.variant, rows.num_rows, rows.num_edges)
        if any(map(is_not, self.operands, cast(self.operands, self.variant.score, v.dtype, sum_type(v.dtype)))):
            raise TypeError(f"egt_dgl::attention takes operands in {v.dtype}, or the small ones in {sum_type(v.dtype)}")
        rows.check(rows.num_rows, rows.num_edges, v.device)
        if self.by_src is not None:
            self.by_src.check(v.shape[0], rows.num_edges, v.device)

    def output_layouts(self) -> Sequence[Layout | None]:
        """Return each output's shape and type, or None for one that this call lacks."""
        v, attr, rows, gives = self.operands.v, self.operands.edge_attr, self.by_dst, self.variant.gives
        (_, heads, width), nodes, dtype = v.shape, rows.num_rows, v.dtype
        return (
            ((nodes, heads, width), dtype),
            None if attr is None or gives == "weights" else ((nodes, heads, attr.shape[1]), sum_type(dtype)),
            None if gives == "sums" else ((rows.num_edges, heads, 1), sum_type(dtype)),
        )

    def kernels(self, backend: str) -> Kernels:
        """Return the code of the backend "cpu" or "triton"."""
        return load(backend)

    def graph(self) -> Adjacency:
        """Rebuild the list of edges from the rows."""
        dst, src = self.by_dst.ends()
        return Adjacency(src, dst, self.operands.v.shape[0], self.by_dst.num_rows)

    def formula(self) -> Callable[..., Tensors]:
        """Return the outputs as a function of the inputs, in plain PyTorch."""
        graph = self.graph()

        def of_operands(*operands: Tensor | None) -> Attended:
            widened = Operands._make(x if x is None else x.to(sum_type(x.dtype)) for x in operands)
            return plain.attend(graph, widened, self.variant, self.seed)

        return of_operands

    def case(self, upstream: Tensors | None, grads: Tensors | None) -> "Case":
        """Return the case that must pass its check before Triton may run this call."""
        x, variant, edges = self.operands, self.variant, self.by_dst.num_edges
        sources, heads, _ = x.v.shape
        return Case(
            variant.score.name,
            str(variant.activation),
            _names_of(x),
            self.seed is not None,
            variant.clamp is not None,
            variant.gives,
            x.v.dtype,
            heads,
            x.width,
            0 if x.edge_attr is None else x.edge_attr.shape[1],
            0 if x.edge_weight is None else x.edge_weight.shape[1],
            has_short_rows(edges, self.by_dst.num_rows),
            grads is not None and has_short_rows(edges, sources),
            None if grads is None else _names_of(grads),
            upstream is not None and upstream[2] is not None,
        )


def _names_of(operands: Tensors) -> tuple[str, ...]:
    return tuple([name for name, x in zip(_NAMES, operands, strict=True) if x is not None])


attention = Operator(
    "attention",
    Call,
    "Tensor v, Tensor? q, Tensor? k, Tensor? att, Tensor? edge_feat, Tensor? edge_attr, Tensor? q_edge, "
    "Tensor? bias, Tensor? edge_weight, Tensor? seed, Tensor dst_start, Tensor dst_other, Tensor dst_edge, "
    "Tensor? src_start, Tensor? src_other, Tensor? src_edge",
    "str score, str activation, float scale, float negative_slope, float dropout, int longest_row, str backend, "
    "float? clamp=None, str gives='sums'",
    outputs=3,
    always_wanted={index for index, name in enumerate(_NAMES) if name not in OPTIONAL_GRADS},
    always_given=(0, 1),
    strided_dims=(3,),
)


def attend(graph: Adjacency, operands: Operands, variant: Variant, seed: Tensor | None, backend: str) -> Attended:
    """Run the fused kernel on operands that fit the variant and the graph."""
    # A trace may later be run with or without gradients, so it must not depend on them.
    by_source_too = (
        _sweeps_twice(backend)
        and (variant.gives_sums or operands.k is not None)
        and dispatch.needs_gradients(operands)
        and not torch.jit.is_tracing()
    )
    by_dst, by_src = graph.rows("dst"), graph.rows("src") if by_source_too else None
    return Attended._make(attention(Call(operands, seed, by_dst, by_src, variant, graph.row_bound, backend)))


@dispatch.constant_when_compiled
def _sweeps_twice(backend: str) -> bool:
    """Return whether the backward pass needs the edges grouped by source too."""
    return backend != "cpu" or torch.get_num_threads() > MOST_THREADS_FOR_ONE_SWEEP


class Case(NamedTuple):
    """All that tells one compiled kernel from another, for `accuracy.measure`."""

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
    grads: tuple[str, ...] | None = _NAMES  # those that are wanted; None for no backward pass
    uses_weights: bool = True  # whether the weights, if it gives them, have a gradient

    @property
    def name(self) -> str:
        """The name under which `egt check` and warnings list the case."""
        score = find_score(self.score)
        words = [f"{self.score} {self.activation}" if score.formula else "sum"]
        words += [name for name in self.operands if name in OPTIONAL_GRADS and name not in score.needs]
        words += ["dropout"] * self.dropout + ["clamp"] * self.clamp + ["weights"] * (self.gives == "both")
        return " +".join(words) + " (weights alone)" * (self.gives == "weights")

    def run(self, device: torch.device, backend: str, dtype: torch.dtype) -> Results:
        """Return the results and the gradients on inputs that depend on the case alone."""
        generator, score = torch.Generator().manual_seed(0), find_score(self.score)

        def random(shape: tuple[int, ...], dtype: torch.dtype = dtype) -> Tensor:
            return sample_values(shape, generator, device, dtype)

        graph = sample_graph(self.few_in_edges, self.few_out_edges, generator, device)
        sizes = graph.num_src, graph.num_dst, graph.num_edges, self.heads, self.width, self.features
        shapes = operand_shapes(score, *sizes)
        shapes = shapes._replace(edge_weight=(graph.num_edges, min(self.weight_heads, self.heads)))
        if self.gives == "weights":
            shapes = shapes._replace(v=(graph.num_src, self.heads, 0))
        operands = Operands(**{name: random(getattr(shapes, name)) for name in self.operands})
        clamp = _CLAMP if self.clamp else None
        call = Call(
            operands=cast(operands, score, dtype, sum_type(dtype)),
            seed=torch.tensor(2**40 + 1, device=device) if self.dropout else None,
            by_dst=graph.rows("dst"),
            by_src=graph.rows("src"),
            variant=Variant(score, self.activation, self.width**-0.5, 0.2, 0.25 * self.dropout, clamp, self.gives),
            longest_row=graph.num_edges,
            backend=backend,
        )
        if self.grads is None:
            return attention.trial(call, None, ())
        *upstream, d_weights = (layout and random(*layout) for layout in call.output_layouts())
        wanted = [name in self.grads for name in _NAMES]
        return attention.trial(call, [*upstream, d_weights if self.uses_weights else None], wanted)
