"""Hands a `Call` to the kernel in `native/csrc/all_pairs.cpp`, which declares this structure too."""

from ctypes import Structure, c_double, c_int64, c_void_p

import torch

from egt_dgl import native
from egt_dgl.attention.activations import ACTIVATIONS
from egt_dgl.attention.all_pairs.call import Call
from egt_dgl.attention.backends.cpu import Array, arrays
from egt_dgl.attention.backends.operator import Tensors
from egt_dgl.native import fields


class _AllPairs(Structure):
    _fields_ = (
        *fields(c_int64, "is_double", "activation", "graphs", "queries", "keys", "pairs", "heads", "width"),
        *fields(c_double, "scale", "dropout"),
        ("seed", c_int64),
        *fields(c_void_p, "q_ptr", "ptr"),
        *fields(Array, "q", "k", "v", "bias", "out", "d_q", "d_k", "d_v", "d_bias"),
    )


def forward(call: Call, outputs: Tensors) -> None:
    native.call("all_pairs", _describe(call, outputs))


def backward(call: Call, saved: Tensors, upstream: Tensors, grads: Tensors) -> None:
    native.call("all_pairs_backward", _describe(call, [*upstream, *grads]))


def _describe(call: Call, others: Tensors) -> _AllPairs:
    (queries, heads, width), dtype = call.q.shape, call.q.dtype
    pairs = 0 if call.bias is None else call.bias.shape[1]
    sizes = call.ptr.shape[0] - 1, queries, call.k.shape[0], pairs, heads, width
    dropout = (0, 0) if call.seed is None else (call.dropout, int(call.seed))
    offsets = native.data_pointer(call.q_ptr), native.data_pointer(call.ptr)
    kind = dtype == torch.float64, ACTIVATIONS.index(call.activation)
    return _AllPairs(*kind, *sizes, call.scale, *dropout, *offsets, *arrays([*call[:4], *others], dtype))
