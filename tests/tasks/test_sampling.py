from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from egt_dgl.datasets import load_dataset
from egt_dgl.tasks.draws import Draws
from egt_dgl.tasks.sampling import Neighbourhoods

CPU = torch.device("cpu")


def draws(seed):
    return Draws(np.random.default_rng(seed), CPU)


@pytest.mark.parametrize("loops", [True, False])
def test_sampled_blocks(loops, threads):
    edges = load_dataset("Cora").edges[:, np.random.default_rng(0).permutation(10556)]
    graph, degree, seeds = Neighbourhoods(edges, 2708, loops, CPU), np.bincount(edges[1]), np.arange(0, 2708, 3)
    outer, inner = graph.sample(seeds, [5, 15], draws(1), rescale=True)
    for block, nodes, fanout in ((inner, seeds, 5), (outer, inner.sources.numpy(), 15)):
        ends, ids = (
            block.sources[torch.stack([block.graph.src, block.graph.dst])].numpy(),
            graph.edge_ids(block).numpy(),
        )
        assert block.sources[: len(nodes)].tolist() == nodes.tolist() and len(block.sources.unique()) == len(
            block.sources
        )
        assert block.graph.in_degrees.tolist() == (degree[nodes].clip(max=fanout) + loops).tolist()
        assert np.array_equal(ends[:, ids >= 0], edges[:, ids[ids >= 0]]) and np.array_equal(*ends[:, ids < 0])
        assert len(set(ids[ids >= 0])) == (ids >= 0).sum()
        np.testing.assert_allclose(np.bincount(block.graph.dst, block.graph.weight), degree[nodes] + loops, rtol=1e-5)
    threads(3)
    assert graph.sample(seeds, [5, 15], draws(1), True)[0].positions.equal(outer.positions)
    assert not graph.sample(seeds, [5, 15], draws(2), True)[1].positions.equal(inner.positions)


def test_every_set_of_neighbours_is_equally_likely():
    nodes, degree, fanout = 6000, 6, 3
    edges = np.stack([np.tile(np.arange(degree), nodes), np.arange(nodes).repeat(degree)])
    (block,) = Neighbourhoods(edges, nodes, False, CPU).sample_all([fanout], draws(0), rescale=False)
    counts = Counter(map(frozenset, block.graph.src.view(nodes, fanout).tolist()))
    assert len(counts) == 20 and {len(chosen) for chosen in counts} == {fanout}
    assert chisquare(list(counts.values())).pvalue > 0.001
