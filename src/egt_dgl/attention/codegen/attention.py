"""Write `edge_attention`, with a user's score, message or activation, as one function of edges."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.activations import ELEMENTWISE, SOFTMAXES, Activation, custom_weights, takes_graph
from egt_dgl.attention.codegen.edges import Edges, widened
from egt_dgl.attention.codegen.propagation import propagate
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import as_type

ScoreFunction = Callable[..., Tensor]
"""A score is `f(q, k, e)`, from an edge's rows `[..., heads, width]` to `[..., heads]` or `[..., heads, width]`."""

MessageFunction = Callable[..., Tensor]
"""A message is `f(v, e)`, from an edge's rows to what is weighted, `[..., heads, width]`."""


class WrittenAttention(NamedTuple):
    """Hold the checked arguments of `edge_attention` that are not tensors, and run it on those that are."""

    graph: Adjacency
    score: ScoreFunction | None
    message: MessageFunction | None
    activation: Activation
    reduce: str
    scale: float | None
    clamp: float | None
    dropout: float
    get_attention: bool
    get_scores: bool

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, edge: dict[str, Tensor], backend: str) -> tuple[Tensor, ...]:
        """Return the result, and the weights and scores if they were asked for."""
        dst, src, reduce = {"q": q}, {"k": k, "v": v}, (self.reduce, *[None] * self.get_attention)
        if not takes_graph(self.activation):
            reduce += (None,) * self.get_scores
            return propagate(self.graph, self._whole, dst=dst, src=src, edge=edge, reduce=reduce, backend=backend)
        # Such an activation needs all the scores at once, so it runs between two kernels.
        (scores,) = propagate(
            self.graph, lambda edges: [self._scores(edges)], dst=dst, src=src, edge=edge, reduce=[None], backend=backend
        )
        results = propagate(
            self.graph,
            lambda edges: self._weighted(edges, edges.data["weights"]),
            src=src,
            edge={**edge, "weights": self._custom_weights(scores, v.dtype, edge)},
            reduce=reduce,
            backend=backend,
        )
        return (*results, scores.to(v.dtype)) if self.get_scores else results

    @property
    def _adds_edge_feat(self) -> bool:
        return self.score is None and self.message is None

    def _whole(self, edges: Edges) -> list[Tensor]:
        scores, dtype = self._scores(edges), edges.src["v"].dtype
        if not isinstance(self.activation, str):
            weights = self._custom_weights(scores, dtype, edges.data)
        elif self.activation in SOFTMAXES:
            weights = edges.softmax(scores, self.activation == "softmax_plus_one")
        elif self.activation == "identity":
            weights = scores.masked_fill(scores == -torch.inf, 0)
        else:
            weights = ELEMENTWISE[self.activation](scores)
        results = self._weighted(edges, weights)
        return [*results, as_type(scores, dtype)] if self.get_scores else results

    def _scores(self, edges: Edges) -> Tensor:
        q, k, feat = edges.dst["q"], edges.src["k"], edges.data.get("edge_feat")
        if self.score is None:
            k = widened(k) + feat if self._adds_edge_feat and feat is not None else k
            scores = (widened(q) * k).sum(-1)
        else:
            scores = self.score(q, k, feat)
            _check_returned("score", scores, q, (2, 3), "[edges, heads] or [edges, heads, width]")
            scores = widened(scores)
        if self.scale is not None:
            scores = scores * self.scale
        if "edge_bias" in edges.data:
            bias = edges.data["edge_bias"]
            scores = scores + (bias if scores.dim() == 2 else bias.unsqueeze(2))
        return scores if self.clamp is None else scores.clamp(-self.clamp, self.clamp)

    def _custom_weights(self, scores: Tensor, dtype: torch.dtype, edge: Mapping[str, Tensor]) -> Tensor:
        assert callable(self.activation)
        may_be_masked = self.score is not None or "edge_bias" in edge
        return widened(custom_weights(self.activation, scores, self.graph, dtype, may_be_masked=may_be_masked))

    def _weighted(self, edges: Edges, weights: Tensor) -> list[Tensor]:
        messages = v = edges.src["v"]
        feat = edges.data.get("edge_feat")
        if self.message is not None:
            messages = self.message(v, feat)
            _check_returned("message", messages, v, (3,), "[edges, heads, width]")
        elif self._adds_edge_feat and feat is not None:
            messages = widened(v) + feat
        weights = weights.unsqueeze(2) if weights.dim() == 2 else weights
        if not torch.jit.is_tracing() and len({weights.shape[2], messages.shape[2], 1}) == 3:
            raise ValueError(f"score gives {weights.shape[2]} columns, but the messages have {messages.shape[2]}")
        if "edge_weight" in edges.data:
            weights = weights * edges.data["edge_weight"].unsqueeze(2)
        weights = edges.dropout(weights, self.dropout)
        result = as_type(weights * messages, v.dtype)
        return [result, as_type(weights, v.dtype)] if self.get_attention else [result]


def _check_returned(name: str, x: object, like: Tensor, dims: tuple[int, ...], shapes: str) -> None:
    if not isinstance(x, Tensor) or not x.is_floating_point():
        raise TypeError(f"{name} must return a floating-point tensor, not {getattr(x, 'dtype', type(x).__name__)}")
    if not torch.jit.is_tracing() and (x.dim() not in dims or x.shape[:2] != like.shape[:2]):
        raise ValueError(f"{name} must return {shapes}, which starts {list(like.shape[:2])}, not {list(x.shape)}")
