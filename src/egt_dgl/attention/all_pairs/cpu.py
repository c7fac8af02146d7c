"""Hands a `Call` to the kernel in `native/csrc/all_pairs.cpp`, as the structure `AllPairs` that it declares."""

import struct

import torch

from egt_dgl import native
from egt_dgl.attention.activations import ACTIVATIONS
from egt_dgl.attention.all_pairs.call import Call
from egt_dgl.attention.backends.cpu import array_fields
from egt_dgl.attention.backends.operator import Tensors

# Its kind and sizes, the scale, dropout and its seed, the offsets, then four inputs, the result and four gradients.
_ALL_PAIRS = struct.Struct("8q2dq2P" + "P2q" * 9)


def forward(call: Call, outputs: Tensors) -> None:
    """Fill the tensors in `outputs`."""
    native.call("all_pairs", _packed(call, [*outputs, *[None] * 4]))


def backward(call: Call, saved: Tensors, upstream: Tensors, grads: Tensors) -> None:
    """Fill the tensors in `grads`, given the gradients of the results."""
    native.call("all_pairs_backward", _packed(call, [*upstream, *grads]))


def _packed(call: Call, others: Tensors) -> bytes:
    (queries, heads, width), dtype = call.q.shape, call.q.dtype
    pairs = 0 if call.bias is None else call.bias.shape[1]
    sizes = call.ptr.shape[0] - 1, queries, call.k.shape[0], pairs, heads, width
    dropout = (0, 0) if call.seed is None else (call.dropout, int(call.seed))
    offsets = native.data_pointer(call.q_ptr), native.data_pointer(call.ptr)
    kind = dtype == torch.float64, ACTIVATIONS.index(call.activation)
    return _ALL_PAIRS.pack(*kind, *sizes, call.scale, *dropout, *offsets, *array_fields([*call[:4], *others], dtype))
