"""Which stored runs a study accepts, and which it keeps apart."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import write_communities

from egt_dgl.compat.reading import former_sources
from egt_dgl.datasets import read_dataset
from egt_dgl.datasets.targets import Split
from egt_dgl.records import model_versions
from egt_dgl.reports.reproduction import Reproduction
from egt_dgl.reports.results import StudyResults

STUDY = """
datasets = ["Ours"]
models = ["GIN", "EGT"]
seeds = 2
settings = {epochs = 1, width = 4}
data.Ours = {edges = "edges.csv", nodes = "nodes.csv", label = "group"}
"""


@pytest.fixture(autouse=True)
def study(egt):
    write_communities(".", nodes=40)
    Path("s.toml").write_text(STUDY)


def as_built_in(*names):
    """What the verdicts would see of these studies."""
    studies = {name: StudyResults(Path("results", name)) for name in names}
    for results in studies.values():
        results.layout = results.layout._replace(built_in=True)
    return Reproduction(studies)


def rows(study="s"):
    table = pd.read_csv(f"results/{study}/summary.csv", keep_default_na=False)
    return list(zip(table["model"], table["runs"], table["settings"], strict=True))


def test_a_new_model_version_voids_and_marks_only_the_runs_that_it_touches(egt, monkeypatch):
    egt("run s.toml")
    changes = [
        model_versions.Change("touches it", ("GIN",), lambda settings, _: settings["width"] == 4),
        model_versions.Change("does not", ("GIN", "EGT"), lambda _, edge_features: edge_features),
    ]
    monkeypatch.setattr(model_versions, "CHANGES", changes)
    egt("report")
    outdated = ("GIN", 2, "model version 1, not 2")
    assert rows() == [("EGT", 2, ""), outdated]
    assert [len(as_built_in("s").samples("s", ["Ours"], model)["Ours"]) for model in ("EGT", "GIN")] == [2, 0]
    assert "2 of 4 runs to do" in egt("run s.toml")
    assert rows() == [("GIN", 2, ""), ("EGT", 2, ""), outdated]


def test_a_model_on_earlier_data_is_not_set_beside_one_on_the_latest(egt):
    Path("t.toml").write_text(STUDY)
    egt("run s.toml t.toml")
    write_communities(".", nodes=40, seed=1)
    egt("run s.toml --models EGT")
    assert [row for row in rows() if not row[2].startswith("earlier data")] == [("EGT", 2, "")]
    assert [len(as_built_in("s", "t").samples(study, ["Ours"], "EGT")["Ours"]) for study in "st"] == [2, 0]


def test_auto_accepts_any_backend_and_a_named_backend_only_itself(egt):
    egt("run s.toml --models EGT --backend torch --seeds 1")
    assert "1 of 2 runs to do" in egt("run s.toml --models EGT")
    assert rows() == [("EGT", 2, "")]
    assert "1 of 2 runs to do" in egt("run s.toml --models EGT --backend torch")
    assert rows() == [("EGT", 2, ""), ("EGT", 1, "backend=cpu")]


def test_runs_in_bf16_are_kept_apart(egt):
    egt("run s.toml --models EGT")
    assert "2 of 2 runs to do" in egt("run s.toml --models EGT --precision bf16")
    assert rows() == [("EGT", 2, ""), ("EGT", 2, "precision=bf16")]


@pytest.fixture
def three_splits(monkeypatch):
    """Test parts of 7, 11 and 13 nodes, so that an accuracy shows which one it was measured on."""
    data = read_dataset(edges="edges.csv", nodes="nodes.csv", label="group")
    splits = [Split(np.arange(20, 40), np.arange(14, 20), np.arange(size)) for size in (7, 11, 13)]
    monkeypatch.setattr("egt_dgl.datasets.sources.Source.load", lambda *_: data.with_splits(splits))


def test_official_splits_are_run_one_by_one_and_pooled(egt, three_splits):
    assert "incomplete" not in egt("run s.toml --models EGT")
    assert rows() == [("EGT", 6, "")]
    runs = pd.read_csv("results/s/runs.csv")
    assert runs["fold"].tolist() == [0, 1, 2] * 2
    hits = runs["accuracy"] / 100 * ([7, 11, 13] * 2)
    np.testing.assert_allclose(hits, hits.round(), atol=1e-3)


def test_split_seed_takes_one_official_split(egt, three_splits):
    Path("s.toml").write_text(STUDY.replace("epochs = 1", "epochs = 1, split_seed = 2"))
    assert "incomplete" not in egt("run s.toml --models EGT")
    assert [json.loads(path.read_bytes())["fold"] for path in Path("results/s/records").iterdir()] == [2, 2]
    Path("s.toml").write_text(STUDY.replace("epochs = 1", "epochs = 1, split_seed = 3"))
    assert "official splits of Ours are 0 to 2" in egt("run s.toml", 1)


def test_max_runs_takes_the_first_splits_unless_seeds_are_asked_for(egt, three_splits):
    Path("s.toml").write_text("max_runs = { ours = 2 }\n" + STUDY)
    assert "incomplete" not in egt("run s.toml --models EGT")
    assert pd.read_csv("results/s/runs.csv")[["seed", "fold"]].to_numpy().tolist() == [[0, 0], [0, 1]]
    assert "2 of the data's 3 own splits" in Path("results/s/table.md").read_text(encoding="utf-8")
    assert "1 of 3 runs to do" in egt("run s.toml --models EGT --seeds 1")
    assert "on the data's 3 own splits" in Path("results/s/table.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("limit", "message"), [("Ours = 0", "max_runs"), ("Oars = 2", "Oars")])
def test_a_bad_max_runs_is_refused(egt, limit, message):
    Path("s.toml").write_text(f"max_runs = {{ {limit} }}\n" + STUDY)
    assert message in egt("run s.toml", 1)


def test_a_study_of_an_earlier_release_keeps_its_reading_and_no_other_does(egt, monkeypatch):
    write_communities(".")
    Path("nodes.csv").write_text(Path("nodes.csv").read_text().replace("=007", "unknown"))  # reading now stops at this
    data = '[data.Ours]\nedges = "edges.csv"\nnodes = "nodes.csv"\nlabel = "group"\n'
    study = f'datasets = ["Ours"]\nmodels = ["MLP"]\nseeds = 1\n[settings]\nepochs = 1\n{data}'
    Path("s.toml").write_text(study)

    assert "--missing-labels" in egt("run s.toml", 1)

    def as_released(study, *_):
        return study.model_copy(update={"data": {"Ours": former_sources(study.data["Ours"])[1]}})

    with monkeypatch.context() as patched:
        patched.setattr("egt_dgl.cli.run.with_stored_reading", as_released)
        egt("run s.toml")
    with pytest.warns(UserWarning, match="Ours is read as by the release that began"):
        assert "1 of 2 runs to do" in egt("run s.toml --seeds 2")
    assert "--missing-labels" in egt("run s.toml --out other", 1)
