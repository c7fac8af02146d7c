"""Turn the ATen operators that PyTorch runs, forward or backward, into values of `ir`.

An operator that is not known here is decomposed by PyTorch's own table. The tensors' numbers are never used.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from egt_dgl.attention.codegen import axes
from egt_dgl.attention.codegen.axes import Dims
from egt_dgl.attention.codegen.formulas import ELEMENTWISE
from egt_dgl.attention.codegen.ir import Builder, Value
from egt_dgl.attention.codegen.program import NotFusable

_VIEWS = {"view", "_unsafe_view", "unsqueeze", "squeeze", "detach", "alias", "clone", "contiguous", "lift_fresh"}
_VIEWS_IF_WHOLE = {"slice", "select", "slice_backward", "select_backward"}
_FILLED = {"zeros": 0, "zeros_like": 0, "new_zeros": 0, "zero": 0, "ones": 1, "ones_like": 1, "new_ones": 1}
_FILLED |= {"empty": 0, "empty_like": 0, "new_empty": 0, "empty_strided": 0, "new_empty_strided": 0}
_FILLED_WITH_ARGUMENT = {"full", "full_like", "new_full", "scalar_tensor", "fill"}
_ON_TRUTH_VALUES = {f"bitwise_{name}": f"logical_{name}" for name in ("and", "or", "xor", "not")}
_PRODUCTS = {"mm": "ik,kj,ij", "bmm": "bik,bkj,bij", "mv": "ik,k,i", "dot": "k,k,"}


@dataclass(eq=False)
class Traced:
    """A traced tensor has its dimensions at once, and its value when all axes are known."""

    dims: Dims
    make: Callable[[], Value]

    @cached_property
    def value(self) -> Value:
        """The tensor's value, which is made when it is first read."""
        return self.make()

    @property
    def whole(self) -> Value:
        """The value in the tensor's own shape, even if it is the same along an axis."""
        return self.value.expand(axes.shape_of(self.dims))


class Tracer(TorchDispatchMode):
    """A tracer follows every operator that runs inside it.

    Args:
        precision: the machine epsilon of the least precise input. A cast that loses no more is left out.
    """

    def __init__(self, precision: float) -> None:
        super().__init__()
        self.builder, self.precision = Builder(), precision
        self.all: list[Traced] = []
        self._tensors: dict[int, tuple[Tensor, Traced]] = {}  # the tensor is kept so that its id stays its own

    def bind(self, x: Tensor, dims: Dims, make: Callable[[], Value]) -> Tensor:
        """Say what a tensor stands for, and return it."""
        self.all.append(Traced(dims, make))
        self._tensors[id(x)] = x, self.all[-1]
        return x

    def __getitem__(self, x: Tensor | float) -> Traced:
        if id(x) in self._tensors:
            return self._tensors[id(x)][1]
        if isinstance(x, Tensor) and x.dim():
            raise NotFusable("it makes a tensor of constants")
        number = self.builder.of(float(x))
        return Traced((), lambda: number)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name.endswith("_") and not name.endswith("__") and torch.Tag.inplace_view not in func.tags:
            return self._in_place(name[:-1], args, kwargs)
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and (traced := self._trace(name.rstrip("_"), result, args, kwargs)):
            return self.bind(result, traced.dims, traced.make)
        with self:
            if name in _COMPOSED and (composed := _COMPOSED[name](self, *args, **kwargs)) is not None:
                return composed
            if func in decomposition_table:
                result = decomposition_table[func](*args, **kwargs)
            else:
                result = func.decompose(*args, **kwargs)
        if result is NotImplemented:
            raise NotFusable(f"the kernels lack `{name}`")
        return result

    def positions(self, x: Tensor, dim: int) -> Tensor:
        """Make a tensor like `x` that counts along one dimension."""
        dims = self[x].dims
        positions = torch.zeros_like(x, dtype=torch.int64)
        return self.bind(positions, dims, lambda: self.builder.position(axes.shape_of([dims[dim]])))

    def _in_place(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        if not hasattr(torch.ops.aten, name):
            raise NotFusable(f"the kernels lack `{name}_`")
        with self:
            result = self[getattr(torch.ops.aten, name)(*args, **kwargs).to(args[0].dtype)]
        return self.bind(args[0], result.dims, lambda: result.value)

    def _trace(self, name: str, result: Tensor, args: Sequence[Any], kwargs: dict[str, Any]) -> Traced | None:
        dims = axes.fresh(result.shape)
        if result.is_complex():
            return None
        if name in _FILLED or name in _FILLED_WITH_ARGUMENT:
            number = self[_FILLED.get(name, args[-1])]
            is_like = name.endswith("_like") or name in ("fill", "zero")
            return Traced(self[args[0]].dims if is_like else dims, lambda: number.value)
        if result.dtype == torch.bool:
            name = {**_ON_TRUTH_VALUES, "add": "logical_or"}.get(name, name)
        if name in ELEMENTWISE:
            return self._elementwise(ELEMENTWISE[name], result, args, kwargs)
        if name in ("_to_copy", "convert_element_type", "copy", "expand"):
            return self._cast(args[name == "copy"], result)
        if name in _PRODUCTS:
            return self._product(_PRODUCTS[name].split(","), *args)
        if name in ("sum", "mean", "amax", "amin"):
            return self._reduction(name, dims, args[0], args[1] if len(args) > 1 else kwargs.get("dim"))
        if name in ("permute", "transpose", "t"):
            return self._permutation(name, self[args[0]], args[1:])
        is_view = name in _VIEWS or name in _VIEWS_IF_WHOLE or name == "broadcast_in_dim"
        if is_view and (result.numel(), result.dtype) == (args[0].numel(), args[0].dtype):
            source = self[args[0]]
            axes.join(dims, source.dims)
            return Traced(dims, lambda: source.value)
        return None

    def _elementwise(
        self, formula: Callable[..., Value], result: Tensor, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Traced:
        dims = axes.fresh(result.shape)
        operands = {
            key: self[x] for key, x in (*enumerate(args), *kwargs.items()) if isinstance(x, Tensor | int | float)
        }
        for x in operands.values():
            axes.broadcast(dims, x.dims)

        def make() -> Value:
            values = {key: x.value for key, x in operands.items()}
            return formula(
                *(values.get(index, x) for index, x in enumerate(args)),
                **{key: values.get(key, x) for key, x in kwargs.items()},
            )

        return Traced(dims, make)

    def _cast(self, x: Tensor, result: Tensor) -> Traced:
        if result.is_floating_point() and torch.finfo(result.dtype).eps > self.precision and x.is_floating_point():
            raise NotFusable(f"the kernels lack a cast to {result.dtype}")
        if result.dtype == torch.bool != x.dtype:
            return self._elementwise(lambda x: x.choose(1, 0), result, [x], {})
        if x.is_floating_point() and not result.is_floating_point():
            raise NotFusable("the kernels lack a cast to integers")
        return self._elementwise(lambda x: x, result, [x], {})

    def _reduction(self, name: str, dims: Dims, x: Tensor, over: Sequence[int] | None) -> Traced:
        source = self[x]
        indices = {index % max(1, x.dim()) for index in over} if over else set(range(x.dim()))
        axes.join(dims, [axis for index, axis in enumerate(source.dims) if index not in indices])
        reduced = [axis for index, axis in enumerate(source.dims) if index in indices]
        return Traced(dims, lambda: _reduced(name, source.whole, reduced))

    def _product(self, letters: list[str], left: Tensor, right: Tensor) -> Traced | None:
        """Trace a product of matrices if one of them is really a vector, which is how `einsum` takes a dot product."""
        operands, named = (self[left], self[right]), dict[str, axes.Axis]()
        for subscripts, x in zip(letters, operands, strict=False):
            for letter, axis in zip(subscripts, x.dims, strict=True):
                axes.join([named.setdefault(letter, axis)], [axis])
        if all(letter in named and named[letter].size > 1 for letter in "ijk"):
            return None
        terms = Traced(list(named.values()), lambda: operands[0].value * operands[1].value)
        self.all.append(terms)
        return Traced([named[letter] for letter in letters[2]], lambda: _reduced("sum", terms.whole, [named["k"]]))

    def _permutation(self, name: str, source: Traced, args: Sequence[Any]) -> Traced:
        dims = list(source.dims)
        if name == "permute":
            dims = [dims[index] for index in args[0]]
        elif dims:
            first, second = args or (0, -1)
            dims[first], dims[second] = dims[second], dims[first]
        return Traced(dims, lambda: source.value)


def _variance(_: Tracer, x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Tensor:
    squares = (x - x.mean(dim, keepdim=True)).square().sum(dim, keepdim=keepdim)
    return squares / max(0, x.numel() // squares.numel() - (1 if correction is None else correction))


def _largest(tracer: Tracer, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """Compute `max` along a dimension, which gives the first place where the largest is found."""
    largest = x.amax(dim, keepdim=True)
    place = torch.where(x == largest, tracer.positions(x, dim), x.shape[dim] - 1).amin(dim, keepdim=keepdim)
    return largest if keepdim else largest.squeeze(dim), place


def _smallest(tracer: Tracer, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    largest, place = _largest(tracer, -x, dim, keepdim)
    return -largest, place


def _scatter(tracer: Tracer, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor | None:
    """Compute the `scatter` of one number for each row, which is the gradient of `max`."""
    one_each = tuple(1 if axis == dim % x.dim() else size for axis, size in enumerate(x.shape))
    if not isinstance(source, Tensor) or not index.shape == source.shape == one_each:
        return None
    return torch.where(tracer.positions(x, dim) == index, source, x)


_COMPOSED: dict[str, Callable[..., Any]] = {  # operators for which PyTorch's table has nothing simpler
    "var": _variance,
    "max": _largest,
    "min": _smallest,
    "scatter": _scatter,
    "cat": lambda _, tensors, dim=0: tensors[0].clone() if len(tensors) == 1 else None,
}


def _reduced(name: str, x: Value, dims: Dims) -> Value:
    """Reduce within an edge. A sum over the edges ends a shared tensor's gradient, and is left to the kernel."""
    shape = axes.shape_of(dims)
    x = -x if name == "amin" else x
    for axis in ("width", "heads"):
        if getattr(shape, axis) > 1:
            x = x.within_edge("sum" if name in ("sum", "mean") else "max", axis)
    return x / prod(shape) if name == "mean" else -x if name == "amin" else x
