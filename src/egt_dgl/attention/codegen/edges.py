"""Define what a function of edges is given, and reduce its results in plain PyTorch."""

from collections.abc import Mapping

import torch
from torch import Tensor

from egt_dgl.attention.dropout import boost, draw_seed, hashes_at
from egt_dgl.attention.graph.adjacency import Adjacency

REDUCTIONS = ("sum", "mean", "max", "min")
_LEVELS = 2**24


class Edges:
    """An `Edges` holds rows for some edges, with the operations that depend on more than an edge's own rows.

    Attributes:
        dst: the rows of each edge's destination, by name, each `[edges, ...]`.
        src: the rows of each edge's source.
        data: the edges' own rows.
    """

    dst: Mapping[str, Tensor]
    src: Mapping[str, Tensor]
    data: Mapping[str, Tensor]

    def softmax(self, x: Tensor, plus_one: bool = False) -> Tensor:
        """Take the softmax of `x`, `[edges, ...]`, over each destination's in-edges.

        A score of -inf gets zero. With `plus_one`, each destination has one more score, of zero.
        """
        raise NotImplementedError

    def uniform(self, like: Tensor) -> Tensor:
        """Draw a number from 0 to 1 for each number of `like`, from the top 24 bits of the hash in `dropout.py`."""
        raise NotImplementedError

    def dropout(self, x: Tensor, rate: float) -> Tensor:
        """Set this share of the numbers in `x` to zero, and scale up the rest to match."""
        if not rate:
            return x
        return x * (self.uniform(widened(x)) >= round(rate * _LEVELS) / _LEVELS) * boost(rate)


class PlainEdges(Edges):
    """Hold all the in-edges of some destinations, and compute on them in plain PyTorch.

    Args:
        graph: the edges.
        seeds: one for each call of `uniform`, in order. Without them, each call draws its own.
        ids: the edges' ids, if `graph` is a part of a larger one.
    """

    def __init__(self, graph: Adjacency, seeds: Tensor | None = None, ids: Tensor | None = None) -> None:
        self.graph, self.seeds, self.ids, self.draws = graph, seeds, ids, 0

    def softmax(self, x: Tensor, plus_one: bool = False) -> Tensor:
        """Take the softmax of `x` over each destination's in-edges, as `Edges.softmax` describes."""
        graph, scores = self.graph, widened(x)
        largest = graph.max(scores.detach()).clamp(min=0 if plus_one else torch.finfo(scores.dtype).min)
        terms = (scores - largest.index_select(0, graph.dst)).exp()
        total = graph.sum(terms) + (-largest).exp() if plus_one else graph.sum(terms)
        return (terms / total.clamp(min=0.5).index_select(0, graph.dst)).to(x.dtype)

    def uniform(self, like: Tensor) -> Tensor:
        """Draw a number from 0 to 1 for each number of `like`, as `Edges.uniform` describes."""
        seed = draw_seed(like.device) if self.seeds is None else self.seeds[self.draws]
        self.draws += 1
        ids = torch.arange(like.shape[0], device=like.device) if self.ids is None else self.ids
        size = like.shape[1:].numel()
        hashes = hashes_at(ids[:, None] * size + torch.arange(size, device=like.device), seed)
        return ((hashes >> 8).to(like.dtype) / _LEVELS).view(like.shape)

    def reduce(self, x: Tensor, how: str | None) -> Tensor:
        """Reduce `x` over each destination's in-edges, with zero where it has none. None leaves `x` as it is."""
        if how is None:
            return x
        if how == "sum":
            return self.graph.sum(x)
        degrees = self.graph.in_degrees.view(-1, *[1] * (x.dim() - 1))
        if how == "mean":
            return (self.graph.sum(widened(x)) / degrees.clamp(min=1)).to(x.dtype)
        return torch.where(degrees > 0, self.graph.max(x) if how == "max" else -self.graph.max(-x), 0)


def widened(x: Tensor) -> Tensor:
    """Return half precision as float32, and any other type as it is."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x
