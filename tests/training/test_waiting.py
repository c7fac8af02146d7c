"""No training step waits for the device. The CPU stands in for it, with every operator recorded."""

import pytest
import torch
from small_tasks import MODELS_AND_TASKS, small_data, small_problem
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from egt_dgl.native import dispatch
from egt_dgl.nn.models.embedding import for_gpu
from egt_dgl.tasks.padded_batches import PaddedBatches
from egt_dgl.training.epoch import Epoch

aten = torch.ops.aten
pytestmark = pytest.mark.skipif(torch.__version__ < "2.4", reason="this torch has fused Adam on a GPU only")


class Waits(TorchDispatchMode):
    """Notes the operators whose results the host needs, and the tensors that are made from the host's data."""

    def __init__(self):
        super().__init__()
        self.reads, self.uploads, self.operators = [], 0, 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.operators += 1
        if operator.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            waits = any(index is not None and index.dtype == torch.bool for index in arguments[1])
        elif operator.overloadpacket is aten.repeat_interleave:
            waits = "output_size" not in options
        else:
            waits = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(operator.tags)
        if waits or operator.overloadpacket is torch.ops.egt_dgl.check_edges:
            self.reads.append(str(operator))
        self.uploads += operator.overloadpacket is aten.lift_fresh
        return operator(*arguments, **options)


class Copies(TorchFunctionMode):
    """On the CPU these methods reach no operator."""

    def __init__(self, reads):
        super().__init__()
        self.reads = reads

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ in ("tolist", "numpy", "cpu", "__array__"):
            self.reads.append(function.__name__)
        return function(*arguments, **options or {})


def record(work):
    with Waits() as waits, Copies(waits.reads):
        work()
    return waits


def second_epoch(monkeypatch, model, data, **settings):
    """On the code that a GPU runs: its form of the features, and none of the CPU's dense kernels."""
    monkeypatch.setattr(dispatch, "fits_dense_kernels", lambda *_: False)
    monkeypatch.setattr("egt_dgl.tasks.loader.node_features", for_gpu)
    prepared = small_problem(model, data, **settings)
    epoch = Epoch(prepared.new_model(), prepared, with_test=True)
    epoch()
    waits = record(epoch)
    assert waits.operators > 50
    return waits, prepared.loader.training_repeats(prepared.split.train) and prepared.loader.evaluation_repeats()


@pytest.mark.parametrize(("model", "task"), MODELS_AND_TASKS)
def test_a_full_batch_epoch_reads_once(monkeypatch, model, task):
    waits, is_captured = second_epoch(monkeypatch, model, small_data(task, edge_features=True, sparse_features=True))
    assert waits.reads == ["tolist"]
    if task != "link":
        assert is_captured
    if is_captured:  # a replay would not see new data from the host
        assert waits.uploads == 0


@pytest.mark.parametrize("model", [model for model, task in MODELS_AND_TASKS if task == "graph"])
def test_batches_of_graphs_are_cut_without_reading(monkeypatch, model):
    data = small_data("graph", edge_features=True, sparse_features=True)
    assert second_epoch(monkeypatch, model, data, batch_size=3)[0].reads == ["tolist"]


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("node", {"metric": "macro-f1", "class_weights": True, "optimiser": "adamw", "clip_norm": 1}),
        ("node", {"metric": "balanced-accuracy", "linear_skip": True, "degree_power": 0.5, "attention_dropout": 0.2}),
        ("graph", {"metric": "rocauc", "random_walks": 4}),
        ("node", {"label_inputs": True, "degree_profile": True}),
        ("graph", {"fingerprints": True}),
        ("link", {"metric": "mrr", "id_embedding": True}),
        ("link", {"metric": "ndcg@20", "ranking_decoder": True}),
    ],
)
def test_the_recipes_and_metrics_add_no_read(monkeypatch, task, settings):
    waits, is_captured = second_epoch(monkeypatch, "EGT", small_data(task), **settings)
    assert waits.reads == ["tolist"] and (task == "link" or (is_captured and not waits.uploads))


def test_a_padded_batch_is_cut_without_the_host(monkeypatch):
    prepared = small_problem("GT", small_data("graph", edge_features=True), batch_size=3)
    padded = PaddedBatches(prepared.loader, prepared.split.train, 3)
    assert padded.load(prepared.split.train[:3])
    waits = record(lambda: prepared.new_model().encode(padded.cut().inputs).sum().backward())
    assert waits.operators > 50 and not waits.reads and not record(padded.cut).uploads


def test_sampling_reads_once_a_hop(monkeypatch):
    waits, is_captured = second_epoch(monkeypatch, "EGT", small_data("node"), fanouts=(2, 2), batch_size=20)
    assert len(waits.reads) == 3 * 2 + 1 and not is_captured
    waits, is_captured = second_epoch(monkeypatch, "EGT", small_data("node"), fanouts=(2, 2))
    assert (waits.reads, waits.uploads, is_captured) == (["tolist"], 0, True)


@pytest.mark.parametrize(
    "work",
    [
        int,
        bool,
        torch.nonzero,
        torch.unique,
        torch.bincount,
        torch.repeat_interleave,
        torch.Tensor.tolist,
        lambda x: x[x > 0],
    ],
)
def test_the_recorder_sees_each_kind_of_wait(work):
    x = torch.ones(1, dtype=torch.long)
    assert record(lambda: work(x)).reads


@pytest.mark.parametrize("task", ["node", "graph"])
def test_a_batch_bounds_its_rows_so_that_a_gpu_merges_none(task):
    prepared = small_problem("EGT", small_data(task))
    graph = next(iter(prepared.loader.training(prepared.split.train))).inputs.graphs[0]
    assert max(graph.in_degrees.max(), graph.out_degrees.max()) <= graph.longest_row < 64
