"""The search behind the leaderboard: equal budgets, validation alone, and the study that follows from it."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from support import ROOT

from benchmarks import leaderboard
from egt_dgl.datasets import load_dataset
from egt_dgl.datasets.targets import Split
from egt_dgl.errors import InputError
from egt_dgl.studies.spec import find_study, read_toml

PLAN = {
    "Cora": {
        "runs": 2,
        "shared": {"epochs": 6, "width": 8},
        "attention": [{"degree_power": 0.5}, {"width": 16}],
        "classic": [{"model": "GCN"}, {"model": "GAT"}],
    }
}


def test_the_budgets_are_equal():
    families = Counter(x.model if x.model.startswith("EGT") else "classic" for x in leaderboard.trials(PLAN))
    assert families == {"EGT": 2, "EGT-softmax": 2, "classic": 2}
    with pytest.raises(InputError, match="Cora: the budgets must be equal"):
        leaderboard.trials({"Cora": {**PLAN["Cora"], "classic": [{"model": "GCN"}]}})


def test_each_family_keeps_its_best_trial():
    tried = pd.DataFrame(leaderboard.trials(PLAN))
    assert tried["model"].tolist() == ["GCN", "GAT", "EGT-softmax", "EGT", "EGT-softmax", "EGT"]
    study = leaderboard.study_of(PLAN, tried.assign(validation=[1, 2, 3, 6, 4, 5]))
    assert study["settings_for"]["Cora"] == {
        "epochs": 6,
        "width": 8,
        "GAT": {},
        "EGT-softmax": {"width": 16},
        "EGT": {"degree_power": 0.5},
    }


def test_the_test_labels_change_no_trial(monkeypatch):
    data = load_dataset("Cora").with_splits([Split(np.arange(500), np.arange(500, 1000), np.arange(1000, 2708))])
    trial, found = leaderboard.trials(PLAN)[-1], []
    for labels in (data.labels, np.where(np.arange(2708) < 1000, data.labels, 0), np.roll(data.labels, 1)):
        monkeypatch.setattr(leaderboard, "read_dataset", lambda *_, x=labels, **__: data.with_labels(x))
        found.append({**leaderboard.measure(trial, torch.device("cpu")), "cpu_seconds": 0})
    assert found[0] == found[1] != found[2]
    assert found[0]["epoch"] <= json.loads(trial.settings)["epochs"] // 2


def test_the_built_in_study_holds_the_winners_of_the_committed_search():
    plan = read_toml(leaderboard.TRIALS)
    scores = pd.read_csv(ROOT / "results/reference/benchmarks/leaderboard-search.csv")
    assert sorted(leaderboard.trials(plan)) == sorted(map(tuple, scores[["data", "model", "settings"]].to_numpy()))
    assert leaderboard.study_of(plan, scores) == read_toml(find_study("leaderboard"))
