"""Whole models for nodes, graphs and links: an embedding, any architecture, and a linear classifier."""

from typing import Any

import torch
from torch import Tensor, nn

from egt_dgl.attention.adjacency import Adjacency, Graph, as_adjacency, is_dgl_graph
from egt_dgl.errors import InputError
from egt_dgl.native.activate import Activate
from egt_dgl.nn.architectures import Architecture, find_architecture
from egt_dgl.nn.embedding import Embedding, Inputs
from egt_dgl.nn.pooling import Members
from egt_dgl.settings import Settings


class Model(nn.Module):
    """What the three models share.

    Args:
        model: a name, such as "EGT", "GCN" or "Graphormer".
        in_feats, out_feats: the input width, and the number of classes or targets.
        categorical: the inputs are one-hot, so the embedding starts as an embedding table does.
        edge_feats: the width of `edge_feat`, which EGT and GIN use.
        backend: see `edge_attention`.
        settings: `width`, `heads`, `layers`, `dropout` and the other model settings of a study.

    GT and NAGphormer also take `positions=`, from `egt_dgl.datasets.laplacian_encoding`.
    """

    task: str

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
        if self.task not in architecture.tasks:
            raise InputError(f"{model} is for {' and '.join(architecture.tasks)} tasks, not for {self.task} tasks")
        self.settings = s = Settings().updated({**settings, **architecture.fixed})
        if s.virtual_node and self.task != "graph":
            raise InputError(f"virtual_node is for graph tasks, not for {self.task} tasks")
        positions = s.eigenvectors if architecture.positions else 0
        embedding = Embedding(in_feats, s.width, table=categorical and s.table_embedding, positions=positions)
        self.encoder = architecture.build(embedding, s, backend, edge_feats)
        self.classifier = self._classifier(s, out_feats)

    def _classifier(self, settings: Settings, out_feats: int) -> nn.Module:
        return nn.Linear(settings.width, out_feats)

    def _encode(self, graph: Any, feat: Inputs, **extra: Any) -> Tensor:
        depth, device = self.settings.layers, next(self.parameters()).device
        graphs = list(graph) if isinstance(graph, list | tuple) else [graph] * depth
        if len(graphs) != depth:
            raise ValueError(f"the model has {depth} layers, but {len(graphs)} blocks were given")
        if isinstance(extra.get("edge_feat"), Tensor):
            extra["edge_feat"] = [extra["edge_feat"]] * depth
        count = len(feat)
        for index, given in enumerate(graphs):
            kept = given.num_dst if isinstance(given, Adjacency) else count
            kept = given.num_dst_nodes() if is_dgl_graph(given) else kept
            graphs[index], count = as_adjacency(given, count, kept).to(device), kept
        return self.encoder(graphs, feat, **{key: value for key, value in extra.items() if value is not None})

    def embed(self, *inputs: Any, **extra: Any) -> Tensor:
        """What the classifier reads."""
        raise NotImplementedError

    def forward(self, *inputs: Any, **extra: Any) -> Tensor:
        return self.classifier(self.embed(*inputs, **extra))


class NodeModel(Model):
    """`model(graph, feat)` gives `[nodes, out_feats]`, or with `rows=` only those nodes' outputs.

    `graph` may be a list of sampled blocks. See `Model` for the arguments.
    """

    task = "node"

    def embed(self, graph: Graph, feat: Inputs, **extra: Any) -> Tensor:
        return self._encode(graph, feat, **extra)


class GraphModel(Model):
    """`model(graph, feat)` gives `[graphs, out_feats]` for a `dgl.batch`.

    With an edge tensor, `sizes=` gives each graph's node count. See `Model` for the arguments.
    """

    task = "graph"

    def embed(self, graph: Graph, feat: Inputs, sizes: Tensor | None = None, **extra: Any) -> Tensor:
        if sizes is None:
            sizes = graph.batch_num_nodes() if is_dgl_graph(graph) else torch.tensor([len(feat)])
        if int(sizes.sum()) != len(feat):
            raise ValueError(f"the graphs have {int(sizes.sum())} nodes in all, but feat has {len(feat)} rows")
        members = Members(sizes.to(next(self.parameters()).device, torch.int64))
        return self._encode(graph, feat, members=members, **extra)


class LinkModel(Model):
    """`model(graph, feat, pairs)` scores `[2, pairs]` node pairs, the same in either direction.

    The classifier is an MLP of the two nodes' elementwise product. See `Model` for the arguments.
    """

    task = "link"

    def _classifier(self, settings: Settings, out_feats: int) -> nn.Module:
        width = settings.width
        return nn.Sequential(nn.Linear(width, width), Activate(dropout=settings.dropout), nn.Linear(width, out_feats))

    def embed(self, graph: Graph, feat: Inputs, pairs: Tensor | None = None, **extra: Any) -> Tensor:
        """Without `pairs`, the nodes' own vectors."""
        nodes = self._encode(graph, feat, **extra)
        return nodes if pairs is None else nodes.index_select(0, pairs[0]) * nodes.index_select(0, pairs[1])


MODEL_FOR_TASK = {kind.task: kind for kind in (NodeModel, GraphModel, LinkModel)}
