"""Choosing a device, on machines that are made up."""

from types import SimpleNamespace

import pytest
import torch
from support import ROOT

from egt_dgl.errors import InputError, PerformanceWarning
from egt_dgl.training import devices
from egt_dgl.utils import nvidia

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040).\nPlease update it."


@pytest.fixture
def machine(monkeypatch):
    """Takes, for each GPU that torch counts, the error that computing there raises, and what the driver lists."""
    ones = torch.ones

    def build(errors, listed=(), cuda="13.0"):
        def on_a_gpu(*shape, device):
            if device.type == "cuda" and (error := errors[device.index] if errors else OLD_DRIVER):
                raise RuntimeError(error)
            return ones(*shape)

        monkeypatch.setattr(torch, "ones", on_a_gpu)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(errors))
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "RTX 4090")
        monkeypatch.setattr(nvidia, "listed_gpus", lambda: [nvidia.GPU(*gpu) for gpu in listed])
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    remembered = devices.failure, devices._warn_of_idle_gpu, devices.announce
    for function in remembered:
        function.cache_clear()
    yield build
    for function in remembered:
        function.cache_clear()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("errors", "chosen"), [([], "cpu"), ([None], "cuda:0"), (["no kernel image", None], "cuda:1")])
def test_auto_is_the_first_gpu_that_computes(machine, errors, chosen):
    machine(errors)
    assert devices.choose_device() == torch.device(chosen)
    assert list(map(str, devices.usable_gpus())) == [chosen] * bool(errors)


@pytest.mark.parametrize(
    ("errors", "gpu", "cuda", "message"),
    [
        ([OLD_DRIVER], ("RTX 4090", 550, 8.9), "13.0", r"RTX 4090 .*too old.*TORCH=cu126.*torch==2.*/whl/cu126"),
        ([], ("RTX 4090", 580, 8.9), None, r"has no CUDA.*make install TORCH=pypi"),
        ([OLD_DRIVER], ("RTX 5090", 570, 12.0), "13.0", r"driver is version 570; install NVIDIA's driver 580"),
        ([], ("RTX 3080", 470, None), "13.0", r"RTX 3080 .*driver is version 470; install NVIDIA's driver 580"),
        (["CUDA error: out of memory"], ("RTX 4090", 580, 8.9), "13.0", r"out of memory.*nvidia-smi"),
    ],
)
def test_an_unusable_gpu_is_explained(machine, errors, gpu, cuda, message, recwarn):
    machine(errors, [gpu], cuda)
    assert devices.choose_device() == devices.choose_device("AUTO") == torch.device("cpu")
    [warning] = recwarn
    assert warning.category is PerformanceWarning
    with pytest.raises(InputError, match=message) as refusal:
        devices.choose_device("cuda")
    assert str(warning.message).endswith(str(refusal.value).partition(", but ")[2])


@pytest.mark.parametrize(("driver", "build"), [(580, "cu130"), (560, "cu126")])
def test_on_windows_the_advice_names_a_cuda_build_and_no_make(machine, monkeypatch, driver, build):
    machine([], [("RTX 4090", driver, 8.9)], cuda=None)
    monkeypatch.setattr(nvidia, "sys", SimpleNamespace(platform="win32"))
    advice = devices.why_no_gpu()
    assert advice.endswith(f"torch=={nvidia.TORCH} --index-url https://download.pytorch.org/whl/{build}`")
    assert "make" not in advice


def test_the_advice_names_the_torch_that_make_installs():
    assert f"torch=={nvidia.TORCH}" in (ROOT / "constraints.txt").read_text().splitlines()


OLD_SMI = """case "$1" in
*compute_cap*) echo 'Field "compute_cap" is not a valid field to query.'; exit 2;;
*) echo 'RTX 3080, 470.256.02';;
esac"""


@pytest.mark.parametrize(
    ("script", "gpus"),
    [
        (OLD_SMI, [("RTX 3080", 470, None)]),
        ("echo 'A, B, 580.65.06, 12.0'; echo 'C, 580.65.06, [N/A]'", [("A, B", 580, 12.0), ("C", 580, None)]),
        ("echo 'No devices were found'; exit 6", []),
    ],
)
def test_the_driver_s_list_is_read(script, gpus, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert nvidia.listed_gpus() == gpus


@pytest.mark.filterwarnings("error")
def test_a_gpu_that_was_hidden_on_purpose_is_not_mentioned(machine, monkeypatch):
    machine([], [("RTX 4090", 580, 8.9)])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.choose_device() == torch.device("cpu")


@pytest.mark.parametrize(
    ("name", "message"), [("gpu", "choose from: auto"), ("cuda:1", "sees 1 GPUs"), ("cuda:0", "no kernel image")]
)
def test_a_named_device_is_never_replaced(machine, name, message):
    machine(["no kernel image"])
    with pytest.raises(InputError, match=message):
        devices.choose_device(name)


def test_mps_is_taken_only_when_asked_for(machine):
    machine([])
    assert (devices.choose_device("mps").type, devices.choose_device().type) == ("mps", "cpu")


def test_the_choice_is_said_once(machine, capsys):
    machine([None])
    for _ in range(2):
        devices.announce(devices.choose_device(), "torch")
    assert capsys.readouterr().err == "Device: cuda:0 (RTX 4090); attention kernel: torch\n"


def test_info_on_an_old_driver_says_what_to_do(machine, egt):
    machine([OLD_DRIVER], [("RTX 4090", 550, 8.9)])
    assert "make install TORCH=cu126" in egt("info")
