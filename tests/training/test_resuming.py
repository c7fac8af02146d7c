"""No work is lost to Ctrl-C, a kill, or a save that fails."""

import re
from pathlib import Path

import pytest
import torch
from small_tasks import small_data
from support import write_communities

from egt_dgl import load_model, train
from egt_dgl.errors import InputError
from egt_dgl.training import checkpoint, trials
from egt_dgl.training.epoch import Epoch

pytestmark = pytest.mark.filterwarnings("ignore:.*read as a class")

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


def same_weights(first, second):
    torch.testing.assert_close(first.network.state_dict(), second.network.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model", "task", "settings"),
    [
        ("EGT", "node", {"fanouts": [2, 2], "batch_size": 20, "attention_dropout": 0.3}),
        ("EGT", "node", {"optimiser": "adamw", "schedule": "cosine", "warmup_epochs": 2, "learning_rate": 0.01}),
        ("GT", "graph", {"batch_size": 2, "layers": 2, "eigenvectors": 2, "random_walks": 3}),
        ("GCN", "link", {"halve_at": 2}),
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
def test_ctrl_c_saves_the_best_so_far_and_resume_finishes(egt, stop, options):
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
    expected = train(data, epochs=3, width=8)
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
