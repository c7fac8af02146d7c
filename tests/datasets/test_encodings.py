import networkx as nx
import numpy as np
import pytest

from egt_dgl.datasets import encodings, laplacian_encoding, load_dataset, random_walk_encoding


def edges_of(graph):
    return np.array(nx.convert_node_labels_to_integers(graph).edges, int).reshape(-1, 2).T


def eigenvalues(graph, vectors):
    """Those of `vectors`, which must be orthonormal eigenvectors."""
    laplacian, vectors = nx.normalized_laplacian_matrix(graph), vectors.astype(float)
    values = (vectors * (laplacian @ vectors)).sum(0)
    np.testing.assert_allclose(laplacian @ vectors, vectors * values, atol=1e-6)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(vectors.shape[1]), atol=1e-5)
    return values


@pytest.mark.parametrize(
    "graph",
    [
        nx.gnm_random_graph(900, 5000, seed=0),
        nx.cycle_graph(400),
        nx.balanced_tree(3, 5),
        nx.disjoint_union_all([nx.path_graph(30), nx.empty_graph(3), nx.path_graph(30), nx.cycle_graph(250)]),
    ],
    ids=["random", "cycle", "tree", "disconnected"],
)
def test_against_a_dense_solver(graph):
    spectrum = np.linalg.eigvalsh(nx.normalized_laplacian_matrix(graph).toarray())
    found = eigenvalues(graph, laplacian_encoding(edges_of(graph), len(graph)))
    np.testing.assert_allclose(found, spectrum[spectrum > 1e-9][:8], atol=1e-6)


def test_tiny_graphs_are_padded():
    found = laplacian_encoding(np.array([[1, 0], [2, 0]]), np.array([1, 2, 1]), 3)
    np.testing.assert_allclose(found, [[0, 0, 0], [0.5**0.5, 0, 0], [-(0.5**0.5), 0, 0], [0, 0, 0]], atol=1e-7)


def test_repeatable_and_keyed_on_the_edges():
    edges = load_dataset("Cora").edges
    first = laplacian_encoding(edges, 2708)
    encodings._recent.clear()
    assert np.array_equal(first, laplacian_encoding(edges, 2708))
    assert not np.allclose(first, laplacian_encoding(edges[:, :9000], 2708))


@pytest.mark.parametrize(
    "make",
    [lambda: nx.path_graph(100_000), lambda: nx.barabasi_albert_graph(20_000, 2, seed=0)],
    ids=["path", "power-law"],
)
def test_large_graphs(make):
    graph = make()
    values = eigenvalues(graph, laplacian_encoding(edges_of(graph), len(graph), 2))
    assert 1e-10 < values[0] <= values[1] < 0.2


def test_random_walks_are_the_diagonals_of_the_walks_powers():
    graphs = [nx.gnm_random_graph(size, 2 * size, seed=0) for size in (7, 70, 1)]
    edges = np.array(nx.disjoint_union_all(graphs).edges).T
    adjacency = nx.to_numpy_array(nx.disjoint_union_all(graphs))
    walk = adjacency / adjacency.sum(1, keepdims=True).clip(min=1)
    expected = np.column_stack([np.linalg.matrix_power(walk, steps).diagonal() for steps in range(1, 6)])
    np.testing.assert_allclose(random_walk_encoding(edges, np.array([7, 70, 1]), 5), expected, atol=1e-6)
