"""What a fused backend is given. It is a module with the `SCORES` and `ACTIVATIONS` that it knows, and

    forward(call, outputs)                            fills `outputs`
    backward(call, outputs, d_out, d_edge_out, grads)  fills the tensors in `grads`

Every tensor's last dimension is contiguous by then. Tensors of three dimensions may have any other strides.
"""

from collections.abc import Collection
from typing import NamedTuple

from torch import Tensor

from egt_dgl.attention.graph.adjacency import CSR, Adjacency
from egt_dgl.attention.spec import Operands, Variant, sum_type

OPTIONAL_GRADS = ("edge_feat", "edge_attr", "bias", "edge_weight")  # per edge, so made only on request


class Outputs(NamedTuple):
    """A part that the variant lacks has no elements."""

    out: Tensor  # [destinations, heads, width]
    edge_out: Tensor  # [destinations, heads, features]
    softmax_stats: Tensor  # [destinations, heads, 2]: row_max, and row_sum = Σ exp(score - row_max)


class Call(NamedTuple):
    operands: Operands
    seed: Tensor | None  # an int64 scalar on the operands' device, if there is dropout
    by_dst: CSR
    by_src: CSR | None  # going backward only
    variant: Variant
    longest_row: int  # no row of either kind has more edges than this
    backend: str  # "cpu", "triton", or "auto" for Triton behind its first-use check

    def graph(self) -> Adjacency:
        dst, src = self.by_dst.ends()
        return Adjacency(src, dst, self.operands.v.shape[0], self.by_dst.num_rows)

    def output_shapes(self) -> list[tuple[int, int, int]]:
        (_, heads, width), attr = self.operands.v.shape, self.operands.edge_attr
        widths = width, 0 if attr is None else attr.shape[1], 2 if self.variant.is_softmax else 0
        return [(self.by_dst.num_rows, heads, columns) for columns in widths]

    def empty_outputs(self) -> Outputs:
        v, (out, *others) = self.operands.v, self.output_shapes()
        return Outputs(v.new_empty(out), *(v.new_empty(shape, dtype=sum_type(v.dtype)) for shape in others))

    def empty_grads(self, wanted: Collection[str]) -> Operands:
        """Contiguous, and None for an absent operand or an unwanted per-edge one."""
        return Operands._make(
            None if x is None or (name in OPTIONAL_GRADS and name not in wanted) else x.new_empty(x.shape)
            for name, x in zip(Operands._fields, self.operands, strict=True)
        )
