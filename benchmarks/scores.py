"""Time six written scores, forward and backward, beside eager and compiled gather and scatter.

It writes scores.csv. On a GPU it runs on generated graphs, so it needs no files.
"""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.generated import symmetric_edges
from benchmarks.real import THREADS, parse, sorted_edges, table_for
from benchmarks.timing import Row, check_agreement, extra_mb, interleaved, on_threads, with_gradients
from egt_dgl import edge_attention
from egt_dgl.datasets import load_dataset

HEADS, WIDTH = 4, 16
GENERATED = {"small": (20_000, 100_000), "medium": (170_000, 2_500_000), "large": (500_000, 10_000_000)}


class Case(NamedTuple):
    """A case is a score of (q, k, e, a), where `a`, `[heads, width]`, is learned."""

    score: Callable[..., Tensor]
    uses: str = ""  # which of e and a it reads
    activation: str = "softmax"


def _signed_root(x: Tensor) -> Tensor:
    return x.sign() * (x.abs() + 1e-3).sqrt()


CASES = {
    "dot": Case(lambda q, k, e, a: (q * k).sum(-1) * WIDTH**-0.5),
    "exphormer": Case(lambda q, k, e, a: ((q * k * e).sum(-1) * WIDTH**-0.5).clamp(-5, 5), "e"),
    "distance": Case(lambda q, k, e, a: -(q - k).square().sum(-1) / WIDTH),
    "signed root": Case(lambda q, k, e, a: (_signed_root((q + k) * e) * a).sum(-1), "ea"),
    "cosine": Case(lambda q, k, e, a: F.cosine_similarity(q * a, k, dim=-1), "a"),
    "gate": Case(lambda q, k, e, a: q + k + e, "e", "sigmoid"),
}


def gather_scatter(case: Case, edges: Tensor, q: Tensor, k: Tensor, v: Tensor, **more: Tensor) -> Tensor:
    """Compute a case as graph transformers usually do."""
    src, dst = edges[0], edges[1]
    scores = case.score(q.index_select(0, dst), k.index_select(0, src), more.get("e"), more.get("a"))
    if case.activation == "sigmoid":
        return torch.zeros_like(v).index_add_(0, dst, scores.sigmoid() * v.index_select(0, src))
    lowest = scores.new_full((q.shape[0], HEADS), -torch.inf)
    largest = lowest.scatter_reduce_(0, dst[:, None].expand_as(scores), scores.detach(), "amax")
    terms = (scores - largest.index_select(0, dst)).exp()
    totals = torch.zeros_like(largest).index_add_(0, dst, terms) + 1e-16
    return torch.zeros_like(v).index_add_(0, dst, terms[..., None] * v.index_select(0, src)) / totals[..., None]


def written(case: Case, edges: Tensor, q: Tensor, k: Tensor, v: Tensor, **more: Tensor) -> Tensor:
    """Compute a case with `edge_attention`."""
    score = partial(case.score, a=more.get("a"))
    return edge_attention(edges, q, k, v, score=score, edge_feat=more.get("e"), activation=case.activation)


def measure(name: str, compiled: Callable[..., Tensor] | None, edges: Tensor, nodes: int) -> dict[tuple[str, int], Row]:
    """Time each method on one case and graph."""
    case, device = CASES[name], edges.device
    shapes = {"q": [nodes], "k": [nodes], "v": [nodes], "e": [edges.shape[1]], "a": []}
    inputs = {x: torch.randn(*shapes[x], HEADS, WIDTH, device=device, requires_grad=True) for x in "qkv" + case.uses}
    for x in inputs.keys() - {"a"}:  # so that one compilation serves all graphs, with the heads and width fixed
        torch._dynamo.mark_dynamic(inputs[x], 0)
    torch._dynamo.mark_dynamic(edges, 1)
    methods: dict[str, Callable[..., Any]] = {
        "written": partial(written, case),
        "eager": partial(gather_scatter, case),
    }
    if compiled is not None:
        methods["compiled"] = partial(compiled, case)
    if name == "dot":
        methods["named"] = partial(edge_attention, activation=case.activation)
    upstream = torch.randn(nodes, HEADS, WIDTH, device=device)
    calls = {
        (method, threads): on_threads(
            threads, with_gradients(lambda *_, f=function: f(edges, **inputs), list(inputs.values()), upstream)
        )
        for method, function in methods.items()
        for threads in (THREADS if device.type == "cpu" else THREADS[-1:])
    }
    check_agreement(calls, 1e-3)
    timed = interleaved(calls, 15 if device.type == "cuda" else 5, warm_up=0)
    if name == "dot":  # these two are close and quick, so they take more turns
        timed |= interleaved({key: calls[key] for key in calls if key[0] in ("written", "named")}, 31)
    for method in methods:
        timed[method, THREADS[-1]]["extra_mb"] = extra_mb(calls[method, THREADS[-1]], device)
    return timed


def graphs(device: torch.device) -> Iterator[tuple[str, Tensor, int]]:
    """Yield each graph's name, edges and number of nodes."""
    if device.type == "cuda":
        for name, (nodes, edges) in GENERATED.items():
            yield name, symmetric_edges(nodes, edges, 2).to(device), nodes
    else:
        for name in ("Pubmed", "Photo", "Computer"):
            yield name, *sorted_edges(load_dataset(name), device)


def main() -> None:
    """Write the table, and print the ratios on each graph: ours on all threads, and the peer on its best number."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, which takes most of the time"
    )
    options = parse(parser)
    table, found = table_for(options.out / "scores.csv", options.device), list(graphs(options.device))
    speedups: dict[str, list[float]] = {graph: [] for graph, *_ in found}
    behind_named = {}
    for name in CASES:
        torch.compiler.reset()
        compiled = None if options.no_compile else torch.compile(gather_scatter)
        for graph, edges, nodes in found:
            timed = measure(name, compiled, edges, nodes)
            table.add_case({"graph": graph, "edges": edges.shape[1], "score": name}, timed)
            ours = timed["written", THREADS[-1]]["ms"]
            peer = min(row["ms"] for (method, _), row in timed.items() if method in ("eager", "compiled"))
            speedups[graph].append(peer / ours)
            if named := timed.get(("named", THREADS[-1])):
                behind_named[graph] = ours / named["ms"]
    for graph, ratios in speedups.items():
        print(
            f"{graph}: {geometric_mean(ratios):.1f}× the better peer as a geometric mean ({min(ratios):.1f} to "
            f"{max(ratios):.1f}×); the written dot product takes {behind_named[graph]:.2f}× the named one's time"
        )


if __name__ == "__main__":
    main()
