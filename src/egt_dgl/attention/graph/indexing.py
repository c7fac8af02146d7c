"""The operators that turn edges into indices. Tracers record them, so a compiled model takes any graph."""

from ctypes import Structure, addressof, c_bool, c_int64, c_void_p
from typing import NamedTuple

import torch
from torch import Tensor

from egt_dgl import native
from egt_dgl.native import address, dispatch, fields

_MOST_IDS = 2**31 - 1  # ids are stored as int32
_Rows = tuple[Tensor, Tensor, Tensor]  # the row offsets, the other ends, and the edge ids


def check_edges(edges: Tensor, num_src: int, num_dst: int) -> tuple[Tensor, Tensor]:
    """Return int64 copies of a `[2, edges]` tensor's two rows. It raises if a node id is out of range."""
    return _check_edges_op(edges, _of_length(num_src, edges), _of_length(num_dst, edges))


class CheckedCopy(NamedTuple):
    """An int64 copy of a `[2, edges]` tensor, with the indices that came cheaply from checking it."""

    edges: Tensor
    by_dst: _Rows | None = None
    by_src: _Rows | None = None
    longest_row: int | None = None


def checked_copy(edges: Tensor, num_src: int, num_dst: int) -> CheckedCopy:
    """Copy and check the edges in eager mode. It raises if a node id is out of range."""
    is_sorted_here = not edges.is_cpu and 0 < edges.shape[1] <= _MOST_IDS and max(num_src, num_dst) < _MOST_IDS
    if not (dispatch.may_skip_dispatcher(edges) if is_sorted_here else _fits_kernel(edges)):
        return CheckedCopy(torch.stack(check_edges(edges, num_src, num_dst)))
    copy = edges.to(torch.int64, copy=True, memory_format=torch.contiguous_format)
    try:
        if is_sorted_here:
            return group_both_ways(copy, num_src, num_dst)
        src, dst = copy.unbind()
        return CheckedCopy(copy, _group_edges(dst, src, num_dst, num_src))
    except ValueError as error:
        raise _bad_id(copy, num_src, num_dst) or error from None


def group_both_ways(edges: Tensor, num_src: int, num_dst: int) -> CheckedCopy:
    """Group the edges by both ends in one sort, and learn in one read whether the ids fit and if there is a hub."""
    ends, count = edges.clamp(-1, _MOST_IDS).int(), edges.shape[1]
    ordered, order = ends.sort(stable=True)
    nodes = torch.arange(max(num_src, num_dst, 1) + 1, dtype=torch.int32, device=edges.device)
    indptr = torch.searchsorted(ordered, nodes.expand(2, -1).contiguous())
    others, ids = ends.flip(0).gather(1, order), order.int()
    by_src, by_dst = indptr[0, : num_src + 1], indptr[1, : num_dst + 1]
    *bounds, longest_row = torch.stack([by_src[0], by_src[-1], by_dst[0], by_dst[-1], indptr.diff().max()]).tolist()
    if bounds != [0, count, 0, count]:
        raise ValueError("graph has a node id that is out of range")
    return CheckedCopy(edges, (by_dst, others[1], ids[1]), (by_src, others[0], ids[0]), longest_row)


def is_same(x: Tensor, copy: Tensor) -> bool:
    """Return whether `x` holds what its contiguous copy does."""
    fits = x.dtype == copy.dtype == torch.int64 and x.shape == copy.shape and x.is_contiguous() and _fits_kernel(x)
    if not (fits and copy.is_contiguous()):
        return torch.equal(x, copy)
    same = c_bool()
    native.call("compare_ids", _Comparison(copy.numel(), *map(native.data_pointer, (x, copy)), addressof(same)))
    return same.value


def _fits_kernel(edges: Tensor) -> bool:
    return edges.is_cpu and native.instruction_set() is not None and dispatch.may_skip_dispatcher(edges)


def check_edges_in_onnx(edges: Tensor, num_src: int, num_dst: int) -> tuple[Tensor, Tensor]:
    """Check the ids by a look-up that fails past a table's end, as ONNX cannot raise an error of ours."""
    src, dst = (
        torch.arange(count, device=ids.device).index_select(0, torch.where(ids < 0, _MOST_IDS, ids.long()))
        for ids, count in ((edges[0], num_src), (edges[1], num_dst))
    )
    return src, dst


def group_edges(own: Tensor, other: Tensor, count: int) -> _Rows:
    """Sort edges by the end `own`, stably: the `count + 1` row offsets, then the other ends and the edge ids."""
    if dispatch.is_eager() and dispatch.may_skip_dispatcher(own, other):
        return _group_edges(own, other, count)
    return _group_edges_op(own, other, _of_length(count, own))


def _of_length(count: int, like: Tensor) -> Tensor:
    """Pass a count as an empty tensor's length, as `torch.jit.trace` would turn an integer argument into a constant."""
    return torch.empty((count, 0), device=like.device)


def _check_edges(edges: Tensor, sources: Tensor, destinations: Tensor) -> tuple[Tensor, Tensor]:
    if edges.dim() != 2 or len(edges) != 2 or edges.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"graph must be integers of shape [2, edges], not {edges.dtype} of {list(edges.shape)}")
    if dispatch.is_capturing(edges):  # a CUDA graph cannot read back, so it fails as PyTorch's own indexing would
        torch._assert_async(((edges >= 0).all(0) & (edges[0] < len(sources)) & (edges[1] < len(destinations))).all())
    elif error := _bad_id(edges, len(sources), len(destinations)):
        raise error
    src, dst = _empty_ends(edges)
    return src.copy_(edges[0]), dst.copy_(edges[1])


def _bad_id(edges: Tensor, num_src: int, num_dst: int) -> ValueError | None:
    if not edges.shape[1]:
        return None
    extremes = torch.stack([edges.amin(1), edges.amax(1)], 1).tolist()  # the one read from the device
    for end, ids, count in zip(("source", "destination"), extremes, (num_src, num_dst), strict=True):
        for node in ids:
            if not 0 <= node < count:
                return ValueError(f"graph has {end} node id {node}, but there are {count} {end} nodes")
    return None


def _empty_ends(edges: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    return edges.new_empty(edges.shape[1], dtype=torch.int64), edges.new_empty(edges.shape[1], dtype=torch.int64)


class _Grouping(Structure):
    _fields_ = (
        *fields(c_int64, "rows", "others", "edges"),
        *fields(c_void_p, "own", "other", "indptr", "indices", "edge"),
    )


class _Comparison(Structure):
    _fields_ = (("count", c_int64), *fields(c_void_p, "ids", "known", "is_same"))


def _group_edges(own: Tensor, other: Tensor, count: int, others: int = _MOST_IDS) -> _Rows:
    edges = own.shape[0]
    if max(edges, count) > _MOST_IDS:
        raise ValueError(f"graph has {count:,} nodes and {edges:,} edges; the limit of each is 2**31 - 1")
    if not (own.is_cpu and native.instruction_set()):
        ordered, edge = own.int().sort(stable=True)
        indptr = torch.searchsorted(ordered, torch.arange(count + 1, dtype=torch.int32, device=own.device))
        return indptr, other.index_select(0, edge).int(), edge.int()
    own, other = own.long().contiguous(), other.long().contiguous()
    rows = _empty_rows(own, count)
    ends = (address(x, edges, dtype=torch.int64) for x in (own, other))
    native.call("group_edges", _Grouping(count, min(others, _MOST_IDS), edges, *ends, *(x.data_ptr() for x in rows)))
    return rows


def _empty_rows(own: Tensor, count: int) -> _Rows:
    indptr = own.new_empty(count + 1, dtype=torch.int64)
    return indptr, own.new_empty(own.shape, dtype=torch.int32), own.new_empty(own.shape, dtype=torch.int32)


_check_edges_op = dispatch.register(
    "check_edges(Tensor edges, Tensor sources, Tensor destinations) -> (Tensor, Tensor)",
    _check_edges,
    fake=_empty_ends,
    reads_back=True,
)
_group_edges_op = dispatch.register(
    "group_edges(Tensor own, Tensor other, Tensor nodes) -> (Tensor, Tensor, Tensor)",
    lambda own, other, nodes: _group_edges(own, other, len(nodes)),
    fake=lambda own, _, nodes: _empty_rows(own, nodes.shape[0]),
)
