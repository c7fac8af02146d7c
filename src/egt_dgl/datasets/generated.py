"""Generate the small data sets on which the paper's theorems can be tested."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from egt_dgl.datasets.dataset import Dataset
from egt_dgl.datasets.features import Features, dense
from egt_dgl.datasets.io.formats.graph6 import unlabelled_graphs


def _twins(name: str, change: Callable[[np.ndarray], np.ndarray]) -> Dataset:
    """Build two equal nodes, of which the first has three neighbours and the second what `change` makes of those."""
    own, *others = np.random.default_rng(0).standard_normal((4, 8), np.float32)
    changed = change(np.array(others))
    values = np.vstack([own, own, others, changed])
    edges = np.stack([np.arange(2, len(values)), np.repeat([0, 1], [len(others), len(changed)])])
    return Dataset.unlabelled(name, edges, Features.stored(values)).with_targets(metric="change")


def _counting() -> Dataset:
    """Build a graph of identical nodes, each labelled with its number of in-edges, from 1 to 8."""
    n, rng = 800, np.random.default_rng(0)
    labels = np.arange(n) % 8
    dst = np.arange(n).repeat(labels + 1)
    src = np.concatenate([(node + 1 + rng.choice(n - 1, k + 1, replace=False)) % n for node, k in enumerate(labels)])
    return Dataset.unlabelled("counting", np.stack([src, dst]), Features.constant(n)).with_labels(
        labels, list("12345678")
    )


def _marked() -> Dataset:
    """Build a graph in which half the nodes are marked. The label is the number of marked in-neighbours."""
    n, rng = 1600, np.random.default_rng(0)
    marks, degrees = np.arange(n) // (n // 2), 1 + np.arange(n) % 8
    labels = rng.integers(0, degrees + 1)
    sources = []
    for node in range(n):
        for mark, count in ((1, labels[node]), (0, degrees[node] - labels[node])):
            others = np.flatnonzero((marks == mark) & (np.arange(n) != node))
            sources.append(rng.choice(others, count, replace=False))
    edges = np.stack([np.concatenate(sources), np.arange(n).repeat(degrees)])
    return Dataset.unlabelled("marked", edges, Features.one_hot("mark", marks)).with_labels(labels, list("012345678"))


def _with_degrees(data: Dataset) -> Dataset:
    """Append each node's number of in-edges to its features, one-hot."""
    degrees = np.bincount(data.edges[1], minlength=data.num_nodes)
    values = np.hstack([dense(data.features.values), np.eye(8, dtype=np.float32)[degrees - 1]])
    data = data.with_features(replace(Features.stored(values), categorical=True))
    return replace(data, name=f"{data.name}-with-degrees")


def _connected8() -> Dataset:
    """Build all 11,117 connected graphs on 8 nodes, by joining a new node to each connected graph on 7."""
    import networkx as nx

    sevens = [nx.to_numpy_array(g, range(7)) for g in nx.graph_atlas_g() if len(g) == 7 and nx.is_connected(g)]
    graphs: np.ndarray = np.zeros((len(sevens), 127, 8, 8), np.int64)
    graphs[:, :, :7, :7] = np.array(sevens)[:, None]
    graphs[:, :, 7, :7] = graphs[:, :, :7, 7] = np.arange(1, 128)[:, None] >> np.arange(7) & 1
    graphs = graphs.reshape(-1, 8, 8)
    # Colour refinement on pairs of nodes (2-FWL), hashed in wrapping integers, tells all graphs this small apart.
    colours = (graphs + 2 * np.eye(8, dtype=np.int64) + 1).astype(np.uint64)
    for _ in range(3):
        colours = _scramble(colours + _scramble(colours) @ _scramble(colours + np.uint64(1)))
    first = np.unique(colours.sum((1, 2)), return_index=True)[1]
    return unlabelled_graphs("connected8", graphs[np.sort(first)])


def _scramble(x: np.ndarray) -> np.ndarray:
    x = x * np.uint64(0x9E3779B97F4A7C15)
    return x ^ (x >> np.uint64(29))


def _regular() -> Dataset:
    """Build the distinct connected 4-regular circulant graphs on 16 nodes, which 1-WL cannot tell apart."""
    import networkx as nx

    graphs: list[nx.Graph] = []
    for jumps in combinations(range(1, 8), 2):
        graph = nx.circulant_graph(16, jumps)
        if nx.is_connected(graph) and not any(nx.is_isomorphic(graph, other) for other in graphs):
            graphs.append(graph)
    return unlabelled_graphs("regular", [nx.to_numpy_array(graph) for graph in graphs])


GENERATED: dict[str, Callable[[], Dataset]] = {
    "doubling": lambda: _twins("doubling", lambda x: np.vstack([x, x])),
    "negation": lambda: _twins("negation", lambda x: np.vstack([-x[:1], x[1:]])),
    "counting": _counting,
    "counting-with-degrees": lambda: _with_degrees(_counting()),
    "marked": _marked,
    "marked-with-degrees": lambda: _with_degrees(_marked()),
    "connected8": _connected8,
    "regular": _regular,
}
