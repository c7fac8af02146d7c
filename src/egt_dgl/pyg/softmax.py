"""While a message function is recorded, PyG's `softmax` over the in-edges is handed to the compiler as one step.

Layers import that function under any name, and it offers no hook. So for the length of a recording its code is
exchanged for `_diverted`, which acts as before for every call but those on the index that is being recorded.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from torch import Tensor
from torch_geometric.utils import softmax

from egt_dgl.attention.codegen import Edges

_STOCK_CODE = softmax.__code__
_stock = FunctionType(_STOCK_CODE, softmax.__globals__, softmax.__name__, softmax.__defaults__)
_lock = threading.RLock()


def _diverted(src: Any, index: Any = None, ptr: Any = None, num_nodes: Any = None, dim: int = 0) -> Any:
    """Stand in for the body of PyG's function. This runs with PyG's globals, so it can use no name from this module."""
    return softmax.egt_handler(src, index, ptr, num_nodes, dim)


@contextmanager
def fused_softmax(edges: Edges, destinations: Tensor, num_dst: int) -> Iterator[None]:
    """Make `softmax(scores, destinations)` mean `edges.softmax(scores)`."""

    def handler(src: Tensor, index: Any, ptr: Any, num_nodes: int | None, dim: int) -> Tensor:
        is_over_edges = index is destinations and ptr is None and dim in (0, -src.dim())
        if is_over_edges and (num_nodes is None or num_nodes >= num_dst):
            return edges.softmax(src)
        return _stock(src, index, ptr, num_nodes, dim)

    with _lock:
        before = softmax.__code__, getattr(softmax, "egt_handler", _stock)
        softmax.egt_handler, softmax.__code__ = handler, _diverted.__code__
        try:
            yield
        finally:
            softmax.__code__, softmax.egt_handler = before
