"""No work is lost to Ctrl-C, a kill, or a save that fails."""

import json
import re
from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
import torch
from small_tasks import small_data
from support import write_communities

from egt_dgl import load_model, train
from egt_dgl.automl import checkpoint, trials
from egt_dgl.automl.progress import read_snapshot
from egt_dgl.compat.reading import former_sources
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.sources import Source
from egt_dgl.errors import InputError
from egt_dgl.settings import Settings
from egt_dgl.training.epoch import Epoch

pytestmark = pytest.mark.usefixtures("one_baseline")

TRAIN = "train --edges edges.csv --nodes nodes.csv --label group --epochs 6 --width 16"


class Killed(BaseException):
    """Nothing handles this, as nothing handles a kill."""


@pytest.fixture
def stop(monkeypatch):
    """`stop(n, error)` raises the error in the middle of the n-th epoch from now, and gives the epochs' count."""
    monkeypatch.setattr(trials, "STORE_EVERY", 0)
    monkeypatch.setattr(trials, "STORING_SHARE", 1e9)
    evaluate = Epoch._evaluate

    def stop(at, error=None):
        calls = []

        def counted(epoch):
            calls.append(1)
            if len(calls) == at:
                raise error
            return evaluate(epoch)

        monkeypatch.setattr(Epoch, "_evaluate", counted)
        return calls

    return stop


def as_the_earlier_release(patch):
    """It had none of the further inputs, and another default recipe."""
    patch.setattr("egt_dgl.automl.trainer.Runner", partial(trials.Runner, with_test=True))
    for task in ("node.NodeTask", "graph.GraphTask"):
        patch.setattr(f"egt_dgl.tasks.{task}.further_inputs", lambda *_: {})
    updated, later = Settings.updated, ("clip_inputs", "stratified_targets", "group_repeated_nodes")
    patch.setattr(
        Settings, "updated", lambda self, x, *where: updated(self, {**x, **dict.fromkeys(later, False)}, *where)
    )
    for module in ("recipes", "trainer"):
        patch.setattr(f"egt_dgl.automl.{module}.default_recipe", lambda _: "plain")


def same_weights(first, second):
    torch.testing.assert_close(first.network.state_dict(), second.network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model", "task", "settings"),
    [
        ("EGT", "node", {"fanouts": [2, 2], "batch_size": 20, "attention_dropout": 0.3}),
        ("EGT", "node", {"optimiser": "adamw", "schedule": "cosine", "warmup_epochs": 2, "learning_rate": 0.01}),
        ("GT", "graph", {"batch_size": 2, "layers": 2, "eigenvectors": 2, "random_walks": 3}),
        ("GCN", "link", {"halve_at": 2}),
        (None, "link", {"metric": "rocauc"}),
    ],
)
def test_after_a_kill_training_goes_on_to_the_same_result(tmp_path, stop, model, task, settings):
    data, options, whole, resumed = small_data(task), {"epochs": 6, "width": 8, **settings}, [], []
    expected = train(data, model, on_epoch=whole.append, **options)
    stop(4, Killed)
    with pytest.raises(Killed):
        train(data, model, progress=tmp_path, **options)
    found = train(data, model, progress=tmp_path, on_epoch=resumed.append, **options)
    assert resumed == whole[3:] and found.scores == expected.scores
    same_weights(found, expected)


@pytest.mark.parametrize("options", ["", "--set folds=2", "--auto"])
def test_ctrl_c_saves_the_best_so_far_and_resume_finishes(egt, stop, monkeypatch, options):
    monkeypatch.setattr("egt_dgl.tasks.node.NodeTask.other_models", ("GCN plain",))
    monkeypatch.setattr("egt_dgl.tasks.node.NodeTask.recipes", lambda *_: {"plain": {}, "deep": {"layers": 3}})
    write_communities(".")
    all_epochs = stop(0)
    egt(f"{TRAIN} {options} --out whole")
    at = 9 if options else 4
    stop(at, KeyboardInterrupt)
    assert "Add --resume" in egt(f"{TRAIN} {options} --out model", 130)
    assert load_model("model").metadata.interrupted and load_model("model").scores["test"] > 0
    assert "pass --resume to go on" in egt(f"{TRAIN} {options} --out model", 1)
    assert "other data or options" in egt(f"{TRAIN} {options} --out model --resume --seed 1", 1)
    later_epochs = stop(0)
    egt(f"{TRAIN} {options} --out model --resume")
    assert len(later_epochs) == len(all_epochs) - (at - 1)
    assert sorted(x.name for x in Path("model").iterdir()) == sorted(x.name for x in Path("whole").iterdir())
    assert load_model("model").scores == load_model("whole").scores and not load_model("model").metadata.interrupted
    assert "nothing to resume" in egt(f"{TRAIN} {options} --out model --resume")
    assert "already holds a model" in egt(f"{TRAIN} {options} --out model --resume --seed 1", 1)


def test_ctrl_c_in_python_keeps_the_model_of_the_best_epoch(stop):
    data = small_data("node")
    expected = train(data, epochs=3, width=8, refit=False)
    stop(4, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        train(data, epochs=9, width=8)
    same_weights(caught.value.model, expected)


def test_a_failed_save_keeps_the_model_and_says_where(egt, monkeypatch):
    write_communities(".")
    write = checkpoint._write

    def full_disk(folder, *arguments):
        if folder.name == "model":
            raise OSError(28, "No space left on device", str(folder))
        return write(folder, *arguments)

    monkeypatch.setattr(checkpoint, "_write", full_disk)
    printed = egt(f"{TRAIN} --out model", 1)
    assert load_model(re.search("No space left on device. The model was saved to (.*) instead", printed)[1]).scores


def test_progress_that_cannot_be_stored_or_read(tmp_path):
    data = small_data("node")
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="training goes on without it"):
        train(data, epochs=1, width=8, progress=tmp_path / "file" / "progress")
    train(data, epochs=1, width=8, progress=tmp_path)
    next(tmp_path.glob("*.safetensors")).write_text("torn")
    with pytest.raises(InputError, match="delete it to start that training again"):
        train(data, epochs=1, width=8, progress=tmp_path)


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.mark.parametrize("again", ["", "--resume"])
def test_only_a_finished_model_replaces_a_finished_one(egt, stop, again):
    write_communities(".")
    egt(f"{TRAIN} --out model")
    finished, command = files_in("model"), f"{TRAIN} --seed 1 --force --out model"
    stop(3, KeyboardInterrupt)
    interrupted = load_model(re.search("Saved to (.*), with", egt(command, 130))[1])
    with pytest.raises(InputError, match="an interrupted one never replaces"):
        interrupted.save("model", overwrite=True)
    assert files_in("model") == finished
    epochs = stop(0)
    egt(f"{command} {again}")
    assert len(epochs) == 4 and load_model("model").metadata.seed == 1 and len(list(Path("model").iterdir())) == 4


def test_after_a_kill_no_snapshot_is_deleted_unasked(egt, stop):
    write_communities(".")
    stop(3, Killed)
    with pytest.raises(Killed):
        egt(f"{TRAIN} --out model")
    for options in ("", "--seed 1"):
        assert "pass --resume to go on" in egt(f"{TRAIN} {options} --out model", 1)
    assert len(list(Path("model").glob("*/*.safetensors"))) == 1
    epochs = stop(0)
    egt(f"{TRAIN} --force --out model")
    assert len(epochs) == 6 and len(list(Path("model").iterdir())) == 4


def rewrite(path, change):
    """As a snapshot of format 1, which has no checksum to give the change away."""
    with safetensors.safe_open(path, "pt") as file:
        about = {**json.loads(file.metadata()["about"]), "format": 1}
    tensors = safetensors.torch.load(path.read_bytes())
    del about["checksum"]
    change(tensors, about)
    path.write_bytes(safetensors.torch.save(tensors, {"about": json.dumps(about)}))


def test_a_damaged_snapshot_is_refused_by_name(tmp_path, stop):
    data, options = small_data("node"), {"epochs": 3, "width": 8, "layers": 1, "progress": tmp_path}
    stop(3, Killed)
    with pytest.raises(Killed):
        train(data, **options)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    changes = [
        lambda tensors, _: tensors.pop("best/classifier.bias"),
        lambda tensors, _: tensors.pop("model/classifier.bias"),
        lambda tensors, _: tensors.pop("optimiser/0.exp_avg"),
        lambda tensors, _: tensors.pop("generators/cpu"),
        lambda tensors, _: tensors.update({"model/classifier.bias": torch.zeros(1)}),
        lambda tensors, _: tensors["optimiser/0.exp_avg"].fill_(torch.nan),
        lambda _, about: about["curves"]["validation_loss"].pop(),
        lambda _, about: about.update(curves={}),
        lambda _, about: about.update(order={}),
        lambda _, about: about.update(seconds=float("nan")),
    ]
    for change in changes:
        path.write_bytes(whole)
        rewrite(path, change)
        with pytest.raises(InputError, match=f"{path.name}: cannot go on"):
            train(data, **options)
    for place in range(0, len(whole), 97):
        if any(whole[place : place + 8]):
            path.write_bytes(whole[:place] + bytes(8) + whole[place + 8 :])
            with pytest.raises(InputError, match=path.name):
                read_snapshot(path)


@pytest.mark.filterwarnings("ignore:.*flatters")
def test_a_training_of_an_earlier_release_goes_on_with_its_own_split(tmp_path, stop, monkeypatch):
    data, options = small_data("graph").with_splits([]), {"epochs": 3, "width": 8, "layers": 1}
    data = data.with_features(Features.constant(data.num_nodes))
    with monkeypatch.context() as earlier:
        as_the_earlier_release(earlier)
        earlier.setattr("egt_dgl.automl.trainer.with_plain_split", lambda data, _: data.with_targets(plain_split=True))
        expected = train(data, **options)
        stop(3, Killed)
        with pytest.raises(Killed):
            train(data, progress=tmp_path, **options)
    epochs = stop(0)
    assert train(data, progress=tmp_path, **options).split.equals(expected.split) and len(epochs) == 1
    assert not train(data, **options).split.equals(expected.split)


@pytest.mark.filterwarnings("ignore")
def test_resume_reads_the_files_as_the_earlier_release_did(egt, stop, monkeypatch):
    """It took NA for a class, where reading now stops."""
    nodes = write_communities(".")["nodes"]
    nodes.write_text(nodes.read_text().replace("None", "NA"))
    load = Source.load
    with monkeypatch.context() as earlier, pytest.raises(Killed):
        earlier.setattr(
            Source, "load", lambda x, *at: former_sources(x)[1].load() if type(x) is Source else load(x, *at)
        )
        as_the_earlier_release(earlier)
        stop(4, Killed)
        egt(f"{TRAIN} --model EGT --out model")
    assert "--missing-labels" in egt(f"{TRAIN} --out other --resume", 1)
    epochs = stop(0)
    assert "an earlier release began" in egt(f"{TRAIN} --out model --resume") and len(epochs) == 3
    assert load_model("model").metadata.label_names == ["=007", "NA"]
