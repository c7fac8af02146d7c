"""GatedGCN (Bresson and Laurent, 2017) gives each column a gate, and divides by the sum of a node's gates."""

import torch
from torch import Tensor

from egt_dgl import edge_attention
from examples.plain import scatter


def fused(edges: Tensor, q: Tensor, k: Tensor, v: Tensor, e: Tensor) -> tuple[Tensor, Tensor]:
    """Return the nodes' results and the updated edges. `egt_dgl.gated_sum` does this too, and needs no compiler."""
    gated, updated = edge_attention(edges, q, k, v, score=lambda q, k, e: q + k + e, edge_feat=e, get_scores=True)
    gates = edge_attention(edges, q, k, torch.ones_like(v), score=lambda q, k, e: e, edge_feat=updated)
    return gated / (gates + 1e-6), updated


def plain(edges: Tensor, q: Tensor, k: Tensor, v: Tensor, e: Tensor) -> tuple[Tensor, Tensor]:
    """Do the same by gather and scatter."""
    src, dst = edges
    updated = q[dst] + k[src] + e
    gates = updated.sigmoid()
    return scatter(gates * v[src], dst, len(q)) / (scatter(gates, dst, len(q)) + 1e-6), updated
