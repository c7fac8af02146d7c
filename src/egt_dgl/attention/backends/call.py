"""What a fused backend is given. It is a module with the `SCORES` and `ACTIVATIONS` that it knows, and

    forward(call, outputs)           fills the tensors in `outputs`
    backward(call, upstream, grads)  fills those in `grads`, given the outputs' gradients

Every tensor's last dimension is contiguous by then. Tensors of three dimensions may have any other strides.
"""

from collections.abc import Collection
from typing import NamedTuple

from torch import Tensor

from egt_dgl.attention.graph.adjacency import CSR, Adjacency
from egt_dgl.attention.spec import Attended, Operands, Variant, sum_type

OPTIONAL_GRADS = ("edge_feat", "edge_attr", "bias", "edge_weight")  # per edge, so made only on request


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

    def output_shapes(self) -> list[tuple[int, int, int] | None]:
        """None for an output that the variant lacks."""
        (_, heads, width), attr, rows = self.operands.v.shape, self.operands.edge_attr, self.by_dst
        return [
            (rows.num_rows, heads, width),
            (rows.num_rows, heads, attr.shape[1]) if attr is not None and self.variant.gives_sums else None,
            (rows.num_edges, heads, 1) if self.variant.gives_weights else None,
        ]

    def empty_outputs(self) -> Attended:
        v, (out, *others) = self.operands.v, self.output_shapes()
        assert out is not None
        return Attended(v.new_empty(out), *(shape and v.new_empty(shape, dtype=sum_type(v.dtype)) for shape in others))

    def empty_grads(self, wanted: Collection[str]) -> Operands:
        """Contiguous, and None for an absent operand or an unwanted per-edge one."""
        return Operands._make(
            None if x is None or (name in OPTIONAL_GRADS and name not in wanted) else x.new_empty(x.shape)
            for name, x in zip(Operands._fields, self.operands, strict=True)
        )
