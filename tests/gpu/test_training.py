"""Every model trains on a GPU as it does on the CPU. `make test-gpu` runs this; it needs no files."""

from functools import partial

import pytest
import torch
from small_tasks import MODELS_AND_TASKS, small_data, small_problem

from egt_dgl.attention.backends.choice import dgl_runs_on
from egt_dgl.datasets import load_dataset
from egt_dgl.errors import PerformanceWarning
from egt_dgl.training.capture import WARM_UP, Capture
from egt_dgl.training.loop import Fitting

GPU = torch.device("cuda")


def fitted(model, task, device, backend="auto", data=None, **settings):
    data = data or small_data(task, edge_features=True, sparse_features=True)
    prepared = small_problem(model, data, device, **{"epochs": WARM_UP + 4, "dropout": 0, "halve_at": 5, **settings})
    fitting = Fitting(prepared.new_model(backend), prepared)
    for _ in range(WARM_UP + 4):
        fitting.step()
    return fitting


def losses(*arguments, **settings):
    return fitted(*arguments, **settings).state.curves["loss"]


@pytest.mark.parametrize(("model", "task"), MODELS_AND_TASKS)
@pytest.mark.parametrize("backend", ["auto", "dgl"])
def test_every_model(model, task, backend, launched):
    if backend == "dgl" and not dgl_runs_on(GPU):
        pytest.skip("needs a CUDA build of DGL")
    found = fitted(model, task, GPU, backend)
    assert found.state.curves["loss"] == pytest.approx(losses(model, task, "cpu"), rel=0.02)
    if backend == "auto":
        assert (found.is_captured or task == "link") and (launched or model == "NAGphormer")


@pytest.mark.parametrize("model", ["EGT", "GT", "GIN", "GAT"])
def test_shuffled_batches_of_graphs_are_captured(model, launched):
    settings = {"data": load_dataset("MUTAG"), "batch_size": 48, "learning_rate": 1e-4}
    found = fitted(model, "graph", GPU, **settings)
    assert found.is_captured and "grads" in launched
    assert found.state.curves["loss"] == pytest.approx(losses(model, "graph", "cpu", **settings), rel=0.02)


@pytest.mark.parametrize(
    ("task", "settings"),
    [("graph", {"batch_size": 3}), ("node", {"fanouts": (2, 2)}), ("node", {"fanouts": (2, 2), "batch_size": 20})],
)
def test_batches_and_samples(task, settings, launched):
    assert losses("EGT", task, GPU, **settings) == pytest.approx(losses("EGT", task, "cpu", **settings), rel=0.02)
    assert "grads" in launched


def test_bf16(launched):
    assert losses("EGT", "node", GPU, precision="bf16") == pytest.approx(losses("EGT", "node", "cpu"), rel=0.1)
    assert "grads" in launched


def test_each_replay_drops_other_units():
    found = fitted("EGT", "node", GPU, dropout=0.5, learning_rate=1e-12)
    assert found.is_captured and len(set(found.state.curves["loss"][WARM_UP:])) == 4


def test_work_that_cannot_be_captured_goes_on():
    count = torch.zeros((), device=GPU)
    work = partial(Capture(GPU, [[count]]).run, lambda: count.copy_(count.item() + 1))
    with pytest.warns(PerformanceWarning, match="goes on without it"):
        assert [int(work()) for _ in range(WARM_UP + 2)] == list(range(1, WARM_UP + 3))
    assert torch.rand(1, device=GPU) < 1
