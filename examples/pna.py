"""PNA (Corso et al., 2020) takes four statistics of each node's messages, and scales them in three ways by its degree.

A message is a linear layer of the edge and its ends, which is `q + k + e`. The heads are the paper's towers, and
`delta` is the mean of log(degree + 1) over the training set.
"""

import torch
from torch import Tensor

from egt_dgl import edge_attention
from egt_dgl.attention import Activation
from examples.plain import scatter


def fused(edges: Tensor, q: Tensor, k: Tensor, e: Tensor, delta: float = 1.5) -> Tensor:
    """Return `[nodes, heads, 12 * width]`. Each message is a score for each column, which weights a value of one."""

    def over(reduce: str, activation: Activation = "identity") -> Tensor:
        options = {"edge_feat": e, "activation": activation, "reduce": reduce}
        return edge_attention(edges, q, k, k.new_ones(len(k), 1, 1), score=lambda q, k, e: q + k + e, **options)

    return scaled(edges, over("mean"), over("mean", torch.square), over("max"), over("min"), delta)


def plain(edges: Tensor, q: Tensor, k: Tensor, e: Tensor, delta: float = 1.5) -> Tensor:
    """Do the same by gather and scatter."""
    src, dst = edges
    messages = q[dst] + k[src] + e
    mean, largest, smallest = (scatter(messages, dst, len(q), reduce) for reduce in ("mean", "amax", "amin"))
    return scaled(edges, mean, scatter(messages.square(), dst, len(q), "mean"), largest, smallest, delta)


def scaled(edges: Tensor, mean: Tensor, mean_square: Tensor, largest: Tensor, smallest: Tensor, delta: float) -> Tensor:
    """Join the statistics as they are, amplified and attenuated."""
    deviation = ((mean_square - mean.square()).relu() + 1e-5).sqrt()
    statistics = torch.cat([mean, deviation, largest, smallest], -1)
    scale = edges[1].bincount(minlength=len(mean)).clamp(min=1).log1p()[:, None, None] / delta
    return torch.cat([statistics, statistics * scale, statistics / scale], -1)
