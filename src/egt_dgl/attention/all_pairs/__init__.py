"""Attention over all pairs of nodes within each graph of a batch. `call.py` has the formula."""

from egt_dgl.attention.all_pairs.functional import all_pairs_attention

__all__ = ["all_pairs_attention"]
