"""A convolution gathers from a node's neighbours, and `egt_dgl.nn.blocks` joins that to the node's own features."""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from egt_dgl.attention.backends.choice import check_backend
from egt_dgl.attention.functional import check_dropout
from egt_dgl.compat import pickled_layers
from egt_dgl.nn.conv.outside_pyg import refuse_pyg_tools


class Conv(nn.Module):
    """The base class of our convolutions. One with a namesake in `dgl.nn` has its parameters and initialisation."""

    def __init__(self, backend: str) -> None:
        super().__init__()
        check_backend(backend)
        self.backend = backend

    def named_modules(self, *arguments: Any, **options: Any) -> Iterator[tuple[str, nn.Module]]:
        """Yield the modules, unless a tool of PyG that would misread this layer asks for them."""
        if not torch.compiler.is_compiling():
            refuse_pyg_tools(self, sys._getframe(1))
        return super().named_modules(*arguments, **options)


class AttentionConv(Conv):
    """The base class of the convolutions with attention heads."""

    def __init__(self, width: int, num_heads: int, attention_dropout: float, backend: str) -> None:
        super().__init__(backend)
        if num_heads < 1 or width < 1 or width % num_heads:
            raise ValueError(f"out_feats ({width}) must be a positive multiple of num_heads ({num_heads})")
        check_dropout("attention_dropout", attention_dropout)
        self.num_heads, self.head_width, self.attention_dropout = num_heads, width // num_heads, attention_dropout

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(pickled_layers.with_defaults(state, activation="softmax", score=None))

    def _dropout_rate(self) -> float:
        return float(self.attention_dropout) if self.training else 0.0
