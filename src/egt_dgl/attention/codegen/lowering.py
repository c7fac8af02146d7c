"""Lower a program to values of `ir`, and let PyTorch's autograd derive those of its gradients."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.codegen import axes
from egt_dgl.attention.codegen.edges import Edges
from egt_dgl.attention.codegen.ir import Buffer, Value
from egt_dgl.attention.codegen.program import DST, EDGE, SHARED, NotFusable, Program, Step
from egt_dgl.attention.codegen.tracing import Traced, Tracer

_SAMPLE_EDGES = 13  # a prime, so that no view can split it
_VANISHING = {torch.float32: -64, torch.float64: -600}  # a softmax's terms end here, well short of denormal numbers


class MissingStep(NotFusable):
    """The kernels cannot compute this step."""

    def __init__(self, step: Step) -> None:
        super().__init__(f"the kernels lack `{step.name}` as it is used there")
        self.step = step


class Wanted(NamedTuple):
    """Say what a backward pass is given and is asked for."""

    upstream: tuple[bool, ...]  # for each output, whether it has a gradient
    grads: tuple[bool, ...]  # for each input, whether it needs one


class Lowered(NamedTuple):
    """A lowered program gives each of its results as a value for one node or edge."""

    outputs: dict[Buffer, Value]
    statistics: list[Value]  # of each destination's edges, which the backward pass reads
    grads: dict[Buffer, Value]  # each edge's share


def compute_type(program: Program) -> torch.dtype:
    """Return the type in which the kernels compute. Half precision is widened."""
    slots = (*program.inputs, *(slot for step in program.steps for slot in step.writes))
    return torch.float64 if any(program.slots[slot].dtype == torch.float64 for slot in slots) else torch.float32


def lower(program: Program, wanted: Wanted | None = None) -> Lowered:
    """Trace the program on a few edges, and with `wanted` its backward pass too. No mode of the caller's may be on.

    Raises:
        NotFusable: if the kernels cannot compute it; as `MissingStep` if one step is the cause.
    """
    types = [program.slots[slot].dtype for slot in program.inputs]
    tracer = Tracer(max((torch.finfo(x).eps for x in types if x.is_floating_point), default=2**-23))
    lowering = _Lowering(program, tracer)
    inputs = [lowering.input(index, wanted is not None and wanted.grads[index]) for index in range(len(types))]
    with tracer:
        results = lowering.forward(inputs)
        grads = {} if wanted is None else lowering.backward(inputs, results, wanted)
    stored = [*lowering.stored, *(tracer[x].dims for x in (*inputs, *results))]
    axes.find_heads(stored, [x.dims for x in tracer.all])
    forward_ends = max(tracer.all.index(tracer[x]) for x in results) + 1
    for traced in tracer.all[:forward_ends]:  # in order, which keeps the recursion shallow
        _ = traced.value
    outputs = {}
    for index, (result, how) in enumerate(zip(results, program.reduce, strict=True)):
        value = lowering.reduced(tracer[result].whole, how)
        outputs[Buffer(f"out{index}", DST if how else EDGE, value.shape)] = value
    for traced in tracer.all[forward_ends:]:
        _ = traced.value
    homes = [program.slots[slot].home for slot in program.inputs]
    shares = {Buffer(f"grad{index}", homes[index], x.whole.shape): x.whole for index, x in grads.items()}
    return Lowered(outputs, list(lowering.statistics), shares)


class _Lowering(Edges):
    def __init__(self, program: Program, tracer: Tracer) -> None:
        self.program, self.tracer, self.builder, self.dtype = program, tracer, tracer.builder, compute_type(program)
        self.edges = axes.Axis(_SAMPLE_EDGES, is_edges=True)
        self.stored: list[axes.Dims] = []  # of each draw of random numbers
        self.statistics: dict[Value, None] = {}
        self.normalisers: set[Value] = set()

    def input(self, index: int, needs_grad: bool) -> Tensor:
        home, shape, dtype = self.program.slots[self.program.inputs[index]]
        if dtype.is_complex or 0 in shape:
            raise NotFusable("the kernels lack complex numbers and empty rows")
        dims = axes.fresh(shape) if home == SHARED else [self.edges, *axes.fresh(shape)]
        x = torch.ones([axis.size for axis in dims], dtype=self.dtype if dtype.is_floating_point else dtype)
        x.requires_grad_(needs_grad)
        return self.tracer.bind(x, dims, lambda: self.builder.load(Buffer(f"in{index}", home, axes.shape_of(dims))))

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        program = self.program
        values = dict(zip(program.inputs, inputs, strict=True))
        integers = {slot for slot, x in values.items() if not x.is_floating_point() and x.dtype != torch.bool}
        for step in program.steps:
            try:
                step.run(values, self)
                if integers.intersection(step.reads) and not values[step.writes[0]].is_floating_point():
                    raise NotFusable("the kernels lack arithmetic on integers")
            except Exception as error:  # PyTorch's decompositions raise many kinds
                raise MissingStep(step) from error
        if not all(values[slot].is_floating_point() for slot in program.outputs):
            raise NotFusable("it returns integers or truth values")
        return [values[slot] for slot in program.outputs]

    def backward(self, inputs: Sequence[Tensor], results: Sequence[Tensor], wanted: Wanted) -> dict[int, Traced]:
        used = [index for index, y in enumerate(results) if wanted.upstream[index] and y.requires_grad]
        varied = [index for index, x in enumerate(inputs) if x.requires_grad]
        if not used:
            return {}
        upstream = [self._upstream(index, results[index]) for index in used]
        grads = torch.autograd.grad(
            [results[i] for i in used], [inputs[i] for i in varied], upstream, allow_unused=True
        )
        found = {index: self.tracer[grad] for index, grad in zip(varied, grads, strict=True) if grad is not None}
        for index, grad in found.items():
            axes.join(grad.dims, self.tracer[inputs[index]].dims)
        return found

    def _upstream(self, index: int, result: Tensor) -> Tensor:
        """Make the gradient of each edge's result, from that of the reduced one."""
        message, how = self.tracer[result], self.program.reduce[index]

        def make() -> Value:
            x = message.whole
            grad = self.builder.load(Buffer(f"upstream{index}", DST if how else EDGE, x.shape))
            if how in ("max", "min"):  # ties share it equally
                x = x if how == "max" else -x
                is_extreme = x.equals(x.over_edges("max"))
                return is_extreme.choose(grad / is_extreme.over_edges("sum"), 0)
            return grad / self._degree() if how == "mean" else grad

        return self.tracer.bind(torch.ones_like(result), message.dims, make)

    def reduced(self, x: Value, how: str | None) -> Value:
        if how is None:
            return x
        if how in ("sum", "mean"):
            return self._sum(x) if how == "sum" else self._sum(x) / self._degree()
        largest = self._statistic((x if how == "max" else -x).over_edges("max"))
        return self.builder.of(1).over_edges("sum").choose(largest if how == "max" else -largest, 0)

    def _degree(self) -> Value:
        return self._statistic(self.builder.of(1).over_edges("sum").apply("max", 1))

    def _statistic(self, x: Value) -> Value:
        self.statistics[x] = None
        return x

    def _sum(self, x: Value) -> Value:
        """Sum over each destination's edges. A softmax is normalised after that, which saves a pass over them."""
        rest, normaliser = self._factored(x)
        return x.over_edges("sum") if normaliser is None else rest.over_edges("sum") * normaliser

    def _factored(self, x: Value) -> tuple[Value, Value | None]:
        if x.op == "mul":
            for factor, other in (x.args, x.args[::-1]):
                if factor in self.normalisers:
                    return other, factor
                rest, normaliser = self._factored(factor) if factor is not other else (factor, None)
                if normaliser is not None:
                    return rest * other, normaliser
        return x, None

    def softmax(self, x: Tensor, plus_one: bool = False) -> Tensor:
        def forward(score: Value) -> Value:
            floor = 0 if plus_one else torch.finfo(self.dtype).min
            largest = self._statistic(score.over_edges("max").apply("max", floor))
            term = (score - largest < _VANISHING[self.dtype]).choose(0, (score - largest).apply("exp"))
            total = term.over_edges("sum") + ((-largest).apply("exp") if plus_one else 0)
            # The largest term is one, so this floor matters only where every score is -inf.
            self.normalisers.add(normaliser := self._statistic(1 / total.apply("max", 0.5)))
            return term * normaliser

        def backward(weight: Value, grad: Value) -> Value:
            return weight * (grad - self._sum(weight * grad))

        return _Rule.apply(x, self.tracer, forward, backward)

    def uniform(self, like: Tensor) -> Tensor:
        draw, dims = len(self.stored), self.tracer[like].dims
        self.stored.append(dims)
        return self.tracer.bind(torch.ones_like(like), dims, lambda: self.builder.uniform(draw, axes.shape_of(dims)))


class _Rule(torch.autograd.Function):
    """Apply an operation whose forward and backward rules are given as functions of values."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, tracer: Tracer, forward: Callable[..., Value], backward: Any) -> Tensor:
        source = tracer[x]
        result = tracer.bind(x.clone(), source.dims, lambda: forward(source.value))
        ctx.tracer, ctx.result, ctx.rule = tracer, tracer[result], backward
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        given, result, rule = ctx.tracer[grad], ctx.result, ctx.rule
        axes.join(given.dims, result.dims)
        return ctx.tracer.bind(grad.clone(), result.dims, lambda: rule(result.value, given.value)), None, None, None
