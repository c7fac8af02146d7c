"""Attention over the edges of a graph: one function or three steps, on several backends.

`functional` and `steps` check the caller's arguments, `graph/` indexes the graph, `spec` and `activations` say what
each variant computes, and `family` runs it on one of `backends/`. `gate/` and `all_pairs/` are kernels of their own.
"""

from egt_dgl.attention.activations import ACTIVATIONS, Activation, is_normalised
from egt_dgl.attention.all_pairs import all_pairs_attention
from egt_dgl.attention.backends.choice import available_backends
from egt_dgl.attention.functional import edge_attention
from egt_dgl.attention.gate import gated_sum
from egt_dgl.attention.graph.convert import as_adjacency
from egt_dgl.attention.steps import aggregate, edge_scores, edge_softmax

__all__ = [
    "ACTIVATIONS",
    "Activation",
    "aggregate",
    "all_pairs_attention",
    "as_adjacency",
    "available_backends",
    "edge_attention",
    "edge_scores",
    "edge_softmax",
    "gated_sum",
    "is_normalised",
]
