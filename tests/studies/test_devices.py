"""Where runs go and what their records say of it, with GPUs and a cluster that are only pretended."""

import json
import tomllib
import weakref
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from support import needs_dgl

from egt_dgl.errors import InputError, PerformanceWarning, warn
from egt_dgl.records.runs import read_records
from egt_dgl.studies import cluster, resources, run, workers
from egt_dgl.studies.plan import RunOptions, make_plan
from egt_dgl.studies.spec import parse_study

STUDY = 'datasets = ["Cora"]\nmodels = ["EGT"]\nseeds = 2\n[settings]\nepochs = 1\nwidth = 8\n'
GPUS = [torch.device("cuda", index) for index in range(2)]


@pytest.fixture(autouse=True)
def study(egt):
    Path("s.toml").write_text(STUDY)


def work(text=STUDY, **options):
    plan = make_plan(parse_study(tomllib.loads(text), Path("s.toml")), Path(), RunOptions(**options))
    return [(x, plan.data[x.dataset]) for x in plan.runs]


def test_auto_is_settled_by_the_worker_and_the_record_names_the_fallback(egt, monkeypatch):
    fit, given = run.fit, []

    def falls_back(model, *rest):
        given.append(model.backend)
        monkeypatch.setattr(run, "choose_backend", lambda *_: "torch")
        warn("the kernel failed its check", PerformanceWarning)
        return fit(model, *rest)

    monkeypatch.setattr(run, "fit", falls_back)
    with pytest.warns(PerformanceWarning) as said:
        egt("run s.toml")
    assert given == ["auto"] * 2 and sum("failed its check" in str(x.message) for x in said) == 1
    assert [record["backend"] for record in read_records(Path("results/s"))] == ["torch"] * 2
    assert "0 of 2 runs to do" in egt("run s.toml")


def test_a_study_begun_on_a_gpu_goes_on_on_the_cpu(egt):
    egt("run s.toml --seeds 1 --device cpu")
    (path,), place = Path("results/s/records").iterdir(), {"backend": "triton", "device": "cuda"}
    moved = {**json.loads(path.read_text()), **place, "id": work()[0][0].id(**place)}
    path.rename(path.with_stem(moved["id"])).write_text(json.dumps(moved))
    assert "1 of 2 runs to do" in egt("run s.toml --device cpu")
    assert pd.read_csv("results/s/runs.csv")["device"].tolist() == ["cuda", "cpu"]
    assert pd.read_csv("results/s/summary.csv")["runs"].tolist() == [2]


@needs_dgl
def test_auto_leaves_the_gpu_to_the_backends_that_can_use_it(monkeypatch):
    monkeypatch.setattr(resources, "choose_device", lambda name: torch.device("cpu") if name == "cpu" else GPUS[0])
    monkeypatch.setattr(resources, "dgl_runs_on", lambda device: device.type == "cpu")
    monkeypatch.setattr(resources, "choose_backend", lambda *_: None)  # which would remember that Triton cannot start
    assert [resources.device_for("auto", [x]).type for x in ("auto", "torch", "cpu")] == ["cuda", "cuda", "cpu"]
    with pytest.warns(PerformanceWarning, match="running on the CPU"):
        assert resources.device_for("auto", ["auto", "dgl"]).type == "cpu"
    with pytest.raises(InputError, match="need DGL"):
        resources.device_for("cuda", ["dgl"])


def test_small_runs_share_a_gpu_as_far_as_it_has_room(monkeypatch):
    monkeypatch.setattr(resources, "usable_gpus", lambda: GPUS)
    monkeypatch.setattr("egt_dgl.utils.machine.cores", lambda: 6)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda _: (7 * 2**30, 8 * 2**30))
    small, large = work(), work(STUDY + "[sweep]\nwidth = [16, 4096]")
    assert resources.worker_devices(GPUS[0], True, None, small) == ["cuda:0", "cuda:1"] * 3
    assert resources.worker_devices(GPUS[1], False, None, small) == ["cuda:1"] * 4
    assert resources.worker_devices(GPUS[0], True, None, large) == ["cuda:0", "cuda:1"]
    assert resources.worker_devices(GPUS[1], False, 2, large) == ["cuda:1"] * 2
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda _: (2 * 2**30, 8 * 2**30))
    assert resources.worker_devices(GPUS[1], False, None, small) == ["cuda:1"] * 2


def out_of_memory(*_, **__):
    raise torch.cuda.OutOfMemoryError("CUDA out of memory")


def test_a_full_gpu_names_the_settings_and_loses_no_finished_run(egt, monkeypatch):
    fits = iter([run.fit, out_of_memory])
    monkeypatch.setattr(run, "fit", lambda *given: next(fits)(*given))
    last = egt("run s.toml", 1).splitlines()[-1]
    assert "seed 1 failed" in last and "--jobs" in last and "fanouts" in last
    assert "1 of 2 runs to do" in egt("run s.toml --estimate")
    monkeypatch.setattr("egt_dgl.studies.tuning.fit", out_of_memory)
    assert "--max-width" in egt("tune --datasets Cora", 1)


def test_a_worker_frees_a_failed_run_before_it_empties_the_cache(monkeypatch):
    models, alive = [], []

    def fails(model, *_):
        model.cycle = [model]
        models.append(weakref.ref(model))
        raise KeyError

    monkeypatch.setattr(run, "fit", fails)
    monkeypatch.setattr("torch.cuda.is_initialized", lambda: bool(models))
    monkeypatch.setattr("torch.cuda.empty_cache", lambda: alive.append(models[0]() is not None))
    assert "KeyError" in workers.attempt(*work()[0], "cpu").result and alive == [False]


@pytest.mark.parametrize(
    ("gpus", "backend", "expected"),
    [(0, "auto", (0, 0, "cpu")), (1, "auto", (1, 0.25, "auto")), (1, "cpu", (1, 0, "cpu"))],
)
def test_auto_suits_the_cluster_and_gpu_workers_are_not_reused(monkeypatch, gpus, backend, expected):
    def remote(max_calls, **_):
        def options(num_gpus):
            return SimpleNamespace(remote=lambda _, __, device, ___: (max_calls, num_gpus, device))

        return lambda _: SimpleNamespace(options=options)

    ray = SimpleNamespace(remote=remote, cluster_resources=lambda: {"GPU": gpus}, shutdown=lambda: None)
    ray.put, ray.get, ray.wait = len, tuple, lambda tasks, timeout: (tasks, [])
    monkeypatch.setattr(cluster, "_connect", lambda *_: ray)
    assert list(cluster.ray_executor("pretended", "auto")(work(backend=backend)[:1], print)) == [expected]
