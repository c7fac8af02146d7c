"""The controls of the paper's tables: the leak, GIN's protocol, and counting with degree features."""

from pathlib import Path

import numpy as np
import pytest
import torch

from egt_dgl import train
from egt_dgl.datasets import load_dataset
from egt_dgl.datasets.features import dense
from egt_dgl.datasets.splits import split_items
from egt_dgl.errors import InputError
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.records.runs import read_records
from egt_dgl.studies import leak
from egt_dgl.studies.plan import RunOptions, make_plan
from egt_dgl.studies.run import execute
from egt_dgl.studies.spec import find_study, parse_study, read_toml
from egt_dgl.training.loop import Fitting
from egt_dgl.training.preparation import prepare


def plan(name, model):
    study = parse_study(read_toml(find_study(name)), find_study(name))
    return make_plan(study, Path(), RunOptions(datasets=("MUTAG",), models=(model,), epochs=4))


def test_the_leak_is_one_model_trained_through_the_folds(threads):
    threads(1)
    leaky = plan("table2-leak", "GIN-leak")
    data, model, expected = leaky.data["MUTAG"], None, []
    for run in leaky.runs[:3]:
        prepared = prepare(data, MODELS["GIN"], run.settings, 0, run.fold, torch.device("cpu"))
        fresh = prepared.new_model()  # which also seeds the fold's dropout
        model = model or fresh
        fitting = Fitting(model, prepared)
        for _ in range(4):
            fitting.step()
        expected.append(fitting.state.curves)
    leak._reached.clear()
    for fold in (2, 0, 1, 1, 2):  # in any order
        assert execute(leaky.runs[fold], data, torch.device("cpu"))["curves"] == expected[fold]
    honest = [execute(run, data, torch.device("cpu"))["curves"] for run in plan("table2", "GIN").runs[:2]]
    assert honest[0] == expected[0] and honest[1] != expected[1]


def test_a_leak_is_marked_wherever_it_shows(egt):
    Path("mine.toml").write_text('extends = "table2-leak"\ndatasets = ["MUTAG"]\nmodels = ["GIN"]')
    assert "These scores leak" in egt("run mine.toml --epochs 1")
    assert all("These scores leak" in Path(f"results/mine/table.{kind}").read_text() for kind in ("md", "tex"))
    assert read_records(Path("results/mine"))[0]["settings"]["layers"] == 4  # from the study that its base extends


def test_a_leak_is_refused_elsewhere(egt):
    with pytest.raises(InputError, match="studies alone"):
        train(load_dataset("MUTAG"), folds=2, leak_weights=True)
    Path("nodes.toml").write_text('extends = "table4"\n[settings]\nleak_weights = true')
    assert "needs folds" in egt("run nodes.toml", status=1)
    Path("kernel.toml").write_text('extends = "table2-leak"\ndatasets = ["MUTAG"]\nmodels = ["WL-SVM"]')
    assert "has no weights" in egt("run kernel.toml", status=1)


def test_gins_protocol_trains_on_all_but_two_of_nine_folds():
    protocol = plan("gin-protocol", "EGT")
    splits = [split_items(protocol.data["MUTAG"], run.settings, run.seed, run.fold) for run in protocol.runs]
    assert [len(split.validation) for split in splits] == [2] * 10
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(188))


def test_the_counting_tasks():
    marked = load_dataset("marked")
    (src, dst), marks = marked.edges, dense(marked.features.values)[:, 1]
    assert np.array_equal(np.bincount(dst, marks[src]), marked.labels)
    for name in ("counting", "marked"):
        plain, told = load_dataset(name), load_dataset(f"{name}-with-degrees")
        values = dense(told.features.values)
        assert np.array_equal(values[:, :-8], dense(plain.features.values))
        assert np.array_equal(values[:, -8:] @ np.arange(1, 9), np.bincount(plain.edges[1]))
