"""Real worker processes and a real Ray give the scores of a run in this process, whatever is killed."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import needs_dgl

STUDY = (
    'datasets = ["Cora"]\nmodels = ["EGT", "GCN"]\nseeds = 3\n[settings]\nepochs = 12\nwidth = 16\nfanouts = [3, 3]\n'
)


def curves(out):
    return {path.name: json.loads(path.read_bytes())["curves"] for path in Path(out, "s/records").glob("[!.]*.json")}


def start(*options):
    command = [sys.executable, "-m", "egt_dgl", "run", "s.toml", *options]
    return subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores Ctrl-C
    )


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def expected(egt):
    Path("s.toml").write_text(STUDY)
    egt("run s.toml --out expected")
    return curves("expected")


def test_ctrl_c_then_a_kill_then_two_commands_at_once(expected):
    for stop, status in (
        (lambda pid: os.killpg(pid, signal.SIGINT), 130),
        (lambda pid: os.kill(pid, signal.SIGKILL), -9),
    ):
        before, command = len(curves("results")), start("--jobs", "1")
        wait_for(lambda before=before: len(curves("results")) > before)
        children = psutil.Process(command.pid).children()
        stop(command.pid)
        printed = command.communicate(timeout=60)[0]  # ends only once the workers have gone too
        assert children and command.returncode == status and "Traceback" not in printed
        assert printed.count("Device: ") == 1
    finished = {path: path.stat().st_mtime_ns for path in Path("results/s/records").glob("[!.]*")}
    assert 2 <= len(finished) < 6
    commands = [start("--jobs", "2"), start("--jobs", "1")]
    assert [command.communicate(timeout=180) and command.returncode for command in commands] == [0, 0]
    assert curves("results") == expected and all(path.stat().st_mtime_ns == at for path, at in finished.items())
    assert Path("results/s/summary.csv").read_text() == Path("expected/s/summary.csv").read_text()


@needs_dgl  # as every layer of a user's own does
def test_a_dying_worker_fails_its_own_run_only(egt):
    Path("mine.py").write_text("import os\ndef Dies(width):\n    os._exit(9)")
    Path("s.toml").write_text(STUDY.replace('"EGT"', '"Dies"') + '[model.Dies]\nlayer = "mine.py:Dies"')
    command = start("--jobs", "1", "--seeds", "1")
    assert "Dies on Cora, seed 0 failed: its worker died (exit code 9)" in command.communicate(timeout=180)[0]
    assert command.returncode == 1 and len(curves("results")) == 1


def test_ray_local_stays_on_loopback(expected):
    command, addresses = start("--ray", "local", "--jobs", "1"), set()
    wait_for(lambda: curves("results") or command.poll() is not None)
    for process in psutil.Process(command.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            addresses |= {end.ip for socket in process.net_connections() for end in (socket.laddr, socket.raddr) if end}
    assert command.communicate(timeout=180) and command.returncode == 0
    assert curves("results") == expected
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}


GATE = """
import os, pathlib, time, dgl.nn
def Gate(width, folder):
    import ray
    if ray.is_initialized() and not pathlib.Path(folder, "killed").exists():
        pathlib.Path(folder, "on-" + ray.get_runtime_context().get_node_id()).touch()
        while not pathlib.Path(folder, "killed").exists():
            time.sleep(0.05)
    return dgl.nn.SAGEConv(width, width, "mean")
"""


@needs_dgl
def test_ray_with_two_nodes_and_one_killed(egt, tmp_path):
    from egt_dgl.studies.cluster import on_loopback

    Path("gate.py").write_text(GATE)
    layer = f'[model.Gate]\nlayer = "gate.py:Gate"\noptions = {{folder = "{tmp_path}"}}'
    Path("s.toml").write_text(STUDY.replace('"EGT", "GCN"', '"Gate", "EGT"') + layer)
    egt("run s.toml --out expected")
    with on_loopback():
        from ray.cluster_utils import Cluster

        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        try:
            doomed = cluster.add_node(num_cpus=1)

            def kill_it_during_a_run():
                try:
                    wait_for(lambda: len(list(tmp_path.glob("on-*"))) == 2)  # both nodes are inside a run
                    doomed.kill_all_processes(check_alive=False, allow_graceful=False)
                finally:
                    (tmp_path / "killed").touch()

            threading.Thread(target=kill_it_during_a_run, daemon=True).start()
            egt(f"run s.toml --ray {cluster.address}")
        finally:
            cluster.shutdown()
    assert len(list(tmp_path.glob("on-*"))) == 2 and curves("results") == curves("expected")
