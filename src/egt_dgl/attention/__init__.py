"""Attention over the edges of a graph: one function, several backends.

`functional` checks the caller's arguments, `graph/` indexes the graph, `spec` says what each variant computes, and
`family` runs it on one of `backends/`.
"""

from egt_dgl.attention.activations import ACTIVATIONS, Activation, is_normalised
from egt_dgl.attention.backends.choice import available_backends
from egt_dgl.attention.functional import edge_attention
from egt_dgl.attention.graph.convert import as_adjacency

__all__ = ["ACTIVATIONS", "Activation", "as_adjacency", "available_backends", "edge_attention", "is_normalised"]
