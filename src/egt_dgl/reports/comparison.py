"""This module compares each model of a study with each baseline, on paired runs, by the rules of `docs/analysis.md`."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import pandas as pd
from tabulate import tabulate

from egt_dgl.metrics import METRICS
from egt_dgl.records.runs import Layout, Point
from egt_dgl.reports.effects import Comparison, Estimate, Sample, Verdict
from egt_dgl.reports.results import Group, StudyResults, label
from egt_dgl.reports.tables import cautions, escape, listed, pipe_table, score_text, span

WORDS = {**{verdict: str(verdict) for verdict in Verdict}, Verdict.SUPPORTED: "ahead", Verdict.CONTRADICTED: "behind"}
AVERAGE = "average"

Entry = tuple[str, Point | None]  # a model, and its point in a sweep


class Pool(NamedTuple):
    """A pool holds comparisons on data sets whose differences may be averaged.

    A positive one favours the first model.
    """

    metric: str
    comparisons: list[Comparison]

    @property
    def effect(self) -> str:
        """The name of the difference that is estimated, such as "gain in accuracy"."""
        metric = METRICS[self.metric]
        if metric.unit.endswith("%"):
            return f"gain in {metric.unit.removesuffix(' in %')}"
        return f"{'gain' if metric.direction > 0 else 'fall'} in {metric.unit}"

    @property
    def axis(self) -> str:
        """The label of the axis on which the differences are plotted."""
        return self.effect + ", in points" * _is_percentage(self.metric)

    def text(self, effect: Estimate | None) -> str:
        """Format an estimate and its interval in the metric's unit."""
        if effect is None:
            return "too few runs"
        low, high = effect.interval()
        return str(effect) if _is_percentage(self.metric) else f"{effect.mean:+.3g} ({low:+.3g} to {high:+.3g})"


def _is_percentage(metric: str) -> bool:
    return METRICS[metric].unit.endswith("%")


def pairs(layout: Layout) -> list[tuple[Entry, Entry]]:
    """Pair each model with each baseline, and the baselines with each other if there are two.

    In a sweep of a single model, the first value is the baseline.
    """
    if not layout.baselines:
        return []
    models = list(dict.fromkeys(cell.model for cell in layout.cells))
    points = list({repr(cell.point): cell.point for cell in layout.cells}.values())
    if len(models) == 1:
        first = {point[0]: point for point in reversed(points) if point}
        return [((models[0], x), (models[0], first[x[0]])) for x in points if x and x is not first[x[0]]]
    names = [(model, baseline) for model in models if model not in layout.baselines for baseline in layout.baselines]
    if len(layout.baselines) == 2:
        names.append((layout.baselines[0], layout.baselines[1]))
    return [((model, point), (baseline, point)) for (model, baseline), point in product(names, points)]


def pools(results: StudyResults) -> list[Pool]:
    """Group the comparisons.

    Percentages are averaged over the data sets that share a metric, and other scores are not.
    """
    found: dict[tuple[str, str], list[Comparison]] = defaultdict(list)
    for first, second in pairs(results.layout):
        sets: dict[tuple[str, str], dict[str, Sample]] = defaultdict(dict)
        for dataset, metric, sample in _differences(results, first, second):
            sets[metric, "" if _is_percentage(metric) else dataset][dataset] = sample
        for key, samples in sets.items():
            if any(samples.values()):
                margin = results.layout.margin * _is_percentage(key[0])
                found[key].append(Comparison(f"{label(*first)} against {label(*second)}", samples, margin))
    return [Pool(metric, comparisons) for (metric, _), comparisons in found.items()]


def _differences(results: StudyResults, *entries: Entry) -> Iterator[tuple[str, str, Sample]]:
    """Yield the paired differences on each data set.

    A data set on which only one of the two models has runs stays in, so that a model cannot gain by failing there.
    """
    for dataset in dict.fromkeys(cell.dataset for cell in results.layout.cells):
        planned = [(cell.model, cell.point) for cell in results.layout.cells if cell.dataset == dataset]
        groups = [group for entry in entries if (group := results.find(dataset, *entry))]
        metrics = {group.metric for group in groups}
        if all(entry in planned for entry in entries) and len(metrics) == 1 and metrics <= METRICS.keys():
            yield dataset, metrics.pop(), _sample(groups[0]) - _sample(groups[1]) if groups[1:] else Sample({}, 0, 1)


def _sample(group: Group) -> Sample:
    train, _, test = group.shares
    return Sample((METRICS[group.metric].direction * group.scores["score"]).to_dict(), test / train, group.expected)


def _parts(comparison: Comparison) -> list[Comparison]:
    """Return a comparison for each data set, followed by one for their average."""
    each = [Comparison(name, {name: sample}, comparison.margin) for name, sample in comparison.sets.items()]
    return each + [Comparison(AVERAGE, comparison.sets, comparison.margin)] * (len(each) > 1)


def _runs(comparison: Comparison) -> str:
    return span([len(sample) for sample in comparison.sets.values()])


def _verdict(comparison: Comparison, among: int) -> str:
    return WORDS[comparison.verdict()] + " (a)" * (comparison.verdict(among) != comparison.verdict())


def title(comparison: Comparison) -> str:
    """Return the title of the comparison's panel in a forest plot."""
    return "{}\nagainst {}\n".format(*comparison.name.rsplit(" against ", 1)) + WORDS[comparison.verdict()]


def effects(found: list[Pool]) -> pd.DataFrame:
    """Return the table of effects.csv."""
    rows = []
    for pool in found:
        for comparison in pool.comparisons:
            for part in _parts(comparison):
                if effect := part.pooled:
                    about = [comparison.name, part.name, pool.metric, sum(map(len, part.sets.values()))]
                    rows.append([*about, effect.mean, *effect.interval(), WORDS[part.verdict()]])
    return pd.DataFrame(rows, columns=["comparison", "dataset", "metric", "runs", "effect", "low", "high", "verdict"])


def terminal(results: StudyResults) -> list[str]:
    """Return paragraphs for the terminal, with a line for each comparison on each data set."""
    found, tables = pools(results), []
    for pool in found:
        rows, on_sets = [], sum(len(comparison.sets) for comparison in pool.comparisons)
        for comparison in pool.comparisons:
            for index, part in enumerate(_parts(comparison)):
                name = "" if index else comparison.name
                among = len(pool.comparisons) if len(part.sets) > 1 else on_sets
                rows.append([name, part.name, _runs(part), pool.text(part.pooled), _verdict(part, among)])
        tables.append(tabulate(rows, ["", "data set", "runs", pool.axis, "verdict"], disable_numparse=True))
    return tables + _notes(results, found, "".join(tables))


def markdown(results: StudyResults) -> list[str]:
    """Return paragraphs of Markdown, with a line for each comparison's average."""
    found, tables = pools(results), []
    for pool in found:
        rows = []
        for x in pool.comparisons:
            leads = [sample.estimate.mean > 0 for sample in x.sets.values() if sample.estimate]
            effect = f"too few runs on {escape(listed(x.missing))}" if x.missing else pool.text(x.pooled)
            verdict = _verdict(x, len(pool.comparisons))
            rows.append([escape(x.name), effect, f"**{verdict}**", f"{sum(leads)} of {len(leads)}", _runs(x)])
        names = escape(listed(list(dict.fromkeys(name for x in pool.comparisons for name in x.sets))))
        headers = ["comparison", pool.axis, "verdict", "sets with a higher mean", "runs on each"]
        tables += [f"On {names}:", pipe_table(rows, headers)]
    return tables + [escape(note) for note in _notes(results, found, "".join(tables))]


def _notes(results: StudyResults, found: list[Pool], tables: str) -> list[str]:
    groups, notes = [group for group in results.groups if not group.variant], []
    if found:
        notes.append(
            "Each difference is between runs on the same split and seed, with a 95% interval that allows for "
            f'overlapping splits. "No practical difference" is an interval within ±{results.layout.margin:g} points. '
            "Undecided does not mean equal; more seeds narrow the intervals."
        )
        if " (a)" in tables:
            notes.append("(a) Undecided, once the interval is widened for the number of such comparisons.")
        if fixed := list(dict.fromkeys(group.dataset for group in groups if _has_one_split(group))):
            notes.append(f"All runs on {listed(fixed)} share one split, so the intervals say nothing of other splits.")
        notes += cautions(groups)
    graphs = [group for group in groups if (group.dataset, group.metric) == ("connected8", "pairs")]
    if graphs and results.layout.baselines:
        counts = "; ".join(f"{label(group.model, group.point)} {score_text(group)}" for group in graphs)
        notes.append(f"Of the 61,788,286 pairs of connected 8-node graphs, each tells apart all but: {counts}.")
    return notes


def _has_one_split(group: Group) -> bool:
    if group.metric not in METRICS or len({record["fold"] for record in group.records}) > 1:
        return False
    return group.settings["split_seed"] is not None or any(record["own_split"] for record in group.records)
