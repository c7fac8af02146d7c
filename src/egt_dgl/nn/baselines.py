"""EGT is compared with these layers. Each convolution sits in a block, since EGT has skips and norms too."""

from typing import Any, TypedDict, Unpack

from torch import Tensor, nn

from egt_dgl.attention.activations import Activation
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import Graph, to_dgl
from egt_dgl.nn.blocks import LinearSkip, Residual, Transformer, feed_forward
from egt_dgl.nn.conv import Conv
from egt_dgl.nn.conv.gat import GATConv, GATv2Conv
from egt_dgl.nn.conv.scored import Score
from egt_dgl.nn.conv.sums import GINConv, GraphConv, SAGEConv
from egt_dgl.nn.egt import EGTLayer
from egt_dgl.nn.parts import Features, Output, as_dense, call_on_edges, check_edge_feat, read_inputs, reset_children
from egt_dgl.nn.stock import stored_weight


class BlockOptions(TypedDict, total=False):
    """The keyword arguments that every baseline layer hands to its block."""

    dropout: float
    batch_norm: bool
    linear_skip: bool


class ConvBlock(nn.Module):
    """This block computes `Dropout(ReLU(Norm(feat + conv(graph, feat))))`.

    Args:
        conv: Any layer in DGL's style that keeps the width. Several heads are concatenated.
        width: The width of the input and of the output.
        dropout: The rate after the ReLU.
        batch_norm: Whether the norm is a BatchNorm, and not a LayerNorm.
        linear_skip: Whether `feat` passes through a linear map before it is added.
    """

    norm: Any  # these two are the block's parts
    activate: Any

    def __init__(
        self, conv: nn.Module, width: int, *, dropout: float = 0.0, batch_norm: bool = False, linear_skip: bool = False
    ) -> None:
        super().__init__()
        self.conv, self.width = conv, width
        self.block = (LinearSkip if linear_skip else Residual)(width, dropout, batch_norm)
        self.block.add_parts(self)

    def reset_parameters(self) -> None:
        """Initialise the parameters of the convolution and of the block again."""
        reset_children(self)

    def convolve(self, graph: Adjacency, src: Tensor, dst: Tensor, **edge_data: Any) -> Output:
        """Run the convolution, which is one of ours or a module of DGL."""
        if isinstance(self.conv, Conv):
            return self.conv(graph, src, dst, **edge_data)
        return self.conv(to_dgl(graph).local_var(), src if src is dst else (src, dst), **edge_data)

    def forward(self, graph: Graph, feat: Features, **edge_data: Any) -> Output:
        """Apply the convolution and the block.

        Args:
            graph: Whatever `EGTLayer` takes.
            feat: A tensor `[source nodes, width]`, or a (source, destination) pair.
            **edge_data: Further arguments of the convolution, such as `edge_weight` or `get_attention`.

        Returns:
            A tensor `[destination nodes, width]`, and with `get_attention` also the weights `[edges, heads, 1]`.
        """
        norm = self.activate.norm if self.norm is None else self.norm
        adjacency, src, dst = read_inputs(graph, feat, (self.width, self.width), stored_weight(norm))
        src, dst = (as_dense(src),) * 2 if dst is src else (as_dense(src), as_dense(dst))
        result = self.convolve(adjacency, src, dst, **edge_data)
        message, weights = (result, None) if isinstance(result, Tensor) else result
        out = self.block.after(self, dst, message.flatten(1))  # with the attention heads joined
        return out if weights is None else (out, weights)


class GCNLayer(ConvBlock):
    """This layer has `Σ_v W f(v) / sqrt(degree(u) degree(v)) + b` in a `ConvBlock`, as in `dgl.nn.GraphConv`.

    Args:
        width: The width of the input and of the output.
        backend: As for `edge_attention`.
        **block: `dropout`, `batch_norm` and `linear_skip`, as for `ConvBlock`.
    """

    def __init__(self, width: int, *, backend: str = "auto", **block: Unpack[BlockOptions]) -> None:
        super().__init__(GraphConv(width, backend), width, **block)


class GraphSAGELayer(ConvBlock):
    """This layer has `W1 f(u) + W2 mean_v f(v) + b` in a `ConvBlock`, as in `dgl.nn.SAGEConv` with the mean.

    Args:
        width: The width of the input and of the output.
        backend: As for `edge_attention`.
        **block: `dropout`, `batch_norm` and `linear_skip`, as for `ConvBlock`.
    """

    def __init__(self, width: int, *, backend: str = "auto", **block: Unpack[BlockOptions]) -> None:
        super().__init__(SAGEConv(width, backend), width, **block)


class GATLayer(ConvBlock):
    """This layer has the attention of `dgl.nn.GATConv` in a `ConvBlock`, with the heads concatenated.

    Args:
        width: The width of the input and of the output.
        num_heads: The number of heads, which must divide `width`.
        v2: Whether to score as `GATv2Conv` does.
        attention_dropout: The share of the attention weights that training sets to zero.
        activation: What replaces the softmax, as for `edge_attention`.
        score: A function `score(q, k, None)` of the projected features of an edge's destination and source, which
            replaces the score, as for `edge_attention`.
        backend: As for `edge_attention`.
        **block: `dropout`, `batch_norm` and `linear_skip`, as for `ConvBlock`.
    """

    def __init__(
        self,
        width: int,
        num_heads: int,
        *,
        v2: bool = False,
        activation: Activation = "softmax",
        score: Score | None = None,
        attention_dropout: float = 0.0,
        backend: str = "auto",
        **block: Unpack[BlockOptions],
    ) -> None:
        conv = (GATv2Conv if v2 else GATConv)(width, num_heads, attention_dropout, backend, activation, score)
        super().__init__(conv, width, **block)


class GINLayer(ConvBlock):
    """This layer has `MLP(f(u) + Σ_v f(v))` in a `ConvBlock`: the paper's GIN-0, as in `dgl.nn.GINConv`.

    Args:
        width: The width of the input and of the output.
        edge_feats: The width of `edge_feat`. With it, the messages are `ReLU(f(v) + W edge_feat)`, as in `GINEConv`.
        backend: As for `edge_attention`.
        **block: `dropout`, `batch_norm` and `linear_skip`, as for `ConvBlock`.
    """

    def __init__(
        self, width: int, *, edge_feats: int | None = None, backend: str = "auto", **block: Unpack[BlockOptions]
    ) -> None:
        mlp = feed_forward(width, width, 0.0, block.get("batch_norm", False))
        super().__init__(GINConv(mlp, backend), width, **block)
        self.edge_map = nn.Linear(edge_feats, width) if edge_feats else None

    def convolve(self, graph: Adjacency, src: Tensor, dst: Tensor, **edge_data: Any) -> Output:
        """Run GIN's convolution, or GINE's if the layer takes edge features."""
        edge_feat, linear = as_dense(edge_data.pop("edge_feat", None)), self.edge_map
        if linear is None:
            check_edge_feat(edge_feat, None, graph, None)
        else:
            check_edge_feat(edge_feat, getattr(linear, "in_features", -1), graph, stored_weight(linear))
            edge_data["edge_feat"] = call_on_edges(linear, edge_feat)
        return self.conv(graph, src, dst, **edge_data)


class MLPLayer(ConvBlock):
    """This control ignores the edges: it is a `ConvBlock` around a linear map of the node's own features."""

    def __init__(self, width: int, **block: Unpack[BlockOptions]) -> None:
        super().__init__(nn.Linear(width, width), width, **block)

    def convolve(self, graph: Adjacency, src: Tensor, dst: Tensor, **edge_data: Any) -> Output:
        """Transform the destinations' own features, and ignore the graph."""
        return self.conv(dst)


class GTLayer(EGTLayer):
    """This is the Graph Transformer (Dwivedi & Bresson 2021): softmax attention over in-edges, with BatchNorms.

    Args:
        width: The width of the input and of the output, a multiple of `num_heads`.
        num_heads: The number of attention heads.
        **options: `activation`, `score`, `dropout`, `attention_dropout`, `ffn_ratio` and `backend` of `EGTLayer`.
    """

    def __init__(self, width: int, num_heads: int, **options: Any) -> None:
        if unknown := options.keys() - {"activation", "score", "dropout", "attention_dropout", "ffn_ratio", "backend"}:
            raise TypeError(f"GTLayer takes no {', '.join(sorted(unknown))}")
        super().__init__(width, width, num_heads, block=Transformer, **{"activation": "softmax", **options})

    def forward(  # type: ignore[override]
        self, graph: Graph, feat: Features, get_attention: bool = False, *, edge_weight: Tensor | None = None
    ) -> Output:
        """Return the destinations' new features, and with `get_attention` also each edge's weights."""
        return super().forward(graph, feat, edge_weight, get_attention)
