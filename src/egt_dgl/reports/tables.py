"""This module formats a study's table for the terminal and in Markdown."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

from tabulate import tabulate

from egt_dgl.metrics import METRICS
from egt_dgl.reports.results import Group, StudyResults, point_text

MARK = "<!-- Written by `egt report` from the run records. -->"
NOT_RUN = "not run"
_REFERENCE = "our own figure from the whole study, as published in results/reference"
_RULES = {
    "gin": "These scores are optimistic and are not results: as in GIN's paper, the test scores chose the epoch.",
    "train": "These are scores on the training set, in the last epoch.",
}
_PROBES = {  # measurements of untrained models: the unit, and the format
    "pairs": ("pairs of graphs left unseparated", ",.0f"),
    "change": ("largest change in the output", ".0e"),
}


def unit(metric: str) -> str:
    """Return the unit in which a metric or a probe is shown."""
    return _PROBES[metric][0] if metric in _PROBES else METRICS[metric].unit


def number(value: float, metric: str) -> str:
    """Format a value of a metric or a probe."""
    return format(value, _PROBES[metric][1]) if metric in _PROBES else METRICS[metric].text(value)


def score_text(group: Group) -> str:
    """Format a cell's mean score, with its standard deviation where that means something."""
    scores = group.scores["score"]
    text = number(scores.mean(), group.metric)
    if len(scores) > 1 and group.metric != "change" and (scores.std() or group.metric != "pairs"):
        text += f" ± {number(scores.std(), group.metric)}"
    return text


def escape(text: str) -> str:
    """Escape a user's name for a model or data set, so that it stays text in Markdown."""
    return re.sub(r"([\\`*_\[\]<>|&#!~$])", r"\\\1", " ".join(text.split()))


def listed(names: Sequence[str]) -> str:
    """Join names as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def span(counts: Sequence[int]) -> str:
    """Format the range of some counts, or their one value if they are equal."""
    return str(counts[0]) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"


def pipe_table(rows: Sequence[Sequence[object]], headers: Sequence[str]) -> str:
    """Return a table in Markdown, with every cell kept as it is written."""
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True)


def _variants(results: StudyResults) -> list[tuple[str, list[Group]]]:
    return [(variant, list(groups)) for variant, groups in groupby(results.groups, lambda group: group.variant)]


def remaining_work(results: StudyResults, quote: Callable[[str], str] = str) -> list[str]:
    """Return a line on how to run the rest of the study, or no line if it is complete."""
    left, name = results.unfinished, results.folder.name.replace("`", "") + ".toml" * (not results.layout.built_in)
    if not left:
        return []
    where = quote(listed(list(dict.fromkeys(cell.dataset for cell in left))))
    count = f"{len(left)} of the study's {len(results.layout.cells)} cells, on {where}"
    if results.layout.command != "run":
        return [f"Still to run in full: {count}. The same command resumes from here."]
    return [f"Still to run in full: {count}. Repeat the command with no data sets, models or epochs: `egt run {name}`"]


def terminal(results: StudyResults) -> str:
    """Return a study's tables as text for the terminal."""
    lines, only_accuracy = [results.title], all(group.metric == "accuracy" for group in results.groups)
    for variant, groups in _variants(results):
        columns: dict[str, list] = {
            "data set": [g.dataset for g in groups],
            "model": [g.model for g in groups],
            "point": [point_text(g.point) or None for g in groups],
            "ours": [score_text(g) for g in groups],
            "metric": [None if only_accuracy else unit(g.metric) for g in groups],
            "paper": [g.paper and f"{g.paper:.2f}" for g in groups],
            "reference": [None if g.reference is None else number(g.reference, g.metric) for g in groups],
            "runs": [f"{len(g.records)}" + f" of {g.expected}, incomplete" * (not g.complete) for g in groups],
        }
        table = tabulate({k: x for k, x in columns.items() if any(x)}, "keys", missingval="–", disable_numparse=True)
        lines += ["", *[f"Not at the study's settings: {variant}"] * bool(variant), table, *cautions(groups)]
    if any(group.reference is not None for group in results.groups):
        lines.append(f"\n`reference` is {_REFERENCE}.")
    return "\n".join(lines)


def markdown(results: StudyResults) -> str:
    """Return a study's tables in Markdown, each with its caption."""
    parts = [f"{pipe_table(rows, headers)}\n\n{caption}" for caption, headers, rows in grids(results, escape)]
    return "\n\n".join(parts) or f"{NOT_RUN.capitalize()}."


def grids(results: StudyResults, quote: Callable[[str], str]) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    """Yield a caption, the headers and the rows for each set of settings that has runs."""
    planned = {(cell.dataset, cell.model) for cell in results.layout.cells}
    models = list(dict.fromkeys(cell.model for cell in results.layout.cells))
    for variant, groups in _variants(results):
        texts = {(group.model, point_text(group.point), group.dataset): _cell(group) for group in groups}
        datasets = list(dict.fromkeys(group.dataset for group in groups))
        rows = []
        for model, point in sorted(dict.fromkeys(key[:2] for key in texts), key=lambda x: [*models, x[0]].index(x[0])):
            cells = [texts.get((model, point, x), NOT_RUN if (x, model) in planned else "–") for x in datasets]
            rows.append([quote(f"{model}, {point}" if point else model), *cells])
        yield quote(_caption(variant, groups, results.layout.built_in)), ["model", *map(quote, datasets)], rows


def _cell(group: Group) -> str:
    text = score_text(group) + "‡" * bool(group.variant) + "†" * (not group.complete)
    text += "" if group.paper is None else f" ({group.paper:.2f})"
    return text if group.reference is None else f"{text} [{number(group.reference, group.metric)}]"


def cautions(groups: list[Group]) -> list[str]:
    """Return the reasons why these figures must not be taken for results."""
    found = [_RULES[groups[0].rule]] if groups[0].rule in _RULES else []
    if leaking := list(dict.fromkeys(group.model for group in groups if group.settings["leak_weights"])):
        found.append(
            f"These scores leak and are not results: the weights of {listed(leaking)} are carried from fold to fold."
        )
    return found


def _caption(variant: str, groups: list[Group], built_in: bool) -> str:
    parts = [f"‡ Not at the study's settings: {variant}."] * bool(variant) + cautions(groups)
    units = _by_dataset(groups, lambda group: unit(group.metric))
    counts = _by_dataset(groups, lambda group: span([len(x.records) for x in groups if x.dataset == group.dataset]))
    parts.append(f"Mean ± standard deviation: {units}. Runs in a cell: {counts}.")
    if trained := [group for group in groups if group.metric not in _PROBES]:
        parts.append(f"Trained on {_by_dataset(trained, lambda group: _split(group, built_in))}.")
    if any(group.paper for group in groups):
        parts.append("The paper's figure is in parentheses.")
    if any(group.reference is not None for group in groups):
        parts.append(f"In square brackets is the reference: {_REFERENCE}.")
    if not all(group.complete for group in groups):
        parts.append("† Incomplete: some of its runs are missing.")
    return " ".join(parts)


def _by_dataset(groups: Iterable[Group], describe: Callable[[Group], str]) -> str:
    """Return the one text that all data sets share, or else each text with its data sets."""
    datasets: dict[str, dict[str, None]] = {}
    for group in groups:
        datasets.setdefault(describe(group), {})[group.dataset] = None
    return "; ".join(f"{text} ({', '.join(names)})" if len(datasets) > 1 else text for text, names in datasets.items())


def _split(group: Group, built_in: bool) -> str:
    """Describe how the data was split, in words that follow "Trained on"."""
    latest, settings = max(group.records, key=lambda record: record["finished"]), group.settings
    if latest["own_split"]:
        count, used = latest["splits"], len({record["fold"] for record in group.records})
        whole = f"the data's {count} own splits" if count > 1 else "the data's own split"
        return f"{used} of {whole}" if used < count else whole
    parts = "/".join(f"{100 * share:.0f}" for share in group.shares)
    kind = "stratified" if settings["stratified"] else "random"
    text = f"a {kind} {parts} split for each seed" if settings["split_seed"] is None else f"one {kind} {parts} split"
    if settings["folds"]:
        text = f"{settings['folds']} {kind} folds, each split {parts}"
    return f"the data's own split, or else {text}" if latest["own_split"] is None and not built_in else text
