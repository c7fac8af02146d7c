"""A part of a larger graph: a sample, a chunk, or the edges into some nodes."""

from dataclasses import dataclass

from torch import Tensor

from egt_dgl.attention.graph.adjacency import Adjacency


@dataclass(eq=False, kw_only=True)
class Subgraph(Adjacency):
    """A subset of a graph's edges, with what a layer needs to compute on them as it would on the whole."""

    whole_out_degrees: Tensor  # of the sources, in the whole graph
    whole_in_degrees: Tensor  # of the destinations

    def whole_degrees(self) -> tuple[Tensor, Tensor]:
        """Return the out-degrees and the in-degrees that the nodes have in the whole graph."""
        return self.whole_out_degrees, self.whole_in_degrees
