"""A small data set for each task, made by arithmetic alone, and the models that fit it."""

import numpy as np
import torch

from egt_dgl.datasets.dataset import Dataset, as_task
from egt_dgl.datasets.features import Features
from egt_dgl.datasets.targets import Split
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.settings import Settings
from egt_dgl.tasks import TASKS
from egt_dgl.training.preparation import prepare

NODES = 120
MODELS_AND_TASKS = [
    (model, task) for model in MODELS for task in ("node", "graph", "link") if TASKS[task].head.takes(MODELS[model])
]


def wave(*shape):
    return np.sin(np.arange(np.prod(shape)) ** 2).reshape(shape).astype(np.float32)


def small_data(task, edge_features=False, sparse_features=False):
    """Twelve rings of ten nodes, with chords. They are twelve graphs, or one."""
    node = np.arange(NODES)
    ring = np.stack([node, node // 10 * 10 + (node + 1) % 10])
    chords = np.stack([node // 10 * 10, node])[:, (node % 10 > 1) & (node % 10 < 9) & (node % 7 < 4)]
    edges = np.hstack([ring, chords, ring[::-1], chords[::-1]])
    values = (wave(NODES, 300) > 0.998).astype(np.float32) if sparse_features else wave(NODES, 5)
    items = np.arange(12 if task == "graph" else NODES)
    node_ptr = np.arange(0, NODES + 1, 10) if task == "graph" else None
    of_edges = Features.stored(wave(edges.shape[1], 3)) if edge_features else None
    data = Dataset.unlabelled("rings", edges, Features.stored(values), node_ptr, of_edges)
    split = Split(*(items[np.isin(items % 4, part)] for part in ([0, 1], [2], [3])))
    return as_task(data.with_labels(items % 3, ["a", "b", "c"]).with_splits([split]), task)


def small_problem(model, data, device="cpu", **settings):
    if data.task == "graph" and model != "Graphormer":
        settings = {"virtual_node": True, "batch_norm": True, **settings}
    settings = Settings(**{"width": 16, "heads": 2, "eigenvectors": 2, "learning_rate": 0.003, **settings})
    return prepare(data, MODELS[model], settings, 0, 0, torch.device(device))
