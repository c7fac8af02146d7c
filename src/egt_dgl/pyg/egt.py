"""`EGTConv` is `EGTLayer` with the conventions of PyG."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.typing import OptTensor

from egt_dgl.attention.activations import activation_name
from egt_dgl.attention.functional import is_graph
from egt_dgl.attention.graph.convert import as_adjacency
from egt_dgl.nn.egt import EGTLayer
from egt_dgl.nn.parts import as_dense, check_edge_feat, project_sides, projection, reset_children
from egt_dgl.nn.stock import stored_weight
from egt_dgl.pyg.attention import Output
from egt_dgl.pyg.base import STEPS, SUMS, PairOrTensor, as_matrix, sides, why_pass_messages


class EGTConv(MessagePassing):
    """Apply the Expressive Graph Transformer's layer, whose equations `egt_dgl.EGTLayer` gives.

    It adds no self-loops, and its `degree_power` is 0 by default, as in the paper.

    Args:
        in_channels: The input width, or (source, destination) widths; -1 takes a width from the first input. An input
            of another width than `out_channels`, or of a lazy one, is first projected to it.
        out_channels: The whole output width, a multiple of `heads`.
        heads: The number of attention heads.
        edge_dim: The width of `edge_attr`, or -1.
        **options: Those of `EGTLayer`, such as `activation`, `dropout` (inside the FFN) and `attention_dropout`.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        *,
        edge_dim: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(aggr="sum", node_dim=0)
        if options.get("score") is not None:
            raise TypeError("EGTConv takes no score; use egt_dgl.EGTLayer, which also takes an edge_index")
        self.in_channels, self.out_channels, self.heads, self.edge_dim = in_channels, out_channels, heads, edge_dim
        is_pair = isinstance(in_channels, tuple | list)
        src_channels, dst_channels = in_channels if isinstance(in_channels, tuple | list) else [in_channels] * 2
        self.project = projection(src_channels, out_channels, Linear)
        shared = not is_pair or src_channels == dst_channels != -1
        self.project_dst = None if shared else projection(dst_channels, out_channels, Linear)
        self.layer = EGTLayer(out_channels, out_channels, heads, **options)
        if edge_dim:
            self.layer.edge_key, self.layer.edge_value = (Linear(edge_dim, out_channels, bias=False) for _ in range(2))

    def reset_parameters(self) -> None:
        """Initialise the parameters again."""
        reset_children(self)

    def __repr__(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, heads={self.heads}"
        return f"{type(self).__name__}({sizes}, activation={activation_name(self.layer.activation)})"

    def forward(
        self,
        x: PairOrTensor,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
        *,
        edge_weight: Tensor | None = None,
    ) -> Output:
        """Compute the output of every destination node.

        Args:
            x: A tensor `[nodes, in_channels]`, or a (source, destination) pair.
            edge_index: A tensor `[2, edges]` of sources and destinations.
            edge_attr: A tensor `[edges, edge_dim]`.
            return_attention_weights: Whether to return the weights too.
            edge_weight: A tensor `[edges]` that multiplies the weights after the activation.

        Returns:
            A tensor `[destination nodes, out_channels]`, and if asked also `(edge_index, weights [edges, heads])`.
        """
        if is_graph(x):
            raise TypeError("the features come first: call conv(x, edge_index)")
        src, dst = sides(x)
        if not all(isinstance(side, Tensor) and side.dim() == 2 for side in (src, dst)):
            raise TypeError("x must be a [nodes, in_channels] tensor, or a (source, destination) pair of them")
        graph, layer = as_adjacency(edge_index, src.shape[0], dst.shape[0], src.device), self.layer
        edge_attr = None if edge_attr is None else as_matrix(as_dense(edge_attr))
        if (edge_attr is None) != (not self.edge_dim):
            raise ValueError("edge_attr must be given if, and only if, the layer was built with edge_dim")
        if edge_attr is not None:
            _check_width(layer.edge_key, edge_attr)
            _check_width(layer.edge_value, edge_attr)
            check_edge_feat(edge_attr, edge_attr.shape[1], graph, stored_weight(layer.query))

        src, dst = project_sides(self.project, self.project_dst, src, dst)
        operands = layer.operands(*layer.block.before(layer, src, dst), edge_weight)
        overridden = any(s in self.__dict__ or getattr(type(self), s) is not getattr(EGTConv, s) for s in STEPS)
        fuses = not overridden and not why_pass_messages(self, SUMS)
        sums, row_sum, weights = layer.sums(graph, operands, edge_attr, bool(return_attention_weights) or not fuses)
        if not fuses:  # the same sums again, as messages that an explainer can mask and a hook can see
            assert weights is not None
            edge_value = None if edge_attr is None else layer.edge_value(edge_attr).unflatten(1, (self.heads, -1))
            # propagate_type: (value: Tensor, alpha: Tensor, edge_value: OptTensor)
            sums = self.propagate(
                torch.stack([graph.src, graph.dst]),
                value=operands.v,
                alpha=weights[..., 0],
                edge_value=edge_value,
                size=(graph.num_src, graph.num_dst),
            )
        out = layer.block.after(layer, dst, layer.message(graph, sums, row_sum))
        return (out, (edge_index, weights[..., 0])) if return_attention_weights and weights is not None else out

    def message(self, value_j: Tensor, alpha: Tensor, edge_value: OptTensor) -> Tensor:
        """Weight each edge's value, for calls that run PyG's message passing."""
        return alpha[..., None] * (value_j if edge_value is None else value_j + edge_value)


def _check_width(linear: torch.nn.Module, edge_attr: Tensor) -> None:
    """Raise unless the edge features fit the projection. A lazy projection gets its size now."""
    weight = stored_weight(linear)
    if isinstance(weight, torch.nn.UninitializedParameter):
        linear(edge_attr[:0])
    if weight is not None and (edge_attr.dim() != 2 or edge_attr.shape[1] != weight.shape[1]):
        raise ValueError(f"edge_attr must have shape [edges, {weight.shape[1]}], not {list(edge_attr.shape)}")
