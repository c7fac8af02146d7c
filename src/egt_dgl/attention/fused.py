"""The autograd class that both fused backends share."""

from typing import Any

import torch
from torch import Tensor

from egt_dgl.attention import plain
from egt_dgl.attention.adjacency import Adjacency
from egt_dgl.native import differentiable_grads

CODES = {"sigmoid": 0, "tanh": 1, "softmax": 2}
"""The activations, as both kernels number them."""


class FusedAttention(torch.autograd.Function):
    """`kernel` is a module with the launchers `forward` and `backward`; tensors are contiguous."""

    @staticmethod
    def forward(
        ctx: Any,
        kernel: Any,
        graph: Adjacency,
        activation: str,
        scale: float,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        edge_weight: Tensor | None,
    ) -> Tensor:
        out, stats = kernel.forward(graph, activation, scale, q, k, v, edge_weight)
        ctx.call = kernel, graph, activation, scale
        ctx.save_for_backward(q, k, v, edge_weight, stats, out if activation == "softmax" else None)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        kernel, graph, activation, scale = ctx.call
        *inputs, stats, out = ctx.saved_tensors
        if torch.is_grad_enabled():
            grads = differentiable_grads(
                lambda q, k, v, weight: plain.attend(graph, q, k, v, weight, activation, scale), inputs, grad
            )
        else:
            q, _, _, edge_weight = inputs
            d_weight = edge_weight.new_empty(graph.num_edges, q.shape[1]) if ctx.needs_input_grad[-1] else None
            grads = kernel.backward(graph, activation, scale, *inputs, stats, out, grad.contiguous(), d_weight)
            grads.append(None if d_weight is None else d_weight.sum_to_size(edge_weight.shape))
        return None, None, None, None, *grads
