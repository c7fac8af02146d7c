"""The ten-line methods are written apart from the package's. Each yields all items' outputs, for each option."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse
from sklearn import ensemble, feature_extraction, linear_model

from egt_dgl.datasets import Dataset
from egt_dgl.datasets.features import dense

Tries = Iterator[tuple[str, np.ndarray]]


def _adjacency(data: Dataset) -> sparse.csr_matrix:
    source, target = data.edges[:, data.edges[0] != data.edges[1]]
    return sparse.csr_matrix((np.ones(len(source), np.float32), (source, target)), (data.num_nodes,) * 2)


def _fitted(model: Any, table: np.ndarray, data: Dataset, train: np.ndarray) -> np.ndarray:
    if data.objective == "classes":
        return np.log(model.fit(table[train], data.labels[train]).predict_proba(table) + 1e-9)
    columns = []
    for target in data.labels.T:
        rows = train[~np.isnan(target[train])]
        model.fit(table[rows], target[rows])
        columns.append(model.predict_proba(table)[:, 1] if data.objective == "binary" else model.predict(table))
    return np.column_stack(columns)


def on_nodes(data: Dataset, train: np.ndarray) -> Tries:
    """Yield the outputs of label propagation, and of learners on the features' means over two hops."""
    adjacency, labels = _adjacency(data), np.zeros((data.num_nodes, len(data.label_names)))
    degrees, labels[train, data.labels[train]] = adjacency.getnnz(1).clip(min=1), 1
    smooth, mean = (
        sparse.diags(degrees**-0.5) @ adjacency @ sparse.diags(degrees**-0.5),
        sparse.diags(1 / degrees) @ adjacency,
    )
    for alpha in (0.5, 0.9):
        spread = labels
        for _ in range(50):
            spread = alpha * smooth @ spread + (1 - alpha) * labels
        yield "label propagation", np.log(spread + 1e-12)
    if data.features.are_constant:
        return
    features = np.nan_to_num(dense(data.features.values))
    hops = np.hstack([features, mean @ features, mean @ (mean @ features)], dtype=np.float32)
    for c in (0.1, 1, 10):
        yield "logistic regression on hop means", _fitted(linear_model.LogisticRegression(C=c), hops, data, train)
    yield "forest on hop means", _fitted(ensemble.RandomForestClassifier(random_state=0), hops, data, train)
    table = hops if hops.shape[1] < 100 else features
    if table.shape[1] * len(data.label_names) <= 2000:
        name = "boosting on hop means" if table is hops else "boosting on features"
        yield name, _fitted(ensemble.HistGradientBoostingClassifier(random_state=0), table, data, train)


def on_graphs(data: Dataset, train: np.ndarray) -> Tries:
    """Yield the outputs of a forest on Morgan or Weisfeiler–Lehman fingerprints."""
    if data.smiles is None:
        graph = nx.from_scipy_sparse_array(_adjacency(data))
        nx.set_node_attributes(graph, dict(enumerate(map(str, dense(data.features.values).argmax(1)))), "tag")
        hashes = nx.weisfeiler_lehman_subgraph_hashes(graph, node_attr="tag", iterations=2, include_initial_labels=True)
        counts = [
            Counter(x for node in nodes for x in hashes[node])
            for nodes in np.split(graph.nodes, data.sizes.cumsum()[:-1])
        ]
        table = feature_extraction.FeatureHasher(2048, alternate_sign=False).transform(counts).toarray()
    else:
        from rdkit import Chem
        from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

        morgan = GetMorganGenerator(radius=2, fpSize=2048)
        table = np.array([morgan.GetCountFingerprintAsNumPy(Chem.MolFromSmiles(x)) for x in data.smiles])
    kind = ensemble.RandomForestRegressor if data.objective == "regression" else ensemble.RandomForestClassifier
    yield "forest on fingerprints", _fitted(kind(200, random_state=0), table, data, train)


def on_links(data: Dataset, _: np.ndarray) -> Tries:
    """Yield `[sources, targets]` scores, which are computed from the training links."""
    linked = _adjacency(data)[: data.sources.stop, data.destinations.start :]
    degrees = linked.getnnz(0)
    yield "popularity", np.broadcast_to(degrees.astype(np.float32), linked.shape)
    if not data.is_bipartite:
        yield (
            "Adamic–Adar",
            (linked @ sparse.diags(1 / np.log(degrees.clip(min=2), dtype=np.float32)) @ linked).toarray(),
        )
        return
    for penalty in (100, 250, 500):
        inverse = np.linalg.inv((linked.T @ linked).toarray() + penalty * np.eye(len(degrees)))
        yield "EASE", linked @ (np.eye(len(degrees)) - inverse / inverse.diagonal())


METHODS = {"node": on_nodes, "graph": on_graphs, "link": on_links}
