"""The Expressive Graph Transformer's layer."""

from torch import Tensor

from egt_dgl.attention.activations import Activation
from egt_dgl.attention.graph.convert import Graph
from egt_dgl.nn.blocks import Block, LinearSkip, PostNorm, PreNorm
from egt_dgl.nn.conv.dot import DotConv
from egt_dgl.nn.parts import EdgeFeatures, Features, Output, as_dense, check_edge_feat, project_sides, read_inputs
from egt_dgl.nn.stock import stored_weight


class EGTLayer(DotConv):
    """Attention in which every edge has a weight of its own, so that a node can count its neighbours.

    For a node u with input f(u), and per head::

        w(u, v) = act(scale * Wq f(u) · Wk f(v))             for each edge v → u
        a(u)    = concat over heads of Σ_v w(u, v) Wv f(v)
        g(u)    = FFN(LayerNorm((1 + ε1) f(u) + a(u)))
        out(u)  = LayerNorm((1 + ε2) f(u) + g(u))

    This is not `dgl.nn.EGTLayer`, the Edge-augmented Graph Transformer. It adds no self-loops.
    For PyG's `to_hetero` and explainers there is `egt_dgl.pyg.EGTConv`.

    Args:
        in_feats: the input width, or (source, destination) widths. An input whose width is not
            `out_feats` is first projected to it.
        out_feats: the output width, a multiple of `num_heads`.
        activation: a name, a function or a module, as for `edge_attention`. A module becomes part of the layer.
        clamp: limit the scores to [-clamp, clamp] before the activation.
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
        block: any other kind of `egt_dgl.nn.blocks.Block`, in place of the last two equations.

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
        activation: Activation = "sigmoid",
        clamp: float | None = None,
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
        block: type[Block] | None = None,
    ) -> None:
        super().__init__(
            in_feats, out_feats, num_heads, activation, backend, scale, edge_feats,
            aggregate, score_bias, aggregate_scale, attention_dropout, degree_power, clamp,
        )  # fmt: skip
        asked = {"pre_norm": pre_norm and PreNorm, "linear_skip": linear_skip and LinearSkip, "block": block}
        kinds = {name: kind for name, kind in asked.items() if kind}
        if len(kinds) > 1:
            raise ValueError(f"{' and '.join(kinds)} are different kinds of block; choose one")
        self.block = next(iter(kinds.values()), PostNorm)(out_feats, dropout, batch_norm, ffn_ratio, eps)
        self.block.add_parts(self)

    def forward(
        self,
        graph: Graph,
        feat: Features,
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
        *,
        edge_feat: EdgeFeatures | None = None,
    ) -> Output:
        parameter, edge_feat = stored_weight(self.query), as_dense(edge_feat)
        adjacency, src, dst = read_inputs(graph, feat, self.in_feats, parameter)
        check_edge_feat(edge_feat, self.edge_feats, adjacency, parameter)
        src, dst = project_sides(self.project, self.project_dst, src, dst)
        operands = self.operands(*self.block.before(self, src, dst), edge_weight)
        sums, row_sum, weights = self.sums(adjacency, operands, edge_feat, get_attention)
        out = self.block.after(self, dst, self.message(adjacency, sums, row_sum))
        return out if weights is None else (out, weights)
