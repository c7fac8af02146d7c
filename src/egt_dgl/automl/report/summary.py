"""Put a trained model's report into sentences and tables, for the command and for the page."""

from typing import NamedTuple

from egt_dgl.automl.candidates.links import OWN_HISTORY
from egt_dgl.automl.metadata import ModelMetadata, Row
from egt_dgl.automl.report import claims
from egt_dgl.datasets.schema import listed
from egt_dgl.metrics import METRICS
from egt_dgl.tasks import find_task
from egt_dgl.tasks.objectives import OBJECTIVES

_MOST_CLASSES = 30


class Table(NamedTuple):
    """A table of the report holds its cells as text."""

    title: str
    headers: list[str]
    rows: list[list[str]]
    note: str = ""


def text(value: float | None, metric: str) -> str:
    """Format a score, or a dash where it is undefined. An error keeps three digits, whatever its unit."""
    if value is None:
        return "–"
    if metric in ("rmse", "mae") and value and not 0.1 <= abs(value) < 1e5:
        return f"{value:#.3g}"
    return METRICS[metric].text(value) if metric in METRICS else f"{value:.2f}"


def _with_interval(value: float | None, low: float | None, high: float | None, metric: str) -> str:
    return text(value, metric) + ("" if low is None else f" ({text(low, metric)} to {text(high, metric)})")


def _score(metadata: ModelMetadata, key: str) -> str:
    if metadata.folds and f"{key}_mean" in metadata.scores:
        return " ± ".join(text(metadata.scores[f"{key}_{x}"], metadata.metric) for x in ("mean", "std"))
    low, high = metadata.intervals.get(key, (None, None))
    return _with_interval(metadata.scores[key], low, high, metadata.metric)


def _of_fold(metadata: ModelMetadata) -> str:
    return " in the first fold" if metadata.folds else ""


def tried(metadata: ModelMetadata) -> Table:
    """Return the table of all candidates that were not skipped."""

    def cells(x: Row) -> list[str]:
        name = f"{x['model']}, {x['recipe']}, {x['epochs']} epochs" if x["recipe"] else x["model"]
        share = f"{x['weight']:.0%} of the ensemble" if 0 < x.get("weight", 0) < 1 else "selected" * x["kept"]
        test = _with_interval(x.get("test"), x.get("low"), x.get("high"), metadata.metric)
        seconds = "" if x["seconds"] is None else f"{x['seconds']:.1f}"
        notes = ", ".join(filter(None, [share, "" if x["end"] == "finished" else x["end"]]))
        return [name, text(x["validation"], metadata.metric), test, seconds, notes]

    title = f"Tried{_of_fold(metadata)}; {METRICS[metadata.metric].unit}"
    rows = [cells(x) for x in metadata.tried if not x["end"].startswith("skipped")]
    skipped = len(metadata.tried) - len(rows)
    note = f"and {skipped} more that do not suit this data; model.json says why" if skipped else ""
    return Table(title, ["", "validation", "test (95% interval)", "seconds", ""], rows, note)


def subject(metadata: ModelMetadata) -> str:
    """Say what the model predicts."""
    task, names = find_task(metadata.task), [repr(name) for name in metadata.label_names]
    if task.predicts_links:
        settings = metadata.plain_settings
        kinds = f" of {len(settings.relations):,} relations" if settings.relations else ""
        return f"This model predicts {'new and repeated' if settings.repeated_links else 'new'} links{kinds}"
    unit = "molecule" if metadata.from_smiles else task.unit
    if metadata.objective != "classes":
        return f"This model predicts {listed(names, 4)} for each {unit}"
    tables = metadata.data_schema.tables.values() if metadata.data_schema else ()
    label = next((repr(column) for table in tables for column in table.having("label")), "a label")
    return f"This model predicts {label} for each {unit}: one of {len(names):,} classes ({listed(names, 4)})"


def verdict(metadata: ModelMetadata) -> list[str]:
    """Return the report's sentences: what is predicted, how well, what that rests on, and last by which model."""
    kind = metadata.split_summary.kind if metadata.split_summary else "its split"
    how = f"Mean ± standard deviation over {len(metadata.folds)} folds" if metadata.folds else f"On {kind}"
    answer = "the median" if metadata.metric == "mae" else OBJECTIVES[metadata.objective].trivial
    validation, test = _score(metadata, "validation"), _score(metadata, "test")
    trivial = f"A trivial predictor ({answer}) on test {_score(metadata, 'trivial')}"
    is_scored = metadata.scores["trivial"] is not None and "test" in metadata.intervals
    lines = [
        subject(metadata),
        f"{how}, {METRICS[metadata.metric].unit}: validation {validation}, test {test}",
        *(note[0].upper() + note[1:] for note in (metadata.split_summary.leaks if metadata.split_summary else ())),
        trivial + ("; the model is not clearly better" if is_scored and not claims.beats_trivial(metadata) else ""),
        *_whether_the_graph_helped(metadata),
    ]
    scores = metadata.folds or [metadata.scores]
    if undefined := [part for part in ("validation", "test") if any(x[part] is None for x in scores)]:
        parts = f"{' and '.join(undefined)} set{'s hold' if len(undefined) > 1 else ' holds'}"
        lines.append(
            f"– is undefined: the {parts} a single class, on which a constant would get full marks; see --split"
        )
    lines += claims.of_probabilities(metadata) + claims.of_prediction_intervals(metadata)
    if part := next((x for x in ("test", "validation") if f"{x}_without_labels" in metadata.scores), None):
        without = _score(metadata, f"{part}_without_labels")
        # A network is too slow for an inductive validation, which alone shows how it does on another graph.
        where = "on this graph (another may score lower)" if metadata.network_only else "as on a new graph"
        lines.append(f"It uses the known labels near a node. With none in reach, {where}: {part} {without}")
    if metadata.refitted and "test_with_all_labels" in metadata.scores:
        in_use = _score(metadata, "test_with_all_labels")
        lines.append(f"With the held-out labels as inputs too, as the saved model has them: test {in_use}")
    lines.append(f"Selected: {metadata.delivered}")
    if (other := metadata.ensembles[0].for_new_sources) and metadata.in_words(other) != metadata.delivered:
        lines.append(f"For a source that has no link yet: {metadata.in_words(other)}")
    if metadata.refitted:
        lines.append("After it was scored it learned from all labels, so do not score its predictions on this test set")
    return lines


def _whether_the_graph_helped(metadata: ModelMetadata) -> list[str]:
    if metadata.lead_of_graph is None:
        is_from_graph = metadata.features.names == ["(constant)"] and claims.beats_trivial(metadata)
        return ["The nodes have no features, so all of its lead over that comes from the graph"] * is_from_graph
    keys, metric = {name: key for key, name in OWN_HISTORY.items()}, METRICS[metadata.metric]
    key = keys.get(metadata.no_graph or "", find_task(metadata.task).without_graph)
    low, high = sorted(metric.direction * x for x in metadata.lead_of_graph)
    baseline = f"{metadata.no_graph} scores {_score(metadata, key)} on test"
    lead = f"{text(low, metric.name)} to {text(high, metric.name)}{_of_fold(metadata)}"
    return [f"{claims.of_the_graph(metadata)}: {baseline}, and the gain over that is {lead}"]


def details(metadata: ModelMetadata) -> list[Table]:
    """Return the further tables: other metrics, groups of the test set, and each class or target."""
    rows = [
        [METRICS[name].unit, text(x["validation"], name), _with_interval(x["test"], x.get("low"), x.get("high"), name)]
        for name, x in metadata.metrics.items()
        if name != metadata.metric
    ]
    tables = [_by_group(metadata)] if {"test_new", "test_new_pairs"} & metadata.scores.keys() else []
    tables.append(Table(f"Other metrics{_of_fold(metadata)}", ["", "validation", "test"], rows))
    if metadata.by_class and (len(metadata.by_class) > 1 or metadata.objective != "regression"):
        tables.append(_by_class(metadata))
    return tables


def _by_group(metadata: ModelMetadata) -> Table:
    task, scores = find_task(metadata.task), metadata.scores
    known, new = task.known_and_new(bool(metadata.reading.get("bipartite")))
    groups = {"known": known, "new": new, "repeated_pairs": "repeated pairs", "new_pairs": "new pairs"}
    groups = {key: name for key, name in groups.items() if f"test_{key}" in scores}
    simple = task.without_graph if task.predicts_links else metadata.no_graph or task.without_graph
    models = {"test": "this model", task.without_graph: simple, **OWN_HISTORY}
    models = {key: name for key, name in models.items() if f"{key}_{next(iter(groups))}" in scores}
    rows = [[name, *(_score(metadata, f"{key}_{group}") for key in models)] for group, name in groups.items()]
    return Table("The test set by group", ["", *models.values()], rows)


def _by_class(metadata: ModelMetadata) -> Table:
    shown = sorted(metadata.by_class, key=lambda row: -row["items"])[:_MOST_CLASSES]
    columns, rest = list(shown[0])[2:], len(metadata.by_class) - len(shown)
    rows = [[" ".join(x["name"].split()), str(x["items"]), *(text(x[key], key) for key in columns)] for x in shown]
    kind, count = OBJECTIVES[metadata.objective].headings
    note = f"and {rest:,} rarer ones, which model.json lists" if rest else ""
    return Table(f"By {kind}, on the test set{_of_fold(metadata)}", [kind, count, *columns], rows, note)
