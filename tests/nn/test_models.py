import pytest
import torch
from support import random_edges

from egt_dgl.errors import InputError
from egt_dgl.nn import GraphModel, LinkModel, NodeModel
from egt_dgl.nn.models.architectures import MODELS

FOR_GRAPHS, FOR_NODES = ([name for name in MODELS if kind.takes(MODELS[name])] for kind in (GraphModel, NodeModel))


def call(model, name, graph, x, **extra):
    """The last eight columns of `x` are the positions."""
    return model(graph, x[:, :-8], positions=x[:, -8:] if MODELS[name].positions else None, **extra)


@pytest.mark.parametrize("name", FOR_GRAPHS)
def test_a_graphs_output_ignores_node_order_and_batch_mates(name):
    dgl = pytest.importorskip("dgl")
    model = GraphModel(name, 5, 3, layers=3, virtual_node=True, batch_norm=True)
    graphs = [dgl.graph(tuple(random_edges(n, n, 3 * n, n)), num_nodes=n) for n in (9, 1, 30, 10)]
    xs = [torch.randn(graph.num_nodes(), 13) for graph in graphs]
    call(model, name, dgl.batch(graphs), torch.cat(xs))  # moves the running moments
    together = call(model.eval(), name, dgl.batch(graphs), torch.cat(xs))
    for graph, x, expected in zip(graphs, xs, together, strict=True):
        order = torch.randperm(len(x))
        found = call(model, name, order.argsort()[torch.stack(graph.edges())], x[order])
        torch.testing.assert_close(found[0], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", FOR_GRAPHS)
@pytest.mark.parametrize("nodes", [1, 5])
def test_a_batch_of_one_graph_trains(name, nodes):
    model = GraphModel(name, 5, 2, virtual_node=True, batch_norm=True)
    call(model, name, random_edges(nodes, nodes, 4), torch.randn(nodes, 13)).sum().backward()
    assert model.encoder.embedding.weight.grad.any()
    assert all(x.isfinite().all() for x in model.state_dict().values())


@pytest.mark.parametrize("name", FOR_NODES)
def test_chosen_rows_equal_those_of_the_whole_output(name):
    model, edges, x = NodeModel(name, 5, 3).eval(), random_edges(20, 20, 70), torch.randn(20, 13)
    for rows in map(torch.tensor, ([2, 5, 19], [7, 1, 7])):
        torch.testing.assert_close(call(model, name, edges, x, rows=rows), call(model, name, edges, x)[rows])


def test_node_model_takes_dgl_blocks():
    dgl = pytest.importorskip("dgl")
    model, graph, x, seeds = (
        NodeModel("EGT", 5, 3).eval(),
        dgl.rand_graph(30, 90),
        torch.randn(30, 5),
        torch.tensor([4, 9]),
    )
    inputs, _, blocks = dgl.dataloading.NeighborSampler([-1, -1]).sample_blocks(graph, seeds)
    torch.testing.assert_close(model(blocks, x[inputs]), model(graph, x)[seeds])


def test_link_scores_are_symmetric():
    model, edges, x, pairs = (
        LinkModel("EGT", 5, 1).eval(),
        random_edges(9, 9, 30),
        torch.randn(9, 5),
        random_edges(9, 9, 6, 1),
    )
    assert model(edges, x, pairs).std() > 0
    torch.testing.assert_close(model(edges, x, pairs), model(edges, x, pairs.flip(0)))


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("EGTT", {}, "choose from: GCN"),
        ("Graphormer", {}, "for graph tasks"),
        ("gcn", {"depth": 2}, "unknown key 'depth'"),
    ],
)
def test_wrong_names(model, settings, message):
    with pytest.raises(InputError, match=message):
        NodeModel(model, 4, 2, **settings)
