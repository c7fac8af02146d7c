"""From records with planted effects to the claims and the page."""

import re
from pathlib import Path

import pytest
from reports.planted import record
from support import ROOT

from egt_dgl.records.runs import write_layout, write_record
from egt_dgl.reports.claims import own_questions, papers_claims
from egt_dgl.reports.reproduction import Reproduction
from egt_dgl.reports.results import StudyResults
from egt_dgl.studies.spec import built_in_studies, find_study, parse_study, read_toml


def plant(root, name, score, seeds=2, splits=None, **facts):
    """Fills a built-in study. `score` takes a cell, and gives its test accuracy, or none if it is not run."""
    study = parse_study(read_toml(find_study(name)), find_study(name))
    write_layout(root / name, study.layout(built_in=True))
    for cell in study.cells():
        if (test := score(cell)) is not None:
            for seed in range(seeds):
                for fold in range(cell.settings.get("folds", 1)):
                    curves = {"validation": [1], "validation_loss": [1], "train": [95], "test": [test + seed]}
                    run = record(cell.dataset, cell.model, seed, fold, cell.settings, curves, **facts)
                    write_record(root / name, {**run, "splits": (splits or {}).get(cell.dataset, 0)})
    return StudyResults(root / name)


def effects(claim):
    return {comparison.name: comparison.pooled.mean for comparison in claim.comparisons}


def test_each_claim_subtracts_what_it_says(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    on_graphs = {"EGT": 80, "EGT-tanh": 77, "EGT-softmax": 72, "GIN": 84}
    on_nodes = {"EGT": 90, "EGT-tanh": 87, "EGT-softmax": 89.75}
    scores = {
        "table2": lambda cell: on_graphs.get(cell.model, 70),
        "table2-controls": lambda cell: 78,
        "gin-protocol": lambda cell: 78.225,  # the mean of GIN's four figures
        "ablation": lambda cell: {"EGT": 80, "EGT-softmax-degree": 79, "EGT-normalised": 76}.get(cell.model, 70),
        "table4": lambda cell: on_nodes.get(cell.model, 88),
        "table5": lambda cell: 87 if cell.model == "EGT" else 86,
        "table4-converged": lambda cell: 90 if cell.model == "EGT" else 91,
        "noise": lambda cell: 90 - cell.settings.get("noise", 0) * (5 if cell.model == "EGT" else 20),
        "hyperparameters": lambda cell: 80 + cell.settings.get("width", 64) / 16 - cell.settings.get("layers", 2),
    }
    runs = Reproduction({name: plant(tmp_path, name, score) for name, score in scores.items()})
    claims = {claim.label: claim for claim in (*papers_claims(runs), *own_questions(runs))}
    expected = {
        "1a": ("GIN", -4, "contradicted"),
        "1b": ("EGT-tanh − EGT-softmax", 5, "supported"),
        "2a": ("EGT", 0.5, "no practical difference"),  # half of the runs have one point more
        "2b": ("GIN", 6, "supported"),
        "3a": ("NAGphormer", 2, "supported"),
        "3b": ("EGT", 90.5 - 93.635, "contradicted"),
        "4a": ("EGT-softmax", 0.25, "no practical difference"),
        "4b": ("EGT-softmax", 7.75, "no practical difference"),  # tanh is 3 behind on both
        "4c": ("EGT-tanh", 3, "supported"),
        "5a": ("EGT", 3, "supported"),
        "5b": ("GCN", -1, "contradicted"),
        "6": ("GT", 6, "supported"),
        "7a": ("layers 2 → 10", -8, "contradicted"),
        "7b": ("width 32 → 64", 2, "supported"),
        "A": ("EGT-softmax-degree − EGT-softmax", 9, "supported"),
        "B": ("EGT-softmax-degree", 1, "supported"),
        "C": ("GCN", -1, "contradicted"),
    }
    assert claims.keys() == expected.keys()
    for label, (name, effect, verdict) in expected.items():
        assert (effects(claims[label])[name], claims[label].verdict) == (pytest.approx(effect), verdict), label
    ratios = {label: claims[label].samples[0].test_per_train for label in ("1a", "2a", "3a")}
    assert ratios == pytest.approx({"1a": 20 / 72, "2a": 10 / 90, "3a": 20 / 60}, rel=1e-3)


def test_the_page_says_what_is_missing(egt, rendered):
    def score(cell):
        return {"EGT": 90, "EGT-tanh": 80}.get(cell.model) if cell.dataset == "Cora" else None

    plant(Path("results"), "table4", score, seeds=3)
    egt("report")
    page = re.sub(" +", " ", Path("results/README.md").read_text(encoding="utf-8"))
    assert "| **supported** | EGT-tanh: +10.00 (+10.00 to +10.00) | 3, of 10 planned |" in page
    assert re.search(r"\[4a\].*\*\*undecided\*\* \| \| too few on Pubmed", page)
    assert re.search(r"\| 1a \|.*\*\*undecided\*\* \| \| not run", page)
    assert "by +6.1 to +6.1 points" in page and "is EGT ahead" not in page
    assert Path("results/comparisons/4c.png").exists() and not Path("results/comparisons/1a.png").exists()


def test_the_resemblance_of_table_2(egt, rendered):
    # The paper has 96.22, 97.30 and 98.38 for these.
    tests = {"GCN": 83, "GIN": 82, "EGT": 81}
    plant(Path("results"), "table2", lambda cell: tests.get(cell.model) if cell.dataset == "MUTAG" else None, seeds=1)
    egt("report")
    page = Path("results/README.md").read_text(encoding="utf-8")
    assert (
        "Over 3 cells, the paper's Table 2 lies 15.3 points from our test accuracy on average (correlation -1.00)"
        in page
    )
    assert "2.3 points from our training accuracy (correlation undefined)" in page


def test_the_leaderboard_against_the_published_figures(egt):
    # Published: 94.09 on Computer, 96.78 on Photo and 97.86 on minesweeper. Seeds 0 to 2 add one point on average.
    def score(cell):
        if cell.dataset == "Computer":
            return {"EGT": 94, "EGT-softmax": 94.5}.get(cell.model, 92)
        return {"Photo": 95.776, "minesweeper": 90, "tolokers": 99}[cell.dataset]  # tolokers lacks seven of ten runs

    plant(Path("results"), "leaderboard", score, seeds=3, splits={"tolokers": 10})
    egt("report")
    page = re.sub(" +", " ", Path("results/README.md").read_text(encoding="utf-8"))
    assert re.findall(r"Its mean lies (.*?\))\.", page) == [
        "above them on Computer (+0.91)",
        "level with them on Photo (+0.00)",
        "below them on minesweeper (-6.86)",
    ]
    assert "| 94.09 (GAT, Luo et al. 2024) | +0.91 | -1.09 | +2.00 (3 of 3) | -0.50 (0 of 3) |" in page


@pytest.mark.parametrize("later", ["table4", "leaderboard"])
def test_runs_on_a_published_split_and_on_random_ones_do_not_outdate_each_other(tmp_path, later):
    def score(cell):
        return 90 if (cell.dataset, cell.model) == ("Photo", "EGT") else None

    studies = {
        name: plant(tmp_path, name, score, data=name, own_split=name == "leaderboard", finished=str(name == later))
        for name in ("table4", "leaderboard")
    }
    assert [len(Reproduction(studies).samples(name, ["Photo"], "EGT")["Photo"]) for name in studies] == [2, 2]


def test_the_share_of_runs_that_were_still_improving(egt):
    folder = plant(Path("results"), "table4", lambda _: None).folder
    for seed, (model, best) in enumerate([("EGT", 90), ("GCN", 91), ("GAT", 100), ("GIN", 5), ("EGT-tanh", 100)]):
        curve = [float(epoch == best) for epoch in range(1, 101)]
        curves = dict.fromkeys(("validation", "validation_loss", "train", "test"), curve)
        write_record(folder, record("Cora", model, seed, 0, {}, curves))
    egt("report")
    assert "67% of the baselines' runs, and in 0% of EGT's" in Path("results/README.md").read_text(encoding="utf-8")


def test_the_reference_page_lists_every_study_and_its_links_lead_somewhere():
    reference = ROOT / "results" / "reference"
    assert sorted(path.parent.name for path in reference.glob("*/study.json")) == built_in_studies()
    for page in (reference / "README.md", reference / "findings.md", reference / "comparisons" / "README.md"):
        for link in re.findall(r"\]\(<?([^)#>]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), link
