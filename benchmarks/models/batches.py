"""The models train on one whole graph, or on a new sample or batch of molecules at every step."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from benchmarks.real import sorted_edges
from egt_dgl.datasets import Dataset
from egt_dgl.datasets.features import Features, dense
from egt_dgl.errors import import_dgl

SEEDS, FANOUT, HOPS = 256, 10, 2
MOLECULES = 32


class Edges(NamedTuple):
    """A graph's edges, in order of destination. If the graph is a block, its destinations are its first sources."""

    ends: Tensor
    num_src: int
    num_dst: int

    def as_new(self, form: str, device: torch.device) -> Any:
        """Return an object that no library has indexed yet. `form` is "edges", "csr" or "dgl"."""
        index = self.ends.to(device, copy=True)
        if form == "edges":
            return index
        if form == "csr":
            ones, size = torch.ones(index.shape[1], device=device), (self.num_dst, self.num_src)
            return torch.sparse_coo_tensor(index.flip(0), ones, size, check_invariants=True).to_sparse_csr()
        if self.num_src == self.num_dst:
            return import_dgl().graph(tuple(index), num_nodes=self.num_src)
        return import_dgl().create_block(tuple(index), self.num_src, self.num_dst)


class Batch(NamedTuple):
    """A batch has one graph for all layers, a block for each layer, or a graph for each relation."""

    graphs: list[Edges]
    inputs: dict[str, Tensor]
    labels: Tensor


def whole_graph(data: Dataset, loops: bool) -> Iterator[Batch]:
    """Yield the whole graph again and again."""
    index, nodes = sorted_edges(data, torch.device("cpu"), loops)
    return repeat(Batch([Edges(index, nodes, nodes)], {"x": _tensor(data.features)}, torch.from_numpy(data.labels)))


def sampled_blocks(data: Dataset, loops: bool) -> Iterator[Batch]:
    """Sample as GraphSAGE does: up to `FANOUT` neighbours of each node, outwards from `SEEDS` nodes."""
    rng, x, count = np.random.default_rng(0), _tensor(data.features), data.num_nodes
    index, _ = sorted_edges(data, torch.device("cpu"), loops=False)
    neighbours = sparse.csr_matrix((np.ones(index.shape[1]), index.flip(0).numpy()), (count, count))
    while True:
        nodes = seeds = rng.choice(count, min(SEEDS, count // 4), replace=False)
        blocks: list[Edges] = []
        for _ in range(HOPS):
            rows = np.split((part := neighbours[nodes]).indices, part.indptr[1:-1])
            rows = [np.r_[rng.permutation(row)[:FANOUT], nodes[i : i + loops]] for i, row in enumerate(rows)]
            src, dst = np.concatenate(rows), np.repeat(np.arange(len(rows)), list(map(len, rows)))
            nodes = np.r_[nodes, np.setdiff1d(src, nodes)]
            place = np.empty(count, np.int64)
            place[nodes] = np.arange(len(nodes))
            blocks.insert(0, Edges(torch.from_numpy(np.stack([place[src], dst])), len(nodes), len(rows)))
        yield Batch(blocks, {"x": x[nodes]}, torch.from_numpy(data.labels[seeds]))


def molecules(data: Dataset, loops: bool) -> Iterator[Batch]:
    """Yield `MOLECULES` random graphs at a time, with the set's bond features unless there are `loops`."""
    rng, x, labels = np.random.default_rng(0), _tensor(data.features), torch.from_numpy(data.labels).flatten().long()
    edges, graph_of = torch.from_numpy(data.edges), torch.repeat_interleave(torch.from_numpy(data.sizes))
    bonds = None if loops or data.edge_features is None else _tensor(data.edge_features)
    while True:
        chosen = torch.from_numpy(np.sort(rng.choice(len(labels), MOLECULES, replace=False)))
        is_kept = torch.isin(graph_of, chosen)
        nodes, kept_edges = int(is_kept.sum()), is_kept[edges[1]].nonzero()[:, 0]
        index = (is_kept.cumsum(0) - 1)[edges[:, kept_edges]]
        if loops:
            index = torch.cat([index, torch.arange(nodes).expand(2, -1)], 1)
        order = index[1].argsort(stable=True)
        inputs = {"x": x[is_kept], "batch": torch.searchsorted(chosen, graph_of[is_kept])}
        if bonds is not None:
            inputs["edge_attr"] = bonds[kept_edges[order]]
        yield Batch([Edges(index[:, order], nodes, nodes)], inputs, labels[chosen])


NODE_TYPES = {"author": 4057, "paper": 14328, "term": 7723, "venue": 20}
_LINKS_OF_PAPERS = {"author": 19645, "term": 85810, "venue": 14328}
RELATIONS = [(a, "to", b) for other in _LINKS_OF_PAPERS for a, b in (("paper", other), (other, "paper"))]


def bibliography(width: int, classes: int, shrink: int = 1) -> Iterator[Batch]:
    """Yield a generated graph with the node and edge counts of DBLP, and random edges, features and classes."""
    counts = {name: 1 + (count - 1) // shrink for name, count in NODE_TYPES.items()}
    graphs = []
    for other, links in _LINKS_OF_PAPERS.items():
        sizes = counts["paper"], counts[other]
        index = torch.stack([torch.randint(size, (links // shrink,)) for size in sizes])
        for ends, sides in ((index, sizes), (index.flip(0), sizes[::-1])):
            graphs.append(Edges(ends[:, ends[1].argsort(stable=True)], *sides))
    features = {name: torch.randn(count, width) for name, count in counts.items()}
    return repeat(Batch(graphs, features, torch.randint(classes, (counts["author"],))))


def _tensor(features: Features) -> Tensor:
    return torch.from_numpy(dense(features.values))
