"""The registered operators `egt_dgl::attention` and `egt_dgl::attention_backward`, and the rule that joins them.

An operator takes tensors and constants only, so a `Call` crosses it as a flat list. That trip, and the checks on its
far side, cost more than a small graph's attention, so ordinary tensors in eager mode go straight to the kernels.
"""

from collections.abc import Sequence
from itertools import compress, islice
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from egt_dgl.attention.backends import checked, cpu, load, plain
from egt_dgl.attention.backends.call import Call
from egt_dgl.attention.backends.choice import is_interpreted
from egt_dgl.attention.graph.adjacency import CSR, Adjacency
from egt_dgl.attention.spec import Attended, Operands, Variant, check_operands, sum_type
from egt_dgl.native import dispatch

# The parts of a `Call`. Exported programs hold these names, so a new one comes last, with a default.
_TENSORS = (
    "Tensor v, Tensor? q, Tensor? k, Tensor? att, Tensor? edge_feat, Tensor? edge_attr, Tensor? q_edge, "
    "Tensor? bias, Tensor? edge_weight, Tensor? seed, Tensor dst_start, Tensor dst_other, Tensor dst_edge, "
    "Tensor? src_start, Tensor? src_other, Tensor? src_edge"
)
_CONSTANTS = (
    "str score, str activation, float scale, float negative_slope, float dropout, int longest_row, str backend, "
    "float? clamp=None, str gives='sums'"
)
_NO_CSR, _UNKNOWN_LENGTH = (None,) * len(CSR._fields), 2**31


def attend(graph: Adjacency, operands: Operands, variant: Variant, seed: Tensor | None, backend: str) -> Attended:
    """For operands that fit the variant and the graph."""
    # A trace may later be run with or without gradients, so it must not depend on them.
    learns = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in operands)
    reaches_sources = variant.gives_sums or operands.k is not None
    by_source_too = learns and reaches_sources and not torch.jit.is_tracing() and _sweeps_twice(backend)
    by_dst, by_src = graph.rows("dst"), graph.rows("src") if by_source_too else None
    call = Call(operands, seed, by_dst, by_src, variant, graph.longest_row or _UNKNOWN_LENGTH, backend)
    if dispatch.is_traced() or not dispatch.may_skip_dispatcher(*operands, seed, by_dst.indptr):
        out, edge_out, weights = attention(*_tensors(call), *_constants(call))
        has_edge_out = operands.edge_attr is not None and variant.gives_sums
        return Attended(out, edge_out if has_edge_out else None, weights if variant.gives_weights else None)
    _check_indices(call, graph.num_dst, graph.num_edges)
    return Attended(*_Direct.apply(call, *operands)) if learns else _forward(call)


@dispatch.constant_when_compiled
def _sweeps_twice(backend: str) -> bool:
    """Whether the backward pass needs the edges grouped by source too."""
    return backend != "cpu" or torch.get_num_threads() > cpu.MOST_THREADS_FOR_ONE_SWEEP


def _forward(call: Call) -> Attended:
    outputs = call.empty_outputs()
    _kernels(call).forward(call._replace(operands=Operands._make(map(_readable, call.operands))), outputs)
    return outputs


def _backward(call: Call, upstream: Attended, wanted: Sequence[bool]) -> Operands:
    kernels, grads = _kernels(call), call.empty_grads(list(compress(Operands._fields, wanted)))
    if call.by_src is None and kernels is not cpu and (call.variant.gives_sums or call.operands.k is not None):
        call = call._replace(by_src=call.graph().rows("src"))
    call = call._replace(operands=Operands._make(map(_readable, call.operands)))
    kernels.backward(call, Attended._make(map(_readable, upstream)), grads)
    return grads


def _kernels(call: Call) -> ModuleType:
    """An exported model may be moved to another device, so a GPU tensor always goes to Triton, and never to C."""
    if call.operands.v.is_cpu and (call.backend == "cpu" or not is_interpreted()):
        return cpu
    return load("triton") if call.backend == "triton" else checked


def _readable(x: Any) -> Tensor:
    return x if x is None or (x.dim() == 3 and x.shape[2] > 1 and x.stride(2) == 1) else x.contiguous()


def _grads(
    call: Call, given: Sequence[Tensor | None], wanted: Sequence[bool], is_as_checked: bool
) -> list[Tensor | None]:
    """The operands' gradients. `given` are those of the outputs, and None for one that went unused."""
    v, (out, edge_out, weights), (d_out, d_edge_out, d_weights) = call.operands.v, call.output_shapes(), given
    assert out is not None
    upstream = Attended(
        v.new_zeros(out) if d_out is None else d_out,
        edge_out and (v.new_zeros(edge_out, dtype=sum_type(v.dtype)) if d_edge_out is None else d_edge_out),
        weights and d_weights,
    )
    grads: Sequence[Tensor | None]
    if any(grad is not None and dispatch.backward_needs_formula(grad) for grad in upstream):
        grads = dispatch.formula_grads(plain.formula(call), call.operands, upstream)
    elif is_as_checked and dispatch.may_skip_dispatcher(*upstream, *call.operands):
        grads = _backward(call, upstream, wanted)
    else:
        grads = attention_backward(*upstream, wanted, *_tensors(call), *_constants(call))
    return [grad if want else None for grad, want in zip(grads, wanted, strict=True)]


class _Direct(torch.autograd.Function):
    """Takes a `Call`, and its operands again. No output is saved, so each may be changed in place."""

    @staticmethod
    def forward(ctx: Any, call: Call, *operands: Tensor | None) -> tuple[Tensor | None, ...]:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*operands)
        ctx.rest, ctx.shapes = call[1:], _shapes(operands)
        return tuple(_forward(call))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        call = Call(Operands._make(ctx.saved_tensors), *ctx.rest)
        # A tensor's `.data` may have been replaced since.
        return None, *_grads(call, upstream, ctx.needs_input_grad[1:], _shapes(call.operands) == ctx.shapes)


def _shapes(tensors: Sequence[Tensor | None]) -> list[tuple[torch.Size, torch.device]]:
    return [(x.shape, x.device) for x in tensors if x is not None]


class _OfOperator(torch.autograd.Function):
    """The same for the operator's flat arguments."""

    @staticmethod
    def forward(ctx: Any, *arguments: object) -> tuple[Tensor, ...]:
        call = _unflatten(arguments)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*_tensors(call))
        ctx.constants = _constants(call)
        with dispatch.below_autograd():
            return attention(*arguments)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        call, count = _unflatten((*ctx.saved_tensors, *ctx.constants)), len(Operands._fields)
        grads = _grads(call, upstream, ctx.needs_input_grad[:count], is_as_checked=False)
        return *grads, *[None] * (len(ctx.needs_input_grad) - count)


def _tensors(call: Call) -> tuple[Tensor | None, ...]:
    return *call.operands, call.seed, *call.by_dst, *(call.by_src or _NO_CSR)


def _constants(call: Call) -> tuple[object, ...]:
    score, activation, scale, negative_slope, dropout, clamp, gives = call.variant
    return score, activation, scale, negative_slope, dropout, call.longest_row, call.backend, clamp, gives


def _unflatten(arguments: Sequence[Any]) -> Call:
    """The dispatcher leaves out the last arguments where they have their defaults."""
    rest = iter(arguments)
    operands, seed = Operands._make(islice(rest, len(Operands._fields))), next(rest)
    by_dst, by_src = CSR._make(islice(rest, len(CSR._fields))), CSR._make(islice(rest, len(CSR._fields)))
    score, activation, scale, negative_slope, dropout, longest_row, backend, *last = rest
    variant = Variant(score, activation, scale, negative_slope, dropout, *last)
    return Call(operands, seed, by_dst, None if by_src.indptr is None else by_src, variant, longest_row, backend)


def _forward_operator(*arguments: object, fake: bool = False) -> tuple[Tensor, ...]:
    call = _unflatten(arguments)
    return _without_none(call.empty_outputs() if fake else _forward(_validated(call)), call)


def _backward_operator(*arguments: Any, fake: bool = False) -> tuple[Tensor, ...]:
    d_out, d_edge_out, d_weights, wanted, *rest = arguments
    call, upstream = _unflatten(rest), Attended(d_out, d_edge_out, d_weights)
    if fake:
        return _without_none(call.empty_grads(list(compress(Operands._fields, wanted))), call)
    shapes = _validated(call).output_shapes()
    if d_weights is None:  # the one that may be left out
        shapes[-1] = None
    found = [None if grad is None else (grad.shape, grad.device) for grad in upstream]
    if found != [shape and (shape, call.operands.v.device) for shape in shapes]:
        raise ValueError("egt_dgl::attention_backward takes gradients like the outputs of egt_dgl::attention")
    return _without_none(_backward(call, upstream, wanted), call)


def _without_none(results: Sequence[Tensor | None], call: Call) -> tuple[Tensor, ...]:
    """An operator cannot return None."""
    return tuple(call.operands.v.new_empty(0) if x is None else x for x in results)


def _validated(call: Call) -> Call:
    """Anyone can call an operator, so nothing about its arguments is taken on trust. The kernels check the ids."""
    seed, device = call.seed, call.operands.v.device
    if not 0 <= call.variant.dropout <= 1:
        raise ValueError(f"dropout must lie between 0 and 1, not {call.variant.dropout}")
    if seed is not None and (seed.shape, seed.dtype, seed.device) != ((), torch.int64, device):
        raise ValueError(f"seed must be an int64 scalar on {device}")
    num_dst, num_edges = call.by_dst.num_rows, call.by_dst.num_edges
    check_operands(call.operands, call.variant, num_dst, num_edges)
    _check_indices(call, num_dst, num_edges)
    return call


def _check_indices(call: Call, num_dst: int, num_edges: int) -> None:
    v = call.operands.v
    check_rows(call.by_dst, num_dst, num_edges, v.device)
    if call.by_src is not None:
        check_rows(call.by_src, v.shape[0], num_edges, v.device)


def check_rows(rows: CSR, count: int, num_edges: int, device: torch.device) -> None:
    sizes, dtypes = (count + 1, num_edges, num_edges), (torch.int64, torch.int32, torch.int32)
    for x, size, dtype in zip(rows, sizes, dtypes, strict=True):
        if count < 0 or x is None or (x.shape, x.dtype, x.device) != ((size,), dtype, device) or not x.is_contiguous():
            raise ValueError(f"the row indices do not describe {count} nodes and {num_edges} edges on {device}")


attention = dispatch.register(
    f"attention({_TENSORS}, {_CONSTANTS}) -> (Tensor, Tensor, Tensor)",
    _forward_operator,
    fake=lambda *arguments: _forward_operator(*arguments, fake=True),
)
attention_backward = dispatch.register(
    f"attention_backward(Tensor d_out, Tensor? d_edge_out, Tensor? d_weights, bool[] wanted, {_TENSORS}, {_CONSTANTS})"
    f" -> ({', '.join(['Tensor'] * len(Operands._fields))})",
    _backward_operator,
    fake=lambda *arguments: _backward_operator(*arguments, fake=True),
)
dispatch.register_autograd("attention", _OfOperator)
