"""A task is an object: an unknown one is refused, and a new one trains, saves and predicts."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from small_tasks import small_data

from egt_dgl import load_model, train
from egt_dgl.errors import InputError
from egt_dgl.tasks import TASKS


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


@pytest.mark.parametrize(("base", "rows"), [("node", 120), ("graph", 12), ("link", 1200)])
def test_a_new_task_trains_saves_and_predicts(monkeypatch, tmp_path, few_trees_and_resamples, base, rows):
    class Shallow(type(TASKS[base])):
        name = "shallow"

        def recipes(self, data):
            return {"plain": {"layers": 1}}

    monkeypatch.setitem(TASKS, "shallow", Shallow())
    data = replace(small_data(base), task="shallow")
    trained = train(data, epochs=1, width=8)
    trained.save(tmp_path)
    model = load_model(tmp_path)
    assert (model.metadata.task, model.network.settings.layers) == ("shallow", 1)
    assert len(model.predict(data)) == rows and model.predict(data).equals(trained.predict(data))


def test_every_task_splits_without_torch():
    program = """
import sys
import numpy as np
from egt_dgl.datasets import from_arrays
from egt_dgl.tasks import summarise_split
edges = np.stack([np.arange(0, 60, 2), np.arange(1, 60, 2)])
for options in ({"labels": np.arange(60) % 2}, {"labels": np.arange(30) % 2, "sizes": [2] * 30}):
    print(summarise_split(from_arrays(edges, np.eye(60), **options), {}).items)
print(summarise_split(from_arrays(edges, task="link", bipartite=False), {}).items, "torch" in sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["nodes", "graphs", "links", "False"]
