"""This module writes the sentences that open the results page. Each is left out until its runs exist."""

from collections.abc import Iterator
from statistics import fmean

from egt_dgl.reports import leaderboard
from egt_dgl.reports.comparison import WORDS, pools
from egt_dgl.reports.effects import Claim, Comparison, Verdict
from egt_dgl.reports.reproduction import NODE_SETS, Reproduction
from egt_dgl.reports.resemblance import correlation, distance, paired_cells
from egt_dgl.reports.tables import NOT_RUN, listed
from egt_dgl.reports.theorems import Theorem

_LAST_EPOCHS = 10
_RELATIONS = {
    Verdict.SUPPORTED: "It is ahead of {}.",
    Verdict.EQUIVALENT: "There is no practical difference from {}.",
    Verdict.CONTRADICTED: "It is behind {}.",
    Verdict.UNDECIDED: "The runs cannot tell it from {}.",
}


def answers(runs: Reproduction, theorems: list[Theorem], papers: list[Claim], own: list[Claim]) -> Iterator[str]:
    """Yield a question and its answer for each of the main findings."""
    if measured := [theorem.verdict == Verdict.SUPPORTED for theorem in theorems if theorem.evidence != NOT_RUN]:
        yield f"**Do the theorems hold?** Of the {len(measured)} that were measured, {sum(measured)} do."
    if gaps := {x: g.mean - g.paper for x in NODE_SETS if (g := runs.complete("table4", x, "EGT")) and g.paper}:
        yield (
            f"**Do EGT's node accuracies reproduce?** On {listed(list(gaps))}, ours differ from "
            f"the paper's Table 4 by {min(gaps.values()):+.1f} to {max(gaps.values()):+.1f} points."
        )
    if len(cells := paired_cells(runs)):
        yield (
            f"**Do the graph accuracies reproduce?** Over {len(cells)} cells, the paper's Table 2 lies "
            f"{distance(cells, 'score'):.1f} points from our test accuracy on average (correlation "
            f"{correlation(cells, 'score')}), and {distance(cells, 'train'):.1f} points from our training accuracy "
            f"(correlation {correlation(cells, 'train')})."
        )
    claims = {claim.label: claim for claim in papers + own}
    yield _on_leads("On nodes, after 100 epochs", claims["3a"])
    yield _on_unfinished(runs)
    yield _on_leads("On nodes, with all trained to the end", claims["C"])
    yield _on_leads("On graphs", claims["1a"])
    yield from (_on_softmax(claims["4b"]), _on_activations(runs), leaderboard.answer(runs), _on_claims(papers))


def _on_leads(where: str, claim: Claim) -> str:
    if claim.missing:
        return ""
    leads = [comparison.pooled.mean for comparison in claim.comparisons if comparison.pooled]
    extent = f"from {min(leads):+.1f} to {max(leads):+.1f} points"
    sentences = [f"**{where}, is EGT ahead?** Its average leads run {extent}."]
    for verdict, sentence in _RELATIONS.items():
        if others := [comparison.name for comparison in claim.comparisons if comparison.verdict() == verdict]:
            sentences.append(sentence.format(listed(others)))
    return " ".join(sentences)


def _on_unfinished(runs: Reproduction) -> str:
    """Say how many runs were still improving, in that their best epoch was one of their last."""
    groups = [group for group in runs.studies["table4"].groups if not group.variant] if "table4" in runs.studies else []
    late: dict[str, list[bool]] = {"EGT": [], "baselines": []}
    for group in (group for group in groups if not group.model.startswith("EGT-")):
        kind = "EGT" if group.model == "EGT" else "baselines"
        late[kind] += list(group.scores["epoch"] > group.settings["epochs"] - _LAST_EPOCHS)
    if not all(late.values()):
        return ""
    return (
        f"**Are 100 epochs enough?** In Table 4, the best validation epoch is among the last {_LAST_EPOCHS} in "
        f"{fmean(late['baselines']):.0%} of the baselines' runs, and in {fmean(late['EGT']):.0%} of EGT's."
    )


def _on_softmax(claim: Claim) -> str:
    """Give sigmoid's lead over softmax, from the claim that holds it for both node and graph tasks."""
    both = next(comparison for comparison in claim.comparisons if comparison.name == "EGT-softmax")
    sentences = []
    for kind, sets in (("nodes", both.subtracted), ("graphs", both.sets)):
        if pooled := Comparison(kind, sets, both.margin).pooled:
            sentences.append(f"On {kind}, its average lead is {pooled} points.")
    return " ".join(["**Is sigmoid better than softmax?**", *sentences]) if sentences else ""


def _on_activations(runs: Reproduction) -> str:
    found = pools(runs.studies["activations"]) if "activations" in runs.studies else []
    others = {
        x.name.split()[0].removeprefix("EGT-"): x
        for pool in found
        for x in pool.comparisons
        if x.name.endswith(" against EGT")
    }
    if not others or any(comparison.missing for comparison in others.values()):
        return ""
    sentences = ["**Is [another activation](#every-named-activation) better than sigmoid on nodes?**"]
    for verdict in reversed(Verdict):
        gains = [f"{name} ({x.pooled.mean:+.2f})" for name, x in others.items() if x.pooled and x.verdict() == verdict]
        if gains:
            sentences.append(f"{WORDS[verdict].capitalize()}: {listed(gains)}.")
    return " ".join(sentences)


def _on_claims(claims: list[Claim]) -> str:
    if all(claim.missing for claim in claims):
        return ""
    sentences = [f"**And the paper's {len(claims)} empirical claims?**"]
    for verdict in reversed(Verdict):
        if labels := [claim.label for claim in claims if claim.verdict == verdict and not claim.missing]:
            sentences.append(f"{verdict.capitalize()}: {listed(labels)}.")
    if labels := [claim.label for claim in claims if claim.missing]:
        sentences.append(f"Not yet run in full: {listed(labels)}.")
    return " ".join(sentences)
