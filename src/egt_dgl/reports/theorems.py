"""This module gives each of the paper's theorems a verdict from a measurement."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from egt_dgl.reports.effects import Verdict
from egt_dgl.reports.reproduction import Reproduction
from egt_dgl.reports.tables import NOT_RUN

_VERDICTS = {True: Verdict.SUPPORTED, False: Verdict.CONTRADICTED}
_STEEPEST = 1.25
_FEWEST_SIZES, _LEAST_SPAN = 5, 16

Probe = tuple[str, str]  # a data set of the expressivity study, and a model


class Theorem(NamedTuple):
    """One of the paper's theorems, with our verdict and the measurement behind it."""

    statement: str
    verdict: Verdict = Verdict.UNDECIDED
    evidence: str = NOT_RUN


def theorems(runs: Reproduction, growth: Path) -> list[Theorem]:
    """Judge all the theorems. `growth` is the table that `make bench-growth` writes."""
    softmax = [("doubling", model) for model in ("EGT-softmax", "GAT", "GATv2", "GT")]
    return [
        _exact(runs, "1. Softmax cannot count", unchanged=softmax, changed=[]),
        _exact(runs, "2. Tanh cannot see sign", unchanged=[("negation", "EGT-tanh")], changed=[]),
        _exact(runs, "3a. Sigmoid sees both", unchanged=[], changed=[("doubling", "EGT"), ("negation", "EGT")]),
        _like_wl(runs),
        linear_growth(pd.read_csv(growth) if growth.exists() else None),
    ]


def _scores(runs: Reproduction, probes: list[Probe]) -> dict[Probe, pd.Series]:
    """Return each probe's scores, or nothing unless all probes are complete."""
    groups = {probe: group for probe in probes if (group := runs.complete("expressivity", *probe))}
    return {probe: group.scores["score"] for probe, group in groups.items()} if len(groups) == len(probes) else {}


def _exact(runs: Reproduction, statement: str, unchanged: list[Probe], changed: list[Probe]) -> Theorem:
    found = _scores(runs, [*unchanged, *changed])
    if not found:
        return Theorem(statement)
    holds = all(found[probe].max() < 1e-12 for probe in unchanged) and all(
        found[probe].min() > 1e-6 for probe in changed
    )
    changes = [f"{model} by {x.max():.0e} under {name}" for (name, model), x in found.items()]
    return Theorem(statement, _VERDICTS[holds], "The output moves: " + ", ".join(changes))


def _like_wl(runs: Reproduction) -> Theorem:
    statement, sets = "3b. EGT separates exactly the graphs that 1-WL does", ("connected8", "regular")
    found = _scores(runs, [(name, model) for name in sets for model in ("EGT", "1-WL")])
    if not found:
        return Theorem(statement)
    same = all(set(found[name, "EGT"]) == set(found[name, "1-WL"]) for name in sets)
    pairs = [f"{name}: EGT {found[name, 'EGT'].max():.0f}, 1-WL {found[name, '1-WL'].max():.0f}" for name in sets]
    return Theorem(statement, _VERDICTS[same], "Unseparated pairs on " + "; ".join(pairs))


def linear_growth(benchmark: pd.DataFrame | None) -> Theorem:
    """Judge whether time and memory grow linearly, from rows that hold `edges`, `ms` and `extra_mb`."""
    statement = "4. Time and memory are linear in the edges"
    if benchmark is None:
        return Theorem(statement)
    edges = benchmark["edges"]
    sizes = f"{edges.nunique()} sizes, from {edges.min():,} to {edges.max():,} edges"
    if edges.nunique() < _FEWEST_SIZES or edges.max() < _LEAST_SPAN * edges.min():
        return Theorem(statement, Verdict.UNDECIDED, f"Too little was measured: {sizes}")
    time, memory = (np.polyfit(np.log(edges), np.log(benchmark[key]), 1)[0] for key in ("ms", "extra_mb"))
    evidence = (
        f"Over {sizes}, the layer's time grows as their power {time:.2f}, and its memory as {memory:.2f}; "
        f"up to {_STEEPEST} passes"
    )
    return Theorem(statement, _VERDICTS[max(time, memory) <= _STEEPEST], evidence)
