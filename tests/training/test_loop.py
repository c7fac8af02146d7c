import numpy as np
import pytest
import torch
from scipy import sparse
from small_tasks import MODELS_AND_TASKS, small_data, small_problem
from support import needs_real_data

from egt_dgl.datasets import laplacian_encoding, load_dataset, read_dataset
from egt_dgl.datasets.features import Features
from egt_dgl.nn.models.architectures import MODELS
from egt_dgl.records.runs import best_epoch
from egt_dgl.settings import Settings
from egt_dgl.training import metrics
from egt_dgl.training.loop import fit
from egt_dgl.training.preparation import prepare as prepare_on


def prepare(data, model="EGT", **settings):
    data = load_dataset(data) if isinstance(data, str) else data
    return prepare_on(data, MODELS[model], Settings(**settings), 0, 0, torch.device("cpu"))


@pytest.mark.parametrize(
    ("name", "model"),
    [
        (name, model)
        for model in MODELS
        for name, task in (("MUTAG", "graph"), ("Cora", "node"))
        if (model, task) in MODELS_AND_TASKS
    ],
)
def test_every_model_learns(name, model):
    graph_settings = {"batch_size": 56, "virtual_node": True, "batch_norm": True}  # leaves a last batch of one
    prepared = prepare(
        name, model, epochs=8, width=32, learning_rate=0.005, **(graph_settings if name == "MUTAG" else {})
    )
    curves = fit(prepared.new_model(), prepared)
    assert min(curves["loss"]) < 0.9 * curves["loss"][0] and max(curves["train"]) > 65


def test_the_model_keeps_its_best_validation_epoch_and_stops_early():
    prepared = prepare("Cora", epochs=60, patience=3, learning_rate=0.02, width=16)
    model = prepared.new_model()
    curves = fit(model, prepared)
    best, test = best_epoch(curves, "accuracy"), prepared.split.test
    assert len(curves["test"]) == best + 4 < 60
    outputs = model.classifier(prepared.loader.embed(model.eval(), test)).detach().numpy()
    assert metrics.score("accuracy", outputs, prepared.loader.data.labels[test]) == pytest.approx(
        curves["test"][best], abs=1e-3
    )


@pytest.mark.parametrize("name", ["MUTAG", "Cora"])
def test_test_labels_change_nothing_but_the_test_curve(name):
    data = load_dataset(name)
    split, labels = prepare(data).split, data.labels.copy()
    labels[split.test] = 0
    all_prepared = [
        prepare(data.with_labels(x).with_splits([split]), epochs=3, width=16) for x in (data.labels, labels)
    ]
    first, second = (fit(prepared.new_model(), prepared) for prepared in all_prepared)
    assert first.pop("test") != second.pop("test") and first == second


def test_models_meet_the_same_split_noise_and_samples():
    def seen(model):
        prepared = prepare("Cora", model, noise=0.2, fanouts=(2, 3), rescale=False)
        prepared.new_model()
        batches = [next(prepared.loader.training(prepared.split.train)).inputs for _ in range(2)]
        return [[inputs.rows.tolist(), *(block.src.tolist() for block in inputs.graphs)] for inputs in batches]

    assert seen("GT") == seen("GCN")
    assert seen("GCN")[0] != seen("GCN")[1]


def test_links_being_scored_reach_neither_messages_nor_encodings():
    prepared = prepare(read_dataset("Cora", task="link"), "GT")
    loader, split = prepared.loader, prepared.split
    np.testing.assert_array_equal(loader.positions, laplacian_encoding(loader.pairs[:, split.train], 2708))
    for batch in loader.training(split.train):
        graph = batch.inputs.graphs[0]
        scored = np.hstack(
            [batch.inputs.pairs[:, batch.labels[:, 0] == 1], loader.pairs[:, [*split.validation, *split.test]]]
        )
        carried = sparse.csr_matrix((np.ones(graph.num_edges), (graph.src.numpy(), graph.dst.numpy())))
        assert (carried + carried.T)[scored[0], scored[1]].sum() == 0


@pytest.mark.parametrize("model", ["EGT", "EGT-softmax", "GCN", "GraphSAGE", "GIN", "GAT", "GT"])
@torch.no_grad()
def test_layer_by_layer_inference_and_complete_samples_are_exact(model, monkeypatch):
    prepared = prepare("Cora", model, width=16, fanouts=(200, 200), batch_size=2000)
    network, train = prepared.new_model().eval(), prepared.split.train
    whole = prepared.loader.embed(network, np.arange(2708))
    if model != "GT":  # which flips its eigenvectors' signs in training
        found = network.encode(next(prepared.loader.training(train)).inputs)
        torch.testing.assert_close(found.sort(0).values, whole[train].sort(0).values, atol=1e-4, rtol=1e-4)
    monkeypatch.setattr("egt_dgl.tasks.node_loader.CHUNK", 1000)
    torch.testing.assert_close(prepared.loader.embed(network, np.arange(2708)), whole, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("rescale", [True, False])
@pytest.mark.parametrize(
    ("model", "settings"), [("EGT", {}), ("EGT-softmax", {"aggregate": "times-degree"}), ("GIN", {}), ("GINE", {})]
)
@torch.no_grad()
def test_rescaled_samples_keep_the_neighbour_count(model, settings, rescale):
    data = load_dataset("counting")  # all nodes look alike, so any sample stands for the rest exactly
    if model == "GINE":
        model, data = "GIN", data.with_edges(data.edges, Features.stored(np.ones((data.edges.shape[1], 2), np.float32)))
    prepared = prepare(data, model, layers=1, fanouts=(2,), rescale=rescale, **settings)
    model, train = prepared.new_model().eval(), prepared.split.train
    sampled = model.encode(next(prepared.loader.training(train)).inputs)
    assert torch.allclose(sampled, prepared.loader.embed(model, train), atol=1e-4) == rescale


@pytest.mark.parametrize(("model", "task"), MODELS_AND_TASKS)
def test_precision_alone_decides_on_autocast(model, task):
    def losses(**settings):
        prepared = small_problem(model, small_data(task, edge_features=True), epochs=2, dropout=0, **settings)
        return fit(prepared.new_model(), prepared)["loss"]

    exact, mixed = losses(), losses(precision="bf16")
    assert mixed != exact and mixed == pytest.approx(exact, rel=0.1)
    with torch.autocast("cpu", torch.bfloat16):
        assert losses() == exact


@needs_real_data
@pytest.mark.parametrize("model", ["EGT", "NAGphormer"])
def test_physics_stays_sparse(model, monkeypatch):
    original = sparse.csr_matrix.toarray

    def small_only(matrix):
        assert matrix.shape[0] < 1000
        return original(matrix)

    monkeypatch.setattr(sparse.csr_matrix, "toarray", small_only)
    prepared = prepare("Physics", model, epochs=1, width=16, eigenvectors=0)
    assert not isinstance(prepared.loader.features, torch.Tensor)
    assert fit(prepared.new_model(), prepared)["loss"][0] < 3
