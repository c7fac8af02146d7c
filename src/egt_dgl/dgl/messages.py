"""`FusedMessages` compiles the functions that a user's module passes to DGL's `update_all` and `apply_edges`.

Those are methods of the graph, which a module may get from anywhere. So importing this file wraps both methods. The
wrappers do nothing of their own, except during a call of a converted module.
"""

from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

import dgl
import torch
from dgl import core
from dgl.udf import EdgeBatch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from egt_dgl.attention import codegen
from egt_dgl.attention.graph.convert import DGLGraph
from egt_dgl.dgl import mailbox
from egt_dgl.dgl.inputs import has_one_relation, indexed
from egt_dgl.interop.fusing import Fusing, fused_or_original, is_worth_fusing
from egt_dgl.native import dispatch

Function = Callable[[Any], Mapping[str, Tensor]]
_Names = tuple[set[str], set[str], set[str]]  # of the sources', the destinations' and the edges' features

_running: ContextVar[Fusing | None] = ContextVar("running", default=None)
_names_read = WeakIdKeyDictionary()  # for each layer and function, the features that it read last time
_dgl_update_all, _dgl_apply_edges = dgl.DGLGraph.update_all, dgl.DGLGraph.apply_edges


class FusedMessages(Fusing):
    """The base class that `convert` puts before the class of a module that calls `update_all` or `apply_edges`."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Call the module, and meanwhile offer its message functions to the compiler."""
        if not dispatch.is_eager():
            return super().__call__(*arguments, **named)
        token = _running.set(self)
        try:
            return super().__call__(*arguments, **named)
        finally:
            _running.reset(token)


@wraps(_dgl_update_all)
def _update_all(
    self: DGLGraph, message_func: Any, reduce_func: Any, apply_node_func: Any = None, etype: Any = None
) -> None:
    original = partial(_dgl_update_all, self, message_func, reduce_func, apply_node_func, etype)
    # DGL replaces the infinities of its own max and min by zero, but only after the nodes' function has seen them.
    is_extreme = getattr(reduce_func, "name", None) in ("max", "min")
    offer = None if is_extreme and apply_node_func is not None else _offer(self, etype, message_func)
    if offer is None:
        return original()
    layer, graph = offer
    ids = graph.edata.get(dgl.EID)
    results = _run(layer, graph, message_func, reduce_func, ids, original)
    if results is None:
        return None
    if is_extreme:
        results = {name: x.masked_fill(x.isinf(), 0) for name, x in results.items()}
    if apply_node_func is not None:
        features, ids = {**graph.dstdata, **results}, graph.dstdata.get(dgl.NID)
        results = core.invoke_node_udf(graph, dgl.ALL, graph.dsttypes[0], apply_node_func, ndata=features, orig_nid=ids)
    return graph.dstdata.update(results)


@wraps(_dgl_apply_edges)
def _apply_edges(self: DGLGraph, func: Any, edges: Any = dgl.ALL, etype: Any = None) -> None:
    original = partial(_dgl_apply_edges, self, func, edges, etype)
    offer = _offer(self, etype, func) if dgl.base.is_all(edges) else None
    if offer is None:
        original()
    elif (results := _run(*offer, func, None, None, original)) is not None:
        offer[1].edata.update(results)


dgl.DGLGraph.update_all, dgl.DGLGraph.apply_edges = _update_all, _apply_edges


def _offer(graph: DGLGraph, etype: Any, message: Any) -> tuple[Fusing, DGLGraph] | None:
    """Return the converted module that is running and the graph of one relation, if this call is for the compiler."""
    layer = _running.get() if dispatch.is_eager() else None
    if layer is None or core.is_builtin(message):
        return None
    graph = graph if etype is None else graph[graph.to_canonical_etype(etype)]
    if not has_one_relation(graph):
        return None
    names = _names_read.get(layer, {}).get(_identity(message))
    widths = [
        torch.Size(scheme.shape).numel()
        for side, frame in enumerate(_frames(graph)[:2])
        for name, scheme in frame.schemes.items()
        if names is None or name in names[side]
    ]
    sizes = graph.num_edges(), max(graph.num_src_nodes(), graph.num_dst_nodes()), sum(sorted(widths)[-2:])
    is_worth = is_worth_fusing(layer.egt_least_fused_work, *sizes, graph.device.type == "cpu")
    return (layer, graph) if widths and is_worth and not layer.egt_why_not_fuse(layer) else None


def _run(
    layer: Fusing, graph: DGLGraph, message: Function, reduce: Any, ids: Tensor | None, original: Callable[[], None]
) -> dict[str, Tensor] | None:
    """Return the results for the caller to store, or None if DGL's method has run and stored its own."""
    kind = _identity(message), _identity(reduce)
    return fused_or_original(layer, kind, lambda _: _fused(layer, graph, message, reduce, ids), original)


def _fused(layer: Fusing, graph: DGLGraph, message: Function, reduce: Any, ids: Tensor | None) -> dict[str, Tensor]:
    # DGL gathers a sampled graph's features when they are first read, so only those that the function needs are read.
    frames, known = _frames(graph), _names_read.setdefault(layer, {})
    expected = known.pop(_identity(message), None) or tuple(map(set, frames))
    src, dst, edge = (
        {name: frame[name] for name in frame if name in names} for frame, names in zip(frames, expected, strict=True)
    )
    read: _Names = set(), set(), set()
    asked: dict[str, str | None] = {}
    ids = torch.arange(graph.num_edges(), dtype=graph.idtype, device=graph.device) if ids is None else ids

    def function(edges: codegen.Edges) -> tuple[Tensor, ...]:
        sources, destinations, data = map(_Features, (edges.src, edges.dst, edges.data), frames, read)
        messages = message(EdgeBatch(graph, ids, graph.canonical_etypes[0], sources, data, destinations))
        results = _reductions(reduce, edges, messages, frames[1])
        asked.update({name: how for name, (_, how) in results.items()})
        return tuple(rows for rows, _ in results.values())

    adjacency = indexed(graph, graph.num_src_nodes(), graph.num_dst_nodes(), graph.device)
    results = codegen.propagate(
        adjacency, function, src=src, dst=dst, edge=edge, reduce=lambda: tuple(asked.values()), fallback=False
    )
    known[_identity(message)] = read
    return dict(zip(asked, results, strict=True))


def _reductions(
    reduce: Any, edges: codegen.Edges, messages: Mapping[str, Tensor], frame: Any
) -> Mapping[str, tuple[Tensor, str | None]]:
    """Return, for each result's name, the per-edge tensor and how it is to be reduced."""
    if reduce is None:
        return {name: (rows, None) for name, rows in messages.items()}
    if core.is_builtin(reduce):
        return {reduce.out_field: (messages[reduce.msg_field], reduce.name)}
    if frame._initializers or frame._default_initializer not in (None, dgl.init.zero_initializer):
        raise codegen.NotFusable("its graph has an initializer for nodes without messages")
    return mailbox.follow(reduce, edges, messages)


class _Features(Mapping[str, Tensor]):
    """The `src`, `dst` or `data` of an `EdgeBatch`, which notes the names that are read."""

    def __init__(self, rows: Mapping[str, Tensor], frame: Any, read: set[str]) -> None:
        self.rows, self.frame, self.read = rows, frame, read

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.rows and name in self.frame:
            raise codegen.NotFusable("it reads other features than last time", is_transient=True)
        rows = self.rows[name]
        self.read.add(name)
        return rows

    def __iter__(self) -> Iterator[str]:
        return iter(self.frame)

    def __len__(self) -> int:
        return len(self.frame)


def _frames(graph: DGLGraph) -> tuple[Any, Any, Any]:
    src_type, dst_type = graph._graph.metagraph.find_edge(0)
    return graph._node_frames[src_type], graph._node_frames[dst_type], graph._edge_frames[0]


def _identity(function: Any) -> Any:
    """Return what stays the same when a closure, a bound method or a built-in function is made anew."""
    function = getattr(function, "func", function)
    return getattr(function, "__code__", type(function))
