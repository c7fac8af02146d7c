"""This module states the paper's empirical claims and our own questions as comparisons.

`docs/analysis.md` lists them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from egt_dgl.reports.effects import Claim, Comparison, Samples
from egt_dgl.reports.published import BEST_ON_NODES, GINS_OWN
from egt_dgl.reports.reproduction import GRAPH_SETS, NODE_SETS, Reproduction

NODE_MARGIN, GRAPH_MARGIN = 0.5, 1.0
_SHARED = ("GCN", "GAT", "GATv2", "GraphSAGE", "GIN", "GT")
_ACTIVATIONS = ("EGT-softmax", "EGT-tanh")

Scores = Callable[[str], Samples]
"""Such a function returns a model's scores in one study, on some data sets."""


def _each(effects: Mapping[str, Samples], bound: float = 0) -> list[Comparison]:
    margins = {name: GRAPH_MARGIN if tuple(sets) == GRAPH_SETS else NODE_MARGIN for name, sets in effects.items()}
    return [Comparison(name, sets, margins[name], bound) for name, sets in effects.items()]


def _leads(scores: Scores, others: Iterable[str], bound: float = 0) -> list[Comparison]:
    return _each({other: scores("EGT") - scores(other) for other in others}, bound)


def _pairs(scores: Scores, *pairs: tuple[str, str]) -> list[Comparison]:
    return _each({f"{first} − {second}": scores(first) - scores(second) for first, second in pairs})


def papers_claims(runs: Reproduction) -> Iterator[Claim]:
    """Yield the paper's empirical claims, each with the comparisons that decide it."""
    table2 = partial(runs.samples, "table2", GRAPH_SETS)
    says = "On graphs, EGT is on average ahead of each baseline"
    yield Claim("1a", says, "EGT − baseline", _leads(table2, [*_SHARED, "Graphormer"]))
    says = "On graphs, sigmoid is on average ahead of tanh, and tanh of softmax"
    yield Claim("1b", says, "first − second", _pairs(table2, ("EGT", "EGT-tanh"), ("EGT-tanh", "EGT-softmax")))

    says = "On GIN's ten folds and by its rule, EGT on average passes the figures of GIN's paper"
    over = runs.samples("gin-protocol", GRAPH_SETS, "EGT") - GINS_OWN
    yield Claim("2a", says, "ours − Xu et al. 2019", _each({"EGT": over}))
    lifts = {x: table2(x) - runs.samples("table2-controls", GRAPH_SETS, f"{x}-no-virtual") for x in ("EGT", "GIN")}
    yield Claim("2b", "The virtual node lifts EGT and GIN on average", "with − without", _each(lifts))

    table4 = partial(runs.samples, "table4", NODE_SETS)
    says = "On nodes, after the paper's 100 epochs, EGT is on average ahead of each baseline"
    yield Claim("3a", says, "EGT − baseline", _leads(table4, [*_SHARED, "NAGphormer"]))
    says = "Untuned, EGT on average passes the best published figures, which are from tuned models on other splits"
    over = table4("EGT") - {name: figure for name, (figure, _) in BEST_ON_NODES.items()}
    yield Claim("3b", says, "ours − the best published", _each({"EGT": over}))

    on_nodes, on_graphs = _leads(table4, _ACTIVATIONS), _leads(table2, _ACTIVATIONS)
    yield Claim("4a", "On nodes, sigmoid is on average ahead of softmax and of tanh", "EGT − baseline", on_nodes)
    smaller = [replace(graphs, subtracted=nodes.sets) for graphs, nodes in zip(on_graphs, on_nodes, strict=True)]
    yield Claim("4b", "Sigmoid's average lead is smaller on nodes than on graphs", "EGT − baseline", smaller)
    on_cora = _leads(partial(runs.samples, "table4", ["Cora"]), ["EGT-tanh"], bound=2)
    yield Claim("4c", "On Cora, tanh is over 2 points behind sigmoid", "EGT − baseline", on_cora)

    others = (*_SHARED, "NAGphormer", *_ACTIVATIONS)
    losses = {model: table4(model) - runs.samples("table5", NODE_SETS, model) for model in (*others, "EGT")}
    yield Claim("5a", "Sampling costs each model accuracy on average", "Table 4 − Table 5", _each(losses))
    says = "On average, sampling costs EGT under half a point more than it costs any baseline"
    more = {model: losses[model] - losses["EGT"] for model in others}
    yield Claim("5b", says, "the baseline's loss − EGT's", _each(more, bound=-NODE_MARGIN))

    def change(study: str, model: str, key: str, before: float, after: float) -> Samples:
        first, second = (runs.samples(study, ("Cora", "Computer"), model, (key, x)) for x in (before, after))
        return second - first

    says = "On Cora and Computer, EGT on average loses less to 40% noise than GATv2, GraphSAGE, GT and NAGphormer"
    gains = {x: change("noise", x, "noise", 0, 0.4) for x in ("EGT", "GATv2", "GraphSAGE", "GT", "NAGphormer")}
    yield Claim("6", says, "the baseline's loss − EGT's", _leads(gains.__getitem__, list(gains)[1:]))

    def steps(key: str, *steps: tuple[int, int]) -> dict[str, Samples]:
        return {f"{key} {a} → {b}": change("hyperparameters", "EGT", key, a, b) for a, b in steps}

    says = "On Cora and Computer, no depth or head count costs EGT 2 points on average"
    depths = steps("layers", *((2, layers) for layers in range(1, 11) if layers != 2))
    heads = steps("heads", *((4, count) for count in (1, 2, 8, 16, 32, 64)))
    yield Claim("7a", says, "after − before", _each(depths | heads, bound=-2))
    says = "On Cora and Computer, each doubling of the width up to 64 helps on average"
    yield Claim("7b", says, "after − before", _each(steps("width", (16, 32), (32, 64))))


def own_questions(runs: Reproduction) -> Iterator[Claim]:
    """Yield the questions that our own studies add to the paper's, in the form of claims."""
    ablation = partial(runs.samples, "ablation", GRAPH_SETS)
    says = "On graphs without a virtual node or self-loops, attention that can count is ahead on average"
    counting = _pairs(ablation, ("EGT", "EGT-normalised"), ("EGT-softmax-degree", "EGT-softmax"))
    yield Claim("A", says, "the form that counts − the form that cannot", counting)
    says = "In that ablation, sigmoid is on average ahead of softmax times the degree, which counts too"
    yield Claim("B", says, "EGT − baseline", _leads(ablation, ["EGT-softmax-degree"]))
    says = "On nodes, with all trained to the end, EGT is on average ahead of each baseline"
    others = ("GCN", "GATv2", "GraphSAGE", "NAGphormer", "EGT-softmax")
    yield Claim("C", says, "EGT − baseline", _leads(partial(runs.samples, "table4-converged", NODE_SETS), others))
