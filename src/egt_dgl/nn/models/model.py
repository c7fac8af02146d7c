"""Whole models for nodes, graphs and links: an embedding, any architecture, and a linear classifier."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.graph.convert import DGLGraph, Graph, as_adjacency, is_dgl_graph
from egt_dgl.errors import InputError
from egt_dgl.nn.fused.norm_act_dropout import NormActDropout
from egt_dgl.nn.models.architectures import Architecture, find_architecture
from egt_dgl.nn.models.distances import Distances, shortest_paths
from egt_dgl.nn.models.embedding import Embedding, NodeFeatures, Nodes
from egt_dgl.nn.models.graphormer import Graphormer, check_sizes
from egt_dgl.nn.models.inputs import Inputs, narrow
from egt_dgl.nn.models.pooling import BatchIndex
from egt_dgl.nn.models.ranking_decoder import CommonNeighbours, LinkEvidence, RankingDecoder
from egt_dgl.nn.models.stack import Stack
from egt_dgl.settings import Settings

PerLayer = Tensor | Sequence[Tensor]
"""One tensor for all layers, or one for each layer's block."""


PROFILE_WIDTH = 6
"""Of `datasets.descriptors.degree_profile`."""


class Model(nn.Module):
    """The base of the models for nodes, graphs and links: an embedding, an encoder, and a classifier."""

    task: str  # its name, for messages
    pools = False  # its classifier reads a vector for each graph, not for each node
    own_settings: tuple[str, ...] = ()  # those that no other kind of model can be built with

    def __init__(
        self,
        model: str | Architecture,
        in_feats: int,
        out_feats: int,
        *,
        categorical: bool = False,
        edge_feats: int | None = None,
        backend: str = "auto",
        **settings: Any,
    ) -> None:
        super().__init__()
        architecture = find_architecture(model)
        if not self.takes(architecture):
            raise InputError(f"{model} is for {architecture.purpose} tasks, not for {self.task} tasks")
        self.settings = s = Settings().updated({**settings, **architecture.fixed})
        for kind in Model.__subclasses__():
            for key in kind.own_settings:
                if getattr(s, key) and key not in self.own_settings:
                    raise InputError(f"{key} is for {kind.task} tasks, not for {self.task} tasks")
        self.backend = backend
        positions = s.eigenvectors if architecture.positions else 0
        table = categorical and s.table_embedding
        extra = (PROFILE_WIDTH * s.degree_profile + (out_feats + 1) * s.label_inputs) if architecture.layer else 0
        embedding = Embedding(in_feats, s.width, table=table, positions=positions, walks=s.random_walks, extra=extra)
        self.encoder = architecture.build(embedding, s, backend, edge_feats)
        self.classifier = self._classifier(s, out_feats)

    @classmethod
    def takes(cls, architecture: Architecture) -> bool:
        """Return whether this kind of model can be built on the architecture."""
        return architecture.per_graph if cls.pools else architecture.per_node

    def _classifier(self, settings: Settings, out_feats: int) -> nn.Module:
        return nn.Linear(settings.width, out_feats)

    def forward(self, graph: Graph, feat: NodeFeatures, *arguments: Any, **options: Any) -> Tensor:
        """Return the logits, or the scaled values of a regression, for each node, graph or pair."""
        return self.classifier(self.embed(graph, feat, *arguments, **options))

    def embed(
        self, graph: Graph, feat: NodeFeatures, *arguments: Any, attention: list[Tensor] | None = None, **options: Any
    ) -> Tensor:
        """Return what the last linear map reads, and append each layer's weights to `attention` if it is given."""
        return self.encode(self.inputs(graph, feat, *arguments, **options), attention)

    def encode(self, inputs: Inputs, attention: list[Tensor] | None = None) -> Tensor:
        """Return what the classifier reads, from inputs that are already checked and on the device."""
        return self.encoder(inputs) if attention is None else self.encoder(inputs, attention)

    def inputs(
        self,
        graph: Graph,
        feat: NodeFeatures,
        *,
        positions: Tensor | None = None,
        edge_feat: PerLayer | None = None,
        rows: Tensor | None = None,
    ) -> Inputs:
        """Check the arguments of a call, and move them to the device."""
        depth, device = self.settings.layers, next(self.parameters()).device
        given: list[DGLGraph] = list(graph) if isinstance(graph, list | tuple) else [graph] * depth
        if len(given) != depth:
            raise ValueError(f"the model has {depth} layers, but {len(given)} blocks were given")
        graphs, num_src = [], len(feat)
        for block in given:
            num_dst = block.num_dst if isinstance(block, Adjacency) else num_src
            num_dst = block.num_dst_nodes() if is_dgl_graph(block) else num_dst
            graphs.append(as_adjacency(block, num_src, num_dst).to(device))
            num_src = num_dst
        narrowed = None
        if rows is not None:
            rows = rows.to(device)
            if isinstance(self.encoder, Stack) and len(rows) < graphs[-1].num_dst:
                narrowed = narrow(graphs[-1], rows, int(graphs[-1].in_degrees.index_select(0, rows).sum()))
        per_layer = [edge_feat] * depth if isinstance(edge_feat, Tensor) else edge_feat
        return Inputs(graphs, Nodes(feat, positions), per_layer, rows=rows, narrowed=narrowed)


class NodeModel(Model):
    """A model that predicts for each node.

    `model(graph, feat)` returns `[nodes, out_feats]`, or with `rows=` only the outputs of those nodes.
    `graph` may be a list of sampled blocks.

    GT and NAGphormer also take `positions=`, from `egt_dgl.datasets.laplacian_encoding`. With the setting
    `random_walks`, the columns of `random_walk_encoding` follow those. `embed` takes what the call takes, and gives
    what the classifier reads. Both append each layer's weights to a list `attention=`.

    Args:
        model: a name, such as "EGT", "GCN" or "Graphormer".
        in_feats: the input width.
        out_feats: the number of classes or targets.
        categorical: the inputs are one-hot, so the embedding starts as an embedding table does.
        edge_feats: the width of `edge_feat`, which EGT and GIN use.
        backend: see `edge_attention`.
        settings: `width`, `heads`, `layers`, `dropout` and the other model settings of a study.
    """

    task = "node"
    own_settings = ("label_inputs",)


class GraphModel(Model):
    """A model that predicts for each graph of a batch.

    `model(graph, feat)` returns `[graphs, out_feats]` for a `dgl.batch`.
    With an edge tensor, `sizes=` gives each graph's node count. It takes the arguments of `NodeModel`.

    Graphormer finds the shortest paths at each call, unless `distances=` holds a matrix of them for each graph. It
    caps degrees at 64 and distances at 20, refuses graphs of over 2,000 nodes, and ignores `batch_norm`.
    """

    task, pools = "graph", True
    own_settings = ("virtual_node", "random_walks", "fingerprints")

    def __init__(self, *arguments: Any, graph_feats: int = 0, **options: Any) -> None:
        """Build the model, with `graph_feats` as the width of the fingerprints."""
        super().__init__(*arguments, **options)
        if self.settings.fingerprints:
            width = self.settings.width
            self.fingerprint_map = Embedding(max(graph_feats, 1), width)
            self.fingerprint_mlp = nn.Sequential(NormActDropout(dropout=0.5), nn.Linear(width, width))

    def encode(self, inputs: Inputs, attention: list[Tensor] | None = None) -> Tensor:
        """Return one embedding for each graph, with its fingerprint's if the model reads those."""
        readout = super().encode(inputs, attention)
        if not self.settings.fingerprints:
            return readout
        if inputs.fingerprints is None:
            raise ValueError("the setting fingerprints needs the data set; call the trained model's predict")
        # Half of the graphs train without them; else they are learned by heart, and the layers learn little.
        share = nn.functional.dropout(readout.new_full((len(readout), 1), 0.5), 0.5, self.training)
        return readout + share * self.fingerprint_mlp(self.fingerprint_map.of(inputs.fingerprints))

    def inputs(  # type: ignore[override]
        self,
        graph: Graph,
        feat: NodeFeatures,
        sizes: Tensor | None = None,
        *,
        positions: Tensor | None = None,
        edge_feat: PerLayer | None = None,
        distances: Sequence[Tensor] | None = None,
    ) -> Inputs:
        """Gather the inputs of a batch of graphs, where `sizes` counts each graph's nodes."""
        if sizes is None:
            batch: DGLGraph = graph
            sizes = batch.batch_num_nodes() if is_dgl_graph(batch) else torch.tensor([len(feat)])
        if int(sizes.sum()) != len(feat):
            raise ValueError(f"the graphs have {int(sizes.sum())} nodes in all, but feat has {len(feat)} rows")
        inputs = super().inputs(graph, feat, positions=positions, edge_feat=edge_feat)
        src, dst = inputs.graphs[0].src, inputs.graphs[0].dst
        if not isinstance(self.encoder, Graphormer):
            sizes = sizes.to(src.device, torch.int64)
            return replace(inputs, batch_index=BatchIndex(sizes, torch.repeat_interleave(sizes, output_size=len(feat))))
        check_sizes(sizes.tolist())
        if distances is None:
            distances = shortest_paths(torch.stack([src, dst]).cpu().numpy(), sizes.long().cpu().numpy())
        return replace(inputs, parts=Distances(distances, src.device).parts(np.arange(len(sizes))))


class LinkModel(Model):
    """A model that scores pairs of nodes.

    `model(graph, feat, pairs)` takes `[2, pairs]` node ids, and scores a pair the same in either direction.
    The classifier is an MLP of the two nodes' elementwise product. With the setting `directed_scores`, the first
    node's vector passes through a linear map before that, so the directions differ. The setting `ranking_decoder` puts
    a `RankingDecoder` in the classifier's place. It takes the arguments of `NodeModel`.
    """

    task = "link"
    own_settings = ("directed_scores", "ranking_decoder", "relations")

    def _classifier(self, settings: Settings, out_feats: int) -> nn.Module:
        width = settings.width
        if settings.ranking_decoder:
            self.decoder = RankingDecoder(width, settings.directed_scores, len(settings.relations))
            return nn.Identity()
        if settings.directed_scores:
            self.source_map = nn.Linear(width, width)
        return nn.Sequential(
            nn.Linear(width, width), NormActDropout(dropout=settings.dropout), nn.Linear(width, out_feats)
        )

    def encode(self, inputs: Inputs, attention: list[Tensor] | None = None) -> Tensor:
        """Return an embedding for each pair, or for each node if the inputs name no pairs."""
        nodes = super().encode(inputs, attention)
        if inputs.pairs is None:
            return nodes
        if self.settings.ranking_decoder:
            return self.decoder(nodes, inputs.pairs, inputs.evidence)
        return self.as_sources(nodes).index_select(0, inputs.pairs[0]) * nodes.index_select(0, inputs.pairs[1])

    def as_sources(self, nodes: Tensor) -> Tensor:
        """Return the embeddings that the nodes have as the sources of links."""
        return self.source_map(nodes) if hasattr(self, "source_map") else nodes

    def inputs(self, graph: Graph, feat: NodeFeatures, pairs: Tensor | None = None, **options: Any) -> Inputs:
        """Check the arguments of a call. Without `pairs`, `embed` returns the vectors of the nodes themselves."""
        inputs = replace(super().inputs(graph, feat, **options), pairs=pairs)
        if pairs is None or not self.settings.ranking_decoder:
            return inputs
        first = inputs.graphs[0]
        common = CommonNeighbours(torch.stack([first.src, first.dst]).cpu().numpy(), len(feat), first.src.device)
        return replace(inputs, evidence=LinkEvidence(common.log_degrees, common.of_pairs(pairs.cpu().numpy())))
