"""A task is an object: an unknown one is refused, and a new one needs no change elsewhere."""

import json
from dataclasses import replace

import pytest
from small_tasks import small_data

from egt_dgl import load_model, train
from egt_dgl.errors import InputError
from egt_dgl.tasks import TASKS
from egt_dgl.tasks.node import NodeTask


def test_an_unknown_task_is_refused(tmp_path):
    with pytest.raises(InputError, match="unknown task 'edge'; choose from: node, graph, link"):
        train(replace(small_data("node"), task="edge"))
    train(small_data("node"), epochs=1, width=8).save(tmp_path)
    path = tmp_path / "model.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "task": "edge"}))
    with pytest.raises(InputError, match=r"model\.json: .*unknown task 'edge'"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("task", "setting", "owner"),
    [("graph", "noise", "node"), ("link", "virtual_node", "graph"), ("node", "id_embedding", "link")],
)
def test_another_task_s_setting_is_refused(task, setting, owner):
    with pytest.raises(InputError, match=f"{setting} is for {owner} tasks, but rings is a {task} task"):
        train(small_data(task), **{setting: 1})


def test_a_new_task_trains_saves_and_predicts(monkeypatch, tmp_path):
    class Shallow(NodeTask):
        name, methods = "shallow", NodeTask.methods[:1]

        def recipes(self, data):
            return {"plain": {"layers": 1}}

    monkeypatch.setitem(TASKS, "shallow", Shallow())
    data = replace(small_data("node"), task="shallow")
    train(data, epochs=1, width=8).save(tmp_path)
    model = load_model(tmp_path)
    assert model.network.settings.layers == 1 and len(model.predict(data)) == 120
    assert model.tried["model"].tolist()[:2] == ["EGT", "linear on features"] and len(model.tried) <= 3
