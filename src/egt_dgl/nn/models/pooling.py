"""From nodes to graphs: the readout, and the virtual node."""

import torch
from torch import Tensor, nn

from egt_dgl.nn.fused import Context
from egt_dgl.nn.fused.norm_act_dropout import NormActDropout
from egt_dgl.nn.fused.sparse_linear import bag_sums


class BatchIndex:
    """An index of which nodes belong to which graph, for graphs laid end to end."""

    def __init__(self, sizes: Tensor, graph: Tensor) -> None:
        """Index graphs of these `sizes`, where `graph` names each node's graph."""
        self.sizes, self.graph = sizes, graph
        self.first, self.nodes = sizes.cumsum(0) - sizes, torch.arange(len(graph), device=graph.device)

    def sum(self, x: Tensor) -> Tensor:
        """Sum the rows of `x` over each graph's nodes."""
        return _SumOrSpread.apply(self, x, True)

    def mean(self, x: Tensor) -> Tensor:
        """Average the rows of `x` over each graph's nodes."""
        sums = self.sum(x)
        return sums / self.sizes[: len(sums)].clamp(min=1)[:, None]

    def spread(self, x: Tensor) -> Tensor:
        """Repeat each graph's row once for each of its nodes."""
        return _SumOrSpread.apply(self, x, False)


class PaddedBatchIndex(BatchIndex):
    """An index whose last graphs only fill up the batch: they have no row in a sum, and get zeros when spreading."""

    def __init__(self, sizes: Tensor, graph: Tensor, fillers: int) -> None:
        super().__init__(sizes, graph)
        self._fillers = fillers

    def sum(self, x: Tensor) -> Tensor:
        """Sum the rows of `x` over the nodes of each real graph."""
        return super().sum(x)[: -self._fillers]

    def spread(self, x: Tensor) -> Tensor:
        """Repeat each real graph's row once for each of its nodes, and give zeros to the others."""
        return super().spread(nn.functional.pad(x, (0, 0, 0, self._fillers)))


class _SumOrSpread(torch.autograd.Function):
    """The sum over each graph's nodes, or its transpose. Each is the other's gradient."""

    @staticmethod
    def forward(ctx: Context, index: BatchIndex, x: Tensor, sums: bool) -> Tensor:
        ctx.index, ctx.sums = index, sums
        if sums:
            return bag_sums(x.detach().contiguous(), index.nodes, index.first, index.graph)
        return x.index_select(0, index.graph)

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, _SumOrSpread.apply(ctx.index, grad, not ctx.sums), None


class VirtualNode(nn.Module):
    """The virtual node of OGB's models: a vector for each graph, added to its nodes before every layer.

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
        """Return the layer's input, and the vector for the next layer."""
        x = x + (self.start if state is None else batch_index.spread(state))
        state = self.start if state is None else state
        return x, self.updates[layer](batch_index.sum(x) + state) if layer < len(self.updates) else state
