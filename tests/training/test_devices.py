"""Choosing a device, changing it, and running out of its memory, all without a GPU."""

import json
import subprocess
import sys
import weakref
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from small_tasks import small_data, small_problem
from support import write_communities
from torch.utils._python_dispatch import TorchDispatchMode

from egt_dgl import load_model, train
from egt_dgl.automl import trials
from egt_dgl.errors import TooLarge
from egt_dgl.nn.models.embedding import for_gpu
from egt_dgl.settings import Settings
from egt_dgl.training import devices, loop
from egt_dgl.training.epoch import Epoch
from egt_dgl.training.memory import memory_advice
from egt_dgl.training.metrics import Evaluator
from egt_dgl.training.optimiser import Optimiser

CPU, MPS = torch.device("cpu"), torch.device("mps")
FILES = "--edges edges.csv --nodes nodes.csv"
TRAIN = f"train {FILES} --label group --epochs 6 --width 16 --model EGT"


def test_auto_is_the_default_and_is_announced_once_and_recorded(egt, monkeypatch):
    asked = []
    for module in ("trainer", "predictor"):
        monkeypatch.setattr(f"egt_dgl.automl.{module}.choose_device", lambda name, *_: asked.append(name) or CPU)
    write_communities(".")
    devices.announce.cache_clear()
    printed = egt(f"{TRAIN} --out model") + egt(f"predict model {FILES} --out found.csv")
    train(small_data("node"), epochs=1, width=8)
    assert load_model("model").metadata.device == json.loads(Path("model/model.json").read_text())["device"] == "cpu"
    assert asked == ["auto"] * 4 and printed.count("Device: cpu; attention kernel") == 1


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_gpu_s_generator_is_stored_and_restored_only_on_its_own_kind(monkeypatch, kind):
    state, restored, device = torch.ones(16, dtype=torch.uint8), [], torch.device(kind)
    monkeypatch.setattr(getattr(torch, kind), "get_rng_state", lambda *_: state)
    monkeypatch.setattr(getattr(torch, kind), "set_rng_state", lambda state, *_: restored.append(state))
    for saved_on, resumed_on in ((CPU, device), (device, CPU), (device, device)):
        loop.set_generator_states(loop.generator_states(saved_on), resumed_on)
    assert restored == [state]


def test_a_snapshot_from_a_gpu_goes_on_on_the_cpu(monkeypatch):
    def start():
        prepared = small_problem("EGT", small_data("node", sparse_features=True), dropout=0, fanouts=(2, 2))
        return loop.Fitting(prepared.new_model(), prepared)

    with monkeypatch.context() as on_gpu:
        on_gpu.setattr("egt_dgl.tasks.loader.node_features", for_gpu)
        first = start()
    first.step()
    snapshot, second = first.snapshot(), start()
    snapshot.tensors["generators"]["cuda"] = torch.ones(16, dtype=torch.uint8)
    second.restore(snapshot)
    for fitting in (first, second) * 3:
        fitting.step()
    assert second.state.curves["loss"] == pytest.approx(first.state.curves["loss"], rel=1e-3)


@pytest.mark.parametrize("device", [CPU, MPS])
@pytest.mark.parametrize(("name", "kind"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_the_optimiser_is_torch_s_and_is_not_fused_on_mps(monkeypatch, device, name, kind):
    if device == MPS:
        monkeypatch.setattr(torch, f"_fused_{name}_", None)
    ours = torch.nn.ModuleList([torch.nn.Linear(3, 2), torch.nn.Linear(1, 1)])  # the second gets no gradient
    theirs, x = deepcopy(ours), torch.randn(5, 3)
    optimiser = Optimiser(ours, Settings(optimiser=name, learning_rate=0.1, weight_decay=0.2), device)
    reference = kind(theirs.parameters(), 0.1, weight_decay=0.2)
    for _ in range(3):
        ours.zero_grad(), theirs.zero_grad()
        optimiser.descend(ours[0](x).square().sum())
        theirs[0](x).square().sum().backward()
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(
    ("model", "task", "settings"),
    [("EGT", "node", {"fanouts": (2, 2), "batch_size": 20}), ("GT", "graph", {"random_walks": 2}), ("GCN", "link", {})],
)
def test_only_the_evaluator_needs_float64_and_for_mps_it_is_on_the_cpu(monkeypatch, model, task, settings):
    class Types(TorchDispatchMode):
        def __torch_dispatch__(self, operator, _, arguments=(), options=None):
            result = operator(*arguments, **options)
            seen.add(getattr(result, "dtype", None))
            return result

    monkeypatch.setattr("egt_dgl.native.dispatch.fits_dense_kernels", lambda *_: False)
    monkeypatch.setattr("egt_dgl.tasks.loader.node_features", for_gpu)
    seen = set()
    with Types():
        prepared = small_problem(model, small_data(task, edge_features=True, sparse_features=True), **settings)
        network, batch = prepared.new_model("torch"), next(prepared.loader.training(prepared.split.train))
        outputs = Epoch(network, prepared, with_test=True).step(batch)[0]
        prepared.loader.outputs(network, prepared.split.test)
    assert torch.float32 in seen and torch.float64 not in seen
    assert Evaluator(prepared.loader.data, None, None, MPS)._device == CPU
    assert Evaluator(prepared.loader.data, None, None, MPS).score(outputs, batch.labels).dtype == torch.float64


@pytest.mark.parametrize(("task", "named"), [("node", "fanouts"), ("graph", "batch_size"), ("link", "batch_size")])
@pytest.mark.parametrize("said", ["CUDA out of memory", "MPS backend out of memory", "CUBLAS_STATUS_ALLOC_FAILED"])
def test_out_of_memory_names_a_setting_and_frees_the_tensors(task, named, said):
    held = []

    def work():
        tensor = torch.zeros(1)
        held.append(weakref.ref(tensor))
        raise RuntimeError(said)

    with (
        pytest.raises(TooLarge, match=f"{named}.*width.*--device cpu") as _,
        memory_advice(small_data(task), Settings()),
    ):
        work()
    assert held[0]() is None
    with pytest.raises(RuntimeError, match="another fault"), memory_advice(small_data(task), Settings()):
        raise RuntimeError("another fault")


def fail_when(monkeypatch, condition):
    step = loop.Fitting.step

    def failing(fitting):
        if condition(fitting):
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        step(fitting)

    monkeypatch.setattr(loop.Fitting, "step", failing)


def test_out_of_memory_keeps_the_progress(egt, monkeypatch):
    write_communities(".")
    egt(f"{TRAIN} --out whole")
    monkeypatch.setattr(trials, "STORE_EVERY", 0)
    monkeypatch.setattr(trials, "STORING_SHARE", 1e9)
    with monkeypatch.context() as patch:
        fail_when(patch, lambda fitting: fitting.state.epochs == 3)
        assert "--resume" in egt(f"{TRAIN} --out model", 1)
    fail_when(monkeypatch, lambda fitting: fitting.state.epochs < 3)
    egt(f"{TRAIN} --out model --device cpu --resume")
    assert load_model("model").scores == load_model("whole").scores


def test_auto_passes_over_recipes_that_do_not_fit(monkeypatch):
    fail_when(monkeypatch, lambda fitting: fitting._loader.settings.layers == 8)
    tried = train(small_data("node"), "EGT", auto=True, epochs=1, width=8).tried
    assert list(tried.dropna(subset="recipe").end) == ["finished"] * 4 + ["out of memory"] * 2


def test_predicting_imports_nothing_slow_that_it_does_not_use(egt):
    write_communities(".")
    egt(f"{TRAIN} --out model")
    script = "import sys; from egt_dgl.cli import main; assert not main(sys.argv[1:]); print(*sys.modules)"
    line = f"predict model {FILES} --device cpu --out found.csv"
    loaded = set(subprocess.check_output([sys.executable, "-c", script, *line.split()], text=True).split())
    assert "torch" in loaded
    assert {"torch._dynamo", "sympy", "sklearn", "scipy.stats", "networkx", "matplotlib"} & loaded == set()
