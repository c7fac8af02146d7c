"""GCN, GraphSAGE and GIN sum their neighbours without attention."""

import torch
from torch import Tensor, nn

from egt_dgl.attention.family import neighbour_sum
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.nn.conv import Conv
from egt_dgl.nn.parts import degree_scales, reset_children


class GraphConv(Conv):
    """Apply GCN (Kipf & Welling 2017). The degrees are those of the whole graph, also on a sample of it."""

    def __init__(self, width: int, backend: str) -> None:
        super().__init__(backend)
        self.weight, self.bias = nn.Parameter(torch.empty(width, width)), nn.Parameter(torch.empty(width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Initialise the parameters again."""
        nn.init.xavier_uniform_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, graph: Adjacency, src: Tensor, dst: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Return the destinations' new features, `[destinations, width]`."""
        out_scale, in_scale = degree_scales(graph, src.dtype)
        total = neighbour_sum(graph, src * out_scale, edge_weight=edge_weight, backend=self.backend)
        return nn.functional.linear(total * in_scale, self.weight.T, self.bias)


class SAGEConv(Conv):
    """Apply GraphSAGE (Hamilton et al. 2017), with the mean aggregator."""

    def __init__(self, width: int, backend: str) -> None:
        super().__init__(backend)
        self.fc_neigh, self.fc_self = nn.Linear(width, width, bias=False), nn.Linear(width, width)
        self._widen_weights()

    def reset_parameters(self) -> None:
        """Initialise the parameters again."""
        self.fc_self.reset_parameters()
        self._widen_weights()

    def _widen_weights(self) -> None:
        for linear in (self.fc_self, self.fc_neigh):
            nn.init.xavier_uniform_(linear.weight, gain=nn.init.calculate_gain("relu"))

    def forward(self, graph: Adjacency, src: Tensor, dst: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Return the destinations' new features, `[destinations, width]`."""
        total = neighbour_sum(graph, src, edge_weight=edge_weight, backend=self.backend)
        return self.fc_self(dst) + self.fc_neigh(total / graph.in_degrees.clamp(min=1)[:, None])


class GINConv(Conv):
    """Apply GIN (Xu et al. 2019), or with `edge_feat` GINE (Hu et al. 2020). Edge data go to `neighbour_sum`."""

    eps: Tensor

    def __init__(self, mlp: nn.Module, backend: str) -> None:
        super().__init__(backend)
        self.apply_func = mlp
        self.register_buffer("eps", torch.zeros(1))

    def reset_parameters(self) -> None:
        """Initialise the parameters again."""
        reset_children(self)
        nn.init.zeros_(self.eps)

    def forward(self, graph: Adjacency, src: Tensor, dst: Tensor, **edge_data: Tensor | None) -> Tensor:
        """Return the destinations' new features, `[destinations, width]`."""
        total = neighbour_sum(graph, src, backend=self.backend, **edge_data)
        return self.apply_func(torch.addcmul(total, dst, 1 + self.eps))
