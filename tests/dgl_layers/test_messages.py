"""`convert` compiles the functions that a user's module gives to `update_all` and `apply_edges`."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from egt_dgl.errors import PerformanceWarning
from egt_dgl.interop import fusing
from egt_dgl.interop.convert import convert

dgl = pytest.importorskip("dgl")
import dgl.function as fn  # noqa: E402

from tests.dgl_layers.test_replacements import WIDTH, graph_and_features, results  # noqa: E402


class Attention(nn.Module):
    """This is the paper's attention, written as a message function of DGL's."""

    def __init__(self, reduce, finish=None):
        super().__init__()
        self.project, self.reduce, self.finish, self.value = nn.Linear(WIDTH, 24).double(), reduce, finish, "v"

    def message(self, edges):
        score = (edges.dst["q"] * edges.src["k"]).sum(-1, keepdim=True) / 2
        return {"m": torch.sigmoid(score) * edges.src[self.value], "score": score}

    def forward(self, graph, x):
        with graph.local_scope():
            q, graph.srcdata["k"], graph.srcdata["v"] = self.project(x).view(-1, 3, 2, 4).unbind(1)
            graph.dstdata["q"] = q[: graph.num_dst_nodes()]
            graph.update_all(self.message, self.reduce, self.finish)
            return graph.dstdata["h"]


class Scores(nn.Module):
    def forward(self, graph, x):
        graph = graph.local_var()
        graph.ndata["x"] = x
        graph.apply_edges(lambda edges: {"s": (edges.src["x"] - edges.dst["x"]).square().sum(1)})
        return graph.edata["s"]


def weighted(nodes):
    return {"h": torch.sum(F.softmax(nodes.mailbox["score"], dim=1) * nodes.mailbox["m"], dim=1)}


@pytest.fixture
def agree(monkeypatch):
    """Return a function that compares a module with its converted copy, and checks whether DGL gathered rows."""
    monkeypatch.setattr(fusing.Fusing, "egt_least_fused_work", -torch.inf)
    monkeypatch.setattr(fusing, "_announced", set())
    calls, batch = [], dgl.core.EdgeBatch
    monkeypatch.setattr(dgl.core, "EdgeBatch", lambda *arguments: calls.append(1) or batch(*arguments))

    def agree(theirs, ours, form="plain", fused=True):
        graph, x = graph_and_features(form)
        calls.clear()
        found = results(ours, graph, x)
        assert bool(calls) != fused
        torch.testing.assert_close(found, results(theirs, graph, x))
        assert calls

    return agree


def both(module):
    return module, convert(copy.deepcopy(module))


@pytest.mark.parametrize(
    "reduce",
    [
        fn.sum("m", "h"),
        fn.max("m", "h"),
        lambda nodes: {"h": nodes.mailbox["m"].sum(1)},
        lambda nodes: {"h": torch.max(nodes.mailbox["m"], dim=1)[0]},
        weighted,
    ],
    ids=["sum", "max", "own sum", "own max", "own softmax"],
)
def test_update_all(reduce, agree):
    theirs, ours = both(Attention(reduce))
    for form in ("plain", "int32", "block"):
        agree(theirs, ours, form)


def test_a_function_of_the_nodes_follows_and_a_pickle_works(agree):
    agree(*both(Attention(fn.sum("m", "h"), lambda nodes: {"h": nodes.data["h"] + nodes.data["q"]})))
    theirs, ours = both(Attention(weighted))
    agree(theirs, pickle.loads(pickle.dumps(ours)))


def test_one_relation_of_several_and_the_indices_are_kept(agree, monkeypatch):
    class OnRelation(nn.Module):
        def forward(self, graph, x):
            with graph.local_scope():
                graph.nodes["a"].data["x"] = x
                graph.update_all(lambda edges: {"m": edges.src["x"].tanh()}, fn.sum("m", "h"), etype="to")
                return graph.nodes["b"].data["h"]

    graph, (x, _) = graph_and_features("bipartite")
    graph = dgl.heterograph(
        {("a", "to", "b"): graph.edges(), ("b", "back", "a"): graph.edges()[::-1]}, {"a": 12, "b": 7}
    )
    theirs, ours = both(OnRelation())
    torch.testing.assert_close(results(ours, graph, x), results(theirs, graph, x))
    assert fusing.refusals(ours) == []

    (graph, x), layer = graph_and_features(), convert(Attention(fn.sum("m", "h")))
    before = layer(graph, x)
    monkeypatch.setattr("egt_dgl.attention.graph.convert.checked_copy", pytest.fail)
    assert torch.equal(layer(graph, x), before)


def test_apply_edges(agree):
    agree(*both(Scores()))


def test_a_function_that_turns_to_other_features(agree):
    theirs, ours = both(Attention(fn.sum("m", "h")))
    theirs.value = ours.value = "k"
    agree(theirs, ours)
    theirs.value = ours.value = "v"
    agree(theirs, ours, fused=False)
    agree(theirs, ours)


@pytest.mark.parametrize(
    "reduce",
    [
        lambda nodes: {"h": nodes.mailbox["m"].sum(1) + 1},
        lambda nodes: {"h": nodes.mailbox["m"].sum(1) / nodes.mailbox["m"].shape[1]},
        lambda nodes: {"h": nodes.mailbox["m"][:, 0]},
        lambda nodes: {"h": nodes.mailbox["m"].softmax(0).sum(1)},
    ],
)
def test_any_other_reduce_function_is_left_to_dgl(reduce, agree):
    with pytest.warns(PerformanceWarning, match="Attention runs its original code"):
        agree(*both(Attention(reduce)), fused=False)


class BuiltIn(nn.Module):
    def forward(self, graph):
        graph.update_all(fn.copy_u("x", "m"), fn.sum("m", "x"))


def test_built_in_functions_are_left():
    with pytest.warns(PerformanceWarning, match="no message function of its own"):
        assert type(convert(BuiltIn())) is BuiltIn
