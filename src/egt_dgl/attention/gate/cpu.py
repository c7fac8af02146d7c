"""Hands a `Call` to the kernel in `native/csrc/gate.cpp`, which declares these structures too."""

from ctypes import Structure, c_double, c_int64

import torch

from egt_dgl import native
from egt_dgl.attention.backends.cpu import Array, Rows, arrays
from egt_dgl.attention.backends.operator import Tensors
from egt_dgl.attention.gate.call import INPUTS, Call
from egt_dgl.native import fields


class _Gate(Structure):
    _fields_ = (
        *fields(c_int64, "is_double", "sources", "destinations", "edges", "width"),
        ("eps", c_double),
        ("by_dst", Rows),
        *fields(Array, *INPUTS, "out", "edge_out", "value_sum", "gate_sum", *(f"d_{name}" for name in INPUTS)),
    )


def forward(call: Call, outputs: Tensors) -> None:
    native.call("gate", _describe(call, outputs))


def backward(call: Call, saved: Tensors, upstream: Tensors, grads: Tensors) -> None:
    native.call("gate_backward", _describe(call, [*upstream, *saved, *grads]))


def _describe(call: Call, others: Tensors) -> _Gate:
    (sources, width), rows, dtype = call.v.shape, call.by_dst, call.v.dtype
    sizes = dtype == torch.float64, sources, rows.num_rows, rows.num_edges, width
    return _Gate(*sizes, call.eps, Rows(*map(native.data_pointer, rows)), *arrays([*call.inputs, *others], dtype))
