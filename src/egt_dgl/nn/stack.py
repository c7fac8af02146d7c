"""Message-passing layers, one after another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from egt_dgl.attention.adjacency import Adjacency
from egt_dgl.native.activate import Activate
from egt_dgl.nn.embedding import Embedding, Inputs
from egt_dgl.nn.pooling import Members, VirtualNode
from egt_dgl.settings import Settings


@dataclass(frozen=True)
class Traits:
    """What a kind of layer can be handed."""

    sums: bool = False  # its messages add up, so a sample is scaled through `edge_weight`
    edge_feat: bool = False
    attention: bool = False  # it takes `get_attention`
    pairs: bool = True  # it takes (source, destination) features whatever their order


class Stack(nn.Module):
    """An embedding and layers, with a virtual node if the settings ask for one."""

    def __init__(self, embedding: Embedding, layers: Sequence[nn.Module], traits: Traits, settings: Settings) -> None:
        super().__init__()
        self.embedding, self.layers, self.traits = embedding, nn.ModuleList(layers), traits
        self.dropout = Activate(relu=False, dropout=settings.feature_dropout)
        self.readout = settings.readout
        self.virtual = VirtualNode(settings.width, len(layers), settings.dropout) if settings.virtual_node else None
        self._mixes_rows = any(getattr(module, "norm_width", None) for module in layers[-1].modules())

    def forward(
        self,
        graphs: Sequence[Adjacency],
        feat: Inputs,
        *,
        positions: Tensor | None = None,
        edge_feat: Sequence[Tensor] | None = None,
        members: Members | None = None,
        rows: Tensor | None = None,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        """A vector for each graph of `members`, else for each node of `rows`, else for every destination.

        `graphs` and `edge_feat` have an entry for each layer. Attention weights are appended to `attention`.
        """
        x, state = self.dropout(self.embedding(feat, positions)), None
        # The last layer can skip the nodes that nobody asked for, unless a BatchNorm averages over them.
        narrow = self.traits.pairs and attention is None and not (self.training and self._mixes_rows)
        for index, graph in enumerate(graphs):
            edges = edge_feat[index] if edge_feat and self.traits.edge_feat else None
            if self.virtual is not None and members is not None:
                x, state = self.virtual(index, members, x, state)
            if narrow and rows is not None and index == len(graphs) - 1 and len(rows) < graph.num_dst:
                wanted, place = rows.unique(return_inverse=True)
                graph, ids = graph.into(wanted)
                x = self.apply_layer(
                    index, graph, (x, x.index_select(0, wanted)), None if edges is None else edges[ids]
                )
                return x if wanted.equal(rows) else x[place]
            x = self.apply_layer(index, graph, x, edges, attention)
        if members is not None:
            return members.sum(x) if self.readout == "sum" else members.mean(x)
        return x if rows is None else x.index_select(0, rows)

    def apply_layer(
        self,
        index: int,
        graph: Adjacency,
        feat: Any,
        edge_feat: Tensor | None,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        options: dict[str, Any] = {}
        if self.traits.sums and graph.whole and graph.whole.weight is not None:
            options["edge_weight"] = graph.whole.weight
        if self.traits.edge_feat and edge_feat is not None:
            options["edge_feat"] = edge_feat
        if attention is None:
            return self.dropout(self.layers[index](graph, feat, **options))
        out, weights = self.layers[index](graph, feat, get_attention=True, **options)
        attention.append(weights)
        return self.dropout(out)
