"""What `egt train` prints of a trained model."""

from collections.abc import Sequence
from textwrap import indent
from typing import Any

from tabulate import tabulate

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.splits import official_splits
from egt_dgl.metrics import METRICS
from egt_dgl.training.metadata import ModelMetadata
from egt_dgl.training.trained import TrainedModel

_MOST_CLASSES = 30
_LINK_RULES = {"common_neighbours": "common neighbours", "popularity": "popularity"}


def print_scores(model: TrainedModel, data: Dataset) -> None:
    card = model.card
    if card.tried:
        rows = [
            [x["model"], x["recipe"], _text(x["validation"], card.metric), x["epochs"], f"{x['seconds']:.0f}", _end(x)]
            for x in card.tried
        ]
        _print_table("Tried:", ["model", "recipe", "validation", "epochs", "seconds", ""], rows)
    _print_main_scores(card, _how(model, data))
    fold = " of the first fold" if card.folds else ""
    rows = [
        [METRICS[name].unit, _text(found["validation"], name), _text(found["test"], name)]
        for name, found in card.metrics.items()
        if name != card.metric
    ]
    _print_table(f"Other metrics{fold}:", ["", "validation", "test"], rows)
    if card.by_class and (len(card.by_class) > 1 or card.objective != "regression"):
        _print_by_class(card, fold)


def _how(model: TrainedModel, data: Dataset) -> str:
    if model.card.folds:
        return f"mean ± standard deviation over {len(model.card.folds)} folds"
    split = "the given split" if data.split or data.given_links else "a random split"
    if data.given_links and data.given_links.time is not None:
        split = "a split by time"
    if data.further_splits:
        used, last = official_splits(data, model.network.settings)[0], len(data.further_splits)
        split = f"split {used} of the given 0 to {last} (see --set split_seed=N)"
    return f"best at epoch {model.card.epoch}, on {split}"


def _print_main_scores(card: ModelMetadata, how: str) -> None:
    def score(key: str) -> str:
        keys = (f"{key}_mean", f"{key}_std") if card.folds else (key,)
        return " ± ".join(_text(card.scores[x], card.metric) for x in keys)

    answer = {"classes": "the commonest class", "binary": "a constant", "regression": "the mean"}[card.objective]
    print(f"{card.model}, {how}; {METRICS[card.metric].unit}:")
    print(f"  validation {score('validation')}\n  test {score('test')}")
    print(f"  trivial predictor ({'the median' if card.metric == 'mae' else answer}) on test {score('trivial')}")
    for key, name in {"no_graph": f"without the graph ({card.no_graph})", **_LINK_RULES}.items():
        if key in card.scores:
            print(f"  {name} on validation {score(f'{key}_validation')}, on test {score(key)}")
    if card.task != "link" and not card.no_graph and not card.interrupted:
        print("  no baseline without the graph was fitted, as there are too many classes or features")


def _print_by_class(card: ModelMetadata, fold: str) -> None:
    shown = sorted(card.by_class, key=lambda row: -row["items"])[:_MOST_CLASSES]
    columns = list(shown[0])[2:]
    rows = [[" ".join(x["name"].split()), x["items"], *(_text(x[key], key) for key in columns)] for x in shown]
    kind, count = {"classes": ("class", "items"), "binary": ("target", "yes"), "regression": ("target", "items")}[
        card.objective
    ]
    _print_table(f"By {kind}, on the test part{fold}:", [kind, count, *columns], rows)
    if len(card.by_class) > len(shown):
        print(f"  and {len(card.by_class) - len(shown):,} rarer ones, which model.json lists")


def _end(trial: dict[str, Any]) -> str:
    notes = ["kept" if trial["kept"] else "", "" if trial["end"] == "finished" else trial["end"]]
    return ", ".join(filter(None, notes))


def _text(value: float | None, metric: str) -> str:
    if value is None:
        return "–"
    return METRICS[metric].text(value) if metric in METRICS else f"{value:.2f}"


def _print_table(title: str, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(title, indent(tabulate(rows, headers, tablefmt="plain", disable_numparse=True), "  "), sep="\n")
