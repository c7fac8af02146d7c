"""The libraries' layers are put together here as in their own examples. Each model is called `(graphs, **inputs)`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.models.batches import MOLECULES, NODE_TYPES, RELATIONS
from egt_dgl.errors import import_dgl

WIDTH, HEADS, DROPOUT = 64, 8, 0.2


class Sizes(NamedTuple):
    """The sizes that a model takes from its data and its case."""

    features: int
    edge_features: int
    classes: int
    layers: int


class Stock(nn.Module):
    """Wrap one of `torch_geometric.nn.models`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, graphs: list[Any], x: Tensor, **more: Tensor) -> Tensor:
        """Return the logits."""
        return self.model(x, graphs[0], **more)


class Stack(nn.Module):
    """Apply layers `conv(width in)` with ReLU and dropout, and then a linear classifier."""

    def __init__(self, conv: Callable[[int], nn.Module], sizes: Sizes) -> None:
        super().__init__()
        self.convs = nn.ModuleList(conv(WIDTH if i else sizes.features) for i in range(sizes.layers))
        self.classifier = nn.Linear(WIDTH, sizes.classes)

    def forward(self, graphs: list[Any], x: Tensor) -> Tensor:
        """Return the logits."""
        for i, conv in enumerate(self.convs):
            x = F.dropout(self.convolve(conv, graphs[i % len(graphs)], x).relu(), DROPOUT, self.training)
        return self.classifier(x)

    def convolve(self, conv: nn.Module, graph: Any, x: Tensor) -> Tensor:
        """Apply one layer to its graph."""
        return conv(x, graph)


class OnDGL(Stack):
    """Apply DGL's layers, and join their heads."""

    def convolve(self, conv: nn.Module, graph: Any, x: Tensor) -> Tensor:
        """Apply one layer to its graph."""
        return conv(graph, x).flatten(1)


class OnBlocks(Stack):
    """Apply PyG's layers to blocks, which come with their numbers of destinations."""

    def convolve(self, conv: nn.Module, graph: Any, x: Tensor) -> Tensor:
        """Apply one layer to its graph."""
        edges, num_dst = graph
        return conv((x, x[:num_dst]), edges)


class WithBonds(nn.Module):
    """Embed atoms and bonds, then apply residual layers with batch norm, or `GPSConv`s with their own."""

    def __init__(self, conv: Callable[[], nn.Module], sizes: Sizes) -> None:
        super().__init__()
        self.atoms, self.bonds = nn.Linear(sizes.features, WIDTH), nn.Linear(sizes.edge_features, WIDTH)
        self.convs = nn.ModuleList(conv() for _ in range(sizes.layers))
        self.norms = nn.ModuleList(nn.BatchNorm1d(WIDTH) for x in self.convs if not isinstance(x, pyg.GPSConv))
        self.classifier = nn.Linear(WIDTH, sizes.classes)

    def forward(self, graphs: list[Any], x: Tensor, edge_attr: Tensor, batch: Tensor) -> Tensor:
        """Return the logits."""
        x, edge_attr = self.atoms(x), self.bonds(edge_attr)
        for i, conv in enumerate(self.convs):
            if self.norms:
                x = x + self.norms[i](conv(x, graphs[0], edge_attr)).relu()
            else:
                x = conv(x, graphs[0], batch, edge_attr=edge_attr)
        return self.classifier(pyg.global_mean_pool(x, batch, MOLECULES))


class Pooled(nn.Module):
    """Take the mean of a model's outputs over each molecule."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, graphs: list[Any], x: Tensor, batch: Tensor) -> Tensor:
        """Return the logits."""
        return pyg.global_mean_pool(self.model(graphs, x), batch, MOLECULES)


class HGT(nn.Module):
    """Apply `HGTConv` layers to a bibliography, and classify its authors."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        metadata = list(NODE_TYPES), RELATIONS
        self.convs = nn.ModuleList(pyg.HGTConv(WIDTH, WIDTH, metadata, heads=2) for _ in range(sizes.layers))
        self.classifier = nn.Linear(WIDTH, sizes.classes)

    def forward(self, graphs: Sequence[Any], **x: Tensor) -> Tensor:
        """Return the logits."""
        for conv in self.convs:
            x = conv(x, dict(zip(RELATIONS, graphs, strict=True)))
        return self.classifier(x["author"])


def stock(name: str, **options: object) -> Callable[[Sizes], nn.Module]:
    """Return a function that builds one of PyG's own models."""
    model = getattr(pyg.models, name)
    return lambda sizes: Stock(model(sizes.features, WIDTH, sizes.layers, sizes.classes, DROPOUT, **options))


def from_dgl(name: str, *arguments: object, **options: object) -> Callable[[Sizes], nn.Module]:
    """Return a function that builds a stack of one of DGL's layers."""
    return lambda sizes: OnDGL(lambda width: getattr(import_dgl().nn, name)(width, *arguments, **options), sizes)


def attentive_fp(sizes: Sizes) -> nn.Module:
    """Build PyG's `AttentiveFP`."""
    return Stock(pyg.AttentiveFP(sizes.features, WIDTH, sizes.classes, sizes.edge_features, sizes.layers, 2, DROPOUT))


def gine() -> nn.Module:
    """Build a `GINEConv` with an MLP of two layers."""
    return pyg.GINEConv(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)))
