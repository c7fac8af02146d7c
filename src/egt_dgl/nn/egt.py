"""The Expressive Graph Transformer's layer."""

import torch
from torch import Tensor, nn

from egt_dgl.attention.adjacency import Adjacency, Graph
from egt_dgl.attention.op import check_options, edge_attention
from egt_dgl.native.skip_norm import SkipNorm
from egt_dgl.nn.parts import Features, check_heads, feed_forward, read_inputs

AGGREGATES = ("sum", "times-degree", "normalised")


class EGTLayer(nn.Module):
    """Attention in which every edge has a weight of its own, so that a node can count its neighbours.

    For a node u with input f(u), and per head::

        w(u, v) = act(scale * Wq f(u) · Wk f(v))             for each edge v → u
        a(u)    = concat over heads of Σ_v w(u, v) Wv f(v)
        g(u)    = FFN(LayerNorm((1 + ε1) f(u) + a(u)))
        out(u)  = LayerNorm((1 + ε2) f(u) + g(u))

    This is not `dgl.nn.EGTLayer`, the Edge-augmented Graph Transformer. It adds no self-loops.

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

    Shapes:
        feat `[source nodes, in_feats]`, or a (source, destination) pair; edge_weight `[edges]`;
        edge_feat `[edges, edge_feats]`; result `[destination nodes, out_feats]`, and with
        `get_attention` also the weights `[edges, num_heads, 1]` in edge-id order.
    """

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
    ) -> None:
        super().__init__()
        check_options(activation, backend, scale)
        check_heads(out_feats, num_heads)
        if aggregate not in AGGREGATES:
            raise ValueError(f"unknown aggregate {aggregate!r}; choose from: {', '.join(AGGREGATES)}")
        self.in_feats = tuple(in_feats) if isinstance(in_feats, tuple | list) else (in_feats, in_feats)
        self.out_feats, self.num_heads, self.edge_feats = out_feats, num_heads, edge_feats
        self.activation, self.backend, self.scale, self.aggregate = activation, backend, scale, aggregate
        self.pre_norm = pre_norm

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
        self.norm1 = SkipNorm(out_feats, eps)
        self.ffn = feed_forward(out_feats, ffn_ratio * out_feats, dropout, batch_norm)
        self.norm2 = nn.LayerNorm(out_feats) if pre_norm else SkipNorm(out_feats, eps)

    def extra_repr(self) -> str:
        return f"num_heads={self.num_heads}, activation={self.activation!r}, backend={self.backend!r}"

    def forward(
        self,
        graph: Graph,
        feat: Features,
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
        *,
        edge_feat: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        adjacency, src, dst = read_inputs(graph, feat, self.in_feats, self.query.weight)
        same = dst is src and self.project_dst is None
        src = self.project(src)
        dst = src if same else (self.project_dst or self.project)(dst)
        skip = dst
        if self.pre_norm:
            src = self.norm2(src)
            dst = src if same else self.norm2(dst)
        q, k, v = self.query(dst), self.key(src), self.value(src)
        if self.edge_feats or edge_feat is not None:
            adjacency, k, v = self._add_edge_features(adjacency, k, v, edge_feat)
        heads = (self.num_heads, self.out_feats // self.num_heads)
        q, k, v = (x.unflatten(1, heads) for x in (q, k, v))
        message, weights = self._aggregate(adjacency, q, k, v, edge_weight, get_attention)
        message = message.flatten(1)
        update = self.ffn(self.norm1(skip, message))
        out = skip + message + update if self.pre_norm else self.norm2(skip, update)
        return out if weights is None else (out, weights)

    def _aggregate(
        self,
        graph: Adjacency,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        edge_weight: Tensor | None,
        get_attention: bool,
    ) -> tuple[Tensor, Tensor | None]:
        options = {"activation": self.activation, "backend": self.backend, "scale": self.scale}
        weights = None
        if get_attention:
            out, weights = edge_attention(graph, q, k, v, edge_weight=edge_weight, get_attention=True, **options)
        else:
            out = edge_attention(graph, q, k, v, edge_weight=edge_weight, **options)
        if self.aggregate == "times-degree":
            out = out * graph.in_degrees[:, None, None]
        elif self.aggregate == "normalised":
            mass = edge_attention(graph, q, k, torch.ones_like(v), edge_weight=edge_weight, **options)[..., :1]
            # Below this the quotient's gradient overflows; it also covers nodes without in-edges.
            out = out / mass.masked_fill(mass.abs() <= 1e-15, 1)
        return out if self.gain is None else out * self.gain, weights

    def _add_edge_features(
        self, graph: Adjacency, k: Tensor, v: Tensor, edge_feat: Tensor | None
    ) -> tuple[Adjacency, Tensor, Tensor]:
        """Each edge becomes a source of its own, whose key and value include the edge's features."""
        if not self.edge_feats:
            raise ValueError("edge_feat was given to a layer built without edge_feats")
        if edge_feat is None or edge_feat.shape != (graph.num_edges, self.edge_feats):
            found = None if edge_feat is None else list(edge_feat.shape)
            raise ValueError(f"edge_feat must have shape [{graph.num_edges}, {self.edge_feats}], not {found}")
        k = k.index_select(0, graph.src) + self.edge_key(edge_feat)
        v = v.index_select(0, graph.src) + self.edge_value(edge_feat)
        return graph.edges_as_sources, k, v


def _projection(in_feats: int, out_feats: int) -> nn.Module:
    if in_feats < 1:
        raise ValueError(f"in_feats must be positive, not {in_feats}")
    return nn.Identity() if in_feats == out_feats else nn.Linear(in_feats, out_feats)
