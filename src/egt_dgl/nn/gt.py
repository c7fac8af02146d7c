"""The Graph Transformer (Dwivedi & Bresson 2021)."""

from torch import Tensor, nn

from egt_dgl.attention.backends.choice import check_backend
from egt_dgl.attention.family import attend
from egt_dgl.attention.functional import check_dropout
from egt_dgl.attention.graph.convert import Graph
from egt_dgl.attention.spec import Operands, Variant
from egt_dgl.nn.fused.norm_act_dropout import NormActDropout
from egt_dgl.nn.parts import Features, check_heads, feed_forward, read_inputs, reset_children


class GTLayer(nn.Module):
    """Softmax attention over in-edges, in a post-norm Transformer layer::

        g(u)   = BatchNorm(f(u) + Wo Dropout(attention(u)))
        out(u) = BatchNorm(g(u) + FFN(g(u)))

    Arguments and shapes are those of `EGTLayer`, at one width.
    """

    attention_dropout = 0.0  # for layers that were pickled before it existed

    def __init__(
        self,
        width: int,
        num_heads: int,
        *,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        ffn_ratio: int = 2,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        check_heads(width, num_heads)
        check_backend(backend)
        check_dropout("attention_dropout", attention_dropout)
        self.attention_dropout = attention_dropout
        self.width, self.num_heads, self.backend = width, num_heads, backend
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.dropout = NormActDropout(relu=False, dropout=dropout)
        self.output = nn.Linear(width, width)
        self.ffn = feed_forward(width, ffn_ratio * width, dropout)
        self.norm1, self.norm2 = (NormActDropout(norm_width=width, relu=False) for _ in range(2))

    def reset_parameters(self) -> None:
        reset_children(self)

    def forward(self, graph: Graph, feat: Features, get_attention: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        adjacency, src, dst = read_inputs(graph, feat, (self.width, self.width), self.query.weight)
        heads = self.num_heads, self.width // self.num_heads
        q, k, v = (x.unflatten(1, heads) for x in (self.query(dst), self.key(src), self.value(src)))
        dropout = float(self.attention_dropout) if self.training else 0.0
        variant = Variant("dot", "softmax", scale=heads[1] ** -0.5, dropout=dropout)
        result = attend(adjacency, Operands(q=q, k=k, v=v), variant, backend=self.backend, get_attention=get_attention)
        hidden = self.norm1(dst + self.output(self.dropout(result.out.flatten(1))))
        out = self.norm2(hidden + self.ffn(hidden))
        return out if result.weights is None else (out, result.weights)
