"""From nodes to graphs: the readout, and the virtual node."""

from typing import Any

import torch
from torch import Tensor, nn

from egt_dgl.nn.fused.norm_act_dropout import NormActDropout


class BatchIndex:
    """Which nodes belong to which graph, for graphs laid end to end."""

    def __init__(self, sizes: Tensor, graph: Tensor) -> None:
        """`sizes` counts each graph's nodes, and `graph` names each node's graph."""
        self.sizes, self.graph = sizes, graph
        self.first, self.nodes = sizes.cumsum(0) - sizes, torch.arange(len(graph), device=graph.device)

    def sum(self, x: Tensor) -> Tensor:
        return _Sum.apply(self, x)

    def mean(self, x: Tensor) -> Tensor:
        return self.sum(x) / self.sizes.clamp(min=1)[:, None]

    def spread(self, x: Tensor) -> Tensor:
        """Each graph's row, once for each of its nodes."""
        return _Spread.apply(self, x)


# Each is the other's gradient.
class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch_index: BatchIndex, x: Tensor) -> Tensor:
        ctx.batch_index = batch_index
        return nn.functional.embedding_bag(batch_index.nodes, x.detach().contiguous(), batch_index.first, mode="sum")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, ctx.batch_index.spread(grad)


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, batch_index: BatchIndex, x: Tensor) -> Tensor:
        ctx.batch_index = batch_index
        return x.index_select(0, batch_index.graph)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, ctx.batch_index.sum(grad)


class VirtualNode(nn.Module):
    """OGB's virtual node: a vector for each graph, added to its nodes before every layer.

    It starts as a learned vector of zeros, and between layers becomes `MLP(vector + Σ layer's inputs)`.
    """

    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.zeros(1, width))
        self.updates = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width, 2 * width),
                NormActDropout(norm_width=2 * width),
                nn.Linear(2 * width, width),
                NormActDropout(norm_width=width, dropout=dropout),
            )
            for _ in range(layers - 1)
        )

    def forward(self, layer: int, batch_index: BatchIndex, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """The layer's input, and the vector for the next layer."""
        x = x + (self.start if state is None else batch_index.spread(state))
        state = self.start if state is None else state
        return x, self.updates[layer](batch_index.sum(x) + state) if layer < len(self.updates) else state
