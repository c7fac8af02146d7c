"""The loader of the node task trains on the whole graph at once, or on sampled blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from egt_dgl.nn.models.embedding import Nodes
from egt_dgl.nn.models.inputs import Inputs, narrow
from egt_dgl.nn.models.model import Model
from egt_dgl.nn.models.stack import Stack
from egt_dgl.nn.parts import EdgeFeatures
from egt_dgl.tasks.draws import Draws
from egt_dgl.tasks.loader import EVALUATION, Batch, Kept, Loader
from egt_dgl.tasks.sampling import Block, Neighbourhoods
from egt_dgl.utils.indexing import upload

CHUNK = 2**21
"""One step of layer-by-layer inference takes this many nodes plus edges. Smaller graphs are evaluated whole."""

_BLIND_EVERY, _FOLDS = 8, 5


class _Wanted(NamedTuple):
    """A step needs the outputs of these nodes, into which so many edges lead in its last graph."""

    rows: Tensor
    num_edges: int


class NodeLoader(Loader):
    """A node loader's items are the nodes of one graph."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._samples = self.draws["samples"]
        self._trains_whole = False
        self._trained_nodes: Kept[_Wanted] = Kept()
        self._trained: Kept[Inputs] = Kept()
        self._evaluated: Kept[Inputs] = Kept()
        self._label_columns = slice(None if self.known_labels is None else -self.known_labels.shape[1], None)

    @cached_property
    def whole_graph(self) -> Inputs:
        """Return the inputs with every edge."""
        edges, edge_feat = self.message_edges()
        return self.on_graph(self.adjacency(edges, self.data.num_nodes), self.nodes, edge_feat)

    @cached_property
    def _degrees(self) -> np.ndarray:
        return np.bincount(self.data.edges[1], minlength=self.data.num_nodes)

    @cached_property
    def _neighbourhoods(self) -> Neighbourhoods:
        return Neighbourhoods(self.data.edges, self.data.num_nodes, self.settings.self_loops, self.device)

    @cached_property
    def _edge_feat(self) -> EdgeFeatures | None:
        """Return the edge features. With self-loops the last row is a loop's, to which an edge id of -1 points."""
        return self.message_edges()[1] if self.data.edge_features else None

    def _on_blocks(self, blocks: list[Block], nodes: Nodes) -> Inputs:
        edge_feat = None
        if self._edge_feat is not None:
            edge_feat = [self._edge_feat[self._neighbourhoods.edge_ids(block)] for block in blocks]
        return Inputs([block.graph for block in blocks], nodes, edge_feat)

    def _sample_all(self, draws: Draws) -> Inputs:
        blocks = self._neighbourhoods.sample_all(self.settings.fanouts, draws, self.settings.rescale)
        return self._on_blocks(blocks, self.nodes)

    @cached_property
    def _fixed_sample(self) -> Inputs:
        return self._sample_all(Draws(self.stream(EVALUATION), self.device))

    def _wanted(self, nodes: np.ndarray, sampled: bool) -> _Wanted:
        degrees = self._degrees[nodes].clip(max=self.settings.fanouts[0]) if sampled else self._degrees[nodes]
        loops = len(nodes) if self.settings.self_loops else 0
        return _Wanted(upload(nodes.astype(np.int64), self.device), int(degrees.sum()) + loops)

    def _only(self, inputs: Inputs, wanted: _Wanted) -> Inputs:
        """Narrow the inputs, so that only these nodes' outputs are computed."""
        narrowed = None
        if self.architecture.layer and self.architecture.traits.pairs and len(wanted.rows) < self.data.num_nodes:
            narrowed = narrow(inputs.graphs[-1], *wanted)
        return replace(inputs, rows=wanted.rows, narrowed=narrowed)

    def _on_fixed_graph(self, nodes: np.ndarray, sampled: bool) -> Inputs:
        return self._only(self._fixed_sample if sampled else self.whole_graph, self._wanted(nodes, sampled))

    def training(self, items: np.ndarray) -> Iterator[Batch]:
        """Yield the batches of one epoch, on sampled blocks or on the whole graph."""
        settings, sampled = self.settings, bool(self.settings.fanouts)
        self._trains_whole = not sampled
        if sampled and settings.resample and settings.batch_size:
            for seeds in self.in_batches(self.order.permutation(items)):
                blocks = self._neighbourhoods.sample(seeds, settings.fanouts, self._samples, settings.rescale)
                inputs = self._on_blocks(blocks, self.nodes.select(blocks[0].sources))
                rows = torch.arange(len(seeds), device=self.device)
                yield self.batch(self._hidden(inputs, rows), self.labels_of(blocks[0].sources[rows]))
        elif sampled and settings.resample:
            wanted = self._trained_nodes.get(items, lambda nodes: self._wanted(nodes, sampled))
            yield self._at_once(self._only(self._sample_all(self._samples), wanted))
        elif self.fits_one_batch(items):
            yield self._at_once(self._trained.get(items, lambda nodes: self._on_fixed_graph(nodes, sampled)))
        else:
            for nodes in self.in_batches(self.order.permutation(items)):
                yield self._labelled(self._on_fixed_graph(nodes, sampled))

    def _labelled(self, inputs: Inputs) -> Batch:
        assert inputs.rows is not None
        return self.batch(self._hidden(inputs, inputs.rows), self.labels_of(inputs.rows))

    def _at_once(self, inputs: Inputs) -> Batch:
        """Make one batch of all training nodes. With label inputs, a random half is predicted from the other half."""
        if self.known_labels is None:
            return self._labelled(inputs)
        assert inputs.rows is not None
        order = self.draws["signs"].below(torch.full_like(inputs.rows, 2**31 - 1)).argsort(stable=True)
        rows = inputs.rows.index_select(0, scored := order[: (len(order) + 1) // 2])
        return self.batch(self._hidden(inputs, rows, 2), self.labels_of(rows))._replace(scored=scored)

    def in_batches(self, items: np.ndarray) -> list[np.ndarray]:
        """Cut the items into batches. With label inputs none holds more than half, as its labels are masked."""
        batches = super().in_batches(items)
        return np.array_split(items, 2) if self.known_labels is not None and len(items) > len(batches) == 1 else batches

    def _hidden(self, inputs: Inputs, rows: Tensor, scale: float = 1) -> Inputs:
        """Mask the labels of these rows, and scale the others to make up for them, as dropout does.

        Now and then a step sees no label at all, as a model will on a new graph.
        """
        if self.known_labels is None or inputs.nodes.extra is None:
            return inputs
        extra, sees = inputs.nodes.extra.clone(), self.draws["signs"].below(rows.new_full((), _BLIND_EVERY)) > 0
        extra[:, self._label_columns].index_fill_(0, rows, 0).mul_(sees * scale)
        return replace(inputs, nodes=replace(inputs.nodes, extra=extra))

    @contextmanager
    def hiding(self, nodes: np.ndarray) -> Iterator[None]:
        """Mask the labels of these nodes within a `with` block."""
        assert self.known_labels is not None and self.extra is not None
        labels, rows = self.extra[:, self._label_columns], self.tensor(nodes)
        labels[rows] = 0
        try:
            yield
        finally:
            labels[rows] = self.tensor(self.known_labels[nodes])

    def embed_all(self, model: Model, known: np.ndarray) -> Tensor:
        """Embed every node. The `known` ones are embedded a fold at a time, with their labels masked."""
        nodes = np.arange(self.data.num_nodes)
        vectors = self.embed(model, nodes)
        for masked in () if self.known_labels is None else (known[fold::_FOLDS] for fold in range(_FOLDS)):
            with self.hiding(masked):
                vectors[masked] = self.embed(model, nodes)[masked]
        return vectors

    def training_repeats(self, items: np.ndarray) -> bool:
        """Say whether every epoch takes the same single step, so that a CUDA graph can replay it."""
        settings = self.settings
        samples_batches = settings.fanouts and settings.resample and settings.batch_size
        return self.fits_one_batch(items) and not samples_batches and not self.sparse_edge_features

    @property
    def _evaluates_sample(self) -> bool:
        return bool(self.settings.fanouts) and self.settings.sampled_evaluation

    @property
    def _evaluates_chunks(self) -> bool:
        """Say whether to evaluate layer by layer. A graph that is trained on whole also fits whole for evaluation."""
        large = self.data.num_nodes + self.data.edges.shape[1] > CHUNK
        return large and bool(self.architecture.layer) and not (self._trains_whole or self._evaluates_sample)

    def evaluation_repeats(self) -> bool:
        """Say whether a CUDA graph can replay the evaluation, which it cannot layer by layer."""
        return super().evaluation_repeats() and not self._evaluates_chunks

    def embed(self, model: Model, items: np.ndarray) -> Tensor:
        """Return the `[items, width]` vectors of these nodes."""
        if self._evaluates_chunks and isinstance(model.encoder, Stack):
            return self._layer_by_layer(model.encoder).index_select(0, upload(items, self.device))
        return model.encode(self._evaluated.get(items, lambda x: self._on_fixed_graph(x, self._evaluates_sample)))

    def _layer_by_layer(self, stack: Stack) -> Tensor:
        """Embed all nodes exactly, in the memory of two vectors for each node and one chunk."""
        x = stack.embedding.of(self.nodes)
        for index in range(len(stack.layers)):
            out, done = torch.empty_like(x), 0
            for block in self._neighbourhoods.chunks(CHUNK):
                edge_feat = None if self._edge_feat is None else self._edge_feat[self._neighbourhoods.edge_ids(block)]
                rows = stack.apply_layer(index, block.graph, x.index_select(0, block.sources), edge_feat)
                out[done : done + len(rows)] = rows
                done += len(rows)
            x = out
        return x
