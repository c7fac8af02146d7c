"""The Expressive Graph Transformer's layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egt_dgl.attention.backends.choice import check_options
from egt_dgl.attention.family import attend
from egt_dgl.attention.functional import check_dropout
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import Graph
from egt_dgl.attention.spec import WIDEST_EDGE_ATTR, Operands, Variant
from egt_dgl.nn.fused.norm_act_dropout import NormActDropout
from egt_dgl.nn.fused.skip_norm import SkipNorm
from egt_dgl.nn.parts import (
    EdgeFeatures,
    Features,
    check_edge_feat,
    check_heads,
    degree_scale,
    feed_forward,
    project_edges,
    read_inputs,
    reset_children,
)

AGGREGATES = ("sum", "times-degree", "normalised")


class EGTLayer(nn.Module):
    """Attention in which every edge has a weight of its own, so that a node can count its neighbours.

    For a node u with input f(u), and per head::

        w(u, v) = act(scale * Wq f(u) · Wk f(v))             for each edge v → u
        a(u)    = concat over heads of Σ_v w(u, v) Wv f(v)
        g(u)    = FFN(LayerNorm((1 + ε1) f(u) + a(u)))
        out(u)  = LayerNorm((1 + ε2) f(u) + g(u))

    This is not `dgl.nn.EGTLayer`, the Edge-augmented Graph Transformer. It adds no self-loops.
    In PyG, use `egt_dgl.pyg.EGTConv`: `to_hetero` and the explainers do not see this layer as message passing.

    Args:
        in_feats: the input width, or (source, destination) widths. An input whose width is not
            `out_feats` is first projected to it.
        out_feats: the output width, a multiple of `num_heads`.
        activation: "sigmoid", "tanh" or "softmax".
        dropout: the rate inside the FFN.
        backend: see `edge_attention`.
        scale: by default 1 / sqrt(head width). `num_heads ** -0.5` follows the paper's text.
        batch_norm: put a BatchNorm before the FFN's ReLU.
        ffn_ratio: the FFN's hidden width, in units of `out_feats`.
        eps: where the learned ε1 and ε2 start.
        edge_feats: the width of `edge_feat`, whose projections are added to keys and values.
        aggregate: "sum", or a control: "times-degree" multiplies a(u) by u's in-degree, and
            "normalised" divides it by Σ_v w(u, v).
        score_bias: give Wq and Wk biases, so that the scores can learn an offset.
        aggregate_scale: multiply a(u) by a learned factor for each head, starting at this value.
        pre_norm: normalise before attention and before the FFN, and keep the skips unnormalised.
        attention_dropout: the share of the weights w(u, v) that training sets to zero.
        degree_power: divide a(u) by this power of u's in-degree. Below 1, the result still grows with the count.
        linear_skip: in place of the FFN and the two skips, out(u) = Dropout(ReLU(Norm(W f(u) + a(u)))). The norm
            is a LayerNorm, or with `batch_norm` a BatchNorm.

    Shapes:
        feat `[source nodes, in_feats]`, or a (source, destination) pair; edge_weight `[edges]`;
        edge_feat `[edges, edge_feats]`; result `[destination nodes, out_feats]`, and with
        `get_attention` also the weights `[edges, num_heads, 1]` in edge-id order.
    """

    # For layers that were pickled before these existed.
    attention_dropout = 0.0
    degree_power = 0.0
    linear_skip = False
    aggregate_scale: float | None = 1.0

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        *,
        activation: str = "sigmoid",
        dropout: float = 0.0,
        backend: str = "auto",
        scale: float | None = None,
        batch_norm: bool = False,
        ffn_ratio: int = 2,
        eps: float = 0.0,
        edge_feats: int | None = None,
        aggregate: str = "sum",
        score_bias: bool = False,
        aggregate_scale: float | None = None,
        pre_norm: bool = False,
        attention_dropout: float = 0.0,
        degree_power: float = 0.0,
        linear_skip: bool = False,
    ) -> None:
        super().__init__()
        check_options(activation, backend, scale)
        check_heads(out_feats, num_heads)
        check_dropout("attention_dropout", attention_dropout)
        if aggregate not in AGGREGATES:
            raise ValueError(f"unknown aggregate {aggregate!r}; choose from: {', '.join(AGGREGATES)}")
        if not 0 <= degree_power <= 1:
            raise ValueError(f"degree_power must lie between 0 and 1, not {degree_power}")
        if pre_norm and linear_skip:
            raise ValueError("pre_norm and linear_skip are two kinds of block; choose one")
        self.degree_power, self.linear_skip = degree_power, linear_skip
        self.in_feats = tuple(in_feats) if isinstance(in_feats, tuple | list) else (in_feats, in_feats)
        self.out_feats, self.num_heads, self.edge_feats = out_feats, num_heads, edge_feats
        self.activation, self.backend, self.scale, self.aggregate = activation, backend, scale, aggregate
        self.pre_norm, self.aggregate_scale, self.attention_dropout = pre_norm, aggregate_scale, attention_dropout

        src_feats, dst_feats = self.in_feats
        self.project = _projection(src_feats, out_feats)
        self.project_dst = _projection(dst_feats, out_feats) if dst_feats != src_feats else None
        self.query = nn.Linear(out_feats, out_feats, bias=score_bias)
        self.key = nn.Linear(out_feats, out_feats, bias=score_bias)
        self.value = nn.Linear(out_feats, out_feats, bias=False)
        if edge_feats:
            self.edge_key = nn.Linear(edge_feats, out_feats, bias=False)
            self.edge_value = nn.Linear(edge_feats, out_feats, bias=False)
        self.gain = None
        if aggregate_scale is not None:
            self.gain = nn.Parameter(torch.full((num_heads, 1), float(aggregate_scale)))
        if linear_skip:
            self.skip = nn.Linear(out_feats, out_feats)
            self.norm = None if batch_norm else SkipNorm(out_feats)
            self.activate = NormActDropout(norm_width=out_feats if batch_norm else None, dropout=dropout)
        else:
            self.norm1 = SkipNorm(out_feats, eps)
            self.ffn = feed_forward(out_feats, ffn_ratio * out_feats, dropout, batch_norm)
            self.norm2 = nn.LayerNorm(out_feats) if pre_norm else SkipNorm(out_feats, eps)

    def reset_parameters(self) -> None:
        reset_children(self)
        if self.gain is not None and self.aggregate_scale is not None:
            nn.init.constant_(self.gain, self.aggregate_scale)

    def extra_repr(self) -> str:
        return f"num_heads={self.num_heads}, activation={self.activation!r}, backend={self.backend!r}"

    def forward(
        self,
        graph: Graph,
        feat: Features,
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
        *,
        edge_feat: EdgeFeatures | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        adjacency, src, dst = read_inputs(graph, feat, self.in_feats, self.query.weight)
        check_edge_feat(edge_feat, self.edge_feats, adjacency, self.query.weight)
        same = dst is src and self.project_dst is None
        src = self.project(src)
        dst = src if same else (self.project_dst or self.project)(dst)
        operands = self.operands(src, dst)._replace(edge_weight=edge_weight)
        sums, mass, weights = self.sums(adjacency, operands, edge_feat, get_attention)
        out = self.combine(adjacency, dst, sums, mass)
        return out if weights is None else (out, weights)

    # The three steps after the projection, which `egt_dgl.pyg.EGTConv` takes too.

    def operands(self, src: Tensor, dst: Tensor) -> Operands:
        if self.pre_norm:
            normed = self.norm2(src)
            src, dst = normed, normed if dst is src else self.norm2(dst)
        heads = (self.num_heads, self.out_feats // self.num_heads)
        q, k, v = (x.unflatten(1, heads) for x in (self.query(dst), self.key(src), self.value(src)))
        return Operands(q=q, k=k, v=v)

    def sums(
        self, graph: Adjacency, operands: Operands, edge_feat: EdgeFeatures | None, get_attention: bool
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The weighted sums `[destinations, heads, head width]`; if needed, the sums of the weights; the weights."""
        width = self.out_feats // self.num_heads
        if isinstance(edge_feat, Tensor) and self.edge_key.weight.shape[1] <= WIDEST_EDGE_ATTR:
            q_edge = torch.einsum("nhd,hdf->nhf", operands.q, self._by_head(self.edge_key))
            operands = operands._replace(edge_attr=edge_feat, q_edge=q_edge)
        elif edge_feat is not None:
            operands = self._with_projected_edges(operands, edge_feat)
        if self.aggregate == "normalised":
            operands = _with_column_of_ones(operands)

        scale = width**-0.5 if self.scale is None else float(self.scale)
        dropout = float(self.attention_dropout) if self.training else 0.0
        variant = Variant("dot", self.activation, scale=scale, dropout=dropout)
        sums, edge_sums, weights = attend(graph, operands, variant, backend=self.backend, get_attention=get_attention)

        out = sums[..., :width] if operands.edge_feat is not None or self.aggregate == "normalised" else sums
        if edge_sums is not None:
            out = out + torch.einsum("nhf,hdf->nhd", edge_sums, self._by_head(self.edge_value))
        return out, sums[..., -1:] if self.aggregate == "normalised" else None, weights

    def combine(self, graph: Adjacency, skip: Tensor, sums: Tensor, mass: Tensor | None) -> Tensor:
        if self.aggregate == "times-degree":
            sums = sums * graph.whole_degrees()[1][:, None, None]
        if self.degree_power:
            sums = sums * degree_scale(graph.whole_degrees()[1], self.degree_power, sums.dtype)[:, None, None]
        if mass is not None:
            # Below this the quotient's gradient overflows; it also covers nodes without in-edges.
            sums = sums / mass.masked_fill(mass.abs() <= 1e-15, 1)
        message = (sums if self.gain is None else sums * self.gain).flatten(1)
        if self.linear_skip:
            skip = self.skip(skip)
            return self.activate(skip + message if self.norm is None else self.norm(skip, message))
        update = self.ffn(self.norm1(skip, message))
        return skip + message + update if self.pre_norm else self.norm2(skip, update)

    def _by_head(self, linear: nn.Linear) -> Tensor:
        """A projection's weight as `[heads, head width, input width]`."""
        return linear.weight.unflatten(0, (self.num_heads, -1))

    def _with_projected_edges(self, x: Operands, edge_feat: EdgeFeatures) -> Operands:
        """Wide edge features are projected per edge. The op adds one tensor to both keys and values, so each head
        is doubled: its first half carries the values, and its second half the queries and keys."""
        assert x.q is not None and x.k is not None
        width = self.out_feats // self.num_heads
        weight = torch.cat([self._by_head(self.edge_value), self._by_head(self.edge_key)], 1)
        projected = project_edges(edge_feat, weight.flatten(0, 1)).unflatten(1, (self.num_heads, 2 * width))
        q, k, v = F.pad(x.q, (width, 0)), F.pad(x.k, (width, 0)), F.pad(x.v, (0, width))
        return x._replace(q=q, k=k, v=v, edge_feat=projected)


def _with_column_of_ones(x: Operands) -> Operands:
    """One more column in each head, whose weighted sum is the sum of the weights."""
    q, k, edge_feat = (None if y is None else F.pad(y, (0, 1)) for y in (x.q, x.k, x.edge_feat))
    return x._replace(q=q, k=k, v=F.pad(x.v, (0, 1), value=1.0), edge_feat=edge_feat)


def _projection(in_feats: int, out_feats: int) -> nn.Module:
    if in_feats < 1:
        raise ValueError(f"in_feats must be positive, not {in_feats}")
    return nn.Identity() if in_feats == out_feats else nn.Linear(in_feats, out_feats)
