"""What users stored with a released commit still opens, predicts the same, and is continued. See `write.py`."""

import json
import shlex
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest
import torch

from egt_dgl.automl.ensemble import Result
from egt_dgl.automl.held_out import HeldOut
from egt_dgl.automl.link_ensemble import HeldOutLinks
from egt_dgl.records.runs import read_records
from egt_dgl.training.loop import Fitting

ARCHIVES = {path.stem: ZipFile(path) for path in sorted(Path(__file__).parent.glob("*.zip"))}
COMMANDS = {release: json.loads(archive.read("commands.json")) for release, archive in ARCHIVES.items()}


def each(kind):
    return pytest.mark.parametrize(
        ("release", "name"), [(x, name) for x in COMMANDS for name in COMMANDS[x].get(kind, ())]
    )


def unpack(release, *prefixes):
    if "molecules" in prefixes[0]:
        pytest.importorskip("rdkit")
    archive = ARCHIVES[release]
    archive.extractall(members=[name for name in archive.namelist() if name.startswith(("data/", *prefixes))])


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def assert_predicts_the_same(egt, line, name, intervals_may_widen=False):
    if name == "directed":  # Its release suggested links only two hops away, and those keep their scores.
        line += f" --pairs models/{name}/predictions.csv"
    egt(f"{line} --out predictions.csv --embeddings embeddings.csv")
    for file in ("predictions.csv", "embeddings.csv"):
        found, expected = pd.read_csv(file), pd.read_csv(f"models/{name}/{file}")
        if intervals_may_widen and "low" in expected:  # From few labels, those of the release held too few values.
            found = found.assign(
                low=found["low"].clip(lower=expected["low"]), high=found["high"].clip(upper=expected["high"])
            )
        pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-4)


@each("models")
def test_a_saved_model_predicts_the_same(egt, release, name):
    unpack(release, f"models/{name}/")
    assert_predicts_the_same(egt, COMMANDS[release]["models"][name]["predict"], name)


@each("stopped")
def test_an_interrupted_training_goes_on_to_the_model_that_the_release_reached(egt, monkeypatch, release, name):
    unpack(release, f"stopped/{name}/", f"models/{name}/")
    step, epochs = Fitting.step, []
    monkeypatch.setattr(Fitting, "step", lambda fitting: epochs.append(fitting.state.epochs) or step(fitting))
    if release == "aa55489":  # which calibrated nothing
        monkeypatch.setattr(HeldOut, "calibrate", lambda _, member, outputs: Result(outputs))
        monkeypatch.setattr(HeldOutLinks, "calibrate", HeldOut.calibrate)
    egt(f"{COMMANDS[release]['stopped'][name]} --resume --no-refit")
    assert epochs == [3, 4, 5]
    if name == "network-graphs" and torch.__version__ < "2.4":
        pytest.skip("this torch reaches other weights from the same snapshot")
    line = COMMANDS[release]["models"][name]["predict"].replace("models/", "stopped/")
    without_labels = " --ignore group" * ("--label group" in COMMANDS[release]["stopped"][name])  # as it predicted then
    assert_predicts_the_same(egt, line + without_labels, name, intervals_may_widen=True)


@pytest.mark.parametrize("release", ARCHIVES)
def test_a_finished_study_has_nothing_left_to_do(egt, release):
    unpack(release, "study.toml", "results/study/")
    records, before = read_records(Path("results/study")), pd.read_csv("results/study/summary.csv")
    files = {path: path.read_bytes() for path in Path("results/study").glob("records*/**/*.json")}
    assert f"0 of {len(records)} runs to do" in egt(COMMANDS[release]["run"])
    assert read_records(Path("results/study")) == records and all(x.read_bytes() == files[x] for x in files)
    pd.testing.assert_frame_equal(pd.read_csv("results/study/summary.csv")[before.columns], before)


def test_half_done_cells_are_completed(egt):
    unpack("68d00d8", "study.toml", "results/study/")
    before, paths = pd.read_csv("results/study/summary.csv"), list(Path("results/study/records").iterdir())
    for path in paths:
        if json.loads(path.read_bytes())["seed"] == 1:
            path.unlink()
    assert f"{len(paths) // 2} of {len(paths)} runs to do" in egt(COMMANDS["68d00d8"]["run"])
    columns = ["dataset", "model", "runs", "expected", "settings"]
    pd.testing.assert_frame_equal(pd.read_csv("results/study/summary.csv")[columns], before[columns])
    assert not set("†‡") & set(Path("results/study/table.md").read_text(encoding="utf-8"))


def test_a_packed_study_takes_further_seeds(egt):
    unpack("aa55489", "study.toml", "results/study/")
    count = len(read_records(Path("results/study")))
    assert f"{count // 2} of {count * 3 // 2} runs to do" in egt(f"{COMMANDS['aa55489']['run']} --seeds 3")
    assert len(read_records(Path("results/study"))) == count * 3 // 2


@each("tune")
def test_a_search_goes_on_from_its_journal(egt, release, name):
    pytest.importorskip("optuna")
    unpack(release, "results/tuning/")
    before, out = contents("results/tuning"), shlex.split(COMMANDS[release]["tune"][name])[-1]
    egt(f"{COMMANDS[release]['tune'][name]} --trials 2")
    assert Path(out).read_bytes().splitlines() == ARCHIVES[release].read(out).splitlines()
    egt(f"{COMMANDS[release]['tune'][name]} --trials 3")
    after = contents("results/tuning")
    assert after.keys() == before.keys()
    assert all(after[file].startswith(before[file]) for file in before)
    assert sum(after[file].count(b'"settings"') - before[file].count(b'"settings"') for file in before) == 2
