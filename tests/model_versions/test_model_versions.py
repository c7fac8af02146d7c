"""What each version of each model computes, held to stored weights and the losses that they led to.

If a case fails and the change is meant, add it to `CHANGES` in `egt_dgl/model_versions.py`. Then run this file as a
program, with `tests` on the path: it stores the versions that are new, and never touches the others.
"""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from small_tasks import MODELS_AND_TASKS, small_data, small_problem

from egt_dgl.attention.graph.subgraph import Subgraph
from egt_dgl.model_versions import model_version
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.training.epoch import Epoch

STORE = Path(__file__).with_name("stored.safetensors")
SAMPLED = {"fanouts": (200, 200)}
CASES = {
    **{f"{model} {task}": (model, task, {}) for model, task in MODELS_AND_TASKS if task != "link"},
    **{f"{model} sampled": (model, "node", SAMPLED) for model in ("EGT", "EGT-softmax", "GCN", "GraphSAGE", "GIN")},
    "EGT sampled times-degree": ("EGT", "node", {**SAMPLED, "aggregate": "times-degree"}),
    "EGT normalised": ("EGT", "node", {"aggregate": "normalised", "scale": "heads", "weight_decay": 0.5}),
    "EGT pre-norm": ("EGT", "node", {"pre_norm": True, "score_bias": True, "aggregate_scale": 0.3, "eps": 0.2}),
}


def set_up(case):
    """Nothing is left to chance, as other random draws are no change of meaning. An eigenvector's sign is one."""
    model, task, settings = CASES[case]
    data = small_data(task, edge_features=MODELS[model].traits.edge_feat)
    problem = small_problem(model, data, **{"width": 8, "dropout": 0, "eigenvectors": 0, **settings})
    return f"{case}, version {model_version(model, settings, data.edge_features is not None)}", problem


def as_sample(graph):
    """The graph as if it were drawn from a larger one."""
    out_degrees, in_degrees = graph.whole_degrees()
    weight = 1.0 + graph.dst % 3
    sides = graph.src, graph.dst, graph.num_src, graph.num_dst
    return Subgraph(*sides, whole_out_degrees=out_degrees + 2, whole_in_degrees=in_degrees * 2, weight=weight)


def results(problem, model):
    """The first step's outputs, and the losses of four steps."""
    batch = next(problem.feed.training(problem.split.train))
    if problem.feed.settings.fanouts:
        graphs = [as_sample(graph) for graph in batch.inputs.graphs]
        batch = batch._replace(inputs=replace(batch.inputs, graphs=graphs, narrowed=None))
    epoch = Epoch(model, problem, with_test=False)
    outputs, losses = zip(*(epoch.step(batch) for _ in range(4)), strict=True)
    return torch.cat([outputs[0].flatten(), torch.stack(losses)])


@pytest.mark.parametrize("case", CASES)
def test_a_version_keeps_its_meaning(case):
    (name, problem), stored = set_up(case), load_file(STORE)
    model = problem.new_model()
    torch.nn.utils.vector_to_parameters(stored[f"{name}: weights"].float(), model.parameters())
    torch.testing.assert_close(results(problem, model), stored[f"{name}: results"], atol=5e-4, rtol=5e-4)


def test_no_two_cases_store_the_same_numbers():
    firsts = [float(x[0]) for name, x in load_file(STORE).items() if name.endswith("results")]
    assert len(set(firsts)) == len(firsts) >= len(CASES)


if __name__ == "__main__":
    stored = load_file(STORE) if STORE.exists() else {}
    for name, problem in map(set_up, CASES):
        if f"{name}: weights" not in stored:
            model = problem.new_model()
            weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
            stored[f"{name}: weights"] = (weights + 0.1 * torch.randn_like(weights)).half()
            torch.nn.utils.vector_to_parameters(stored[f"{name}: weights"].float(), model.parameters())
            stored[f"{name}: results"] = results(problem, model)
    save_file(stored, STORE)
