"""The benchmarks run, on tiny graphs. Each stops by itself if a peer computes another function than ours."""

import pandas as pd
import pytest
import torch
from support import ROOT, write_communities

pytest.importorskip("torch_geometric")
from benchmarks import call, generated, gpu, growth, pyg, summary
from benchmarks.defaults import measure, table


@pytest.mark.parametrize("task", ["node", "graph"])
def test_the_gpu_benchmarks_epochs(task):
    data = generated.node_set("n", 60, 300, 20, 0.1) if task == "node" else generated.graph_set("g", 160, 4, 5)
    assert {"ours", "pyg"} <= gpu.measure_epoch(data, torch.device("cpu"), 2).keys()


@pytest.mark.parametrize("form", gpu.FORMS[:2], ids=["sigmoid", "edge features"])
def test_the_gpu_benchmarks_op(form, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    edges = generated.symmetric_edges(4, 10, 2).to("cuda" if torch.cuda.is_available() else "cpu")
    assert {"ours", "gather-scatter"} <= gpu.measure_op(edges, 4, form, 2).keys()


def test_the_benchmark_of_a_call():
    assert call.measure(torch.randint(call.NODES, (2, 90)), "softmax", 2)["ours"]["ms"] > 0


@pytest.mark.parametrize("layer", pyg.LAYERS)
def test_the_drop_ins_benchmark(layer, threads, monkeypatch):
    monkeypatch.setattr(pyg, "extra_mb", lambda *_: 0)  # which needs Linux
    assert ("pyg", 1) in pyg.measure(layer, generated.symmetric_edges(9, 30, 1), 9, 8, 0.3)


def test_the_growth_benchmark_takes_every_gradient():
    out, of_features, *of_weights = growth.one_step(30, torch.device("cpu"))()
    assert out.shape == of_features.shape == (30, growth.WIDTH) and all(x.abs().sum() > 0 for x in of_weights)


def test_the_summary_gives_the_ratio(tmp_path, capsys):
    rows = ["graph,model,method,threads,ms", "Cora,GCN,ours,1,2", "Cora,GCN,dgl,1,5"]
    (tmp_path / "baselines.csv").write_text("\n".join(rows))
    summary.report(tmp_path)
    assert "2.50×" in capsys.readouterr().out


@pytest.mark.parametrize("options", [{"label": "group"}, {"task": "link", "ignore": ["group"]}])
def test_the_default_and_the_simple_methods_meet_on_one_metric(options, tmp_path, few_trees_and_resamples):
    options = {**write_communities(tmp_path, nodes=60), **options}
    ours, *simple = (
        row for kind in (measure.DEFAULT, measure.SIMPLE) for row in measure.measure(kind, options, 0, "cpu", 0)
    )
    assert {row["metric"] for row in simple} == {ours["metric"]} and min(
        ours["test"], max(x["test"] for x in simple)
    ) > 60


def test_the_table_of_defaults_follows_from_its_rows():
    path = ROOT / "results/reference/benchmarks/defaults.csv"
    rows = pd.read_csv(path)
    assert set(rows["kind"]) == {measure.DEFAULT, measure.AUTO, measure.SIMPLE}
    assert table.table(rows) == path.with_suffix(".md").read_text("utf-8")
