"""The `cpu` backend: hands a `Call` to the kernel in `native/csrc/attention/`, whose `call.h` declares these too."""

from ctypes import Structure, c_double, c_int64, c_void_p

import torch
from torch import Tensor

from egt_dgl import native
from egt_dgl.attention.backends.call import Call, Outputs
from egt_dgl.attention.graph.adjacency import CSR
from egt_dgl.attention.spec import Operands, check_known
from egt_dgl.native import fields

SCORES = ("dot", "gat", "gatv2", "none")  # both in the order of call.h
ACTIVATIONS = ("sigmoid", "tanh", "softmax")
MOST_THREADS_FOR_ONE_SWEEP = 4  # as in backward.h


class _Array(Structure):
    _fields_ = (("data", c_void_p), *fields(c_int64, "row_stride", "head_stride"))


class _Operands(Structure):
    _fields_ = fields(_Array, *Operands._fields)


class _CSR(Structure):
    _fields_ = fields(c_void_p, *CSR._fields)


class _Call(Structure):
    _fields_ = (
        *fields(c_int64, "is_double", "score", "activation"),
        *fields(c_int64, "sources", "destinations", "edges", "heads", "width", "edge_features"),
        *fields(c_double, "scale", "negative_slope", "dropout"),
        ("seed", c_int64),
        *fields(_CSR, "by_dst", "by_src"),
        ("operands", _Operands),
        *fields(_Array, *Outputs._fields, "d_out", "d_edge_out"),
        ("grads", _Operands),
    )


def forward(call: Call, outputs: Outputs) -> None:
    native.call("attention", _describe(call, outputs))


def backward(call: Call, outputs: Outputs, d_out: Tensor, d_edge_out: Tensor, grads: Operands) -> None:
    described, dtype = _describe(call, outputs), call.operands.v.dtype
    described.by_src, described.grads = _CSR(*map(native.data_pointer, call.by_src or ())), _operands(grads, dtype)
    described.d_out, described.d_edge_out = _array(d_out, dtype), _array(d_edge_out, dtype)
    for shared in (grads.edge_attr, grads.edge_weight):  # heads add their shares to these two
        if shared is not None:
            shared.zero_()
    native.call("attention_backward", described)


def _describe(call: Call, outputs: Outputs) -> _Call:
    x, variant, dtype = call.operands, call.variant, call.operands.v.dtype
    check_known(variant, "backend 'cpu'", SCORES, ACTIVATIONS)
    if dtype not in (torch.float32, torch.float64):
        raise TypeError(f"the CPU kernel takes float32 or float64, not {dtype}")
    sources, heads, width = x.v.shape
    return _Call(
        is_double=dtype == torch.float64,
        score=SCORES.index(variant.score),
        activation=ACTIVATIONS.index(variant.activation),
        sources=sources,
        destinations=call.by_dst.num_rows,
        edges=call.by_dst.num_edges,
        heads=heads,
        width=width,
        edge_features=0 if x.edge_attr is None else x.edge_attr.shape[1],
        scale=variant.scale,
        negative_slope=variant.negative_slope,
        dropout=0 if call.seed is None else variant.dropout,
        seed=0 if call.seed is None else int(call.seed),
        by_dst=_CSR(*map(native.data_pointer, call.by_dst)),
        operands=_operands(x, dtype),
        **{name: _array(y, dtype) for name, y in zip(Outputs._fields, outputs, strict=True) if y is not None},
    )


def _operands(operands: Operands, dtype: torch.dtype) -> _Operands:
    named = zip(Operands._fields, operands, strict=True)
    arrays = _Operands(**{name: _array(x, dtype) for name, x in named if x is not None})
    if operands.att is not None:  # one row for all nodes
        arrays.att.row_stride, arrays.att.head_stride = 0, operands.att.shape[1]
    if operands.edge_weight is not None:  # one weight for all heads, or one each
        arrays.edge_weight.head_stride = int(operands.edge_weight.shape[1] > 1)
    return arrays


def _array(x: Tensor, dtype: torch.dtype) -> _Array:
    if x.dtype != dtype:
        raise TypeError(f"the CPU kernel takes operands of one type, not {dtype} and {x.dtype}")
    strides = x.stride()
    return _Array(native.data_pointer(x), strides[0], strides[1] if len(strides) == 3 else 1)
