"""A part of a larger graph: a sample, a chunk, or the edges into some nodes."""

import torch
from torch import Tensor

from egt_dgl.attention.graph.adjacency import CSR, Adjacency


class Subgraph(Adjacency):
    """Some edges of a graph, with what a layer needs to compute on them as it would on the whole.

    `whole_out_degrees` are those of the sources and `whole_in_degrees` those of the destinations, in the whole graph.
    If the edges are a sample, `weight` says how many each stands for.
    """

    def __init__(
        self,
        src: Tensor,
        dst: Tensor,
        num_src: int,
        num_dst: int,
        *,
        whole_out_degrees: Tensor,
        whole_in_degrees: Tensor,
        weight: Tensor | None = None,
        by_dst: CSR | None = None,
        by_src: CSR | None = None,
        longest_row: int | None = None,
    ) -> None:
        super().__init__(src, dst, num_src, num_dst, by_dst=by_dst, by_src=by_src, longest_row=longest_row)
        self.whole_out_degrees, self.whole_in_degrees, self.weight = whole_out_degrees, whole_in_degrees, weight

    def whole_degrees(self) -> tuple[Tensor, Tensor]:
        return self.whole_out_degrees, self.whole_in_degrees

    def to(self, device: torch.device | str) -> "Subgraph":
        src = self.src.to(device)
        if src is self.src:
            return self
        return Subgraph(
            src,
            self.dst.to(device),
            self.num_src,
            self.num_dst,
            whole_out_degrees=self.whole_out_degrees.to(device),
            whole_in_degrees=self.whole_in_degrees.to(device),
            weight=None if self.weight is None else self.weight.to(device),
            longest_row=self.longest_row,
        )
