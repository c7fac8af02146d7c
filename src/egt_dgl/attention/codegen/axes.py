"""Find out which dimensions of a traced function's tensors are the heads, and which are widths.

Each dimension starts as an axis of its own. An operation joins the axes that it lines up, and a view splits an axis
into the parts that it is made of. What remains are the leaves, of which a kernel takes two for each tensor.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from egt_dgl.attention.codegen.ir import Shape
from egt_dgl.attention.codegen.program import NotFusable

_TOO_MANY = "its tensors have other dimensions than the heads and a width"


@dataclass(eq=False)
class Axis:
    """An axis is a dimension of one or more tensors."""

    size: int
    is_edges: bool = False
    is_heads: bool = False
    parts: Sequence["Axis"] = ()  # the axes that it has turned out to be


Dims = Sequence[Axis]


def fresh(shape: Iterable[int]) -> list[Axis]:
    """Make new axes of these sizes."""
    return [Axis(size) for size in shape]


def leaves(dims: Dims) -> list[Axis]:
    """List the axes that these are made of, without those of size one."""
    return [leaf for axis in dims if axis.size != 1 for leaf in (leaves(axis.parts) if axis.parts else [axis])]


def join(first: Dims, second: Dims) -> None:
    """Note that two runs of dimensions go through the same numbers in the same order."""
    while (first := leaves(first)) and (second := leaves(second)):
        small, large = sorted((first[0], second[0]), key=lambda axis: (axis.size, not axis.is_edges))
        if small is large:
            first, second = first[1:], second[1:]
        elif not small.size or large.size % small.size:
            raise NotFusable(_TOO_MANY)
        else:
            large.parts = [small, Axis(large.size // small.size)]


def broadcast(result: Dims, dims: Dims) -> None:
    """Note that a tensor is broadcast to a result."""
    for axis, other in zip(reversed(result), reversed(dims), strict=False):
        if other.size != 1:
            join([axis], [other])


def find_heads(stored: Sequence[Dims], others: Sequence[Dims]) -> None:
    """Mark the heads: the first of two axes. In `stored` tensors they must come first, as kernels address them so."""
    for dims in (*stored, *others):
        axes = _within_edge(dims)
        if len(axes) == 2 and not any(axis.is_heads for axis in axes):
            axes[0].is_heads = True
    found = [_within_edge(dims) for dims in (*stored, *others)]
    if (
        any(len(axes) > 2 or (len(axes) == 2 and axes[0].is_heads == axes[1].is_heads) for axes in found)
        or any(axes[1].is_heads for axes in found[: len(stored)] if len(axes) == 2)
        or len({axis.size for axes in found for axis in axes if axis.is_heads}) > 1
    ):
        raise NotFusable(_TOO_MANY)


def shape_of(dims: Dims) -> Shape:
    """Return the shape for one edge, once the heads are marked."""
    return Shape(**{"heads" if axis.is_heads else "width": axis.size for axis in _within_edge(dims)})


def _within_edge(dims: Dims) -> list[Axis]:
    return [axis for axis in leaves(dims) if not axis.is_edges]
