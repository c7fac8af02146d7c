"""GRIT (Ma et al., 2023) updates each edge from its two ends, and takes scores and messages from the updated edges.

`e` and `e_bias` are two projections of the edges' features. `a`, `[heads, width]`, turns an updated edge into its
score, and `w`, `[heads, width, width]`, into its part of the message.
"""

import torch
from torch import Tensor

from egt_dgl import edge_attention
from examples.plain import scatter, softmax


def signed_root(x: Tensor) -> Tensor:
    """Take the square root of the size, and keep the sign."""
    return x.relu().sqrt() - (-x).relu().sqrt()


def fused(
    edges: Tensor, q: Tensor, k: Tensor, v: Tensor, e: Tensor, e_bias: Tensor, a: Tensor, w: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the nodes' results and the updated edges, which are a score for each column."""
    _, updated = edge_attention(
        edges, q, k, v, score=lambda q, k, e: (signed_root((q + k) * e) + e_bias).relu(), edge_feat=e, get_scores=True
    )
    out = edge_attention(
        edges, q, k, v, edge_feat=updated, activation="softmax",
        score=lambda q, k, e: (e * a).sum(-1),
        message=lambda v, e: v + torch.einsum("ehd,hdf->ehf", e, w),
    )  # fmt: skip
    return out, updated


def plain(
    edges: Tensor, q: Tensor, k: Tensor, v: Tensor, e: Tensor, e_bias: Tensor, a: Tensor, w: Tensor
) -> tuple[Tensor, Tensor]:
    """Do the same by gather and scatter."""
    src, dst = edges
    updated = (signed_root((q[dst] + k[src]) * e) + e_bias).relu()
    weights = softmax((updated * a).sum(-1), dst, len(q))
    messages = v[src] + torch.einsum("ehd,hdf->ehf", updated, w)
    return scatter(weights[..., None] * messages, dst, len(q)), updated
