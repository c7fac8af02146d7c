"""Hands a `Call` to the kernel in `native/csrc/gate.cpp`, as the structure `Gate` that it declares."""

import struct

import torch

from egt_dgl import native
from egt_dgl.attention.backends.cpu import array_fields
from egt_dgl.attention.backends.operator import Tensors
from egt_dgl.attention.gate.call import INPUTS, Call

_GATE = struct.Struct("5qd3P" + "P2q" * 14)  # the sizes, eps, a CSR, then five inputs, four outputs and five gradients


def forward(call: Call, outputs: Tensors) -> None:
    """Fill the tensors in `outputs`."""
    native.call("gate", _packed(call, [*outputs, *[None] * len(INPUTS)]))


def backward(call: Call, saved: Tensors, upstream: Tensors, grads: Tensors) -> None:
    """Fill the tensors in `grads`, given the gradients of the results."""
    native.call("gate_backward", _packed(call, [*upstream, *saved, *grads]))


def _packed(call: Call, others: Tensors) -> bytes:
    (sources, width), rows, dtype = call.v.shape, call.by_dst, call.v.dtype
    sizes = dtype == torch.float64, sources, rows.num_rows, rows.num_edges, width
    return _GATE.pack(*sizes, call.eps, *map(native.data_pointer, rows), *array_fields([*call.inputs, *others], dtype))
