"""A graph as index tensors, shared by every backend."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, NamedTuple, Self, TypeVar

import torch
from torch import Tensor

from egt_dgl.attention.graph.indexing import group_edges
from egt_dgl.native import dispatch

_Indices = TypeVar("_Indices", bound=tuple[Tensor | None, ...])


class CSR(NamedTuple):
    """The edges grouped by one end, so that node r's row holds positions `indptr[r]` to `indptr[r + 1]`."""

    indptr: Tensor  # int64 [rows + 1]
    indices: Tensor  # int32 [edges], the node at the edge's other end
    edge: Tensor  # int32 [edges], the edge's id

    @property
    def num_rows(self) -> int:
        """The number of nodes by which the edges are grouped."""
        return self.indptr.shape[0] - 1

    @property
    def num_edges(self) -> int:
        """The number of edges."""
        return self.edge.shape[0]

    def check(self, count: int, num_edges: int, device: torch.device) -> None:
        """Raise unless the tensors have the layout of this many rows and edges. The kernels check the values."""
        sizes, dtypes = (count + 1, num_edges, num_edges), (torch.int64, torch.int32, torch.int32)
        for x, size, dtype in zip(self, sizes, dtypes, strict=True):
            fits = x is not None and (x.shape, x.dtype, x.device) == ((size,), dtype, device) and x.is_contiguous()
            if count < 0 or not fits:
                raise ValueError(f"the row indices do not describe {count} nodes and {num_edges} edges on {device}")

    def ends(self) -> tuple[Tensor, Tensor]:
        """Return each edge's own end and its other end, in the order of the edge ids."""
        own = torch.repeat_interleave(self.indptr.diff(), output_size=self.edge.shape[0])
        ids, blank = self.edge.long(), torch.zeros_like(own)
        return blank.scatter(0, ids, own), blank.scatter(0, ids, self.indices.long())


def has_short_rows(edges: int, rows: int) -> bool:
    """Return whether the rows are short on average, so that the GPU takes their edges in smaller tiles."""
    return edges < 8 * rows


@dataclass(eq=False)
class Adjacency:
    """A graph of the edges `src[i] -> dst[i]`, which must not change. Nothing here reads a tensor on the host.

    The ids are trusted: `convert.as_adjacency` checks those of a caller's graph. Rows and degrees are built on
    first use, unless they are given. `longest_row`, if known, bounds every in- and out-degree, and lets the GPU
    skip the work that long rows need.
    """

    src: Tensor
    dst: Tensor
    num_src: int
    num_dst: int
    _: KW_ONLY
    by_dst: CSR | None = None
    by_src: CSR | None = None
    longest_row: int | None = None
    weight: Tensor | None = None  # if the edges are a sample, how many each stands for

    def __post_init__(self) -> None:
        self.src, self.dst = self.src.long(), self.dst.long()
        self._built: dict[str, Any] = {"rows by dst": self.by_dst, "rows by src": self.by_src}
        for rows, count in ((self.by_dst, self.num_dst), (self.by_src, self.num_src)):
            if rows is not None and not torch.jit.is_tracing():
                rows.check(count, self.num_edges, self.src.device)

    @property
    def num_edges(self) -> int:
        """The number of edges."""
        return self.src.shape[0]

    @property
    def row_bound(self) -> int:
        """A number that no in- or out-degree exceeds."""
        return 2**31 if self.longest_row is None else self.longest_row

    def check_device(self, device: torch.device) -> None:
        """Raise unless the graph lies on the device of the features."""
        if self.src.device != device:
            raise ValueError(f"graph is on {self.src.device}, but the features are on {device}")

    def rows(self, by: str) -> CSR:
        """Return the edges grouped by "dst" or by "src", in the order of their ids within a row."""
        if (known := self._built.get("rows by " + by)) is not None:
            return known
        own, other, count = (self.dst, self.src, self.num_dst) if by == "dst" else (self.src, self.dst, self.num_src)
        return self._once("rows by " + by, lambda: CSR(*group_edges(own, other, count)))

    @property
    def in_degrees(self) -> Tensor:
        """Return the number of edges that end at each destination."""
        return self._once("in-degrees", lambda: self._degrees("dst", self.dst, self.num_dst))[0]

    @property
    def out_degrees(self) -> Tensor:
        """Return the number of edges that start at each source."""
        return self._once("out-degrees", lambda: self._degrees("src", self.src, self.num_src))[0]

    def _degrees(self, by: str, ids: Tensor, nodes: int) -> tuple[Tensor]:
        if (rows := self._built.get("rows by " + by)) is not None:
            return (rows.indptr.diff(),)
        return (ids.new_zeros(nodes).scatter_add(0, ids, torch.ones_like(ids)),)  # bincount would wait for the device

    def sum(self, x: Tensor) -> Tensor:
        """Sum `x`, `[edges, ...]`, over each destination's in-edges, which gives `[destinations, ...]`."""
        if x.dtype in (torch.float16, torch.bfloat16):
            return self.sum(x.float()).to(x.dtype)
        zeros = x.new_zeros((self.num_dst, *x.shape[1:]))
        if dispatch.is_exporting_to_onnx():  # where index_add is not safe for repeated indices
            return zeros.scatter_add(0, self._dst_like(x), x)
        return zeros.index_add(0, self.dst, x)

    def max(self, x: Tensor) -> Tensor:
        """Take the largest `x` over each destination's in-edges. A node without in-edges gets -inf."""
        return x.new_full((self.num_dst, *x.shape[1:]), -torch.inf).scatter_reduce(0, self._dst_like(x), x, "amax")

    def _dst_like(self, x: Tensor) -> Tensor:
        return self.dst.view(-1, *[1] * (x.dim() - 1)).expand_as(x)

    def whole_degrees(self) -> tuple[Tensor, Tensor]:
        """Return the sources' out-degrees and the destinations' in-degrees, before any cutting."""
        return self.out_degrees, self.in_degrees

    def to(self, device: torch.device | str) -> Self:
        """Return the graph on a device, where its indices are built again."""
        if self.src.new_empty(0, device=device).device == self.src.device:
            return self
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        moved: dict[str, Any] = {name: x.to(device) for name, x in values.items() if isinstance(x, Tensor)}
        return replace(self, by_dst=None, by_src=None, **moved)

    def _once(self, name: str, build: Callable[[], _Indices]) -> _Indices:
        """Keep what `build` returns, unless a transform or a tracer made it."""
        known = self._built.get(name)
        if known is not None:
            return known
        if not dispatch.is_eager():
            return build()
        with torch.inference_mode(False):  # so that a later backward pass may save the tensors
            built = build()
        if dispatch.may_keep(*built):
            self._built[name] = built
        return built
