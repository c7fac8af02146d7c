"""Attention over the edges of a graph: one function, several backends."""

from egt_dgl.attention.op import available_backends, edge_attention

__all__ = ["available_backends", "edge_attention"]
