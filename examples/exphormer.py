"""Exphormer (Shirzad et al., 2023) multiplies each key by its edge's features before the dot product."""

from torch import Tensor

from egt_dgl import edge_attention
from examples.plain import scatter, softmax


def score(q: Tensor, k: Tensor, e: Tensor) -> Tensor:
    """Score one edge."""
    return ((q * k * e).sum(-1) / q.shape[-1] ** 0.5).clamp(-5, 5)


def fused(edges: Tensor, q: Tensor, k: Tensor, v: Tensor, e: Tensor) -> Tensor:
    """Attend over the edges, among which are those of the expander graph and the virtual nodes."""
    return edge_attention(edges, q, k, v, score=score, edge_feat=e, activation="softmax")


def plain(edges: Tensor, q: Tensor, k: Tensor, v: Tensor, e: Tensor) -> Tensor:
    """Do the same by gather and scatter."""
    src, dst = edges
    weights = softmax(score(q[dst], k[src], e), dst, len(q))
    return scatter(weights[..., None] * v[src], dst, len(q))
