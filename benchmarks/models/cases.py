"""List the models and what each is measured on. The list was fixed before any was timed."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch_geometric.nn as pyg
from torch import nn

from benchmarks.models import batches
from benchmarks.models.networks import (
    DROPOUT,
    HEADS,
    HGT,
    WIDTH,
    OnBlocks,
    Pooled,
    Sizes,
    Stack,
    WithBonds,
    attentive_fp,
    from_dgl,
    gine,
    stock,
)
from egt_dgl.datasets import Dataset

ATTENTION, SUMS, BLOCKS, MOLECULES = "attention on a whole graph", "sums on a whole graph", "blocks", "molecules"
GENERATED = "generated"


class Model(NamedTuple):
    """A model that wants `loops` is given a graph that has them, as PyG advises for speed."""

    library: str
    name: str
    build: Callable[[Sizes], nn.Module]
    loops: bool = False
    takes_csr: bool = False


class Case(NamedTuple):
    """A model with the data that it is timed on."""

    group: str
    model: Model
    graph: str
    layers: int

    @property
    def name(self) -> str:
        """The name that `--cases` matches."""
        return f"{self.model.library}-{self.model.name}-{self.graph}{'-blocks' * (self.group == BLOCKS)}".lower()

    def batches(self, data: Dataset) -> Iterator[batches.Batch]:
        """Yield the batches that the case trains on."""
        kinds = {BLOCKS: batches.sampled_blocks, MOLECULES: batches.molecules}
        return kinds.get(self.group, batches.whole_graph)(data, self.model.loops)


def _pooled(model: Model) -> Model:
    return model._replace(build=lambda sizes: Pooled(model.build(sizes)))


_HEADS = WIDTH // HEADS, HEADS
_transformer = partial(pyg.TransformerConv, out_channels=WIDTH // HEADS, heads=HEADS, dropout=DROPOUT)
_gat = partial(pyg.GATConv, out_channels=WIDTH // HEADS, heads=HEADS, dropout=DROPOUT, add_self_loops=False)
_gated = partial(pyg.ResGatedGraphConv, WIDTH, WIDTH, edge_dim=WIDTH)

GAT = Model("PyG", "GAT", stock("GAT", heads=HEADS, add_self_loops=False), loops=True, takes_csr=True)
GATV2 = GAT._replace(name="GATv2", build=stock("GAT", heads=HEADS, add_self_loops=False, v2=True))
TRANSFORMER = Model("PyG", "Transformer", partial(Stack, _transformer), takes_csr=True)
GCN = Model("PyG", "GCN", stock("GCN", cached=True), takes_csr=True)
SAGE = Model("PyG", "SAGE", stock("GraphSAGE"), takes_csr=True)
GIN = Model("PyG", "GIN", stock("GIN", norm="batch_norm"), takes_csr=True)
DGL_GAT = Model("DGL", "GAT", from_dgl("GATConv", *_HEADS, attn_drop=DROPOUT), loops=True)
DGL_GATV2 = Model("DGL", "GATv2", from_dgl("GATv2Conv", *_HEADS, attn_drop=DROPOUT), loops=True)
DGL_DOT = Model("DGL", "DotGat", from_dgl("DotGatConv", *_HEADS), loops=True)
DGL_GCN = Model("DGL", "GCN", from_dgl("GraphConv", WIDTH), loops=True)
DGL_SAGE = Model("DGL", "SAGE", from_dgl("SAGEConv", WIDTH, "mean"))

CASES = [
    Case(ATTENTION, GAT, "Cora", 2),
    Case(ATTENTION, GAT, "Tolokers", 2),
    Case(ATTENTION, GATV2, "Photo", 2),
    Case(ATTENTION, TRANSFORMER, "Pubmed", 2),
    Case(ATTENTION, TRANSFORMER, "Photo", 3),
    Case(ATTENTION, Model("PyG", "HGT", HGT), GENERATED, 2),
    Case(ATTENTION, DGL_GAT, "Pubmed", 2),
    Case(ATTENTION, DGL_GATV2, "Photo", 2),
    Case(ATTENTION, DGL_DOT, "Computer", 3),
    Case(SUMS, GCN, "Pubmed", 2),
    Case(SUMS, SAGE, "Tolokers", 3),
    Case(SUMS, DGL_GCN, "Cora", 2),
    Case(SUMS, DGL_SAGE, "Photo", 3),
    Case(BLOCKS, GAT._replace(build=partial(OnBlocks, _gat)), "Tolokers", 2),
    Case(BLOCKS, SAGE._replace(build=partial(OnBlocks, partial(pyg.SAGEConv, out_channels=WIDTH))), "Pubmed", 2),
    Case(BLOCKS, DGL_GAT, "Pubmed", 2),
    Case(BLOCKS, DGL_SAGE, "Tolokers", 2),
    Case(MOLECULES, _pooled(GIN), "NCI1", 4),
    Case(MOLECULES, _pooled(GAT), "NCI1", 3),
    Case(MOLECULES, _pooled(DGL_GAT), "NCI1", 3),
    Case(MOLECULES, Model("PyG", "GINE", partial(WithBonds, gine)), "ogbg-molbace", 4),
    Case(MOLECULES, Model("PyG", "ResGated", partial(WithBonds, _gated)), "ogbg-molbace", 4),
    Case(MOLECULES, Model("PyG", "AttentiveFP", attentive_fp), "ogbg-molbace", 2),
    Case(MOLECULES, Model("PyG", "GPS", partial(WithBonds, lambda: pyg.GPSConv(WIDTH, gine(), 4))), "ogbg-molbace", 3),
]
