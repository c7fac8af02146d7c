"""Nodes of one graph: all at once, or on sampled blocks."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from egt_dgl.datasets.sampling import Block, Neighbourhoods
from egt_dgl.nn.models import Model
from egt_dgl.nn.stack import Stack
from egt_dgl.training.feeds import EVALUATION, Batch, Feed

CHUNK = 2**21
"""Nodes plus edges in one step of layer-by-layer inference. Smaller graphs are evaluated whole."""


class NodeFeed(Feed):
    @cached_property
    def whole_graph(self) -> dict[str, Any]:
        edges, edge_feat = self.message_edges()
        return {"graph": self.adjacency(edges, self.data.num_nodes), "edge_feat": edge_feat}

    @cached_property
    def _neighbourhoods(self) -> Neighbourhoods:
        return Neighbourhoods(self.data.edges, self.data.num_nodes, self.settings.self_loops)

    @cached_property
    def _edge_feat(self) -> Tensor | None:
        """With self-loops, the last row is a loop's, which is where a block's edge id of -1 points."""
        return self.message_edges()[1] if self.data.edge_features else None

    def _sampled(self, seeds: np.ndarray | None, rng: np.random.Generator, training: bool) -> dict[str, Any]:
        """Blocks for `seeds`, or for every node."""
        nodes = torch.arange(self.data.num_nodes) if seeds is None else torch.from_numpy(seeds)
        s = self.settings
        blocks = self._neighbourhoods.sample(nodes, s.fanouts, int(rng.integers(2**31)), s.rescale)
        return {
            "graph": [block.graph for block in blocks],
            "edge_feat": None if self._edge_feat is None else [self._edge_feat[block.edge_ids] for block in blocks],
            **self.node_inputs(None if seeds is None else blocks[0].sources, training),
        }

    @cached_property
    def _fixed_sample(self) -> dict[str, Any]:
        return self._sampled(None, self.stream(EVALUATION), training=False)

    def training(self, items: np.ndarray) -> Iterator[Batch]:
        s = self.settings
        for nodes in self.in_batches(self.order.permutation(items) if s.batch_size else items):
            rows = self.tensor(nodes)
            if s.fanouts and s.resample and s.batch_size:
                inputs = self._sampled(nodes, self.order, training=True)
            elif s.fanouts and s.resample:
                inputs = {**self._sampled(None, self.order, training=True), "rows": rows}
            else:
                graph = self._fixed_sample if s.fanouts else self.whole_graph
                inputs = {**graph, **self.node_inputs(None, training=True), "rows": rows}
            yield Batch(inputs, self.labels[rows])

    def embed(self, model: Model, items: np.ndarray) -> Tensor:
        rows = self.tensor(items)
        if self.settings.fanouts and self.settings.sampled_evaluation:
            return model.embed(**self._fixed_sample, rows=rows)
        if isinstance(model.encoder, Stack) and self.data.num_nodes + self.data.edges.shape[1] > CHUNK:
            return self._layer_by_layer(model.encoder)[rows]
        return model.embed(**self.whole_graph, **self.node_inputs(None, training=False), rows=rows)

    def _layer_by_layer(self, stack: Stack) -> Tensor:
        """Exact, in the memory of two vectors for each node and one chunk."""
        x = stack.embedding(self.features, self.positions)
        for index in range(len(stack.layers)):
            out, done = torch.empty_like(x), 0
            for block in self._neighbourhoods.chunks(CHUNK):
                out[done : done + block.graph.num_dst] = self._apply(stack, index, block, x)
                done += block.graph.num_dst
            x = out
        return x

    def _apply(self, stack: Stack, index: int, block: Block, x: Tensor) -> Tensor:
        edge_feat = None if self._edge_feat is None else self._edge_feat[block.edge_ids]
        sources = x.index_select(0, block.sources.to(self.device))
        return stack.apply_layer(index, block.graph.to(self.device), sources, edge_feat)
