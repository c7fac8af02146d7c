"""A block's skips, norms and feed-forward network join a convolution's message a(u) to a node's own f(u)."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from egt_dgl.nn.fused.norm_act_dropout import NormActDropout
from egt_dgl.nn.fused.skip_norm import SkipNorm

Layer = Any
"""The module that holds a block's parts, under whatever names the block gives them."""


@dataclass(frozen=True)
class Block:
    """A block holds no tensors. Its modules are the layer's own children, which keeps the keys of checkpoints flat."""

    width: int
    dropout: float = 0.0
    batch_norm: bool = False
    ffn_ratio: int = 2
    eps: float = 0.0

    def add_parts(self, layer: Layer) -> None:
        """Add the block's modules to `layer`."""
        raise NotImplementedError

    def before(self, layer: Layer, src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features that the convolution reads."""
        return src, dst

    def after(self, layer: Layer, x: Tensor, message: Tensor) -> Tensor:
        """Return the layer's output, given the destinations' features and the convolution's result."""
        raise NotImplementedError


class PostNorm(Block):
    """The paper's block computes `LayerNorm((1 + ε2) f + FFN(LayerNorm((1 + ε1) f + a)))`."""

    def add_parts(self, layer: Layer) -> None:
        """Add two norms with skip connections, and the feed-forward network between them."""
        layer.norm1 = SkipNorm(self.width, self.eps)
        layer.ffn = feed_forward(self.width, self.ffn_ratio * self.width, self.dropout, self.batch_norm)
        layer.norm2 = SkipNorm(self.width, self.eps)

    def after(self, layer: Layer, x: Tensor, message: Tensor) -> Tensor:
        """Normalise after the attention, and again after the feed-forward network."""
        return layer.norm2(x, layer.ffn(layer.norm1(x, message)))


class PreNorm(PostNorm):
    """This block computes `f + a + FFN(LayerNorm((1 + ε) f + a))`, where the convolution reads `LayerNorm(f)`."""

    def add_parts(self, layer: Layer) -> None:
        """Add the modules of `PostNorm`, with a plain layer norm as the second."""
        super().add_parts(layer)
        layer.norm2 = nn.LayerNorm(self.width)

    def before(self, layer: Layer, src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor]:
        """Normalise the features before the attention reads them."""
        normed = layer.norm2(src)
        return normed, normed if dst is src else layer.norm2(dst)

    def after(self, layer: Layer, x: Tensor, message: Tensor) -> Tensor:
        """Add the attention's result and the feed-forward network's to the input."""
        update = layer.ffn(layer.norm1(x, message))
        return x + message + update


class Residual(Block):
    """The baselines' block computes `Dropout(ReLU(Norm(f + a)))`, with a LayerNorm or a BatchNorm."""

    def add_parts(self, layer: Layer) -> None:
        """Add a layer norm or a batch norm, with the ReLU and the dropout that follow it."""
        layer.norm = None if self.batch_norm else SkipNorm(self.width)
        layer.activate = NormActDropout(norm_width=self.width if self.batch_norm else None, dropout=self.dropout)

    def after(self, layer: Layer, x: Tensor, message: Tensor) -> Tensor:
        """Add the convolution's result to the input, then normalise and activate the sum."""
        return layer.activate(x + message if layer.norm is None else layer.norm(x, message))


class LinearSkip(Residual):
    """This block computes `Dropout(ReLU(Norm(W f + a)))`."""

    def add_parts(self, layer: Layer) -> None:
        """Add the skip connection's linear map to the modules of `Residual`."""
        layer.skip = nn.Linear(self.width, self.width)
        super().add_parts(layer)

    def after(self, layer: Layer, x: Tensor, message: Tensor) -> Tensor:
        """Map the input linearly before it is added to the convolution's result."""
        return super().after(layer, layer.skip(x), message)


class Transformer(Block):
    """The Graph Transformer's block computes `BatchNorm(g + FFN(g))`, where `g = BatchNorm(f + W Dropout(a))`."""

    def add_parts(self, layer: Layer) -> None:
        """Add the output projection, the feed-forward network and two batch norms."""
        layer.dropout = NormActDropout(relu=False, dropout=self.dropout)
        layer.output = nn.Linear(self.width, self.width)
        layer.ffn = feed_forward(self.width, self.ffn_ratio * self.width, self.dropout)
        layer.norm1, layer.norm2 = (NormActDropout(norm_width=self.width, relu=False) for _ in range(2))

    def after(self, layer: Layer, x: Tensor, message: Tensor) -> Tensor:
        """Apply the projection and then the feed-forward network, each with a skip connection and a norm."""
        hidden = layer.norm1(x + layer.output(layer.dropout(message)))
        return layer.norm2(hidden + layer.ffn(hidden))


def feed_forward(width: int, hidden: int, dropout: float, batch_norm: bool = False) -> nn.Sequential:
    """Build a network of two linear maps, with a ReLU and dropout between them."""
    activate = NormActDropout(norm_width=hidden if batch_norm else None, dropout=dropout)
    return nn.Sequential(nn.Linear(width, hidden), activate, nn.Linear(hidden, width))
