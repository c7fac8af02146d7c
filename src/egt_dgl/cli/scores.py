"""What `egt train` prints of a trained model."""

from collections.abc import Sequence
from textwrap import indent

from tabulate import tabulate

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.leaks import split_kind
from egt_dgl.metrics import METRICS
from egt_dgl.settings import Settings
from egt_dgl.tasks import find_task
from egt_dgl.tasks.objectives import OBJECTIVES
from egt_dgl.training.metadata import ModelMetadata, Row

_MOST_CLASSES = 30


def print_scores(metadata: ModelMetadata, data: Dataset) -> None:
    if metadata.tried:
        rows = [
            [
                x["model"],
                x["recipe"],
                _text(x["validation"], metadata.metric),
                x["epochs"],
                f"{x['seconds']:.0f}",
                _end(x),
            ]
            for x in metadata.tried
        ]
        _print_table("Tried:", ["model", "recipe", "validation", "epochs", "seconds", ""], rows)
    _print_main_scores(metadata, _how(metadata, data))
    _print_known_and_new(metadata, data)
    fold = " of the first fold" if metadata.folds else ""
    rows = [
        [METRICS[name].unit, _text(found["validation"], name), _text(found["test"], name)]
        for name, found in metadata.metrics.items()
        if name != metadata.metric
    ]
    _print_table(f"Other metrics{fold}:", ["", "validation", "test"], rows)
    if metadata.by_class and (len(metadata.by_class) > 1 or metadata.objective != "regression"):
        _print_by_class(metadata, fold)


def _how(metadata: ModelMetadata, data: Dataset) -> str:
    if metadata.folds:
        return f"mean ± standard deviation over {len(metadata.folds)} folds"
    kind = split_kind(data, Settings(split_seed=metadata.settings.get("split_seed")))
    return f"best at epoch {metadata.epoch}, on {kind}{' (see --set split_seed=N)' * bool(data.further_splits)}"


def _print_main_scores(metadata: ModelMetadata, how: str) -> None:
    def score(key: str) -> str:
        keys = (f"{key}_mean", f"{key}_std") if metadata.folds else (key,)
        return " ± ".join(_text(metadata.scores[x], metadata.metric) for x in keys)

    answer, titles = OBJECTIVES[metadata.objective].trivial, find_task(metadata.task).baseline_titles
    print(f"{metadata.model}, {how}; {METRICS[metadata.metric].unit}:")
    print(f"  validation {score('validation')}\n  test {score('test')}")
    print(f"  trivial predictor ({'the median' if metadata.metric == 'mae' else answer}) on test {score('trivial')}")
    for key, name in titles.items():
        if key in metadata.scores:
            print(
                f"  {name.format(metadata.no_graph)} on validation {score(f'{key}_validation')}, on test {score(key)}"
            )
    if undefined := [
        x for x in ("validation", "test") if any(y[x] is None for y in metadata.folds or [metadata.scores])
    ]:
        parts = f"{' and '.join(undefined)} part{'s hold' if len(undefined) > 1 else ' holds'}"
        print(f"  – is undefined: the {parts} a single class, on which a constant would get full marks; see --split")
    if "no_graph" in titles and not metadata.no_graph and not metadata.interrupted:
        print("  no baseline without the graph was fitted, as there are too many classes or features")


def _print_known_and_new(metadata: ModelMetadata, data: Dataset) -> None:
    if "test_new" not in metadata.scores:
        return
    task = find_task(metadata.task)
    titles = {key: x.format(metadata.no_graph) for key, x in task.baseline_titles.items() if key in metadata.scores}
    rows = [
        [name, *(_text(metadata.scores[f"{key}_{group}"], metadata.metric) for key in ("test", *titles))]
        for group, name in zip(("known", "new"), task.known_and_new(data), strict=True)
    ]
    _print_table("The test part, apart:", ["", metadata.model, *titles.values()], rows)


def _print_by_class(metadata: ModelMetadata, fold: str) -> None:
    shown = sorted(metadata.by_class, key=lambda row: -row["items"])[:_MOST_CLASSES]
    columns = list(shown[0])[2:]
    rows = [[" ".join(x["name"].split()), x["items"], *(_text(x[key], key) for key in columns)] for x in shown]
    kind, count = OBJECTIVES[metadata.objective].headings
    _print_table(f"By {kind}, on the test part{fold}:", [kind, count, *columns], rows)
    if len(metadata.by_class) > len(shown):
        print(f"  and {len(metadata.by_class) - len(shown):,} rarer ones, which model.json lists")


def _end(trial: Row) -> str:
    notes = ["kept" if trial["kept"] else "", "" if trial["end"] == "finished" else trial["end"]]
    return ", ".join(filter(None, notes))


def _text(value: float | None, metric: str) -> str:
    if value is None:
        return "–"
    return METRICS[metric].text(value) if metric in METRICS else f"{value:.2f}"


def _print_table(title: str, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(title, indent(tabulate(rows, headers, tablefmt="plain", disable_numparse=True), "  "), sep="\n")
