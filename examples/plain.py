"""The plain forms share these two steps of gather and scatter."""

import torch
from torch import Tensor


def scatter(x: Tensor, dst: Tensor, nodes: int, reduce: str = "sum") -> Tensor:
    """Reduce the edges' rows at their destinations, by "sum", "mean", "amax" or "amin"."""
    index = dst.view(-1, *[1] * (x.dim() - 1)).expand_as(x)
    return x.new_zeros(nodes, *x.shape[1:]).scatter_reduce(0, index, x, reduce, include_self=False)


def softmax(scores: Tensor, dst: Tensor, nodes: int) -> Tensor:
    """Take the softmax over each destination's edges."""
    terms = torch.exp(scores - scatter(scores.detach(), dst, nodes, "amax")[dst])
    return terms / scatter(terms, dst, nodes)[dst]
