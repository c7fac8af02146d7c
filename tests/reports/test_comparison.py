"""The paired comparisons within any study, on records with planted effects."""

import math
from pathlib import Path

import pytest
from reports.planted import record
from scipy import stats

from egt_dgl.records.runs import write_layout, write_record
from egt_dgl.reports import comparison
from egt_dgl.reports.results import StudyResults
from egt_dgl.studies.spec import parse_study

MINE = {"model": {"Mine": {"base": "EGT", "layers": 3}}}
LUCK = (0, 10, -10)  # of each seed's split, which pairing takes out


def plant(folder, scores, metric="accuracy", **study):
    """`scores` has, for a model and a data set, a score for each seed."""
    models, datasets = (list(dict.fromkeys(key[index] for key in scores)) for index in (0, 1))
    content = {"datasets": datasets, "models": models, "settings": {"epochs": 1}, **study}
    write_layout(folder, (layout := parse_study(content, Path("s.toml")).layout(built_in=False)))
    for cell in layout.cells:
        for seed, score in enumerate(scores.get((cell.model, cell.dataset), ())):
            curves = {"validation": [1], "train": [1], "test": [score + LUCK[seed]]}
            write_record(folder, record(cell.dataset, cell.model, seed, 0, cell.settings, curves, metric=metric))
    return StudyResults(folder)


def effects(results):
    return comparison.effects(comparison.pools(results)).set_index(["comparison", "dataset"])


def test_each_set_and_their_average(tmp_path):
    scores = {("EGT", "Cora"): [70] * 3, ("EGT", "CS"): [80] * 3}
    scores |= {("Mine", "Cora"): [79, 80, 81], ("Mine", "CS"): [77, 78, 79]}
    results = plant(tmp_path, scores, **MINE)
    found = effects(results).loc["Mine against EGT"]
    half = stats.t.ppf(0.975, 2) * math.sqrt(1 / 3 + 20 / 60)
    assert found.loc["Cora", ["effect", "low", "high"]].tolist() == pytest.approx([10, 10 - half, 10 + half])
    assert found["effect"].to_dict() == {"Cora": 10, "CS": -2, "average": 4}
    assert found["verdict"].tolist() == ["ahead", "undecided", "ahead"]
    assert "(a)" not in "".join(comparison.terminal(results))


def test_a_verdict_that_does_not_survive_the_number_of_comparisons_is_marked(tmp_path):
    scores = {("EGT", "Cora"): [70] * 3, ("GCN", "Cora"): [70] * 3, ("Mine", "Cora"): [73, 74, 75]}
    for paragraphs in (comparison.terminal, comparison.markdown):
        text = "".join(paragraphs(plant(tmp_path, scores, **MINE)))
        assert text.count("ahead (a)") == 2 and "(a) Undecided" in text


def test_a_lower_error_is_ahead_and_errors_are_not_averaged(tmp_path):
    scores = {(model, name): [50] * 3 for model in ("EGT", "GCN") for name in ("Cora", "CS")}
    scores["GCN", "Cora"] = [49.999, 49.999, 49.999]
    results = plant(tmp_path, scores, "rmse")
    assert effects(results).loc["GCN against EGT", "verdict"].to_dict() == {"Cora": "ahead", "CS": "undecided"}
    assert "fall in RMSE" in (text := "".join(comparison.terminal(results))) and "+0.001 (" in text


def test_a_model_gains_nothing_by_failing_on_a_set(tmp_path):
    scores = {("EGT", "Cora"): [70] * 3, ("EGT", "CS"): [80] * 3, ("Mine", "Cora"): [79, 80, 81]}
    assert "| too few runs on CS | **undecided**" in " ".join(
        comparison.markdown(plant(tmp_path, scores, **MINE))[1].split()
    )


@pytest.mark.parametrize(
    ("study", "expected"),
    [
        ({"models": ["GCN", "GAT", "EGT"]}, ["GAT GCN", "EGT GCN"]),
        ({"models": ["GCN", "GAT", "EGT"], "baselines": ["egt"]}, ["GCN EGT", "GAT EGT"]),
        ({"models": ["Mine", "GCN", "EGT"], **MINE}, ["Mine GCN", "Mine EGT", "GCN EGT"]),
        ({"models": ["EGT"]}, []),
    ],
)
def test_what_is_compared_with_what(study, expected):
    layout = parse_study({"datasets": ["Cora"], **study}, Path("s.toml")).layout(built_in=False)
    assert [f"{first[0]} {second[0]}" for first, second in comparison.pairs(layout)] == expected
