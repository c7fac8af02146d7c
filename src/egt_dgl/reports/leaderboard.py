"""This module compares the winners of the leaderboard's search with each other and with the best published figures."""

from pathlib import Path

import numpy as np
import pandas as pd

from egt_dgl.reports.published import LEADERS
from egt_dgl.reports.reproduction import Reproduction
from egt_dgl.reports.results import Group
from egt_dgl.reports.tables import listed, pipe_table

STUDY = "leaderboard"
_HEADERS = [
    *("set", "best published", "EGT − published", "our classic baseline − published"),
    *("EGT − our classic baseline", "EGT − EGT-softmax"),
]
_KEY = """\
In points. The last two columns say in how many of the paired runs EGT was ahead. The published models come from
far larger searches, and trained for longer. The manual's `docs/guides/studies.md` describes our search."""
_ENSEMBLE = """\
`egt train` saves an ensemble, which is not the paper's model, and takes the training labels as inputs, which the
published models do not. Of several official splits it ran on the first few."""


def _complete_groups(runs: Reproduction) -> dict[str, list[Group]]:
    """Return the runs of EGT, EGT-softmax and the classic baseline, on each set where all three are complete."""
    found = {}
    for classic in (group for group in runs.all_complete(STUDY) if not group.model.startswith("EGT")):
        egt, softmax = (runs.complete(STUDY, classic.dataset, model) for model in ("EGT", "EGT-softmax"))
        if egt and softmax:
            found[classic.dataset] = [egt, softmax, classic]
    return found


def _over_published(group: Group) -> float:
    """Return the lead over the published figure, to the two decimals that it has."""
    return round(group.mean - LEADERS[group.dataset][0], 2)


def _lead(egt: Group, other: Group) -> str:
    leads = (egt.scores["score"] - other.scores["score"]).dropna()
    return f"{leads.mean():+.2f} ({(leads > 0).sum()} of {len(leads)})"


def against_published(runs: Reproduction) -> list[str]:
    """Return a table and its key, which follow the study's own table."""
    rows = []
    for name, (egt, softmax, classic) in _complete_groups(runs).items():
        figure, model, source = LEADERS[name]
        gaps = [f"{_over_published(group):+z.2f}" for group in (egt, classic)]
        rows.append([name, f"{figure:.2f} ({model}, {source})", *gaps, _lead(egt, classic), _lead(egt, softmax)])
    return [pipe_table(rows, _HEADERS), _KEY] if rows else []


def by_command(runs: Reproduction, defaults: Path) -> list[str]:
    """Return a table of a single EGT beside `egt train` with no flag, whose scores `make defaults` wrote."""
    if not (complete := _complete_groups(runs)) or not defaults.exists():
        return []
    found = pd.read_csv(defaults).query("kind == 'egt train'").groupby("data")["test"]
    scores = {"single EGT, searched": {name: egt.scores["score"] for name, (egt, *_) in complete.items()}}
    scores["`egt train`, no flag"] = {name: found.get_group(name) for name in complete if name in found.groups}
    rows = [["best published", *(f"{LEADERS[name][0]:.2f}" for name in complete)]]
    for title, own in scores.items():
        rows.append([title, *(f"{own[x].mean():.2f} ({len(own[x])} runs)" if x in own else "–" for x in complete)])
    return [pipe_table(rows, ["", *complete]), _ENSEMBLE]


def answer(runs: Reproduction) -> str:
    """Return a paragraph that compares the tuned EGT with the best published figures."""
    gaps = {name: _over_published(egt) for name, (egt, *_) in _complete_groups(runs).items()}
    sentences = ["**Does a tuned EGT pass the best published figures?**"]
    for side, sign in (("above", 1), ("level with", 0), ("below", -1)):
        if places := [f"{name} ({gap:+z.2f})" for name, gap in gaps.items() if np.sign(gap) == sign]:
            sentences.append(f"Its mean lies {side} them on {listed(places)}.")
    return " ".join(sentences) if gaps else ""
