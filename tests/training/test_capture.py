"""A captured epoch is checked before it is trusted. Fakes of torch.cuda let the CPU stand in for a GPU."""

import gc
import weakref
from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from small_tasks import MODELS_AND_TASKS, small_data, small_problem

from egt_dgl import train
from egt_dgl.datasets import load_dataset
from egt_dgl.errors import PerformanceWarning
from egt_dgl.nn.models.embedding import for_gpu
from egt_dgl.tasks import padded_batches
from egt_dgl.training import capture
from egt_dgl.training.capture import WARM_UP, Capture
from egt_dgl.training.epoch import Epoch
from egt_dgl.training.loop import Fitting

pytestmark = pytest.mark.filterwarnings("error::egt_dgl.errors.PerformanceWarning")
CPU = torch.device("cpu")


@pytest.fixture
def gpu(monkeypatch):
    """A graph's replay is `gpu.replay(work)`, which a test may spoil."""
    gpu = SimpleNamespace(replay=lambda work: work(), replays=0, real_record=capture._record)

    def record(work, _):
        work, result = weakref.WeakMethod(work), torch.zeros(0, dtype=torch.float64)  # a real graph holds no Python

        def replay():
            gpu.replays += 1
            found = gpu.replay(work())
            result.data = found.clone()

        return SimpleNamespace(replay=replay), result

    for name in (
        "Stream",
        "current_stream",
        "synchronize",
        "empty_cache",
        "get_sync_debug_mode",
        "set_sync_debug_mode",
    ):
        monkeypatch.setattr(torch.cuda, name, lambda *_: Mock())
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    for name in ("get_rng_state", "set_rng_state"):
        monkeypatch.setattr(torch.cuda, name, getattr(torch, name))
    monkeypatch.setattr(capture, "_record", record)
    monkeypatch.setattr(capture, "_idle_streams", defaultdict(list))
    monkeypatch.setattr("egt_dgl.training.epoch.can_capture", lambda _: capture.can_capture(torch.device("cuda")))
    return gpu


def trained(model="EGT", task="node", capture=True, data=None, **settings):
    prepared = small_problem(model, data or small_data(task), **{"dropout": 0.3, **settings})
    fitting = Fitting(prepared.new_model(), prepared, capture=capture)
    for _ in range(WARM_UP + 3):
        fitting.step()
    return fitting.is_captured, fitting.state.curves, fitting.snapshot().tensors


def assert_as_eager(found, *arguments, **settings):
    _, curves, tensors = trained(*arguments, capture=False, **settings)
    assert found[1] == curves
    torch.testing.assert_close(found[2], tensors, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model", "task", "settings"),
    [
        ("GT", "graph", {}),
        ("EGT", "node", {"fanouts": (2, 2)}),
        ("EGT", "node", {"label_inputs": True}),
        ("GIN", "graph", {"fingerprints": True}),
    ],
)
def test_the_check_of_a_faithful_replay_leaves_no_trace(gpu, model, task, settings):
    found = trained(model, task, **settings)
    assert found[0] and gpu.replays == 2 * 3
    assert_as_eager(found, model, task, **settings)


@pytest.mark.parametrize("model", [model for model, task in MODELS_AND_TASKS if task == "graph"])
def test_a_padded_batch_gives_the_outputs_and_gradients_of_the_batch_itself(model):
    settings = {"batch_size": 3, "dropout": 0, "virtual_node": model != "Graphormer", "batch_norm": True}
    prepared = small_problem(model, small_data("graph", edge_features=True), random_walks=2, **settings)
    loader, items = prepared.loader, prepared.split.train
    assert loader.can_be_padded == (model != "Graphormer")
    if not loader.can_be_padded:
        return
    padded, graphs = padded_batches.PaddedBatches(loader, items, 4), items[[3, 0, 2, 1]]
    assert padded.load(graphs)

    def step(cut):
        loader.draws["signs"].position.zero_()
        network, batch = prepared.new_model(), cut()
        out = network.encode(batch.inputs)
        grads = torch.autograd.grad(out.sin().sum(), list(network.encoder.parameters()), allow_unused=True)
        return out, batch.labels, grads, list(network.buffers())

    torch.testing.assert_close(step(padded.cut), step(lambda: loader.batch_of(graphs)), atol=2e-3, rtol=2e-3)
    graph = padded.cut().inputs.graphs[0]
    for end, ends in [("dst", (graph.dst, graph.src)), ("src", (graph.src, graph.dst))]:
        torch.testing.assert_close(graph.rows(end).ends(), ends)


@pytest.mark.parametrize("deviations", [4, 0])
def test_shuffled_batches_are_replayed_or_if_too_large_run_as_they_are(gpu, monkeypatch, deviations):
    monkeypatch.setattr(padded_batches, "_DEVIATIONS", deviations)
    monkeypatch.setattr("egt_dgl.tasks.loader.node_features", for_gpu)
    fitted, load = [], padded_batches.PaddedBatches.load
    monkeypatch.setattr(padded_batches.PaddedBatches, "load", lambda *x: fitted.append(load(*x)) or fitted[-1])
    settings = {"data": load_dataset("MUTAG"), "batch_size": 48, "layers": 2, "dropout": 0, "learning_rate": 1e-4}
    is_captured, curves, _ = trained("EGT", "graph", **settings)
    assert gpu.replays > 3 and all(fitted) == bool(deviations) and (is_captured or not deviations)
    assert curves["loss"] == pytest.approx(trained("EGT", "graph", capture=False, **settings)[1]["loss"], rel=1e-3)


def other_result(work):
    return work() * 1.1


def other_dropout(work):
    torch.rand(1 if work.__name__ == "train" else 0)
    return work()


def no_update(work):
    work.__self__.optimiser.learning_rate.zero_()
    return work()


def crash(work):
    work()
    raise RuntimeError("the replay failed")


@pytest.mark.parametrize("fault", [other_result, other_dropout, no_update, crash])
def test_after_a_wrong_replay_training_goes_on_as_if_there_had_been_none(gpu, fault):
    gpu.replay = fault
    with pytest.warns(PerformanceWarning, match="goes on without it: (its replay differed|the replay failed)"):
        found = trained()
    assert not found[0]
    assert_as_eager(found)


@pytest.mark.parametrize("step", ["capture_begin", "capture_end"])
def test_after_a_failed_capture_too(gpu, monkeypatch, step):
    monkeypatch.setattr(capture, "_record", gpu.real_record)
    monkeypatch.setattr(capture, "_broken", [])
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: Mock(**{f"{step}.side_effect": RuntimeError("not permitted")}))
    with pytest.warns(PerformanceWarning, match="goes on without it: not permitted"):
        found = trained()
    assert not found[0] and gc.isenabled()
    assert_as_eager(found)


def test_capture_can_be_switched_off(gpu, monkeypatch):
    monkeypatch.setenv("EGT_CAPTURE", "0")
    assert not trained()[0] and not gpu.replays


def test_no_two_live_graphs_share_a_stream_and_its_workspace(gpu):
    first, second = Capture(CPU), Capture(CPU)
    freed = first._stream
    assert second._stream is not freed
    del first
    third, fourth = Capture(CPU), Capture(CPU)
    assert third._stream is freed and fourth._stream not in (freed, second._stream)


@pytest.mark.parametrize("task", ["node", "graph", "link"])
def test_a_finished_run_frees_its_memory_without_the_collector(gpu, monkeypatch, task):
    train(small_data(task), epochs=1, width=8)  # an import leaves cycles of its own
    start, held = Epoch.__init__, []

    def noting(epoch, model, prepared, *rest, **options):
        start(epoch, model, prepared, *rest, **options)
        parts = epoch, model, prepared.loader, epoch.optimiser, *model.parameters(), *filter(None, epoch._captures)
        held.extend(map(weakref.ref, parts))

    monkeypatch.setattr(Epoch, "__init__", noting)
    gc.disable()
    try:
        train(small_data(task), epochs=WARM_UP + 2, width=8)
        assert (gpu.replays or task == "link") and [x() for x in held] == [None] * len(held)
    finally:
        gc.enable()
