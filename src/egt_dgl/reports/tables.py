"""A study's table, for the terminal and in Markdown."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from tabulate import tabulate

from egt_dgl.metrics import METRICS
from egt_dgl.reports.results import Group, StudyResults, point_text
from egt_dgl.reports.splits import describe_split

MARK = "<!-- Written by `egt report` from the run records. -->"
_RULES = {
    "gin": "Optimistic, and no result: the epoch is that of the best mean test score, as in GIN's paper.",
    "train": "These are scores on the training part, in the last epoch.",
}
_PROBES = {  # measurements of untrained models: the unit, and the format
    "pairs": ("pairs of graphs left unseparated", ",.0f"),
    "change": ("largest change in the output", ".0e"),
}


def unit(metric: str) -> str:
    return _PROBES[metric][0] if metric in _PROBES else METRICS[metric].unit


def number(value: float, metric: str) -> str:
    return format(value, _PROBES[metric][1]) if metric in _PROBES else METRICS[metric].text(value)


def figure(group: Group) -> str:
    scores = group.scores["score"]
    text = number(scores.mean(), group.metric)
    if len(scores) > 1 and group.metric != "change" and (scores.std() or group.metric != "pairs"):
        text += f" ± {number(scores.std(), group.metric)}"
    return text


def escape(text: str) -> str:
    """So that a user's name for a model or data set stays text in Markdown."""
    return re.sub(r"([\\`*_\[\]<>|&#!~$])", r"\\\1", " ".join(text.split()))


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def span(counts: Sequence[int]) -> str:
    return str(counts[0]) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"


def pipe_table(rows: Sequence[Sequence[object]], headers: Sequence[str]) -> str:
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True)


def terminal(results: StudyResults) -> str:
    rows = [
        {
            "data set": group.dataset,
            "model": group.model,
            "point": point_text(group.point),
            "ours": figure(group),
            "metric": "" if all(other.metric == "accuracy" for other in results.groups) else unit(group.metric),
            "paper": results.paper.get((group.dataset, group.model), ""),
            "reference": results.reference.get((group.dataset, group.model, point_text(group.point)), ""),
            "runs": len(group.records) if group.complete else f"{len(group.records)} of {group.expected}, incomplete",
            "other settings": group.variant,
        }
        for group in sorted(results.groups, key=lambda group: group.variant)
    ]
    used = [key for key in rows[0] if any(row[key] != "" for row in rows)] if rows else []
    body = tabulate([[row[key] for key in used] for row in rows], used, disable_numparse=True) or "No runs yet."
    return "\n".join([results.title, body, *_cautions(results, results.groups)])


def _cautions(results: StudyResults, groups: list[Group]) -> list[str]:
    """Why these figures must not be taken for results."""
    cautions = [] if results.rule == "validation" else [_RULES[results.rule]]
    if leaking := list(dict.fromkeys(group.model for group in groups if group.settings["leak_weights"])):
        cautions.append(f"A leak, and no result: the weights of {listed(leaking)} are carried from fold to fold.")
    return cautions


def grids(results: StudyResults, quote: Callable[[str], str]) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    """The study's own grid, and one for each set of other settings: a caption, the headers and the rows."""
    for variant in sorted({"", *(group.variant for group in results.groups)}):
        groups = {(g.dataset, g.model, point_text(g.point)): g for g in results.groups if g.variant == variant}
        cells = list(groups) if variant else [(c["dataset"], c["model"], point_text(c["point"])) for c in results.cells]
        datasets = list(dict.fromkeys(cell[0] for cell in cells))
        models = list(dict.fromkeys(cell["model"] for cell in results.cells))
        lines = sorted(dict.fromkeys(cell[1:] for cell in cells), key=lambda x: [*models, x[0]].index(x[0]))
        rows = []
        for model, point in lines:
            texts = [_cell(results, groups, (dataset, model, point), cells) for dataset in datasets]
            rows.append([quote(f"{model}, {point}" if point else model), *texts])
        yield quote(_caption(results, variant, list(groups.values()))), ["model", *map(quote, datasets)], rows


def _cell(results: StudyResults, groups: dict, key: tuple[str, str, str], cells: list[tuple[str, str, str]]) -> str:
    if key not in cells:
        return ""
    text, group = "not run", groups.get(key)
    if group:
        text = figure(group) + "‡" * bool(group.variant) + "†" * (not group.complete)
        if key in results.reference:
            text += f" [{number(results.reference[key], group.metric)}]"
    return text + (f" ({results.paper[key[:2]]:.2f})" if key[:2] in results.paper else "")


def _caption(results: StudyResults, variant: str, groups: list[Group]) -> str:
    parts = [f"‡ Not at the study's settings: {variant}."] if variant else []
    parts += _cautions(results, groups)
    if groups:
        units = _by_dataset((group.dataset, unit(group.metric)) for group in groups)
        counts = _by_dataset((group.dataset, _runs(groups, group.dataset)) for group in groups)
        parts.append(f"Mean ± standard deviation: {units}. Runs in a cell: {counts}.")
    if trained := [group for group in groups if group.metric not in _PROBES]:
        splits = ((group.dataset, describe_split(group, results.layout["built_in"])) for group in trained)
        parts.append(f"Trained on {_by_dataset(splits)}.")
    if results.paper:
        parts.append("The paper's figure is in parentheses.")
    if results.reference:
        parts.append("Our reference figure is in square brackets.")
    if not all(group.complete for group in groups):
        parts.append("† Incomplete: some of its runs are missing.")
    return " ".join(parts)


def _runs(groups: list[Group], dataset: str) -> str:
    return span([len(group.records) for group in groups if group.dataset == dataset])


def _by_dataset(texts: Iterable[tuple[str, str]]) -> str:
    """The one text that all data sets share, or else each text with its data sets."""
    datasets: dict[str, dict[str, None]] = {}
    for dataset, text in texts:
        datasets.setdefault(text, {})[dataset] = None
    if len(datasets) == 1:
        return next(iter(datasets))
    return "; ".join(f"{text} ({', '.join(names)})" for text, names in datasets.items())


def markdown(results: StudyResults) -> str:
    return "\n\n".join(
        f"{pipe_table(rows, headers)}\n\n{caption}".strip() for caption, headers, rows in grids(results, escape)
    )
