"""The `triton` backend: the family of `operands.py` on a GPU. Read the files in this order:

work.py      which edges a program takes, and how the pieces of a long row are merged
edges.py     loading a tile of edges, and their scores, activations and dropout
kernels.py   the forward and the backward kernel
launch.py    tile sizes, and the launches
check.py     the check of each variant on its first use
"""

from egt_dgl.attention.backends.triton.check import check_fits, is_interpreted, passes_check
from egt_dgl.attention.backends.triton.launch import backward, forward

__all__ = ["backward", "check_fits", "forward", "is_interpreted", "passes_check"]
