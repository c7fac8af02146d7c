"""The `cpu` backend: hands a `Problem` to the kernel in `native/csrc/attention/`, whose `call.h` declares these too."""

import ctypes
from ctypes import c_double, c_int64, c_void_p

import torch
from torch import Tensor

from egt_dgl import native
from egt_dgl.attention.graph.adjacency import CSR
from egt_dgl.attention.spec import ACTIVATIONS, SCORES, Operands, Problem, Results

MOST_THREADS_FOR_ONE_SWEEP = 4  # as in backward.h


class _Array(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("row_stride", c_int64), ("head_stride", c_int64))


class _Operands(ctypes.Structure):
    _fields_ = tuple((name, _Array) for name in Operands._fields)


class _Rows(ctypes.Structure):
    _fields_ = tuple((name, c_void_p) for name in CSR._fields)


class _Call(ctypes.Structure):
    _fields_ = (
        ("is_double", c_int64),
        ("score", c_int64),
        ("activation", c_int64),
        ("sources", c_int64),
        ("destinations", c_int64),
        ("edges", c_int64),
        ("heads", c_int64),
        ("width", c_int64),
        ("edge_features", c_int64),
        ("scale", c_double),
        ("negative_slope", c_double),
        ("dropout", c_double),
        ("seed", c_int64),
        ("by_dst", _Rows),
        ("by_src", _Rows),
        ("operands", _Operands),
        ("out", _Array),
        ("edge_out", _Array),
        ("softmax_stats", _Array),
        ("d_out", _Array),
        ("d_edge_out", _Array),
        ("grads", _Operands),
    )


def forward(problem: Problem, results: Results) -> None:
    native.call("attention", _describe(problem, results))


def backward(problem: Problem, results: Results, d_out: Tensor, d_edge_out: Tensor, grads: Operands) -> None:
    call, dtype = _describe(problem, results), problem.operands.v.dtype
    call.by_src = _rows(problem.by_src)
    call.d_out, call.d_edge_out = _array(d_out, dtype), _array(d_edge_out, dtype)
    # Heads add their shares to these two.
    for shared in (grads.edge_attr, grads.edge_weight):
        if shared is not None:
            shared.zero_()
    call.grads = _operands(grads, dtype)
    native.call("attention_backward", call)


def _describe(problem: Problem, results: Results) -> _Call:
    x, variant, dtype = problem.operands, problem.variant, problem.operands.v.dtype
    if dtype not in (torch.float32, torch.float64):
        raise TypeError(f"the CPU kernel takes float32 or float64, not {dtype}")
    sources, heads, width = x.v.shape
    return _Call(
        is_double=dtype == torch.float64,
        score=SCORES.index(variant.score),
        activation=ACTIVATIONS.index(variant.activation),
        sources=sources,
        destinations=problem.by_dst.indptr.shape[0] - 1,
        edges=problem.by_dst.edge.shape[0],
        heads=heads,
        width=width,
        edge_features=0 if x.edge_attr is None else x.edge_attr.shape[1],
        scale=variant.scale,
        negative_slope=variant.negative_slope,
        dropout=0 if problem.seed is None else variant.dropout,
        seed=0 if problem.seed is None else int(problem.seed),
        by_dst=_rows(problem.by_dst),
        operands=_operands(x, dtype),
        out=_array(results.out, dtype),
        edge_out=_array(results.edge_out, dtype),
        softmax_stats=_array(results.softmax_stats, dtype),
    )


def _rows(rows: CSR | None) -> _Rows:
    return _Rows(*(x if x is None else native.data_pointer(x) for x in rows or ()))


def _operands(operands: Operands, dtype: torch.dtype) -> _Operands:
    named = zip(Operands._fields, operands, strict=True)
    arrays = _Operands(**{name: _array(x, dtype) for name, x in named if x is not None})
    if operands.att is not None:  # one row for all nodes
        arrays.att.row_stride, arrays.att.head_stride = 0, operands.att.shape[1]
    if operands.edge_weight is not None:  # one weight for all heads, or one each
        arrays.edge_weight.head_stride = int(operands.edge_weight.shape[1] > 1)
    return arrays


def _array(x: Tensor | None, dtype: torch.dtype) -> _Array:
    if x is None:
        return _Array()
    if x.dtype != dtype:
        raise TypeError(f"the CPU kernel takes operands of one type, not {dtype} and {x.dtype}")
    strides = x.stride()
    return _Array(native.data_pointer(x), strides[0], strides[1] if len(strides) == 3 else 1)
