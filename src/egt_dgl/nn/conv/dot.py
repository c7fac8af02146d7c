"""Dot-product attention over edges is the convolution of EGT and of the Graph Transformer."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egt_dgl.attention.activations import Activation, activation_name
from egt_dgl.attention.backends.choice import check_options
from egt_dgl.attention.family import attend
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.scores import DOT
from egt_dgl.attention.spec import WIDEST_EDGE_ATTR, Operands, Variant
from egt_dgl.nn.conv import AttentionConv
from egt_dgl.nn.conv.scored import Score, attend_with_score
from egt_dgl.nn.parts import EdgeFeatures, call_on_edges, degree_scale, project_edges, projection, reset_children
from egt_dgl.nn.stock import plain_weight

AGGREGATES = ("sum", "times-degree", "normalised")


class DotConv(AttentionConv):
    """Project the input of `EGTLayer`, which explains the arguments, and compute its sums over the neighbours.

    It takes three steps, `operands`, `sums` and `message`, so that PyG's message passing can stand in for the second.
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        activation: Activation,
        backend: str,
        scale: float | None,
        edge_feats: int | None,
        aggregate: str,
        score_bias: bool,
        aggregate_scale: float | None,
        attention_dropout: float,
        degree_power: float,
        clamp: float | None,
        score: Score | None = None,
    ) -> None:
        check_options(activation, backend, scale, clamp)
        super().__init__(out_feats, num_heads, attention_dropout, backend)
        src_feats, dst_feats = in_feats if isinstance(in_feats, tuple | list) else (in_feats, in_feats)
        if min(src_feats, dst_feats) < 1:
            raise ValueError(f"in_feats must be positive, not {min(src_feats, dst_feats)}")
        if aggregate not in AGGREGATES:
            raise ValueError(f"unknown aggregate {aggregate!r}; choose from: {', '.join(AGGREGATES)}")
        if not 0 <= degree_power <= 1:
            raise ValueError(f"degree_power must lie between 0 and 1, not {degree_power}")
        self.in_feats, self.out_feats, self.edge_feats = (src_feats, dst_feats), out_feats, edge_feats
        self.activation, self.clamp, self.scale, self.aggregate = activation, clamp, scale, aggregate
        self.aggregate_scale, self.degree_power, self.score = aggregate_scale, degree_power, score

        self.project = projection(src_feats, out_feats)
        self.project_dst = projection(dst_feats, out_feats) if dst_feats != src_feats else None
        self.query, self.key = (nn.Linear(out_feats, out_feats, bias=score_bias) for _ in range(2))
        self.value = nn.Linear(out_feats, out_feats, bias=False)
        if edge_feats:
            if score is None:
                self.edge_key = nn.Linear(edge_feats, out_feats, bias=False)
            self.edge_value = nn.Linear(edge_feats, out_feats, bias=False)
        self.gain = None
        if aggregate_scale is not None:
            self.gain = nn.Parameter(torch.full((num_heads, 1), float(aggregate_scale)))

    def reset_parameters(self) -> None:
        """Initialise the parameters again."""
        reset_children(self)
        if self.gain is not None and self.aggregate_scale is not None:
            nn.init.constant_(self.gain, self.aggregate_scale)

    def extra_repr(self) -> str:
        """Describe the options for the layer's `repr`."""
        name = repr(self.activation) if isinstance(self.activation, str) else activation_name(self.activation)
        clamp = "" if self.clamp is None else f", clamp={self.clamp}"
        return f"num_heads={self.num_heads}, activation={name}{clamp}, backend={self.backend!r}"

    def operands(self, src: Tensor, dst: Tensor, edge_weight: Tensor | None) -> Operands:
        """Project the features to queries, keys and values, `[nodes, heads, width]`."""
        heads = self.num_heads, self.head_width
        q, k, v = (x.unflatten(1, heads) for x in (self.query(dst), self.key(src), self.value(src)))
        return Operands(q=q, k=k, v=v, edge_weight=edge_weight)

    def sums(
        self, graph: Adjacency, operands: Operands, edge_feat: EdgeFeatures | None, get_attention: bool
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Return the sums `[destinations, heads, width]`, and where needed the sums of the weights and the weights."""
        if self.score is not None:
            return self._sums_with_score(graph, operands, edge_feat, get_attention)
        width, normalised = self.head_width, self.aggregate == "normalised"
        if (
            isinstance(edge_feat, Tensor)
            and self._has_plain_edge_maps()
            and self.edge_key.weight.shape[1] <= WIDEST_EDGE_ATTR
        ):
            q_edge = torch.einsum("nhd,hdf->nhf", operands.q, self._by_head(self.edge_key))
            operands = operands._replace(edge_attr=edge_feat, q_edge=q_edge)
        elif edge_feat is not None:
            operands = self._with_projected_edges(operands, edge_feat)
        if normalised:  # one more column in each head, of ones, whose weighted sum is the sum of the weights
            q, k, e = (None if x is None else F.pad(x, (0, 1)) for x in (operands.q, operands.k, operands.edge_feat))
            operands = operands._replace(q=q, k=k, v=F.pad(operands.v, (0, 1), value=1.0), edge_feat=e)

        scale = width**-0.5 if self.scale is None else float(self.scale)
        variant = Variant(DOT, self.activation, scale=scale, dropout=self._dropout_rate(), clamp=self.clamp)
        sums, edge_sums, weights = attend(graph, operands, variant, backend=self.backend, get_attention=get_attention)

        out = sums[..., :width] if operands.edge_feat is not None or normalised else sums
        if edge_sums is not None:
            out = out + torch.einsum("nhf,hdf->nhd", edge_sums, self._by_head(self.edge_value))
        return out, sums[..., -1:] if normalised else None, weights

    def _sums_with_score(
        self, graph: Adjacency, x: Operands, edge_feat: EdgeFeatures | None, get_attention: bool
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Return what `sums` does, under the user's own score."""
        assert x.q is not None and x.k is not None
        e = None if edge_feat is None else call_on_edges(self.edge_value, edge_feat).unflatten(1, (self.num_heads, -1))
        normalised = self.aggregate == "normalised"
        sums, weights = attend_with_score(
            graph, x.q, x.k, x.v, score=self.score, activation=self.activation, clamp=self.clamp, edge_feat=e,
            edge_weight=x.edge_weight, dropout=self._dropout_rate(), backend=self.backend,
            get_attention=get_attention or normalised,
        )  # fmt: skip
        row_sum = graph.sum(weights) if normalised and weights is not None else None
        return sums, row_sum, weights if get_attention else None

    def message(self, graph: Adjacency, sums: Tensor, row_sum: Tensor | None) -> Tensor:
        """Return the sums, scaled by degree as the options ask, with the heads joined."""
        if self.aggregate == "times-degree":
            sums = sums * graph.whole_degrees()[1][:, None, None]
        if self.degree_power:
            sums = sums * degree_scale(graph.whole_degrees()[1], self.degree_power, sums.dtype)[:, None, None]
        if row_sum is not None:
            # Below this the quotient's gradient overflows; it also covers nodes without in-edges.
            sums = sums / row_sum.masked_fill(row_sum.abs() <= 1e-15, 1)
        return (sums if self.gain is None else sums * self.gain).flatten(1)

    def _has_plain_edge_maps(self) -> bool:
        return all(plain_weight(linear, bias=False) is not None for linear in (self.edge_key, self.edge_value))

    def _by_head(self, linear: nn.Linear) -> Tensor:
        """Return a projection's weight as `[heads, head width, input width]`."""
        return linear.weight.unflatten(0, (self.num_heads, -1))

    def _with_projected_edges(self, x: Operands, edge_feat: EdgeFeatures) -> Operands:
        """Return the operands with wide edge features projected for each edge.

        The operator adds one tensor to both keys and values, so each head is doubled: its first half carries the
        values, and its second half the queries and keys.
        """
        assert x.q is not None and x.k is not None
        width = self.head_width
        maps = self.edge_value, self.edge_key
        if self._has_plain_edge_maps():
            weight = torch.cat([self._by_head(linear) for linear in maps], 1)
            projected = project_edges(edge_feat, weight.flatten(0, 1)).unflatten(1, (self.num_heads, 2 * width))
        else:
            projected = torch.cat(
                [call_on_edges(each, edge_feat).unflatten(1, (self.num_heads, width)) for each in maps], 2
            )
        q, k, v = F.pad(x.q, (width, 0)), F.pad(x.k, (width, 0)), F.pad(x.v, (0, width))
        return x._replace(q=q, k=k, v=v, edge_feat=projected)
