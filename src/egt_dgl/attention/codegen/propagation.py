"""`propagate` runs a function of edges in the fastest way that gives its right answer."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import torch
from torch import Tensor

from egt_dgl import native
from egt_dgl.attention.backends.choice import check_backend, choose_backend
from egt_dgl.attention.codegen.edges import REDUCTIONS, Edges, PlainEdges
from egt_dgl.attention.codegen.kernel import Target
from egt_dgl.attention.codegen.lowering import compute_type
from egt_dgl.attention.codegen.plan import Plan
from egt_dgl.attention.codegen.program import NotFusable, Program
from egt_dgl.attention.codegen.recording import Recording
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.errors import PerformanceWarning, warn
from egt_dgl.native import dispatch

Function = Callable[[Edges], Sequence[Tensor]]
Reductions = Sequence[str | None] | Callable[[], Sequence[str | None]]
_Groups = tuple[Mapping[str, Tensor], Mapping[str, Tensor], Mapping[str, Tensor]]

MOST_THREADS_FOR_ONE_SWEEP = 4
"""Each thread of that sweep has a copy of the sources' gradients. With more, a second sweep is cheaper."""


def propagate(
    graph: Adjacency,
    function: Function,
    *,
    dst: Mapping[str, Tensor] | None = None,
    src: Mapping[str, Tensor] | None = None,
    edge: Mapping[str, Tensor] | None = None,
    reduce: Reductions = ("sum",),
    backend: str = "auto",
    fallback: bool = True,
) -> tuple[Tensor, ...]:
    """Apply a function to the rows of every edge, and reduce its results over each destination's in-edges.

    The function is called at every call, on tensors without data, so a change in its Python state is never missed.
    Tensors that it closes over get gradients. If that run cannot be recorded, it is called again on real tensors.

    Args:
        graph: the edges.
        function: takes an `Edges`, and returns a tensor `[edges, ...]` for each entry of `reduce`.
        dst: tensors with a row for each destination, by name.
        src: tensors with a row for each source.
        edge: tensors with a row for each edge.
        reduce: "sum", "mean", "max" or "min" for each result, or None to return it for each edge. A
            function of no arguments may give these, once `function` has run.
        backend: "cpu", "triton" or "auto" compile the function. "torch" and "dgl" call it on gathered rows.
        fallback: whether to run what cannot be compiled in plain PyTorch.

    Returns:
        For each result, `[destinations, ...]` with zeros for a node without in-edges, or `[edges, ...]`.

    Raises:
        NotFusable: without `fallback`, if no kernel can run this call.
    """
    groups = dst or {}, src or {}, edge or {}
    tensors = [x for group in groups for x in group.values()]
    check_backend(backend)
    _check(graph, groups)
    is_ordinary = dispatch.is_eager() and dispatch.are_ordinary(graph.dst, *tensors) and graph.num_edges > 1
    if backend in ("torch", "dgl") or not is_ordinary:
        if not fallback:
            raise NotFusable("this call is traced, transformed or meant to be plain", is_transient=True)
        return _plainly(graph, function, groups, reduce)
    try:
        return _recorded(graph, function, Recording(groups, graph), reduce, backend, fallback)
    except NotFusable as error:
        if not fallback:
            raise
        obstacle = None if error.is_transient else str(error)
    results = _plainly(graph, function, groups, reduce)  # first, as the fault may be the function's own
    if obstacle:
        _warn_once(f"A function runs unfused on all edges at once, as {obstacle}.")
    return results


def _check(graph: Adjacency, groups: _Groups) -> None:
    if torch.jit.is_tracing():
        return
    counts = (graph.num_dst, "destination"), (graph.num_src, "source"), (graph.num_edges, "edge")
    for group, (rows, kind) in zip(groups, counts, strict=True):
        for name, x in group.items():
            if x.layout != torch.strided:
                raise TypeError(f"{name} must be a dense tensor, not {x.layout}")
            if not x.dim() or x.shape[0] != rows:
                raise ValueError(f"{name} must have {rows} rows, one for each {kind}, not shape {list(x.shape)}")
            if x.device != graph.dst.device:
                raise ValueError(f"{name} is on {x.device}, but the graph is on {graph.dst.device}")


def _reductions(reduce: Reductions, results: int) -> Sequence[str | None]:
    hows = reduce() if callable(reduce) else reduce
    if len(hows) != results:
        raise ValueError(f"the function returns {results} tensors, but reduce has {len(hows)} entries")
    for how in hows:
        if how is not None and how not in REDUCTIONS:
            raise ValueError(f"unknown reduce {how!r}; choose from: {', '.join(REDUCTIONS)}")
    return hows


def _plainly(graph: Adjacency, function: Function, groups: _Groups, reduce: Reductions) -> tuple[Tensor, ...]:
    edges = PlainEdges(graph)
    edges.dst = {name: x.index_select(0, graph.dst) for name, x in groups[0].items()}
    edges.src = {name: x.index_select(0, graph.src) for name, x in groups[1].items()}
    edges.data = groups[2]
    results = function(edges)
    return tuple([edges.reduce(x, how) for x, how in zip(results, _reductions(reduce, len(results)), strict=True)])


def _recorded(
    graph: Adjacency,
    function: Function,
    recording: Recording,
    reduce: Reductions,
    backend: str,
    fallback: bool,
) -> tuple[Tensor, ...]:
    outputs, stored = recording.record(function)
    reduce = _reductions(reduce, len(outputs))
    tape, device = recording.tape, recording.device
    outputs, hows = (*outputs, *[x.slot for x in stored]), (*reduce, *[None] * len(stored))
    key = outputs, hows, backend, device, device.type == "cpu" and _cpu_settings()
    if (plan := tape.plans.get(key)) is None:
        if dispatch.is_capturing(graph.dst):
            raise NotFusable("a CUDA graph is being captured", is_transient=True)
        program = Program(tape.slots, tape.steps, outputs, hows).pruned()
        plan = tape.plans[key] = Plan(program, None if tape.unsteady else _target(backend, device, program))
    if plan.kernel is None:
        obstacle = f"{tape.unsteady} keeps changing" if tape.unsteady else plan.obstacle
        if not fallback:
            raise NotFusable(obstacle or f"there are no kernels for this type on {device}", is_transient=not obstacle)
        if obstacle:
            _warn_once(f"A function runs unfused on blocks of edges, as {obstacle}.")
    results = plan(graph, recording.tensors, tape.autocast)
    for stand_in, result in zip(stored, results[len(reduce) :], strict=True):
        torch.utils.swap_tensors(stand_in, result.view_as(result))
    return tuple(results[: len(reduce)])


def _cpu_settings() -> tuple[str, bool]:
    return native.instruction_set() or "portable", torch.get_num_threads() <= MOST_THREADS_FOR_ONE_SWEEP


def _target(asked: str, device: torch.device, program: Program) -> Target | None:
    """Choose what to compile for. The CPU needs a compiler now, whether or not the package was built with one."""
    if device.type == "cpu" and asked != "triton":
        return Target("cpu", device, *_cpu_settings())
    return Target("triton", device) if choose_backend(asked, device, compute_type(program)) == "triton" else None


@cache
def _warn_once(message: str) -> None:
    warn(message, PerformanceWarning)
