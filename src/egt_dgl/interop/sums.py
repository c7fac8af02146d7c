"""Sum each node's neighbours, for the replacements of PyG's and DGL's layers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from egt_dgl.attention.family import neighbour_sum
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import as_adjacency
from egt_dgl.native import dispatch


def sum_of_neighbours(graph: Adjacency, x: Tensor, edge_weight: Tensor | None = None) -> Tensor:
    """Do what `neighbour_sum` does. Without weights on the CPU, PyTorch's `embedding_bag` is quicker."""
    is_usual = edge_weight is None and x.is_cpu and x.dtype == torch.float32 and x.is_contiguous()
    if is_usual and dispatch.is_eager() and dispatch.may_skip_dispatcher(x) and x.numel() and graph.num_edges:
        return _Bags.apply(x, as_adjacency(graph, x.shape[0], graph.num_dst, x.device))
    return neighbour_sum(graph, x, edge_weight=edge_weight)


class _Bags(torch.autograd.Function):
    """A sum in which each node's neighbours are one bag of `embedding_bag`. Its gradient is such a sum too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, graph: Adjacency) -> Tensor:
        ctx.graph = graph
        return _sums(x.detach(), graph, "dst")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        graph = ctx.graph
        if dispatch.backward_needs_formula(grad) or not dispatch.are_ordinary(grad):
            return grad.new_zeros(graph.num_src, grad.shape[1]).index_add(0, graph.src, grad[graph.dst]), None
        return _sums(grad.detach().contiguous(), graph, "src"), None


def _sums(x: Tensor, graph: Adjacency, by: str) -> Tensor:
    rows = graph.rows(by)
    return F.embedding_bag(rows.indices, x, rows.indptr.int(), mode="sum", include_last_offset=True)
