"""A gate for each edge and column, as in GatedGCN. `call.py` has the formula, and the backends follow it."""

from egt_dgl.attention.gate.functional import gated_sum

__all__ = ["gated_sum"]
