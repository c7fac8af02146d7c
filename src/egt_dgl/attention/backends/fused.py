"""The registered operators `egt_dgl::attention` and `egt_dgl::attention_backward`, and the rule that joins them.

They take tensors and constants only. Behind them stand the two fused backends, `cpu` and `triton`, each a module with

    forward(problem, results)                            fills `results`
    backward(problem, results, d_out, d_edge_out, grads)  fills the tensors in `grads`

Every tensor's last dimension is contiguous by then. Tensors of three dimensions may have any other strides.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from egt_dgl.attention.backends import cpu, plain
from egt_dgl.attention.backends.choice import triton_backend
from egt_dgl.attention.graph.adjacency import CSR, Adjacency
from egt_dgl.attention.spec import ACTIVATIONS, SCORES, Operands, Problem, Results, Variant, check_operands
from egt_dgl.native import dispatch

# A `Problem`, spelled out. `_flatten` and `_unflatten` follow this order.
_PROBLEM = (
    "Tensor v, Tensor? q, Tensor? k, Tensor? att, Tensor? edge_feat, Tensor? edge_attr, Tensor? q_edge, "
    "Tensor? bias, Tensor? edge_weight, Tensor? seed, "
    "Tensor dst_start, Tensor dst_other, Tensor dst_edge, "
    "Tensor? src_start, Tensor? src_other, Tensor? src_edge, "
    "str score, str activation, float scale, float negative_slope, float dropout, int longest_row, str backend"
)
_OPERANDS, _SEED, _BY_DST, _BY_SRC, _VARIANT = slice(0, 9), 9, slice(10, 13), slice(13, 16), slice(16, 21)
_TENSORS, _CONSTANTS = slice(0, 16), slice(16, None)
_UNKNOWN_LENGTH = 2**31
_OPTIONAL_GRADS = ("edge_feat", "edge_attr", "bias", "edge_weight")  # per edge, so made only on request


def attend(
    graph: Adjacency, operands: Operands, variant: Variant, seed: Tensor | None, backend: str
) -> tuple[Tensor, Tensor | None]:
    """`out`, and `edge_out` if there is `edge_attr`; see `operands.py`."""
    # A trace may later be run with or without gradients, so it must not depend on them.
    learns = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in operands)
    by_src = graph.rows("src") if learns and not torch.jit.is_tracing() and _sweeps_twice(backend) else None
    problem = Problem(operands, variant, seed, graph.rows("dst"), by_src, graph.longest_row or _UNKNOWN_LENGTH)
    run = attention if dispatch.is_traced() else _Attention.apply  # the second spares a trip through the dispatcher
    out, edge_out, _ = run(*_flatten(problem), backend)
    return out, None if operands.edge_attr is None else edge_out


@dispatch.constant_when_compiled
def _sweeps_twice(backend: str) -> bool:
    """Whether the backward pass needs the edges grouped by source too."""
    return backend != "cpu" or torch.get_num_threads() > cpu.MOST_THREADS_FOR_ONE_SWEEP


def _flatten(problem: Problem) -> tuple[Any, ...]:
    by_src = problem.by_src or [None] * len(CSR._fields)
    return (*problem.operands, problem.seed, *problem.by_dst, *by_src, *problem.variant, problem.longest_row)


def _unflatten(arguments: Sequence[Any]) -> Problem:
    by_src = CSR(*arguments[_BY_SRC])
    return Problem(
        operands=Operands(*arguments[_OPERANDS]),
        variant=Variant(*arguments[_VARIANT]),
        seed=arguments[_SEED],
        by_dst=CSR(*arguments[_BY_DST]),
        by_src=None if by_src.indptr is None else by_src,
        longest_row=arguments[-2],
    )


def _as_graph(problem: Problem) -> Adjacency:
    dst, src = problem.by_dst.ends()
    return Adjacency(src, dst, problem.operands.v.shape[0], problem.by_dst.indptr.shape[0] - 1)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        with dispatch.below_autograd():
            results = Results(*attention(*arguments))
        # Only softmax needs its results going backward, so the others' may be changed in place.
        kept = results if Variant(*arguments[_VARIANT]).is_softmax else [None] * len(results)
        ctx.save_for_backward(*kept, *arguments[_TENSORS])
        ctx.constants = arguments[_CONSTANTS]
        ctx.mark_non_differentiable(results.softmax_stats)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor, d_edge_out: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        out, edge_out, softmax_stats, *tensors = ctx.saved_tensors
        arguments = (*tensors, *ctx.constants)
        wanted = list(ctx.needs_input_grad[_OPERANDS])
        if dispatch.backward_needs_formula(d_out):
            grads = _formula_grads(_unflatten(arguments), d_out, d_edge_out)
        else:
            grads = attention_backward(d_out, d_edge_out, out, edge_out, softmax_stats, wanted, *arguments)
        grads = [grad if want else None for grad, want in zip(grads, wanted, strict=True)]
        return *grads, *[None] * (len(arguments) - len(grads))


def _formula_grads(problem: Problem, d_out: Tensor, d_edge_out: Tensor) -> list[Tensor | None]:
    graph, exact = _as_graph(problem), torch.promote_types(d_out.dtype, torch.float32)

    def formula(*inputs: Any) -> tuple[Tensor, Tensor | None]:
        operands = Operands._make(x if x is None else x.to(exact) for x in inputs)
        return plain.attend(graph, operands, problem.variant, problem.seed)

    return dispatch.formula_grads(formula, problem.operands, (d_out, d_edge_out))


def _empty_results(*arguments: Any) -> Results:
    x, variant = Operands(*arguments[_OPERANDS]), Variant(*arguments[_VARIANT])
    num_dst, heads, width = arguments[_BY_DST.start].shape[0] - 1, *x.v.shape[1:]
    exact = torch.promote_types(x.v.dtype, torch.float32)
    return Results(
        out=x.v.new_empty(num_dst, heads, width),
        edge_out=x.v.new_empty(num_dst, heads, 0 if x.edge_attr is None else x.edge_attr.shape[1], dtype=exact),
        softmax_stats=x.v.new_empty(num_dst, heads, 2 if variant.is_softmax else 0, dtype=exact),
    )


def _empty_grads(operands: Operands, wanted: Sequence[bool]) -> Operands:
    """Contiguous, and None for an absent operand or an unwanted per-edge one."""
    return Operands._make(
        None if x is None or (name in _OPTIONAL_GRADS and not want) else x.new_empty(x.shape)
        for name, x, want in zip(Operands._fields, operands, wanted, strict=True)
    )


def _as_outputs(grads: Operands) -> tuple[Tensor, ...]:
    """An operator cannot return None."""
    return tuple(grads.v.new_empty(0) if grad is None else grad for grad in grads)


def _fake_backward(
    d_out: Tensor, d_edge_out: Tensor, out: Any, edge_out: Any, stats: Any, wanted: Sequence[bool], *arguments: Any
) -> tuple[Tensor, ...]:
    return _as_outputs(_empty_grads(Operands(*arguments[_OPERANDS]), wanted))


def _forward(*arguments: Any) -> tuple[Tensor, ...]:
    problem = _checked(_unflatten(arguments))
    results = _empty_results(*arguments)
    _kernels(arguments[-1], results.out).forward(problem, results)
    return tuple(results)


def _backward(
    d_out: Tensor, d_edge_out: Tensor, out: Any, edge_out: Any, stats: Any, wanted: Sequence[bool], *arguments: Any
) -> tuple[Tensor, ...]:
    problem = _checked(_unflatten(arguments))
    kernels = _kernels(arguments[-1], d_out)
    if problem.by_src is None and kernels is not cpu:
        problem = problem._replace(by_src=_as_graph(problem).rows("src"))
    x, results = problem.operands, Results(*map(_readable, (out, edge_out, stats)))
    rows = (len(problem.by_dst.indptr) - 1, x.v.shape[1])
    shapes = [(*rows, x.v.shape[2]), (*rows, 0 if x.edge_attr is None else x.edge_attr.shape[1])]
    given = [d_out, d_edge_out]
    if problem.variant.is_softmax:
        shapes, given = [*shapes, *shapes, (*rows, 2)], [*given, *results]
    if any(y is None or y.shape != shape or y.device != x.v.device for y, shape in zip(given, shapes, strict=True)):
        raise ValueError("egt_dgl::attention_backward takes the results of egt_dgl::attention, and gradients like them")
    grads = _empty_grads(x, wanted)
    kernels.backward(problem, results, _readable(d_out), _readable(d_edge_out), grads)
    return _as_outputs(grads)


def _kernels(backend: str, like: Tensor) -> ModuleType:
    """An exported model may be moved to another device, so a GPU tensor always goes to Triton, and never to C."""
    if like.is_cpu and (backend == "cpu" or not triton_backend().is_interpreted()):
        return cpu
    return triton_backend()


def _readable(x: Any) -> Any:
    if x is None or (x.dim() == 3 and x.stride(2) == 1):
        return x
    return x.contiguous()


def _checked(problem: Problem) -> Problem:
    """Anyone can call an operator, so nothing about its arguments is taken on trust. The kernels check the ids."""
    variant, device = problem.variant, problem.operands.v.device
    if variant.score not in SCORES or variant.activation not in ACTIVATIONS or not 0 <= variant.dropout <= 1:
        raise ValueError(f"egt_dgl::attention has no such variant: {variant}")
    if problem.seed is not None and (problem.seed.shape, problem.seed.dtype, problem.seed.device) != (
        (),
        torch.int64,
        device,
    ):
        raise ValueError(f"seed must be an int64 scalar on {device}")
    num_dst, num_edges = problem.by_dst.indptr.numel() - 1, problem.by_dst.edge.numel()
    check_operands(problem.operands, variant.score, num_dst, num_edges)
    _check_rows(problem.by_dst, num_dst, num_edges, device)
    if problem.by_src is not None:
        _check_rows(problem.by_src, len(problem.operands.v), num_edges, device)
    return problem._replace(operands=Operands._make(map(_readable, problem.operands)))


def _check_rows(rows: CSR, count: int, num_edges: int, device: torch.device) -> None:
    sizes, dtypes = (count + 1, num_edges, num_edges), (torch.int64, torch.int32, torch.int32)
    for x, size, dtype in zip(rows, sizes, dtypes, strict=True):
        if count < 0 or x is None or (x.shape, x.dtype, x.device) != ((size,), dtype, device) or not x.is_contiguous():
            raise ValueError(f"the row indices do not describe {count} nodes and {num_edges} edges on {device}")


attention = dispatch.register(
    f"attention({_PROBLEM}) -> (Tensor, Tensor, Tensor)", _forward, fake=lambda *x: tuple(_empty_results(*x))
)
attention_backward = dispatch.register(
    "attention_backward(Tensor d_out, Tensor d_edge_out, Tensor? out, Tensor? edge_out, Tensor? softmax_stats, "
    f"bool[] wanted, {_PROBLEM}) -> ({', '.join(['Tensor'] * len(Operands._fields))})",
    _backward,
    fake=_fake_backward,
)
dispatch.register_autograd("attention", _Attention)
