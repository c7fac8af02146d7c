"""`all_pairs_attention`."""

import torch
from torch import Tensor

from egt_dgl.attention.functional import edge_attention


def all_pairs_attention(
    ptr: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    activation: str = "sigmoid",
    scale: float | None = None,
    bias: Tensor | None = None,
    dropout: float = 0.0,
    backend: str = "auto",
) -> Tensor:
    """For each node i and head, the sum over the nodes j of its graph of `act(scale * q[i] · k[j] + bias) * v[j]`."""
    graph = torch.repeat_interleave(ptr.diff())
    edges, bias = (graph[:, None] == graph).nonzero().T.flip(0), None if bias is None else bias.T
    return edge_attention(
        edges, q, k, v, activation=activation, scale=scale, edge_bias=bias, dropout=dropout, backend=backend
    )
