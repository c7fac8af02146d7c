"""Message-passing layers, one after another."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.nn.fused.norm_act_dropout import NormActDropout, counting_only
from egt_dgl.nn.models.embedding import Embedding
from egt_dgl.nn.models.inputs import Inputs
from egt_dgl.nn.models.pooling import BatchIndex, VirtualNode
from egt_dgl.nn.parts import EdgeFeatures, Features
from egt_dgl.settings import Settings


@dataclass(frozen=True)
class Traits:
    """The inputs that a kind of layer can be given."""

    sums: bool = False  # its messages add up, so a sample is scaled through `edge_weight`
    edge_feat: bool = False
    attention: bool = False  # it takes `get_attention`
    pairs: bool = True  # it takes (source, destination) features whatever their order
    sizes: bool = False  # it attends within each graph, and takes their `sizes`


class Stack(nn.Module):
    """An embedding and layers, with a virtual node if the settings ask for one."""

    def __init__(self, embedding: Embedding, layers: Sequence[nn.Module], traits: Traits, settings: Settings) -> None:
        super().__init__()
        self.embedding, self.layers, self.traits = embedding, nn.ModuleList(layers), traits
        self.dropout = NormActDropout(relu=False, dropout=settings.feature_dropout)
        self.readout = settings.readout
        self.virtual = VirtualNode(settings.width, len(layers), settings.dropout) if settings.virtual_node else None
        self._mixes_rows = any(getattr(module, "norm_width", None) for module in layers[-1].modules())

    def forward(self, inputs: Inputs, attention: list[Tensor] | None = None) -> Tensor:
        """Return a vector for each graph of `batch_index`, else for each node of `rows`, else for every destination.

        Each layer's attention weights are appended to `attention`.
        """
        if inputs.is_real is None:
            return self._encode(inputs, attention)
        with counting_only(inputs.is_real, self.embedding, self.layers):
            return self._encode(inputs, attention)

    def _encode(self, inputs: Inputs, attention: list[Tensor] | None) -> Tensor:
        batch_index, rows = inputs.batch_index, inputs.rows
        x, state = self.dropout(self.embedding.of(inputs.nodes)), None
        # The last layer can skip the nodes that nobody asked for, unless a BatchNorm averages over them.
        skips = self.traits.pairs and attention is None and not (self.training and self._mixes_rows)
        for index, graph in enumerate(inputs.graphs):
            edge_feat = inputs.edge_feat[index] if inputs.edge_feat and self.traits.edge_feat else None
            if self.virtual is not None and batch_index is not None:
                x, state = self.virtual(index, batch_index, x, state)
            if skips and rows is not None and inputs.narrowed and index == len(self.layers) - 1:
                graph, edge_ids = inputs.narrowed
                edge_feat = None if edge_feat is None else edge_feat[edge_ids]
                return self.apply_layer(index, graph, (x, x.index_select(0, rows)), edge_feat)
            x = self.apply_layer(index, graph, x, edge_feat, attention, batch_index)
        if batch_index is not None:
            return batch_index.sum(x) if self.readout == "sum" else batch_index.mean(x)
        return x if rows is None else x.index_select(0, rows)

    def apply_layer(
        self,
        index: int,
        graph: Adjacency,
        feat: Features,
        edge_feat: EdgeFeatures | None,
        attention: list[Tensor] | None = None,
        batch_index: BatchIndex | None = None,
    ) -> Tensor:
        """Run one layer with the arguments that it takes, and append its weights to `attention` if that is given."""
        options: dict[str, EdgeFeatures] = {}
        if self.traits.sizes and batch_index is not None:
            options["sizes"] = batch_index.sizes
        if self.traits.sums and graph.weight is not None:
            options["edge_weight"] = graph.weight
        if self.traits.edge_feat and edge_feat is not None:
            options["edge_feat"] = edge_feat
        if attention is None:
            return self.dropout(self.layers[index](graph, feat, **options))
        out, weights = self.layers[index](graph, feat, get_attention=True, **options)
        attention.append(weights)
        return self.dropout(out)
