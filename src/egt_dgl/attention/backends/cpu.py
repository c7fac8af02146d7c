"""The `cpu` backend, which hands a `Call` to the kernel in `native/csrc/attention/`, laid out as in its `call.h`."""

import struct
from collections.abc import Iterable

import torch
from torch import Tensor

from egt_dgl import native
from egt_dgl.attention.backends.call import Call
from egt_dgl.attention.backends.operator import Tensors
from egt_dgl.attention.spec import NAMED, Attended, Operands

# The constants, two CSRs, and an Array for each operand, output and gradient. ctypes would take longer to fill
# a structure than the kernel takes on a small graph.
_CALL = struct.Struct("9q4dq" + "3P" * 2 + "P2q" * (2 * len(Operands._fields) + len(Attended._fields)))
_ABSENT = (0, 0, 0)
_NO_GRADS = _ABSENT * len(Operands._fields)
_ATT, _EDGE_WEIGHT = (3 * Operands._fields.index(name) for name in ("att", "edge_weight"))


def forward(call: Call, outputs: Tensors) -> None:
    """Fill the outputs."""
    native.call("attention", _packed(call, outputs, None))


def backward(call: Call, saved: Tensors, upstream: Tensors, grads: Tensors) -> None:
    """Fill the gradients."""
    named = Operands._make(grads)
    for shared in (named.edge_attr, named.edge_weight):  # heads add their shares to these two
        if shared is not None:
            shared.zero_()
    native.call("attention_backward", _packed(call, upstream, named))


def _packed(call: Call, outputs: Tensors, grads: Operands | None) -> bytes:
    x, variant, rows, dtype = call.operands, call.variant, call.by_dst, call.operands.v.dtype
    (sources, heads, _), features = x.v.shape, 0 if x.edge_attr is None else x.edge_attr.shape[1]
    dropout, seed = (0, 0) if call.seed is None else (variant.dropout, int(call.seed))
    return _CALL.pack(
        dtype == torch.float64, variant.score.kernel, NAMED.index(variant.activation),
        sources, rows.num_rows, rows.num_edges, heads, x.width, features,
        variant.scale, variant.negative_slope, dropout, variant.clamp or 0, seed,
        *map(native.data_pointer, rows),
        *(_ABSENT if call.by_src is None else map(native.data_pointer, call.by_src)),
        *_operands(x, dtype), *array_fields(outputs, dtype), *(_NO_GRADS if grads is None else _operands(grads, dtype)),
    )  # fmt: skip


def _operands(operands: Operands, dtype: torch.dtype) -> list[int]:
    fields = array_fields(operands, dtype)
    if operands.att is not None:  # one row for all nodes
        fields[_ATT + 1 : _ATT + 3] = 0, operands.att.shape[1]
    if operands.edge_weight is not None:  # one weight for all heads, or one each
        fields[_EDGE_WEIGHT + 2] = int(operands.edge_weight.shape[1] > 1)
    return fields


def array_fields(tensors: Iterable[Tensor | None], dtype: torch.dtype) -> list[int]:
    """Return each tensor's address, row stride and head stride."""
    if dtype not in (torch.float32, torch.float64):
        raise TypeError(f"the CPU kernel takes float32 or float64, not {dtype}")
    fields: list[int] = []
    for x in tensors:
        if x is None or not x.numel():
            fields += _ABSENT
        elif x.dtype != dtype:
            raise TypeError(f"the CPU kernel takes operands of one type, not {dtype} and {x.dtype}")
        else:
            strides = x.stride()
            fields += native.data_pointer(x), strides[0], strides[1] if len(strides) == 3 else 1
    return fields
