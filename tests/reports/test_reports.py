"""Scoring rules, tables and verdicts, on records written by hand."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from reports.planted import record
from support import ROOT

from egt_dgl.records.runs import Cell, Layout, write_layout, write_record


def study(model, *runs, folder=Path("results/s"), settings=None, facts=None, **layout):
    settings = settings or {}
    cells = [Cell(name, model, None, settings) for name in ("Cora", "Flickr")]
    write_layout(folder, Layout("", 4, False, "validation", 3, {}, [], cells)._replace(**layout))
    for index, curves in enumerate(runs):
        seed, fold = divmod(index, settings.get("folds", 1))
        write_record(folder, record("Cora", model, seed, fold, settings, curves, **facts or {}))


RUNS = (
    {"validation": [50, 70, 70], "validation_loss": [1, 0.9, 0.8], "test": [90, 60, 70], "train": [1, 2, 96]},
    {"validation": [80, 70, 60], "validation_loss": [1, 0.9, 0.8], "test": [50, 100, 80], "train": [1, 2, 98]},
)


def test_page_counts_the_runs_of_each_processor(egt):
    study("EGT", *RUNS, *RUNS, RUNS[0])
    for path in sorted(Path("results/s/records").iterdir())[:2]:
        path.write_text(json.dumps({**json.loads(path.read_text()), "hardware": "y"}))
    egt("report")
    assert "Hardware: x (3 runs); y (2 runs)." in Path("results/README.md").read_text()


def test_scoring_rules_and_marks(egt):
    study("EGT", *RUNS)
    egt("report")
    row = pd.read_csv("results/s/summary.csv").iloc[0]
    assert row[["accuracy", "std", "gin", "fold_best", "train", "epoch"]].tolist() == [60, 14.14, 80, 95, 97, 2]
    assert "60.00 ± 14.14† (84.93) |\n" in Path("results/s/table.md").read_text()
    assert r"60.00 $\pm$ 14.14$^\dagger$ (84.93)" in Path("results/s/table.tex").read_text()


def test_names_stay_text(egt):
    study("=a|b_<i>", *RUNS)
    egt("report s")
    assert "Cora,'=a|b_<i>," in Path("results/s/runs.csv").read_text()
    assert r"=a\|b\_\<i\>" in Path("results/README.md").read_text()
    assert r"b\_" in Path("results/s/table.tex").read_text()


def test_a_readme_of_the_users_is_kept(egt):
    study("EGT", *RUNS)
    Path("results/README.md").write_text("mine")
    assert "README.md of its own" in egt("report results")
    assert Path("results/README.md").read_text() == "mine"


def test_cells_far_below_the_paper_are_named(egt):
    def page(*tests):
        study("EGT", *({**RUNS[1], "test": [x, 0, 0]} for x in tests))
        egt("report results")
        return " ".join(Path("results/README.md").read_text().split())

    assert "against the paper's" not in page(60, 70)  # an incomplete cell is not judged
    assert "| EGT on Cora, Table 4 | 82.00 ± 1.00 | 84.93 | 98.0 | 1 |" in page(81, 82, 83)
    assert "1 lie within 2 points of the paper's, 0 further above and 0 further below. ##" in page(82, 83, 84)
    assert "1 further above and 0 further below" in page(86, 87, 88)


def test_every_low_reference_cell_has_been_looked_into():
    page, findings = ((ROOT / "results/reference" / name).read_text() for name in ("README.md", "findings.md"))
    low = re.findall(r"^\| (\S+ on \S+), Table", page, re.MULTILINE)
    assert f"and {len(low)} further below" in page
    assert [cell for cell in low if cell not in findings] == []


def test_each_round_of_folds_has_its_own_gin_epoch(egt):
    curves = [{**RUNS[0], "test": test} for test in ([90, 0, 60], [70, 0, 60], [0, 80, 60], [0, 60, 60])]
    study("EGT", *curves, settings={"folds": 2})
    egt("report")
    assert pd.read_csv("results/s/runs.csv")["gin"].tolist() == [90, 70, 80, 60]


@pytest.mark.parametrize(("rule", "figure", "warning"), [("gin", 80, "not results"), ("train", 97, "training set")])
def test_a_table_under_another_rule_says_so(egt, rule, figure, warning):
    study("EGT", *RUNS, rule=rule)
    assert warning in egt("report")
    assert pd.read_csv("results/s/summary.csv")["score"][0] == figure
    assert all(warning in Path(f"results/s/table.{kind}").read_text() for kind in ("md", "tex"))


@pytest.mark.parametrize(
    ("settings", "facts", "split"),
    [
        ({}, {"own_split": False}, "a random 60/20/20 split for each seed"),
        ({"split_seed": 0, "test": 0.1, "stratified": True}, {"own_split": False}, "one stratified 70/20/10 split"),
        ({"folds": 5, "validation": 0.1}, {"own_split": False}, "5 random folds, each split 72/8/20"),
        ({}, {"own_split": True, "splits": 0}, "the data's own split"),
        ({}, {"own_split": True, "splits": 10}, "1 of the data's 10 own splits"),
        ({"folds": 2}, {"own_split": True, "splits": 2}, "the data's 2 own splits"),
        ({}, {}, "the data's own split, or else a random 60/20/20 split for each seed"),
    ],
)
def test_a_caption_gives_the_runs_and_the_split(egt, settings, facts, split):
    study("EGT", *RUNS, settings=settings, facts=facts)
    egt("report")
    for kind in ("md", "tex"):
        assert f"Runs in a cell: 2. Trained on {split}." in Path(f"results/s/table.{kind}").read_text()


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("[a] b", "{}[a] b"),
        ("*new", "{}*new"),
        ("(ours)", "{}(ours)"),
        ("50% & #1 $_{x}", r"50\% \& \#1 \$\_\{x\}"),
        ("\\input{x}\n\n~^", r"\textbackslash{}input\{x\} \~{}\^{}"),
        ("GIN-ε λ<1", r"GIN-$\epsilon$ $\lambda$$<$1"),
        ("Erdo\u0308s 图\x00", r"Erd\"{o}s U+56FEU+0000"),
    ],
)
def test_no_name_breaks_the_latex(egt, name, written):
    study(name, *RUNS)
    egt("report")
    text = Path("results/s/table.tex").read_text(encoding="ascii")
    assert f"\\midrule\n{written} & 60.00" in text


def test_the_committed_results_follow_from_their_records(egt):
    committed, rebuilt = ROOT / "results" / "reference", Path("copy/reference")
    texts = [
        path.relative_to(committed)
        for form in ("README.md", "*/*.md", "*/*.tex", "*/runs.csv", "*/summary.csv", "*/effects.csv")
        for path in committed.glob(form)
        if path.parent.name != "benchmarks"
    ]
    shutil.copytree(committed, rebuilt)
    for path in texts:
        (rebuilt / path).unlink()
    egt(f"report --out {rebuilt}")
    assert len(texts) > 28
    assert [path for path in texts if (rebuilt / path).read_text() != (committed / path).read_text()] == []


def test_a_users_summary_shows_the_reference(egt):
    egt("run table4 --datasets Cora --models GCN --epochs 1 --seeds 1")
    reference = pd.read_csv(ROOT / "results/reference/table4/summary.csv").set_index(["dataset", "model"])
    assert pd.read_csv("results/table4/summary.csv")["reference"][0] == reference["accuracy"]["Cora", "GCN"]
