"""A graph as checked index tensors, built once and shared by every backend."""

import sys
import weakref
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from egt_dgl import native
from egt_dgl.errors import import_dgl

Graph = Any
"""A DGL graph with one edge type, a `[2, edges]` integer tensor, or an `Adjacency`."""


class Rows(NamedTuple):
    """Edges grouped by one end: row r holds positions `start[r]` to `start[r + 1]`."""

    start: Tensor  # int64
    other: Tensor  # int32, the node at the far end
    edge: Tensor | None  # int64 edge ids


class Whole(NamedTuple):
    """What a block needs to know of the graph that it was cut from."""

    out_degrees: Tensor  # of the block's sources
    in_degrees: Tensor  # of its destinations
    weight: Tensor | None  # if the edges are a sample, how many each stands for


class Adjacency:
    """Edges `src[i] -> dst[i]`, which must not change afterwards. Derived forms are built on first use."""

    def __init__(self, src: Tensor, dst: Tensor, num_src: int, num_dst: int, whole: Whole | None = None) -> None:
        if max(num_src, num_dst) >= 2**31:
            raise ValueError(f"graph has {max(num_src, num_dst):,} nodes; the limit is 2**31 - 1")
        for end, ids, count in (("source", src, num_src), ("destination", dst, num_dst)):
            for extreme in map(int, torch.aminmax(ids) if len(ids) else ()):
                if not 0 <= extreme < count:
                    raise ValueError(f"graph has {end} node id {extreme}, but there are {count} {end} nodes")
        self.src, self.dst = src.long().contiguous(), dst.long().contiguous()
        self.num_src, self.num_dst, self.whole = num_src, num_dst, whole
        self.derived: dict[Any, Any] = {}

    @property
    def num_edges(self) -> int:
        return len(self.src)

    def to(self, device: torch.device) -> "Adjacency":
        if self.src.device == device:
            return self
        if device not in self.derived:
            with torch.inference_mode(False):
                whole = self.whole and Whole(*(x if x is None else x.to(device) for x in self.whole))  # type: ignore[arg-type]
                ends = self.src.to(device), self.dst.to(device)
                self.derived[device] = Adjacency(*ends, self.num_src, self.num_dst, whole)
        return self.derived[device]

    def rows(self, by: str, *, edge_ids: bool = False) -> Rows:
        """The edges grouped by "src" or by "dst", in edge-id order within a row."""
        rows = self.derived.get(by)
        if rows is None or (edge_ids and rows.edge is None):
            ends = (self.src, self.dst, self.num_src) if by == "src" else (self.dst, self.src, self.num_dst)
            rows = self.derived[by] = _group(*ends, edge_ids)
        return rows

    @cached_property
    def in_degrees(self) -> Tensor:
        with torch.inference_mode(False):
            return torch.bincount(self.dst, minlength=self.num_dst)

    def whole_degrees(self) -> tuple[Tensor, Tensor]:
        """The sources' out-degrees and the destinations' in-degrees, before any cutting."""
        if self.whole:
            return self.whole.out_degrees, self.whole.in_degrees
        return torch.bincount(self.src, minlength=self.num_src), self.in_degrees

    def into(self, rows: Tensor) -> tuple["Adjacency", Tensor]:
        """The edges into `rows`, distinct destinations that are renumbered in that order; and those edges' ids."""
        for known, result in self.derived.setdefault("into", []):
            if torch.equal(known, rows):
                return result
        with torch.inference_mode(False):
            place = torch.full((self.num_dst,), -1, device=rows.device)
            place[rows] = torch.arange(len(rows), device=rows.device)
            dst = place[self.dst]
            ids = (dst >= 0).nonzero()[:, 0]
            out_degrees, in_degrees = self.whole_degrees()
            weight = self.whole.weight if self.whole else None
            whole = Whole(out_degrees, in_degrees[rows], weight if weight is None else weight[ids])
            result = Adjacency(self.src[ids], dst[ids], self.num_src, len(rows), whole), ids
        # Training and evaluation alternate between two sets of rows.
        self.derived["into"] = [(rows.clone(), result), *self.derived["into"][:1]]
        return result

    @cached_property
    def edges_as_sources(self) -> "Adjacency":
        """The same edges, each with a source node of its own."""
        with torch.inference_mode(False):
            own = torch.arange(self.num_edges, device=self.dst.device)
        return Adjacency(own, self.dst, self.num_edges, self.num_dst)

    @cached_property
    def dgl(self) -> Any:
        """A DGL graph of our own, so that the caller's is never written to; a block if the two sides differ."""
        dgl, ends = import_dgl(), (self.src, self.dst)
        if self.num_src == self.num_dst:
            return dgl.graph(ends, num_nodes=self.num_src)
        return dgl.create_block(ends, num_src_nodes=self.num_src, num_dst_nodes=self.num_dst)


def _group(own: Tensor, far: Tensor, count: int, edge_ids: bool) -> Rows:
    if own.is_cpu and native.instruction_set():
        edge = torch.empty_like(own) if edge_ids else None
        rows = Rows(own.new_empty(count + 1), torch.empty_like(own, dtype=torch.int32), edge)
        native.call("group_edges", count, len(own), own, far, *rows)
        return rows
    ordered, edge = own.sort(stable=True)
    start = torch.searchsorted(ordered, torch.arange(count + 1, device=own.device))
    return Rows(start, far[edge].int(), edge if edge_ids else None)


def is_dgl_graph(graph: Graph) -> bool:
    dgl = sys.modules.get("dgl")
    return dgl is not None and isinstance(graph, dgl.DGLGraph)


_known: dict[int, tuple[int | None, Adjacency]] = {}


def as_adjacency(graph: Graph, num_src: int, num_dst: int) -> Adjacency:
    """The graph's indices, checked against the row counts of its source and destination features."""
    if isinstance(graph, Tensor):
        return _from_tensor(graph, num_src, num_dst)
    if is_dgl_graph(graph):
        graph = _from_dgl(graph)
    if not isinstance(graph, Adjacency):
        raise TypeError(f"graph must be a DGL graph or a [2, edges] tensor, not {type(graph).__name__}")
    if (graph.num_src, graph.num_dst) != (num_src, num_dst):
        raise ValueError(
            f"graph has {graph.num_src} source and {graph.num_dst} destination nodes, "
            f"but the features have {num_src} and {num_dst} rows"
        )
    return graph


def _remember(owner: object, version: int | None, src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> Adjacency:
    # Copies, made outside inference mode so that a later backward pass may save them.
    with torch.inference_mode(False):
        adjacency = Adjacency(src.to(torch.int64, copy=True), dst.to(torch.int64, copy=True), num_src, num_dst)
    if id(owner) not in _known:
        weakref.finalize(owner, _known.pop, id(owner), None)
    _known[id(owner)] = version, adjacency
    return adjacency


def _from_dgl(graph: Any) -> Adjacency:
    if len(graph.canonical_etypes) != 1:
        raise ValueError(
            f"graph has {len(graph.canonical_etypes)} edge types; pass one relation, "
            "or wrap the layer in dgl.nn.HeteroGraphConv"
        )
    # DGL never edits a graph's index object: add_edges and its kin put a new one in its place.
    index = graph._graph
    if id(index) in _known:
        return _known[id(index)][1]
    src_type, _, dst_type = graph.canonical_etypes[0]
    counts = graph.num_src_nodes(src_type), graph.num_dst_nodes(dst_type)
    src, dst = graph.edges(order="eid")
    return _remember(index, None, src, dst, *counts)


def _from_tensor(edges: Tensor, num_src: int, num_dst: int) -> Adjacency:
    if edges.dtype not in (torch.int32, torch.int64) or edges.layout != torch.strided:
        raise TypeError(f"graph must be a dense int32 or int64 tensor, not {edges.dtype} ({edges.layout})")
    if edges.dim() != 2 or len(edges) != 2:
        raise ValueError(f"graph must have shape [2, edges] (sources, then destinations), not {list(edges.shape)}")
    # NumPy can edit a CPU tensor without raising its version, so there the contents are compared.
    version = None if edges.is_cpu or edges.is_inference() else edges._version
    if id(edges) in _known:
        seen, known = _known[id(edges)]
        if (seen, known.num_src, known.num_dst) == (version, num_src, num_dst) and (
            version is not None or (torch.equal(edges[0], known.src) and torch.equal(edges[1], known.dst))
        ):
            return known
    return _remember(edges, version, edges[0], edges[1], num_src, num_dst)
