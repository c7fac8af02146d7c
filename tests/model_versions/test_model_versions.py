"""What each version of each model computes, held to stored weights and the losses that they led to.

If a case fails and the change is meant, add it to `CHANGES` in `egt_dgl/model_versions.py`. Then run this file as a
program, with `tests` on the path: it stores the versions that are new, and never touches the others.
"""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from small_tasks import MODELS_AND_TASKS, NODES, small_data, small_problem, wave

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.subgraph import Subgraph
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.records.model_versions import model_version
from egt_dgl.training.epoch import Epoch

STORE = Path(__file__).with_name("stored.safetensors")
SAMPLED = {"fanouts": (200, 200)}
CASES = {
    **{f"{model} {task}": (model, task, {}) for model, task in MODELS_AND_TASKS},
    **{f"{model} sampled": (model, "node", SAMPLED) for model in ("EGT", "EGT-softmax", "GCN", "GraphSAGE", "GIN")},
    "EGT sampled times-degree": ("EGT", "node", {**SAMPLED, "aggregate": "times-degree"}),
    "EGT normalised": ("EGT", "node", {"aggregate": "normalised", "scale": "heads", "weight_decay": 0.5}),
    "EGT pre-norm": ("EGT", "node", {"pre_norm": True, "score_bias": True, "aggregate_scale": 0.3, "eps": 0.2}),
    "EGT degree power": ("EGT", "node", {"degree_power": 0.5}),
    "EGT sampled degree power": ("EGT", "node", {**SAMPLED, "degree_power": 0.7}),
    **{f"{model} linear skip": (model, "node", {"linear_skip": True}) for model in ("EGT", "GCN", "GAT", "GIN", "MLP")},
    **{f"{model} graph linear skip": (model, "graph", {"linear_skip": True}) for model in ("EGT", "GraphSAGE")},
    "EGT directed links": ("EGT", "link", {"directed_scores": True}),
    "EGT links by id": ("EGT", "link", {"id_embedding": True}),
}


def set_up(case):
    """Nothing is left to chance, as other random draws are no change of meaning. An eigenvector's sign is one."""
    model, task, settings = CASES[case]
    data = small_data(task, edge_features=MODELS[model].traits.edge_feat and task != "link")
    if settings.get("directed_scores"):
        data = data.with_edges(data.edges[:, data.edges[0] < data.edges[1]])
    prepared = small_problem(model, data, **{"width": 8, "dropout": 0, "eigenvectors": 0, **settings})
    return f"{case}, version {model_version(model, settings, data.edge_features is not None)}", prepared


def as_sample(graph):
    """The graph as if it were drawn from a larger one."""
    out_degrees, in_degrees = graph.whole_degrees()
    weight = 1.0 + graph.dst % 3
    sides = graph.src, graph.dst, graph.num_src, graph.num_dst
    return Subgraph(*sides, whole_out_degrees=out_degrees + 2, whole_in_degrees=in_degrees * 2, weight=weight)


def with_fixed_pairs(batch):
    """The whole graph and pairs made by arithmetic, in place of a random split and random negatives."""
    graph, node = Adjacency(*torch.from_numpy(small_data("link").edges), NODES, NODES), torch.arange(0, NODES, 2)
    edge_feat = batch.inputs.edge_feat and [torch.from_numpy(wave(graph.num_edges, 2))] * 2  # the two directions
    pairs = torch.stack([node, (7 * node + 1) % NODES])
    inputs = replace(batch.inputs, graphs=[graph, graph], edge_feat=edge_feat, pairs=pairs)
    return batch._replace(inputs=inputs, labels=(node % 3 == 0).float()[:, None])


def results(prepared, model):
    """The first step's outputs, and the losses of four steps."""
    batch = next(prepared.loader.training(prepared.split.train))
    if prepared.loader.settings.fanouts:
        graphs = [as_sample(graph) for graph in batch.inputs.graphs]
        batch = batch._replace(inputs=replace(batch.inputs, graphs=graphs, narrowed=None))
    if batch.inputs.pairs is not None:
        batch = with_fixed_pairs(batch)
    epoch = Epoch(model, prepared, with_test=False)
    outputs, losses = zip(*(epoch.step(batch) for _ in range(4)), strict=True)
    return torch.cat([outputs[0].flatten(), torch.stack(losses)])


@pytest.mark.parametrize("case", CASES)
def test_a_version_keeps_its_meaning(case):
    (name, prepared), stored = set_up(case), load_file(STORE)
    model = prepared.new_model()
    torch.nn.utils.vector_to_parameters(stored[f"{name}: weights"].float(), model.parameters())
    torch.testing.assert_close(results(prepared, model), stored[f"{name}: results"], atol=5e-4, rtol=5e-4)


def test_no_two_cases_store_the_same_numbers():
    firsts = [float(x[0]) for name, x in load_file(STORE).items() if name.endswith("results")]
    assert len(set(firsts)) == len(firsts) >= len(CASES)


if __name__ == "__main__":
    stored = load_file(STORE) if STORE.exists() else {}
    for name, prepared in map(set_up, CASES):
        if f"{name}: weights" not in stored:
            model = prepared.new_model()
            weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
            stored[f"{name}: weights"] = (weights + 0.1 * torch.randn_like(weights)).half()
            torch.nn.utils.vector_to_parameters(stored[f"{name}: weights"].float(), model.parameters())
            stored[f"{name}: results"] = results(prepared, model)
    save_file(stored, STORE)
