"""SAN (Kreuzer et al., 2021) attends over real and added edges, with separate queries and keys for the two kinds.

`q` and `k` are twice as wide as `e`: their first halves serve real edges, and their second halves added ones.
`is_real` has a truth value for each edge. An added edge counts `gamma` times as much as a real one.
"""

import math

import torch
from torch import Tensor

from egt_dgl import edge_attention
from examples.plain import scatter


def fused(edges: Tensor, q: Tensor, k: Tensor, v: Tensor, e: Tensor, is_real: Tensor, gamma: float = 0.1) -> Tensor:
    """Attend over both kinds of edges at once. The score closes over `is_real`, which has a row for each edge."""

    def score(q: Tensor, k: Tensor, e: Tensor) -> Tensor:
        (q_real, q_added), (k_real, k_added) = q.chunk(2, -1), k.chunk(2, -1)
        products = torch.where(is_real[:, None, None], q_real * k_real, q_added * k_added)
        scores = ((products * e).sum(-1) / e.shape[-1] ** 0.5).clamp(-5, 5)
        return torch.where(is_real[:, None], scores, scores + math.log(gamma))

    return edge_attention(edges, q, k, v, score=score, edge_feat=e, activation="softmax")


def plain(edges: Tensor, q: Tensor, k: Tensor, v: Tensor, e: Tensor, is_real: Tensor, gamma: float = 0.1) -> Tensor:
    """Do the same by gather and scatter."""
    src, dst = edges
    real, added = (q[dst] * k[src]).chunk(2, -1)
    scores = (torch.where(is_real[:, None, None], real, added) * e).sum(-1) / e.shape[-1] ** 0.5
    terms = scores.clamp(-5, 5).exp() * torch.where(is_real[:, None], 1, gamma) / (1 + gamma)
    weights = terms / scatter(terms, dst, len(q))[dst]
    return scatter(weights[..., None] * v[src], dst, len(q))
