"""The loader of the graph task cuts its batches on the device, from arrays that are built once."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from egt_dgl.attention.graph.adjacency import CSR, Adjacency
from egt_dgl.nn.models.distances import Distances, shortest_paths
from egt_dgl.nn.models.embedding import SparseEntries
from egt_dgl.nn.models.graphormer import check_sizes, recomputes
from egt_dgl.nn.models.inputs import Inputs
from egt_dgl.nn.models.model import Model
from egt_dgl.nn.models.pooling import BatchIndex
from egt_dgl.tasks.loader import Batch, Kept, Loader
from egt_dgl.utils.indexing import Ranges, join_ranges, upload


class GraphLoader(Loader):
    """A graph loader's items are the graphs of a collection.

    All graphs form one, with its edges in order of destination. So a graph's nodes are one range, and its edges are
    one range, the same by source as by destination. A batch moves some of those ranges together.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        edges, edge_feat = self.message_edges()
        order, sizes = np.argsort(edges[1], kind="stable"), self.data.sizes
        edges = edges[:, order]
        self._whole = self.adjacency(edges, self.data.num_nodes)
        if not np.array_equal(*self.data.graph_of_node[edges]):
            raise ValueError(f"{self.data.name}: an edge joins two of its graphs")
        self._edge_feat = None if edge_feat is None else edge_feat[self.tensor(order)]
        node_start = np.concatenate([[0], sizes.cumsum()])
        edge_start = np.searchsorted(edges[1], node_start)
        self.ranges = np.stack([np.arange(len(sizes)), node_start[:-1], sizes, edge_start[:-1], np.diff(edge_start)])
        """Return for each graph a column of its id, its first node, its nodes, its first edge and its edges."""
        self._entries = None
        if isinstance(self.features, SparseEntries):
            self._entries = np.diff(self.features.edges.rows("dst").indptr.cpu().numpy()[node_start])
        self._distances = None
        if self.architecture.distances:
            check_sizes(sizes)
            self._distances = Distances(shortest_paths(edges, sizes), self.device)
        self._only_batch: Kept[tuple[Inputs, Tensor]] = Kept()
        self._evaluated: Kept[list[Inputs]] = Kept()

    def _cut(self, graphs: np.ndarray) -> tuple[Inputs, Tensor]:
        """Return the inputs for these graphs, and their ids on the device."""
        on_host = self.ranges[:, graphs]
        ranges = upload(on_host, self.device)
        graph, nodes, edges = self.subgraph(ranges, int(on_host[2].sum()), int(on_host[4].sum()))
        inputs = self.inputs(graph, nodes, edges, ranges[0], graphs)
        if self._distances:
            return replace(inputs, parts=self._distances.parts(graphs)), ranges[0]
        return replace(inputs, batch_index=BatchIndex(ranges[2], nodes.owner)), ranges[0]

    def inputs(
        self, graph: Adjacency, nodes: Ranges, edges: Ranges, ids: Tensor, graphs: np.ndarray | None = None
    ) -> Inputs:
        """Gather a batch's features. Sparse ones need the `ids` of its graphs on the host too, as `graphs`."""
        entries = None if self._entries is None else int(self._entries[graphs].sum())
        edge_feat = None if self._edge_feat is None else self._edge_feat[edges.position]
        inputs = self.on_graph(graph, self.nodes.select(nodes.position, entries), edge_feat)
        if (features := self.graph_features) and self.fingerprints:
            entries = features.values[graphs].nnz if isinstance(self.fingerprints.feat, SparseEntries) else None
            inputs = replace(inputs, fingerprints=self.fingerprints.select(ids, entries))
        return inputs

    def subgraph(self, ranges: Tensor, num_nodes: int, num_edges: int) -> tuple[Adjacency, Ranges, Ranges]:
        """Cut out the graphs of some columns of `ranges`, and say where their nodes and edges came from."""
        _, first_node, sizes, first_edge, edge_counts = ranges
        nodes, edges = join_ranges(first_node, sizes, num_nodes), join_ranges(first_edge, edge_counts, num_edges)
        # How far each graph's nodes and edges move towards zero.
        node_shift, edge_shift = first_node - nodes.start[:-1], first_edge - edges.start[:-1]
        end_shift, start_shift = node_shift.index_select(0, edges.owner), edge_shift.index_select(0, nodes.owner)

        def moved(ends: Tensor) -> Tensor:
            return ends.index_select(0, edges.position).sub_(end_shift)

        def starts(rows: CSR) -> Tensor:
            return torch.cat([rows.indptr.index_select(0, nodes.position).sub_(start_shift), edges.start[-1:]])

        whole, by_src = self._whole, self._whole.rows("src")
        src, dst = moved(whole.src), moved(whole.dst)
        in_order = torch.arange(len(src), dtype=torch.int32, device=self.device)
        by_source = by_src.edge.index_select(0, edges.position).sub_(edge_shift.index_select(0, edges.owner))
        graph = Adjacency(
            src,
            dst,
            num_nodes,
            num_nodes,
            by_dst=CSR(starts(whole.rows("dst")), src.int(), in_order),
            by_src=CSR(starts(by_src), moved(by_src.indices), by_source),
            longest_row=whole.longest_row,
        )
        return graph, nodes, edges

    @property
    def can_be_padded(self) -> bool:
        """Say whether the numbers of graphs, nodes and edges decide the shape of every tensor in a batch."""
        features = self.features, self.fingerprints and self.fingerprints.feat
        is_dense = all(x is None or isinstance(x, Tensor) for x in features) and not self.sparse_edge_features
        return is_dense and self._distances is None

    def shuffled(self, items: np.ndarray) -> list[np.ndarray]:
        """Draw the graphs of each batch of an epoch."""
        return self.in_batches(self.order.permutation(items))

    def batch_of(self, graphs: np.ndarray) -> Batch:
        """Cut the training batch of these graphs."""
        return self._labelled(*self._cut(graphs))

    def _labelled(self, inputs: Inputs, ids: Tensor) -> Batch:
        return self.batch(inputs, self.labels_of(ids))

    def training(self, items: np.ndarray) -> Iterator[Batch]:
        """Yield the shuffled batches of one epoch."""
        if self.fits_one_batch(items):
            yield self._labelled(*self._only_batch.get(items, self._cut))
        else:
            yield from map(self.batch_of, self.shuffled(items))

    def training_repeats(self, items: np.ndarray) -> bool:
        """Say whether every epoch takes the same single step, so that a CUDA graph can replay it."""
        if not self.fits_one_batch(items) or self.sparse_edge_features:
            return False
        parts = self._only_batch.get(items, self._cut)[0].parts
        return parts is None or not recomputes(parts)  # to recompute, the host saves the random generator's state

    def _cut_all(self, items: np.ndarray) -> list[Inputs]:
        return [self._cut(graphs)[0] for graphs in self.in_batches(items)]

    def embed(self, model: Model, items: np.ndarray) -> Tensor:
        """Return the `[items, width]` readouts of these graphs."""
        return torch.cat([model.encode(inputs) for inputs in self._evaluated.get(items, self._cut_all)])
