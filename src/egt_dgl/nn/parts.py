"""What the layers have in common: reading their arguments, and the feed-forward network."""

from typing import Any

import torch
from torch import Tensor, nn

from egt_dgl.attention.adjacency import Adjacency, Graph, as_adjacency, is_dgl_graph
from egt_dgl.native import cpu_autocast
from egt_dgl.native.activate import Activate

Features = Tensor | tuple[Tensor, Tensor]


def check_heads(width: int, num_heads: int) -> None:
    if num_heads < 1 or width < 1 or width % num_heads:
        raise ValueError(f"out_feats ({width}) must be a positive multiple of num_heads ({num_heads})")


def degree_scales(graph: Adjacency, dtype: torch.dtype) -> list[Tensor]:
    """The normalised adjacency's factors, as columns: 1 / sqrt(degree) for the sources, then the destinations."""
    return [degree.clamp(min=1).to(dtype).rsqrt()[:, None] for degree in graph.whole_degrees()]


def feed_forward(width: int, hidden: int, dropout: float, batch_norm: bool = False) -> nn.Sequential:
    activate = Activate(norm_width=hidden if batch_norm else None, dropout=dropout)
    return nn.Sequential(nn.Linear(width, hidden), activate, nn.Linear(hidden, width))


def read_inputs(
    graph: Graph, feat: Features, widths: tuple[int, ...], parameter: Tensor
) -> tuple[Adjacency, Tensor, Tensor]:
    """The checked graph, on the features' device, and its source and destination features.

    One tensor on a block stands for the sources, of which the destinations come first, as in DGL.
    """
    read = torch.compiler.disable(_read_inputs) if torch.compiler.is_compiling() else _read_inputs
    return read(graph, feat, widths, parameter)


def _read_inputs(
    graph: Graph, feat: Features, widths: tuple[int, ...], parameter: Tensor
) -> tuple[Adjacency, Tensor, Tensor]:
    pair = isinstance(feat, tuple | list)
    sides: Any = tuple(feat) if pair else (feat, feat)
    if len(sides) != 2 or not all(isinstance(x, Tensor) for x in sides):
        raise TypeError("feat must be a tensor, or a (source, destination) pair of tensors")
    for x, width in zip(sides, widths, strict=True):
        if x.dim() != 2 or x.shape[1] != width:
            raise ValueError(f"feat must have shape [nodes, {width}], not {list(x.shape)}")
        if x.device != parameter.device:
            raise ValueError(f"feat is on {x.device}, but the layer is on {parameter.device}")
        mixed = cpu_autocast() if x.is_cpu else torch.is_autocast_enabled()
        if x.dtype != parameter.dtype and not (mixed and x.is_floating_point() and x.dtype != torch.float64):
            raise TypeError(f"feat is {x.dtype}, but the layer is {parameter.dtype}")
    src, dst = sides
    if not pair:
        count = len(src)
        if isinstance(graph, Adjacency):
            count = graph.num_dst
        elif is_dgl_graph(graph) and graph.is_block:
            count = graph.num_dst_nodes()
        elif is_dgl_graph(graph) and len(graph.etypes) == 1 and graph.is_unibipartite:
            raise ValueError("graph is bipartite, so feat must be a (source, destination) pair")
        dst = src if count == len(src) else src[:count]
    return as_adjacency(graph, len(src), len(dst)).to(src.device), src, dst
