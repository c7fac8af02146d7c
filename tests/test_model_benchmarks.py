"""The benchmark of whole models runs, on tiny graphs. It stops by itself if converting changes a model's answer."""

import numpy as np
import pandas as pd
import pytest
import torch

pytest.importorskip("torch_geometric")
from benchmarks import generated
from benchmarks.models import batches, cases, measure, summary
from benchmarks.models.networks import WIDTH
from egt_dgl.datasets.edges import coalesce
from egt_dgl.datasets.features import Features

DISTINCT = {(case.group, case.model): case for case in cases.CASES}.values()


def tiny_batches(case):
    if case.graph == cases.GENERATED:
        return batches.bibliography(WIDTH, 3, shrink=500)
    if case.group != cases.MOLECULES:
        return case.batches(coalesce(generated.node_set("n", 60, 300, 20, 0.5)))
    data = coalesce(generated.graph_set("g", 40, 4, 5))
    bonds = Features.stored(np.random.default_rng(0).random((data.edges.shape[1], 3), np.float32))
    return case.batches(data if case.graph == "NCI1" else data.with_edges(data.edges, bonds))


def measured(case, monkeypatch):
    monkeypatch.setattr(measure, "extra_mb", lambda *_: 0)  # which needs Linux
    monkeypatch.setattr(measure, "THREADS", [torch.get_num_threads()])
    monkeypatch.setattr(measure, "WARM_UP", 0)
    return measure.measure(
        case._replace(layers=2), tiny_batches(case), ["eager", "csr", "ours"], torch.device("cpu"), 2
    )


@pytest.mark.parametrize("case", DISTINCT, ids=lambda case: case.name)
def test_a_case(case, monkeypatch):
    if case.model.library == "DGL":
        pytest.importorskip("dgl")
    assert {"eager", "ours"} <= {method for method, _ in measured(case, monkeypatch)}


def test_a_wrong_conversion_is_not_timed(monkeypatch):
    monkeypatch.setattr("egt_dgl.convert", lambda model: next(model.parameters()).data.mul_(1.1))
    with pytest.raises(SystemExit, match="ours computes another function"):
        measured(cases.CASES[0], monkeypatch)


def test_blocks_hold_edges_of_the_graph():
    data = generated.node_set("n", 60, 2000, 1, 1)
    data = data.with_features(Features.stored(np.arange(60, dtype=np.float32)[:, None]))
    batch = next(batches.sampled_blocks(data, loops=False))
    node = batch.inputs["x"][:, 0].long()
    for block in batch.graphs:
        assert {*map(tuple, node[block.ends].T.tolist())} <= {*map(tuple, data.edges.T.tolist())}
        assert block.ends[1].bincount().tolist() == [batches.FANOUT] * block.num_dst
    assert batch.labels.tolist() == data.labels[node[: batch.graphs[-1].num_dst]].tolist()


def test_the_peer_is_the_fastest_on_any_number_of_threads():
    times = [
        ("eager", 1, 6, None),
        ("eager", 2, 9, 30),
        ("compiled", 2, 8, 20),
        ("ours", 1, 1, None),
        ("ours", 2, 2, 5),
    ]
    rows = pd.DataFrame(times, columns=["method", "threads", "ms", "extra_mb"]).assign(case="c", group="g")
    assert summary.compared(rows).loc["c", ["peer", "speedup", "mb", "peer_mb"]].tolist() == ["eager", 3, 5, 20]
