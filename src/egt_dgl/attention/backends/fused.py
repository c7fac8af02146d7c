"""The registered operators `egt_dgl::attention` and `egt_dgl::attention_backward`, and the rule that joins them.

An operator takes tensors and constants only, so a `Call` crosses it as a flat list.
"""

from collections.abc import Sequence
from itertools import compress, islice
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from egt_dgl.attention.backends import checked, cpu, load, plain
from egt_dgl.attention.backends.call import Call, Outputs
from egt_dgl.attention.backends.choice import is_interpreted
from egt_dgl.attention.graph.adjacency import CSR, Adjacency
from egt_dgl.attention.spec import Operands, Variant, check_operands
from egt_dgl.native import dispatch

# The fields of a `Call`, in their order. Exported programs hold these names.
_TENSORS = (
    "Tensor v, Tensor? q, Tensor? k, Tensor? att, Tensor? edge_feat, Tensor? edge_attr, Tensor? q_edge, "
    "Tensor? bias, Tensor? edge_weight, Tensor? seed, Tensor dst_start, Tensor dst_other, Tensor dst_edge, "
    "Tensor? src_start, Tensor? src_other, Tensor? src_edge"
)
_CONSTANTS = "str score, str activation, float scale, float negative_slope, float dropout, int longest_row, str backend"
_NO_CSR, _UNKNOWN_LENGTH = (None,) * len(CSR._fields), 2**31


def attend(
    graph: Adjacency, operands: Operands, variant: Variant, seed: Tensor | None, backend: str
) -> tuple[Tensor, Tensor | None]:
    """`out`, and `edge_out` if there is `edge_attr`; see `spec.py`."""
    # A trace may later be run with or without gradients, so it must not depend on them.
    learns = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in operands)
    by_src = graph.rows("src") if learns and not torch.jit.is_tracing() and _sweeps_twice(backend) else None
    call = Call(operands, seed, graph.rows("dst"), by_src, variant, graph.longest_row or _UNKNOWN_LENGTH, backend)
    run = attention if dispatch.is_traced() else _Attention.apply  # the second spares a trip through the dispatcher
    out, edge_out, _ = run(*_tensors(call), *_constants(call))
    return out, None if operands.edge_attr is None else edge_out


@dispatch.constant_when_compiled
def _sweeps_twice(backend: str) -> bool:
    """Whether the backward pass needs the edges grouped by source too."""
    return backend != "cpu" or torch.get_num_threads() > cpu.MOST_THREADS_FOR_ONE_SWEEP


def _tensors(call: Call) -> tuple[Tensor | None, ...]:
    return *call.operands, call.seed, *call.by_dst, *(call.by_src or _NO_CSR)


def _constants(call: Call) -> tuple[str | float, ...]:
    return *call.variant[:5], call.longest_row, call.backend


def _unflatten(arguments: Sequence[Any]) -> Call:
    rest = iter(arguments)
    operands, seed = Operands._make(islice(rest, len(Operands._fields))), next(rest)
    by_dst, by_src = CSR._make(islice(rest, len(CSR._fields))), CSR._make(islice(rest, len(CSR._fields)))
    *variant, longest_row, backend = rest
    by_src_or_none = None if by_src.indptr is None else by_src
    return Call(operands, seed, by_dst, by_src_or_none, Variant(*variant), longest_row, backend)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: object) -> tuple[Tensor, ...]:
        with dispatch.below_autograd():
            call, outputs = _unflatten(arguments), Outputs(*attention(*arguments))
        # Only softmax needs its outputs going backward, so the others' may be changed in place.
        ctx.save_for_backward(*(outputs if call.variant.is_softmax else [None] * len(outputs)), *_tensors(call))
        ctx.constants = _constants(call)
        ctx.mark_non_differentiable(outputs.softmax_stats)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor, d_edge_out: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        out, edge_out, softmax_stats, *tensors = ctx.saved_tensors
        arguments, wanted = (*tensors, *ctx.constants), ctx.needs_input_grad[: len(Operands._fields)]
        if dispatch.backward_needs_formula(d_out):
            call = _unflatten(arguments)
            grads = dispatch.formula_grads(plain.formula(call), call.operands, (d_out, d_edge_out))
        else:
            grads = attention_backward(d_out, d_edge_out, out, edge_out, softmax_stats, wanted, *arguments)
        grads = [grad if want else None for grad, want in zip(grads, wanted, strict=True)]
        return *grads, *[None] * (len(arguments) - len(grads))


def _forward(*arguments: object) -> tuple[Tensor, ...]:
    call = _validated(_unflatten(arguments))
    outputs = call.empty_outputs()
    _kernels(call).forward(call, outputs)
    return tuple(outputs)


def _backward(*arguments: Any, fake: bool = False) -> tuple[Tensor, ...]:
    d_out, d_edge_out, out, edge_out, softmax_stats, wanted, *rest = arguments
    call = _unflatten(rest) if fake else _validated(_unflatten(rest))
    grads = call.empty_grads(list(compress(Operands._fields, wanted)))
    if not fake:
        outputs, shapes = Outputs(*map(_readable, (out, edge_out, softmax_stats))), call.output_shapes()
        given = [*zip((d_out, d_edge_out), shapes, strict=False)]
        given += zip(outputs, shapes, strict=True) if call.variant.is_softmax else ()
        if any(y is None or y.shape != shape or y.device != grads.v.device for y, shape in given):
            raise ValueError("egt_dgl::attention_backward takes egt_dgl::attention's outputs, and gradients like them")
        if call.by_src is None and _kernels(call) is not cpu:
            call = call._replace(by_src=call.graph().rows("src"))
        _kernels(call).backward(call, outputs, _readable(d_out), _readable(d_edge_out), grads)
    return tuple(grads.v.new_empty(0) if grad is None else grad for grad in grads)  # an operator cannot return None


def _kernels(call: Call) -> ModuleType:
    """An exported model may be moved to another device, so a GPU tensor always goes to Triton, and never to C."""
    if call.operands.v.is_cpu and (call.backend == "cpu" or not is_interpreted()):
        return cpu
    return load("triton") if call.backend == "triton" else checked


def _readable(x: Any) -> Tensor:
    return x if x is None or (x.dim() == 3 and x.stride(2) == 1) else x.contiguous()


def _validated(call: Call) -> Call:
    """Anyone can call an operator, so nothing about its arguments is taken on trust. The kernels check the ids."""
    seed, device = call.seed, call.operands.v.device
    if not 0 <= call.variant.dropout <= 1:
        raise ValueError(f"dropout must lie between 0 and 1, not {call.variant.dropout}")
    if seed is not None and (seed.shape, seed.dtype, seed.device) != ((), torch.int64, device):
        raise ValueError(f"seed must be an int64 scalar on {device}")
    num_dst, num_edges = call.by_dst.num_rows, call.by_dst.num_edges
    check_operands(call.operands, call.variant, num_dst, num_edges)
    _check_rows(call.by_dst, num_dst, num_edges, device)
    if call.by_src is not None:
        _check_rows(call.by_src, call.operands.v.shape[0], num_edges, device)
    return call._replace(operands=Operands._make(map(_readable, call.operands)))


def _check_rows(rows: CSR, count: int, num_edges: int, device: torch.device) -> None:
    sizes, dtypes = (count + 1, num_edges, num_edges), (torch.int64, torch.int32, torch.int32)
    for x, size, dtype in zip(rows, sizes, dtypes, strict=True):
        if count < 0 or x is None or (x.shape, x.dtype, x.device) != ((size,), dtype, device) or not x.is_contiguous():
            raise ValueError(f"the row indices do not describe {count} nodes and {num_edges} edges on {device}")


attention = dispatch.register(
    f"attention({_TENSORS}, {_CONSTANTS}) -> (Tensor, Tensor, Tensor)",
    _forward,
    fake=lambda *arguments: tuple(_unflatten(arguments).empty_outputs()),
)
attention_backward = dispatch.register(
    "attention_backward(Tensor d_out, Tensor d_edge_out, Tensor? out, Tensor? edge_out, Tensor? softmax_stats, "
    f"bool[] wanted, {_TENSORS}, {_CONSTANTS}) -> ({', '.join(['Tensor'] * len(Operands._fields))})",
    _backward,
    fake=lambda *arguments: _backward(*arguments, fake=True),
)
dispatch.register_autograd("attention", _Attention)
