"""What a model reads in one step. All of it is checked, and lies on the model's device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.graph.adjacency import CSR, Adjacency
from egt_dgl.attention.graph.subgraph import Subgraph
from egt_dgl.nn.models.distances import Part
from egt_dgl.nn.models.embedding import Nodes
from egt_dgl.nn.models.pooling import BatchIndex
from egt_dgl.nn.models.ranking_decoder import LinkEvidence
from egt_dgl.nn.parts import EdgeFeatures
from egt_dgl.utils.indexing import join_ranges


class Narrowed(NamedTuple):
    """The edges into some of a graph's destinations, with which a last layer can skip the others."""

    graph: Subgraph
    edge_ids: Tensor


def narrow(graph: Adjacency, rows: Tensor, num_edges: int) -> Narrowed:
    """Keep the `num_edges` edges into `rows`, so that destination i of the result is `rows[i]`."""
    by_dst = graph.rows("dst")
    edges = join_ranges(by_dst.indptr.index_select(0, rows), graph.in_degrees.index_select(0, rows), num_edges)
    src, edge_ids = by_dst.indices.index_select(0, edges.position), by_dst.edge.index_select(0, edges.position)
    out_degrees, in_degrees = graph.whole_degrees()
    subgraph = Subgraph(
        src.long(),
        edges.owner,
        graph.num_src,
        len(rows),
        whole_out_degrees=out_degrees,
        whole_in_degrees=in_degrees.index_select(0, rows),
        weight=None if graph.weight is None else graph.weight.index_select(0, edge_ids),
        by_dst=CSR(edges.start, src, torch.arange(num_edges, dtype=torch.int32, device=rows.device)),
    )
    return Narrowed(subgraph, edge_ids)


@dataclass(frozen=True)
class Inputs:
    """The inputs of one step, on which a model reads no tensor's value on the host."""

    graphs: Sequence[Adjacency]  # one for each layer, the input side first
    nodes: Nodes  # the first graph's sources
    edge_feat: Sequence[EdgeFeatures] | None = None  # one for each layer

    # Node tasks
    rows: Tensor | None = None  # the last graph's destinations that are wanted; by default all
    narrowed: Narrowed | None = None  # its edges into `rows`

    # Graph tasks
    batch_index: BatchIndex | None = None
    is_real: Tensor | None = None  # in a padded batch, `[nodes, 1]`: zero for the nodes that only fill it up
    parts: list[Part] | None = None  # for Graphormer
    fingerprints: Nodes | None = None  # a row for each graph

    # Link tasks
    pairs: Tensor | None = None  # [2, pairs]
    evidence: LinkEvidence | None = None  # for the ranking decoder
