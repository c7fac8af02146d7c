"""Formulas and graphs that several test files share."""

import os
import random
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[1]
REAL_DATA = Path(os.environ.get("EGT_DATA") or ROOT.parent / "shared" / "data").resolve()
needs_real_data = pytest.mark.skipif(
    not (REAL_DATA / "gin").is_dir(), reason=f"the real data sets are not in {REAL_DATA}; set EGT_DATA"
)
needs_dgl = pytest.mark.skipif(not find_spec("dgl"), reason="DGL is not installed")
ACTIVATIONS = ["sigmoid", "tanh", "softmax"]
WITH_TESTS = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])}
"""The environment for a test file that runs itself as a program."""


def random_edges(num_src, num_dst, count, seed=0):
    """Directed, with repeats; the last destination has no in-edges."""
    generator = torch.Generator().manual_seed(seed)
    src = torch.randint(num_src, (count,), generator=generator)
    dst = torch.randint(max(num_dst - 1, 1), (count,), generator=generator)
    return torch.stack([src, dst])


def dense_attention(edges, q, k, v, activation, edge_weight=None, scale=None):
    """The equations on full matrices: entry [head, u, v] belongs to all edges v -> u."""
    heads, width = q.shape[1:]
    score = torch.einsum("uhd,vhd->huv", q, k) * (width**-0.5 if scale is None else scale)

    def matrix(per_edge):
        zeros = q.new_zeros(len(q), len(k), heads)
        return zeros.index_put((edges[1], edges[0]), per_edge.expand(-1, heads), accumulate=True).permute(2, 0, 1)

    count = matrix(q.new_ones(edges.shape[1], 1))
    if activation == "softmax":
        score = score.masked_fill(count == 0, torch.finfo(q.dtype).min / 2)
        weight = (score - score.amax(2, keepdim=True).detach()).exp()
        weight = weight / (weight * count).sum(2, keepdim=True).masked_fill(count.sum(2, keepdim=True) == 0, 1)
    else:
        weight = getattr(torch, activation)(score)
    total = count if edge_weight is None else matrix(edge_weight.reshape(edges.shape[1], -1))
    return torch.einsum("huv,vhd->uhd", weight * total, v)


def values_and_grads(function, *inputs):
    """The result and its gradients under a fixed upstream gradient, as float64 on the CPU."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    out = function(*inputs)
    upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(out)
    return [x.detach().double().cpu() for x in (out, *torch.autograd.grad(out, inputs, upstream))]


def dense(features):
    return features.values.toarray() if hasattr(features.values, "toarray") else features.values


def write_communities(folder, nodes=120, seed=0):
    """edges.csv and nodes.csv of two groups, which a node's neighbours reveal better than its own features."""
    rng, folder = random.Random(seed), Path(folder)
    folder.mkdir(exist_ok=True)
    rows = [
        f"n{i},{rng.gauss(100 + 10 * (i % 2), 8):.1f},{rng.choice('xyz')},{('None', '=007')[i % 2]}"
        for i in range(nodes)
    ]
    edges = [f"n{i},n{(i + 2 * rng.randint(1, 6)) % nodes}" for i in range(nodes) for _ in range(4)]
    (folder / "nodes.csv").write_text("\n".join(["id,size,letter,group", *rows]))
    (folder / "edges.csv").write_text("\n".join(["source,target", *edges]))
    return {"edges": folder / "edges.csv", "nodes": folder / "nodes.csv"}
