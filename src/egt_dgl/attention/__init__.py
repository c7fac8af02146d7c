"""Attention over the edges of a graph: one function, several backends.

op.py          edge_attention checks its arguments
graphs.py      turns the caller's graph into an Adjacency (adjacency.py, indexing.py, cutout.py)
operands.py    says what each member of the family computes
family.py      chooses a backend (backends.py) and runs it:
  fused.py       the registered operators, over cpu.py and triton/
  reference.py   DGL
  plain.py       gather and scatter
"""

from egt_dgl.attention.backends.choice import available_backends
from egt_dgl.attention.functional import edge_attention

__all__ = ["available_backends", "edge_attention"]
