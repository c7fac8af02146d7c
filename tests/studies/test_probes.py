"""The theorems, and the known counts of the 1-WL test."""

from pathlib import Path

import pandas as pd
import pytest
from support import REAL_DATA, needs_real_data

from egt_dgl.datasets import load_dataset
from egt_dgl.studies.probes import unseparated_by_wl


def scores():
    return pd.read_csv("results/expressivity/summary.csv").set_index(["dataset", "model"])["score"]


def test_known_counts_on_all_connected_graphs_of_eight_nodes():
    data = load_dataset("connected8")
    assert len(data.sizes) == 11_117
    assert [unseparated_by_wl(data, rounds) for rounds in range(1, 6)] == [293_364, 3_752, 478, 320, 312]


def test_counterexamples_and_counting(egt):
    models = "EGT,EGT-softmax,EGT-tanh"
    egt(f"run expressivity --datasets doubling,negation,counting --models {models} --seeds 1 --epochs 150")
    found = scores()
    assert max(found["doubling", "EGT-softmax"], found["negation", "EGT-tanh"]) < 1e-12
    assert min(found["doubling", "EGT"], found["negation", "EGT"]) > 0.01
    assert found["counting", "EGT-softmax"] < 20 < 80 < found["counting", "EGT"]


@needs_real_data
def test_graph6_files(egt):
    files = " ".join(f"--graphs {REAL_DATA}/expressivity/{name}.g6" for name in ("graph8c", "sr251256"))
    egt(f"run expressivity {files} --datasets graph8c,sr251256 --models EGT,1-WL --seeds 1")
    egt(f"run expressivity {files} --datasets sr251256 --models GATv2,EGT-softmax")
    assert scores()["graph8c"].tolist() == [312, 312] and scores()["sr251256"].tolist() == [105] * 4


@pytest.mark.parametrize(("model", "pairs"), [("1-WL", 1), ("EGT", 1), ("EGT-softmax", 3)])
def test_a_hexagon_two_triangles_and_a_path(egt, model, pairs):
    Path("six.g6").write_text("EhEG\nEwCW\nEhCG\n")
    egt(f"run expressivity --graphs six.g6 --datasets six --models {model}")
    assert scores()["six", model] == pairs
