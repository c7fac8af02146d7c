"""Which queries meet which keys, and the check of a caller's offsets."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from egt_dgl.native import dispatch

Sizes = list[tuple[int, int]]  # each graph's number of queries and of keys


class Pairs(NamedTuple):
    """The pairs of a batch, in which graph g has the queries from `q_ptr[g]` and the keys from `ptr[g]` on.

    Pairs are numbered by graph, then by query, then by key. The offsets are trusted: `as_pairs` checks a caller's.
    """

    q_ptr: Tensor  # int64 [graphs + 1]
    ptr: Tensor
    sizes: Sizes | None = None  # the same on the host, if known; only the plain formula needs them

    def first_pairs(self) -> Tensor:
        """Return the number of each graph's first pair."""
        counts = self.q_ptr.diff() * self.ptr.diff()
        return counts.cumsum(0) - counts

    def read(self) -> "Pairs":
        """Return these pairs with their `sizes`, which may take a read from the device."""
        if self.sizes is not None:
            return self
        if torch.jit.is_tracing() or dispatch.is_exporting_to_onnx():
            raise RuntimeError(
                "all_pairs_attention's plain formula cannot be traced, as it depends on the graphs' sizes"
            )
        return self._replace(sizes=list(zip(_sizes(self.q_ptr), _sizes(self.ptr), strict=True)))

    def edges(self) -> Tensor:
        """List the pairs as edges, `[2, pairs]`: each pair's key, then its query."""
        graph = torch.repeat_interleave(self.q_ptr.diff())
        keys = self.ptr.diff()[graph]
        query = torch.repeat_interleave(keys)
        shift = self.ptr[graph] - (keys.cumsum(0) - keys)
        return torch.stack([torch.arange(query.shape[0], device=query.device) + shift[query], query])


def as_pairs(ptr: Tensor, k: Tensor, bias: Tensor | None) -> Pairs:
    """Return a caller's offsets on the features' device, checked against the rows of `k` and the columns of `bias`."""
    if not isinstance(ptr, Tensor) or ptr.dtype not in (torch.int32, torch.int64) or ptr.layout != torch.strided:
        raise TypeError(f"ptr must be a dense int32 or int64 tensor, not {getattr(ptr, 'dtype', type(ptr).__name__)}")
    if not torch.jit.is_tracing() and (ptr.dim() != 1 or ptr.shape[0] == 0):
        raise ValueError(f"ptr must have shape [graphs + 1], not {list(ptr.shape)}")
    if dispatch.is_traced() or dispatch.is_watched() or dispatch.is_capturing(ptr):
        checked = _check_ptr_op(ptr, k.detach(), None if bias is None else bias.detach()).to(k.device)
        return Pairs(checked, checked)
    sizes = _checked_sizes(ptr, k, bias)
    ptr = ptr.to(k.device, torch.int64, copy=True)  # the backward pass reads it
    return Pairs(ptr, ptr, list(zip(sizes, sizes, strict=True)))


def _sizes(ptr: Tensor) -> list[int]:
    return [end - start for start, end in pairwise(ptr.tolist())]


def _checked_sizes(ptr: Tensor, k: Tensor, bias: Tensor | None) -> list[int]:
    # The one read from the device. Under a transform of torch 2.3, a tensor cannot be listed.
    offsets = [int(x) for x in ptr] if dispatch.is_transformed() else ptr.tolist()
    sizes = [end - start for start, end in pairwise(offsets)]
    if offsets[0] != 0 or offsets[-1] != len(k):
        raise ValueError(
            f"ptr must run from 0 to the number of nodes, {len(k)}, not from {offsets[0]} to {offsets[-1]}; "
            "it holds where each graph starts, not each node's graph"
        )
    if min(sizes, default=0) < 0:
        raise ValueError(f"ptr must not fall, but it does after entry {sizes.index(min(sizes))}")
    if bias is not None and bias.shape[-1] != (pairs := sum(size * size for size in sizes)):
        raise ValueError(f"bias must have a column for each of the {pairs} pairs, not shape {list(bias.shape)}")
    return sizes


def _check_ptr(ptr: Tensor, k: Tensor, bias: Tensor | None) -> Tensor:
    if dispatch.is_capturing(ptr):  # a CUDA graph cannot read back, so it fails as PyTorch's own indexing would
        fits = (ptr[0] == 0) & (ptr[-1] == len(k)) & (ptr.diff() >= 0).all()
        torch._assert_async(fits if bias is None else fits & (ptr.diff().long().square().sum() == bias.shape[-1]))
    else:
        _checked_sizes(ptr, k, bias)
    return _empty_ptr(ptr).copy_(ptr)


def _empty_ptr(ptr: Tensor, *_: Tensor | None) -> Tensor:
    return ptr.new_empty(ptr.shape, dtype=torch.int64)


_check_ptr_op = dispatch.register(
    "check_ptr(Tensor ptr, Tensor k, Tensor? bias) -> Tensor", _check_ptr, fake=_empty_ptr, reads_back=True
)
