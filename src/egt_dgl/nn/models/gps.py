"""`GPSLayer` is the layer of GraphGPS (Rampášek et al. 2022)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from egt_dgl.attention.activations import Activation
from egt_dgl.attention.all_pairs.functional import attend_pairs
from egt_dgl.attention.all_pairs.pairs import Pairs
from egt_dgl.attention.functional import edge_attention
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.scores import DOT
from egt_dgl.attention.spec import Variant
from egt_dgl.nn.blocks import feed_forward
from egt_dgl.nn.conv.scored import Score
from egt_dgl.nn.conv.sums import GINConv
from egt_dgl.nn.fused.norm_act_dropout import NormActDropout
from egt_dgl.nn.parts import EdgeFeatures, call_on_edges


class GPSLayer(nn.Module):
    """A GPS layer runs a GIN convolution over the edges beside attention over all pairs of nodes in each graph.

    With dropout on each branch, it computes `g = Norm(f + GIN(f)) + Norm(f + Attention(f))` and then
    `Norm(g + FFN(g))`, where each norm is a BatchNorm. With edge features the convolution is GINE.

    Args:
        width: The width of the input and of the output.
        num_heads: The number of attention heads.
        activation: What turns the attention's scores into weights, as for `edge_attention`.
        score: A function `score(q, k, None)` in place of the scaled dot product.
        dropout: The dropout rate on the branches and in the feed-forward network.
        attention_dropout: The dropout rate on the attention weights.
        ffn_ratio: The hidden width of the feed-forward network, as a multiple of `width`.
        edge_feats: The width of the edge features, if there are any.
        backend: The backend, as for `edge_attention`.
    """

    def __init__(
        self,
        width: int,
        num_heads: int,
        *,
        activation: Activation = "softmax",
        score: Score | None = None,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        ffn_ratio: int = 2,
        edge_feats: int | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.num_heads, self.activation, self.score = num_heads, activation, score
        self.attention_dropout, self.backend = float(attention_dropout), backend
        self.conv = GINConv(feed_forward(width, width, 0.0), backend)
        self.edge_map = nn.Linear(edge_feats, width) if edge_feats else None
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.ffn = feed_forward(width, ffn_ratio * width, dropout)
        self.dropout = NormActDropout(relu=False, dropout=dropout)
        self.norm1, self.norm2, self.norm3 = (NormActDropout(norm_width=width, relu=False) for _ in range(3))

    def forward(self, graph: Adjacency, feat: Tensor, sizes: Tensor, edge_feat: EdgeFeatures | None = None) -> Tensor:
        """Return the `[nodes, width]` new features of graphs that lie end to end, and have `sizes` nodes each."""
        edges = None if self.edge_map is None or edge_feat is None else call_on_edges(self.edge_map, edge_feat)
        local = self.norm1(feat + self.dropout(self.conv(graph, feat, feat, edge_feat=edges)))
        attended = self.norm2(feat + self.dropout(self.output(self._attend(feat, sizes).flatten(1))))
        hidden = local + attended
        return self.norm3(hidden + self.dropout(self.ffn(hidden)))

    def _attend(self, feat: Tensor, sizes: Tensor) -> Tensor:
        """Return the attention's `[nodes, heads, head width]` sums. A user's function gets the pairs as edges."""
        q, k, v = (linear(feat).unflatten(1, (self.num_heads, -1)) for linear in (self.query, self.key, self.value))
        ptr = F.pad(sizes.cumsum(0, dtype=torch.int64), (1, 0))
        pairs, dropout = Pairs(ptr, ptr), self.attention_dropout if self.training else 0.0
        if self.score is None and isinstance(self.activation, str):
            variant = Variant(DOT, self.activation, q.shape[2] ** -0.5, dropout=dropout)
            return attend_pairs(pairs, q, k, v, None, variant, self.backend)
        options = {"activation": self.activation, "score": self.score, "dropout": dropout, "backend": self.backend}
        return edge_attention(pairs.edges(), q, k, v, **options)
