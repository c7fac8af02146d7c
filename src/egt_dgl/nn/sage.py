"""GraphSAGE (Hamilton et al. 2017)."""

from torch import Tensor, nn

from egt_dgl.attention.family import neighbour_sum
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.nn.block import Conv, ConvBlock


class SAGEConv(Conv):
    def __init__(self, width: int, backend: str) -> None:
        super().__init__(backend)
        self.fc_neigh = nn.Linear(width, width, bias=False)
        self.fc_self = nn.Linear(width, width)
        self._widen_weights()

    def reset_parameters(self) -> None:
        self.fc_self.reset_parameters()
        self._widen_weights()

    def _widen_weights(self) -> None:
        for linear in (self.fc_self, self.fc_neigh):
            nn.init.xavier_uniform_(linear.weight, gain=nn.init.calculate_gain("relu"))

    def forward(self, graph: Adjacency, src: Tensor, dst: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        total = neighbour_sum(graph, src, edge_weight=edge_weight, backend=self.backend)
        return self.fc_self(dst) + self.fc_neigh(total / graph.in_degrees.clamp(min=1)[:, None])


class GraphSAGELayer(ConvBlock):
    """`W1 f(u) + W2 mean_v f(v) + b` in a `ConvBlock`, as `dgl.nn.SAGEConv` computes it with the mean aggregator."""

    def __init__(
        self,
        width: int,
        *,
        dropout: float = 0.0,
        batch_norm: bool = False,
        linear_skip: bool = False,
        backend: str = "auto",
    ) -> None:
        conv = SAGEConv(width, backend)
        super().__init__(conv, width, dropout=dropout, batch_norm=batch_norm, linear_skip=linear_skip)
