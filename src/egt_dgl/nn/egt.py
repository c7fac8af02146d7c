"""`EGTLayer` is the layer of the Expressive Graph Transformer."""

from torch import Tensor

from egt_dgl.attention.activations import Activation
from egt_dgl.attention.graph.convert import Graph
from egt_dgl.nn.blocks import Block, LinearSkip, PostNorm, PreNorm
from egt_dgl.nn.conv.dot import DotConv
from egt_dgl.nn.conv.scored import Score
from egt_dgl.nn.parts import EdgeFeatures, Features, Output, as_dense, check_edge_feat, project_sides, read_inputs
from egt_dgl.nn.stock import stored_weight


class EGTLayer(DotConv):
    """This attention layer gives every edge a weight of its own, so that a node can count its neighbours.

    For a node u with input f(u), and per head:

        w(u, v) = act(scale * Wq f(u) · Wk f(v))             for each edge v → u
        a(u)    = concat over heads of Σ_v w(u, v) Wv f(v)
        g(u)    = FFN(LayerNorm((1 + ε1) f(u) + a(u)))
        out(u)  = LayerNorm((1 + ε2) f(u) + g(u))

    The FFN is Linear, ReLU, Dropout, Linear. The layer adds no self-loops. A repeated edge counts each time, and a
    node without in-edges gets a(u) = 0. This is not `dgl.nn.EGTLayer`, the Edge-augmented Graph Transformer. For
    PyG's `to_hetero` and explainers there is `egt_dgl.pyg.EGTConv`.

    Args:
        in_feats: The input width, or (source, destination) widths. An input whose width is not `out_feats` is first
            projected to it.
        out_feats: The output width, a multiple of `num_heads`.
        num_heads: The number of attention heads.
        activation: A name, a function or a module, as for `edge_attention`. A module becomes part of the layer.
        score: A function `score(q, k, e)` in place of the scaled dot product, as for `edge_attention`. `e` is the
            projection of `edge_feat` that is added to the values, or None. A module becomes part of the layer.
        clamp: Limits the scores to [-clamp, clamp] before the activation.
        dropout: The rate inside the FFN.
        backend: As for `edge_attention`.
        scale: Multiplies the dot products; by default 1 / sqrt(head width). The paper's text has `num_heads ** -0.5`.
        batch_norm: Whether to put a BatchNorm before the FFN's ReLU.
        ffn_ratio: The FFN's hidden width, in units of `out_feats`.
        eps: The initial value of the learned ε1 and ε2.
        edge_feats: The width of `edge_feat`, whose projections are added to keys and values. Up to a width of 64, no
            projection is computed for each edge.
        aggregate: "sum", or a control: "times-degree" multiplies a(u) by u's in-degree, and "normalised" divides it
            by Σ_v w(u, v).
        score_bias: Whether Wq and Wk have biases, so that the scores can learn an offset.
        aggregate_scale: If given, a(u) is multiplied by a learned factor for each head, which starts at this value.
        pre_norm: Whether to normalise before attention and before the FFN, and keep the skips unnormalised.
        attention_dropout: The share of the weights w(u, v) that training sets to zero.
        degree_power: Divides a(u) by this power of u's in-degree. Below 1, the result still grows with the count.
        linear_skip: Whether out(u) = Dropout(ReLU(Norm(W f(u) + a(u)))) replaces the FFN and the two skips. The norm
            is a LayerNorm, or with `batch_norm` a BatchNorm.
        block: Any other kind of `egt_dgl.nn.blocks.Block`, in place of the last two equations.
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        *,
        activation: Activation = "sigmoid",
        score: Score | None = None,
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
            aggregate, score_bias, aggregate_scale, attention_dropout, degree_power, clamp, score,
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
        """Compute out(u) for every destination node.

        Args:
            graph: A DGL graph, batch or block with one edge type, or a `[2, edges]` tensor of sources and
                destinations. It is never changed, and may stay on the CPU when the features are on a GPU.
            feat: A dense or sparse tensor `[source nodes, in_feats]`, or a (source, destination) pair.
            edge_weight: A tensor `[edges]` or `[edges, num_heads]` that multiplies the weights after the activation,
                and gets a gradient.
            get_attention: Whether to return the weights too.
            edge_feat: A tensor `[edges, edge_feats]`.

        Returns:
            A tensor `[destination nodes, out_feats]`, and with `get_attention` also the weights
            `[edges, num_heads, 1]` in the order of the edge ids.
        """
        parameter, edge_feat = stored_weight(self.query), as_dense(edge_feat)
        adjacency, src, dst = read_inputs(graph, feat, self.in_feats, parameter)
        check_edge_feat(edge_feat, self.edge_feats, adjacency, parameter)
        src, dst = project_sides(self.project, self.project_dst, src, dst)
        operands = self.operands(*self.block.before(self, src, dst), edge_weight)
        sums, row_sum, weights = self.sums(adjacency, operands, edge_feat, get_attention)
        out = self.block.after(self, dst, self.message(adjacency, sums, row_sum))
        return out if weights is None else (out, weights)
