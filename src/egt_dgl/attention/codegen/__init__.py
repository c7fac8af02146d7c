"""Compile a user's function of one edge into fused kernels, forward and backward.

    function → recording → program → hoisting → lowering → schedule → C++ | Triton → check → kernel
                                   ↘ blocks, for what cannot be compiled

`recording` runs the function on stand-ins at every call, and what it did is the key of every cache. `lowering` lets
PyTorch reduce that to ATen operators and derive the backward pass, and turns both into the expressions of `ir`.
`schedule` orders those into passes over each node's edges, which `cpp` and `triton` write into their templates.
"""

from egt_dgl.attention.codegen.edges import REDUCTIONS, Edges
from egt_dgl.attention.codegen.program import NotFusable
from egt_dgl.attention.codegen.propagation import propagate

__all__ = ["REDUCTIONS", "Edges", "NotFusable", "propagate"]
