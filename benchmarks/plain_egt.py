"""The whole EGT as a researcher would write and train it, on DGL or on PyG, with dense features."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from benchmarks import peers
from egt_dgl.datasets.dataset import Dataset, Split
from egt_dgl.errors import import_dgl
from egt_dgl.settings import Settings


class OnDGL:
    def __init__(self) -> None:
        self.dgl, self.attend = import_dgl(), peers.on_dgl

    def graph(self, edges: Tensor, x: Tensor) -> Any:
        graph = self.dgl.graph(tuple(edges), num_nodes=len(x)).remove_self_loop().add_self_loop()
        graph.ndata["x"] = x
        return graph

    def batch(self, graphs: list[Any]) -> Any:
        return self.dgl.batch(graphs)

    def features(self, graph: Any) -> Tensor:
        return graph.ndata["x"]

    def spread(self, graph: Any, x: Tensor) -> Tensor:
        return self.dgl.broadcast_nodes(graph, x)

    def pool(self, graph: Any, x: Tensor, how: str) -> Tensor:
        return self.dgl.ops.segment_reduce(graph.batch_num_nodes(), x, how)


class OnPyG:
    def __init__(self) -> None:
        import torch_geometric

        self.pyg = torch_geometric

    def graph(self, edges: Tensor, x: Tensor) -> Any:
        edges = self.pyg.utils.add_self_loops(self.pyg.utils.remove_self_loops(edges)[0], num_nodes=len(x))[0]
        return self.pyg.data.Data(x=x, edge_index=edges)

    def batch(self, graphs: list[Any]) -> Any:
        return self.pyg.data.Batch.from_data_list(graphs)

    def features(self, graph: Any) -> Tensor:
        return graph.x

    def attend(self, graph: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        # What MessagePassing.propagate does for such a layer, without its bookkeeping.
        return peers.gather_scatter(graph.edge_index, q, k, v)

    def spread(self, graph: Any, x: Tensor) -> Tensor:
        return x.index_select(0, graph.batch)

    def pool(self, graph: Any, x: Tensor, how: str) -> Tensor:
        return self.pyg.utils.scatter(x, graph.batch, dim_size=graph.num_graphs, reduce=how)


class Layer(nn.Module):
    def __init__(self, s: Settings) -> None:
        super().__init__()
        h = s.width
        self.heads = s.heads
        self.query, self.key, self.value = (nn.Linear(h, h, bias=False) for _ in range(3))
        self.norm1, self.norm2 = nn.LayerNorm(h), nn.LayerNorm(h)
        self.norm1.eps_skip, self.norm2.eps_skip = (nn.Parameter(torch.zeros(())) for _ in range(2))
        norm = nn.BatchNorm1d(2 * h) if s.batch_norm else nn.Identity()
        self.ffn = nn.Sequential(nn.Linear(h, 2 * h), norm, nn.ReLU(), nn.Dropout(s.dropout), nn.Linear(2 * h, h))

    def forward(self, library: Any, graph: Any, x: Tensor) -> Tensor:
        q, k, v = (linear(x).view(len(x), self.heads, -1) for linear in (self.query, self.key, self.value))
        first, second = (norm.get_parameter("eps_skip") for norm in (self.norm1, self.norm2))
        update = self.ffn(self.norm1((1 + first) * x + library.attend(graph, q, k, v).flatten(1)))
        return self.norm2((1 + second) * x + update)


class PlainEGT(nn.Module):
    """Its parameters come in the order of ours."""

    def __init__(self, library: Any, data: Dataset, s: Settings) -> None:
        super().__init__()
        h, self.library, self.on_graphs = s.width, library, data.task == "graph"
        self.embedding = nn.Linear(data.features.width, h)
        self.layers = nn.ModuleList(Layer(s) for _ in range(s.layers))
        self.virtual = nn.Embedding(int(self.on_graphs), h)
        self.updates = nn.ModuleList(
            nn.Sequential(
                *(nn.Linear(h, 2 * h), nn.BatchNorm1d(2 * h), nn.ReLU()),
                *(nn.Linear(2 * h, h), nn.BatchNorm1d(h), nn.ReLU(), nn.Dropout(s.dropout)),
            )
            for _ in range(self.on_graphs * (s.layers - 1))
        )
        self.classifier = nn.Linear(h, len(data.label_names))

    @torch.no_grad()
    def copy_from(self, ours: nn.Module) -> None:
        def ordered(model: nn.Module) -> list[Tensor]:
            layers: Any = model.get_submodule("layers" if model is self else "encoder.layers")
            rest = [x for name, x in model.named_parameters() if "layers." not in name and x.numel()]
            parts = ("query", "key", "value", "norm1", "ffn", "norm2")
            return rest + [x for layer in layers for part in parts for x in getattr(layer, part).parameters()]

        for own, theirs in zip(ordered(self), ordered(ours), strict=True):
            own.copy_(theirs.T if own is self.embedding.weight else theirs)

    def forward(self, graph: Any, count: int = 0) -> Tensor:
        library = self.library
        x = self.embedding(library.features(graph))
        virtual = self.virtual.weight.expand(count, -1)
        for index, layer in enumerate(self.layers):
            if self.on_graphs:
                x = x + library.spread(graph, virtual)
            if index < len(self.updates):
                virtual = self.updates[index](virtual + library.pool(graph, x, "sum"))
            x = layer(library, graph, x)
        return self.classifier(library.pool(graph, x, "mean") if self.on_graphs else x)


class Training:
    def __init__(self, library: Any, data: Dataset, split: Split, settings: Settings) -> None:
        self.library, self.split, self.settings = library, split, settings
        self.model, self.labels = PlainEGT(library, data, settings), torch.from_numpy(data.labels)
        self.optimiser = torch.optim.Adam(self.model.parameters(), settings.learning_rate)
        values, ends = data.features.values, np.cumsum([0, *data.sizes])
        x = torch.from_numpy(values.toarray() if sparse.issparse(values) else values)
        cuts = np.searchsorted(data.edges[1], ends)
        self.graphs = [
            library.graph(torch.from_numpy(data.edges[:, cuts[i] : cuts[i + 1]] - ends[i]), x[ends[i] : ends[i + 1]])
            for i in range(len(data.sizes))
        ]

    def outputs(self, items: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        size = self.settings.batch_size or len(items)
        for part in (items[start : start + size] for start in range(0, len(items), size)):
            if self.model.on_graphs:
                yield self.model(self.library.batch([self.graphs[i] for i in part]), len(part)), self.labels[part]
            else:
                yield self.model(self.graphs[0])[part], self.labels[part]

    def epoch(self) -> float:
        self.model.train()
        for output, labels in self.outputs(np.random.permutation(self.split.train)):
            self.optimiser.zero_grad()
            nn.functional.cross_entropy(output, labels).backward()
            self.optimiser.step()
        self.model.eval()
        with torch.no_grad():
            held_out = self.outputs(np.concatenate([self.split.validation, self.split.test]))
            return torch.cat([output.argmax(1) == labels for output, labels in held_out]).float().mean().item()
