"""Run a layer's attention with a user's own score in place of the layer's."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from egt_dgl.attention.functional import edge_attention
from egt_dgl.attention.graph.convert import Graph

Score = Callable[[Tensor, Tensor, Tensor | None], Tensor]
"""A score maps an edge's query, key and features to a number for each head or column; see `edge_attention`."""


def _value_plus_edge(v: Tensor, e: Tensor) -> Tensor:
    return v + e


def attend_with_score(
    graph: Graph, q: Tensor, k: Tensor, v: Tensor, *, get_attention: bool = False, **options: Any
) -> tuple[Tensor, Tensor | None]:
    """Return the weighted sums, and the weights if they are asked for.

    The `options` are those of `edge_attention`. An `edge_feat` is also added to the values, as it is with a layer's own
    score, so a model does not lose its edge features to a score that ignores them.
    """
    if options.get("edge_feat") is not None:
        options["message"] = _value_plus_edge
    if get_attention:
        return edge_attention(graph, q, k, v, get_attention=True, **options)
    return edge_attention(graph, q, k, v, **options), None
