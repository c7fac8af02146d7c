"""`FusedMessages` compiles the `message` or `edge_update` of any PyG layer, together with its aggregation."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from egt_dgl.attention import codegen
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import as_adjacency
from egt_dgl.interop.derived import derived
from egt_dgl.interop.fusing import Fusing, as_class, fused_or_original, is_worth_fusing
from egt_dgl.native import dispatch
from egt_dgl.pyg.aggregations import PER_EDGE, Reduction, as_reduction
from egt_dgl.pyg.base import why_own_passing, written_by_pyg
from egt_dgl.pyg.softmax import fused_softmax

_BYPASSED = ("aggregate", "_collect", "_lift", "_index_select")


class FusedMessages(Fusing):
    """The base class that `convert` puts before the class of a `MessagePassing` layer."""

    @classmethod
    def egt_why_never_fuse(cls, layer: Any) -> str | None:
        """Return why `convert` should leave the layer as it is, or None if it should not."""
        kind = getattr(layer, "egt_unfused", type(layer))
        own = [name for name in _BYPASSED if getattr(kind, name) is not getattr(MessagePassing, name)]
        own += [name for name in ("propagate", "edge_updater", "aggregate") if not written_by_pyg(kind, name)]
        if own:
            return f"it has its own {own[0]}"
        return f"no kernel aggregates by {layer.aggr}" if as_reduction(layer.aggr_module) is None else None

    @classmethod
    def egt_why_not_fuse(cls, layer: Any) -> str | None:
        """Return why the layer must run PyG's message passing in its present state, or None if it need not."""
        if "aggregate" in layer.__dict__:
            return "its aggregate is overridden"
        return (
            why_own_passing(layer, layer.egt_unfused)
            or super().egt_why_not_fuse(layer)
            or cls.egt_why_never_fuse(layer)
        )

    def propagate(self, edge_index: Any, *arguments: Any, **named: Any) -> Any:
        """Do what PyG's `propagate` does, without a tensor of messages if the compiler takes `message`."""
        original = partial(super().propagate, edge_index, *arguments, **named)  # type: ignore[misc]
        call = None if arguments or not dispatch.is_eager() else _read_call(self, "message", edge_index, named)
        # Weights that `message` stores are a second result of the kernel, so the first has no gradient through them.
        if call is None or (torch.is_grad_enabled() and sys._getframe(1).f_locals.get("return_attention_weights")):
            return original()
        return _run(self, call, original)

    def edge_updater(self, edge_index: Any, *arguments: Any, **named: Any) -> Any:
        """Do what PyG's `edge_updater` does, without gathered rows if the compiler takes `edge_update`."""
        original = partial(super().edge_updater, edge_index, *arguments, **named)  # type: ignore[misc]
        call = None if arguments or not dispatch.is_eager() else _read_call(self, "edge_update", edge_index, named)
        return original() if call is None else _run(self, call, original)

    _jinja_propagate = propagate  # which PyG puts on the instance when an explainer has finished

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Let PyG write its `propagate` for the original class, and not over ours."""
        inspector: Any = self.inspector
        if inspector._cls is type(self):
            inspector._cls = self.egt_unfused
        as_class(self, self.egt_unfused)._set_jittable_templates(raise_on_error)


class _Rows(NamedTuple):
    """Stand for an argument such as `x_j` before it is gathered."""

    nodes: Tensor
    end: int  # the row of edge_index that picks from them


class _Collector(NamedTuple):
    """Take the layer's place in PyG's `_collect`, so that PyG finds the arguments but gathers nothing."""

    flow: str
    set_size: Callable[..., None]

    def _set_size(self, *arguments: Any) -> None:
        self.set_size(*arguments)

    def _lift(self, nodes: Tensor, _: Tensor, end: int) -> _Rows:
        return _Rows(nodes, end)


class _Call(NamedTuple):
    step: str  # "message" or "edge_update"
    edge_index: Tensor
    collected: dict[str, Any]  # all that PyG could pass to a step


def _read_call(conv: Any, step: str, edge_index: Any, named: dict[str, Any]) -> _Call | None:
    """Return the call's arguments, or None if this call is for PyG's code."""
    is_list = isinstance(edge_index, Tensor) and edge_index.layout == torch.strided and edge_index.dim() == 2
    if not is_list or edge_index.dtype not in (torch.int32, torch.int64):
        return None
    is_typed = isinstance(edge_index, EdgeIndex)
    if is_typed and conv.fuse and conv.SUPPORTS_FUSED_EDGE_INDEX and edge_index.is_sorted_by_col:
        return None  # PyG multiplies by a sparse matrix
    names = conv._user_args if step == "message" else conv._edge_user_args
    gathered = _gathered(names, named, conv.flow)
    if not gathered or any(x.layout != torch.strided or conv.node_dim not in (0, -x.dim()) for x in gathered):
        return None
    nodes, widths = max(x.shape[0] for x in gathered), sorted(x.shape[1:].numel() for x in gathered)
    is_worth = is_worth_fusing(
        conv.egt_least_fused_work, edge_index.shape[1], nodes, sum(widths[-2:]), edge_index.is_cpu
    )
    if not is_worth or conv.egt_why_not_fuse(conv):
        return None

    size = conv._check_input(edge_index, named.get("size"))
    collector, plain = _Collector(conv.flow, conv._set_size), edge_index.as_tensor() if is_typed else edge_index
    collected = MessagePassing._collect(collector, names, plain, size, named)
    for name in names:
        if name not in named and name[:-2] not in named:
            del collected[name]  # so that it gets its default
    return _Call(step, edge_index, collected)


def _gathered(names: Iterable[str], named: dict[str, Any], flow: str) -> list[Tensor]:
    """List the tensors that PyG would gather rows from, which is quicker than letting it collect the arguments."""
    ends = {"_j": 0, "_i": 1} if flow == "source_to_target" else {"_j": 1, "_i": 0}
    given = [(named.get(name[:-2]), ends[name[-2:]]) for name in names if name[-2:] in ends]
    sides = [x[end] if isinstance(x, tuple | list) and len(x) == 2 else x for x, end in given]
    return [x for x in sides if isinstance(x, Tensor) and x.dim()]


def _run(conv: Any, call: _Call, original: Callable[[], Any]) -> Any:
    def fused(is_first: bool) -> tuple[Tensor, dict[str, Any] | None]:
        if call.step == "edge_update":
            return _reduced(conv, call, PER_EDGE, is_first), None
        for_update = conv.inspector.collect_param_data("update", call.collected)
        if any(isinstance(x, _Rows) for x in for_update.values()):
            raise codegen.NotFusable("its update reads the rows of each edge")
        reduction = as_reduction(conv.aggr_module)
        assert reduction is not None
        return _reduced(conv, call, reduction, is_first), for_update

    kind = call.step, tuple(name for name, x in call.collected.items() if x is None)
    out, for_update = fused_or_original(conv, kind, fused, lambda: (original(), None))
    return out if for_update is None else conv.update(out, **for_update)


def _reduced(conv: Any, call: _Call, reduction: Reduction, is_first: bool) -> Tensor:
    """Return the step's results, aggregated."""
    graph, index = _graph(conv, call), call.collected["index"]
    arguments = conv.inspector.collect_param_data(call.step, call.collected)
    source_end = int(conv.flow != "source_to_target")
    rows = {name: x for name, x in arguments.items() if isinstance(x, _Rows)}
    src = {name: x.nodes for name, x in rows.items() if x.end == source_end}
    dst = {name: x.nodes for name, x in rows.items() if x.end != source_end}
    # If the compiler refuses, PyG's code must find the arguments as they were.
    copies = dict(_copies(arguments)) if is_first else {}
    versions = [x._version for x in copies.values()]

    def function(edges: codegen.Edges) -> tuple[Tensor, ...]:
        gathered = {name: (edges.src if name in src else edges.dst)[name] for name in rows}
        with fused_softmax(edges, index, graph.num_dst):
            messages = getattr(conv, call.step)(**arguments | copies | gathered)
        if versions != [x._version for x in copies.values()]:
            raise codegen.NotFusable(f"its {call.step} changes an argument in place")
        if not isinstance(messages, Tensor):
            raise codegen.NotFusable(f"its {call.step} does not return one tensor")
        if reduction is not PER_EDGE and conv.node_dim not in (0, -messages.dim()):
            raise codegen.NotFusable("its messages do not have the edges in their first dimension")
        return reduction.terms(edges, messages)

    results = codegen.propagate(graph, function, dst=dst, src=src, reduce=reduction.reduce, fallback=False)
    return reduction.finish(iter(results), index)


def _graph(conv: Any, call: _Call) -> Adjacency:
    """Return the graph in the direction in which the messages flow."""
    num_src, num_dst = call.collected["size_j"], call.collected["size_i"]
    if conv.flow == "source_to_target":
        return as_adjacency(call.edge_index, num_src, num_dst)
    given = as_adjacency(call.edge_index, num_dst, num_src)
    swapped: dict[str, Any] = {"by_dst": given.by_src, "by_src": given.by_dst, "longest_row": given.longest_row}
    return derived(given, "reversed", lambda: Adjacency(given.dst, given.src, num_src, num_dst, **swapped))


def _copies(arguments: dict[str, Any]) -> Iterator[tuple[str, Tensor]]:
    for name, x in arguments.items():
        if isinstance(x, Tensor) and x.is_floating_point():
            learns = torch.is_grad_enabled()
            with torch.inference_mode(False), torch.set_grad_enabled(learns):  # inference tensors have no version
                clone = x.clone()
            yield name, clone
