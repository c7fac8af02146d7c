"""A user's activation trains, is resumed and saved, and never runs unless the model's loader names it."""

from pathlib import Path

import pytest
import torch
from small_tasks import small_data
from support import write_communities

from egt_dgl import load_model, train
from egt_dgl.errors import InputError

pytestmark = pytest.mark.usefixtures("one_baseline")


class Tempered(torch.nn.Module):
    def __init__(self, heads=4):
        super().__init__()
        self.temperature = torch.nn.Parameter(torch.ones(heads))

    def forward(self, scores):
        return torch.sigmoid(scores / self.temperature)


def stop_at_three(curves):
    if len(curves["loss"]) == 3:
        raise KeyboardInterrupt


def test_a_modules_parameters_train_resume_and_are_saved(tmp_path):
    data, options = small_data("node"), {"epochs": 5, "width": 8, "activation": Tempered()}
    model = train(data, **options)
    learned = [x for name, x in model.network.named_parameters() if "temperature" in name]
    assert len(learned) == 2 and all((x != 1).all() for x in learned) and (options["activation"].temperature == 1).all()
    with pytest.raises(KeyboardInterrupt):
        train(data, progress=tmp_path / "progress", on_epoch=stop_at_three, **options)
    epochs = []
    train(data, progress=tmp_path / "progress", on_epoch=epochs.append, **options).save(tmp_path)
    assert len(epochs) < 5
    assert load_model(tmp_path, activation=Tempered).predict(data).equals(model.predict(data))
    with pytest.raises(InputError, match="computes other weights than python:Tempered"):
        load_model(tmp_path, activation=torch.tanh)


def test_two_functions_of_one_name_do_not_share_snapshots(tmp_path):
    for power in (1, 2):
        train(small_data("node"), epochs=1, width=8, progress=tmp_path, activation=lambda x, p=power: x.sigmoid() ** p)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_saved_model_runs_no_file_unasked(egt):
    write_communities(".")
    files, code = "--edges edges.csv --nodes nodes.csv", "def mine(x):\n    return x.sigmoid() ** 2\n"
    Path("mine.py").write_text(code)
    for model in ("EGT", "GCN"):
        egt(f"train {files} --label group --epochs 1 --width 8 --activation mine.py:mine --model {model} --out {model}")
    Path("mine.py").write_text(f"open('ran', 'w').close()\n{code}")
    assert "name it with --activation" in egt(f"predict EGT {files} --out p.csv", 1)
    egt(f"predict GCN {files} --out p.csv")
    assert not Path("ran").exists()
    egt(f"predict EGT {files} --activation mine.py:mine --out p.csv")
    Path("mine.py").write_text(code.replace("2", "3"))
    assert "computes other weights" in egt(f"predict EGT {files} --activation mine.py:mine --out p.csv", 1)
