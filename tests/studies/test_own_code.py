"""A user's own activation or layer in a study, and `egt compare`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import needs_dgl, write_communities

from egt_dgl.datasets import load_dataset
from egt_dgl.datasets.generated import GENERATED
from egt_dgl.errors import InputError
from egt_dgl.nn import NodeModel
from egt_dgl.records.runs import read_records
from egt_dgl.studies.plan import RunOptions, make_plan
from egt_dgl.studies.spec import find_study, read_study

STUDY = 'datasets = ["counting"]\nmodels = ["EGT"]\nseeds = 1\n[settings]\nepochs = 1\nwidth = 8\n'
MINE = """
import torch
def half(scores):
    return 0 * scores + 0.5
def sigmoid(scores):
    return scores.sigmoid()
def pooled(scores):
    return scores.sum(1)
def Layer(width, num_heads=1, activation=None, attention_dropout=0.5):
    layer = torch.nn.Linear(width, width)
    layer.got = num_heads, activation, attention_dropout
    return layer
def Bare(width, **options):
    return torch.nn.Linear(width, width)
"""


@pytest.fixture(autouse=True)
def mine(egt):
    Path("mine.py").write_text(MINE)


def runs(text):
    Path("s.toml").write_text(text)
    return make_plan(read_study(Path("s.toml")), Path(), RunOptions()).runs


def test_a_runs_identity_covers_the_code_and_what_it_imports_but_not_its_place(tmp_path, monkeypatch):
    def identity(helper):
        Path("helpers").mkdir(exist_ok=True)
        Path("helpers/unused_shape.py").write_text(helper)
        Path("mine.py").write_text(MINE + "def later():\n    from helpers import unused_shape")
        return runs(STUDY + 'activation = "mine.py:half"')[0].id()

    plain, first = runs(STUDY + 'activation = "mine.py:half"')[0].id(), identity("a = 1")
    assert len({runs(STUDY)[0].id(), plain, first, identity("a = 2")}) == 4
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert identity("a = 1") == first


def test_a_sweep_of_activations_and_the_mass_that_each_gives(egt):
    Path("s.toml").write_text(STUDY + 'self_loops = false\n[sweep]\nactivation = ["softmax", "mine.py:half"]')
    assert "EGT, activation=mine.py:half against EGT, activation=softmax" in egt("run s.toml")
    found = {x["settings"]["activation"][:7]: np.array(x["attention_mass"]) for x in read_records(Path("results/s"))}
    assert found["softmax"][:, 0] == pytest.approx([1, 2.5, 5.5, 8], abs=1e-3)
    assert found["softmax"][:, 1] == pytest.approx(1) and found["mine.py"][:, 1] == pytest.approx([0.5, 1.25, 2.75, 4])


def own(layer, more="", models='"Mine"'):
    return STUDY.replace('"EGT"', models) + f'{more}\n[model.Mine]\nlayer = "mine.py:{layer}"\n'


def received(text):
    (run,) = runs(text)
    model = NodeModel(run.own.architecture(), 3, 2, **dict(run.settings))
    return next(module.got for module in model.modules() if hasattr(module, "got"))


def test_a_layer_gets_the_settings_that_it_accepts():
    assert received(own("Layer")) == (4, None, 0)
    assert received(own("Layer", 'heads = 2\nactivation = "tanh"') + "block = false") == (2, "tanh", 0)
    assert received(own("Layer") + "options = {num_heads = 8}\nattention_dropout = 0.1") == (8, None, 0.1)


def test_its_record_lists_only_what_was_used():
    shared = "heads = 2\nbatch_norm = true\ndropout = 0.3"
    mine, ours = (run.identity["settings"] for run in runs(own("Bare", shared, '"Mine", "EGT"')))
    assert mine.keys() == {"width", "epochs", "batch_norm", "dropout"} and ours == {**mine, "heads": 2}
    bare = runs(own("Bare", shared, '"Mine", "EGT"') + "block = false")[0]
    assert bare.identity["settings"].keys() == {"width", "epochs"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (own("Bare", "heads = 2"), r"\[settings\]: Mine cannot take heads"),
        (own("Bare", "", '"Mine", "EGT"') + "block = false\nbatch_norm = true", "Mine cannot take batch_norm"),
        (own("Bare", "[sweep]\nheads = [1, 2]", '"Mine", "EGT"'), r"\[sweep\]: Mine cannot take heads"),
        (own("Bare", "[settings_for.counting]\npre_norm = true"), "Mine cannot take pre_norm"),
        (own("Layer") + "heads = 2\noptions = {num_heads = 8}", "Mine cannot take heads"),
        (own("Layer") + "options = {haeds = 8}", "does not fit its options.*haeds"),
        (own("Absent"), "defines no class or function 'Absent'"),
        (STUDY + 'activation = "mine.py:pooled"', r"mine.py:pooled fails as an activation.*\[edges, heads\]"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(text, message):
    with pytest.raises(InputError, match=message):
        runs(text)


@needs_dgl
def test_a_layer_of_dgls_runs_with_the_studys_heads(egt):
    Path("mine.py").write_text("import dgl.nn\ndef G(width, heads):\n    return dgl.nn.GATConv(width, 4, heads)")
    Path("s.toml").write_text(own("G", "heads = 2"))
    egt("run s.toml")  # with any other number, the widths would not fit
    assert read_records(Path("results/s"))[0]["settings"]["heads"] == 2


def test_compare_pairs_the_runs_and_goes_on(egt, monkeypatch, rendered):
    write_communities(".")
    monkeypatch.setitem(GENERATED, "connected8", GENERATED["regular"])  # five graphs, in place of 11,117
    data = "--edges edges.csv --nodes nodes.csv --label group --epochs 3 --set width=8"
    data += " --set dropout=0 --set feature_dropout=0"  # so that equal activations give equal runs
    command, folder = f"compare --activation mine.py:sigmoid {data}", Path("results/compare-mine-sigmoid")
    assert "10 of 10 runs to do" in egt(f"{command} --seeds 2")
    printed = egt(f"{command} --seeds 3")
    assert (
        "3 of 13 runs to do" in printed and "all but: EGT 10; EGT-softmax 10; EGT-mine-sigmoid 10; 1-WL 10" in printed
    )
    scores = pd.read_csv(folder / "runs.csv").query("dataset == 'edges'").groupby("model")["score"].mean()
    effects = pd.read_csv(folder / "effects.csv", index_col="comparison")
    assert effects.loc["EGT-mine-sigmoid against EGT", ["effect", "verdict"]].tolist() == [0, "no practical difference"]
    gain = scores["EGT"] - scores["EGT-softmax"]
    assert effects["effect"]["EGT-mine-sigmoid against EGT-softmax"] == pytest.approx(gain, abs=0.01)
    assert f"{gain:+.2f} (" in printed
    assert {path.name for path in folder.glob("*.png")} == {"forest-1.png", "curves.png", "attention-mass.png"}


def test_on_the_papers_sets_compare_makes_the_tables_own_runs(egt, monkeypatch):
    plans = []
    monkeypatch.setattr("egt_dgl.cli.run.make_plan", lambda *given: plans.append(make_plan(*given)) or plans[0])
    egt("compare --activation Squared-ReLU --data cora mutag --no-expressivity --estimate")
    found = {run.id() for run in plans[0].runs}
    assert len(found) == 3 * 2 * 5
    loaded = {name: load_dataset(name) for name in ("Cora", "MUTAG")}
    for name, models in (("activations", ("EGT", "EGT-squared-relu")), ("table2", ("EGT", "EGT-softmax"))):
        theirs = make_plan(read_study(find_study(name)), Path(), RunOptions(tuple(loaded), models), loaded).runs
        assert theirs and {run.id() for run in theirs} <= found


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("gelu --data cora", "unknown activation 'gelu'; choose from: sigmoid"),
        ("relu", "give --data"),
        ("relu --data cora --set activation=tanh", "not with --set"),
        ("relu --data cora --set haeds=2", "unknown key 'haeds'"),
        ("mine.py:pooled --data cora", "mine.py:pooled fails as an activation"),
    ],
)
def test_compare_refuses_mistakes(egt, options, message):
    assert message in egt(f"compare --no-expressivity --activation {options}", 1) and not Path("results").exists()
