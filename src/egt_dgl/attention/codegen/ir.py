"""Define the expressions that kernels are written from.

A value is a matrix for each edge: it has a row for each head or one row, and a width, which may be one. Values
broadcast against each other, and a truth value is the number zero or one. The operations are:

    load, constant, uniform, position                without arguments
    add, sub, mul, div, max, neg, abs, floor, sqrt,  elementwise
    exp, expm1, log, sin, cos, erf, expand
    select                                           `x if a ? b else y`, where `?` is <, <= or ==
    sum_width, max_width, sum_heads, max_heads       within one edge
    row_sum, row_max                                 over the edges of one node
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from egt_dgl.attention.codegen.program import DST, EDGE, SHARED

WITHIN_AN_EDGE = ("sum_width", "max_width", "sum_heads", "max_heads")
OVER_EDGES = ("row_sum", "row_max")


class Shape(NamedTuple):
    """A shape gives the size of a value for one edge."""

    heads: int = 1
    width: int = 1


class Buffer(NamedTuple):
    """A buffer is a tensor that a kernel reads or writes, with one row of this shape for each node or edge."""

    name: str
    home: int
    shape: Shape


@dataclass(frozen=True, eq=False)
class Value:
    """A value is the result of one operation. Equal expressions are the same object."""

    builder: "Builder" = field(repr=False)
    number: int  # arguments have lower numbers
    op: str
    args: tuple["Value", ...]
    detail: Any
    shape: Shape
    home: int

    def is_constant(self, number: float) -> bool:
        """Return whether the value is this constant."""
        return self.op == "constant" and self.detail == number

    def apply(self, op: str, *others: "Operand") -> "Value":
        """Apply an elementwise operation."""
        return self.builder.elementwise(op, self, *others)

    def __add__(self, other: "Operand") -> "Value":
        return self.apply("add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.apply("sub", other)

    def __mul__(self, other: "Operand") -> "Value":
        return self.apply("mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self.apply("div", other)

    def __rsub__(self, other: float) -> "Value":
        return self.builder.of(other) - self

    def __rtruediv__(self, other: float) -> "Value":
        return self.builder.of(other) / self

    def __neg__(self) -> "Value":
        return self.args[0] if self.op == "neg" else self.apply("neg")

    def __abs__(self) -> "Value":
        return self.apply("abs")

    def __lt__(self, other: "Operand") -> "Value":
        return self.builder.elementwise("select", self, other, 1, 0, detail="<")

    def __le__(self, other: "Operand") -> "Value":
        return self.builder.elementwise("select", self, other, 1, 0, detail="<=")

    def __gt__(self, other: "Operand") -> "Value":
        return self.builder.of(other) < self

    def __ge__(self, other: "Operand") -> "Value":
        return self.builder.of(other) <= self

    __radd__, __rmul__ = __add__, __mul__

    def equals(self, other: "Operand") -> "Value":
        """Give one where the two values are equal, and zero elsewhere."""
        return self.builder.elementwise("select", self, other, 1, 0, detail="==")

    def choose(self, yes: "Operand", no: "Operand") -> "Value":
        """Give `yes` where this value is not zero, and `no` elsewhere."""
        if self.op == "select" and all(x.op == "constant" for x in self.args[2:]):
            options = (yes if x.detail else no for x in self.args[2:])
            return self.builder.elementwise("select", *self.args[:2], *options, detail=self.detail)
        return self.builder.elementwise("select", self, 0, no, yes, detail="==")

    def expand(self, shape: Shape) -> "Value":
        """Broadcast the value to a shape."""
        return self if shape == self.shape else self.builder.make("expand", (self,), None, shape, self.home)

    def within_edge(self, how: str, axis: str) -> "Value":
        """Take the "sum" or "max" over the "heads" or the "width"."""
        return self.builder.make(f"{how}_{axis}", (self,), None, self.shape._replace(**{axis: 1}), self.home)

    def over_edges(self, how: str, home: int = DST) -> "Value":
        """Take the "sum" or "max" over the edges of each destination, or of each source."""
        return self.builder.make(f"row_{how}", (self,), None, self.shape, home)


Operand = Value | float


class Builder:
    """A builder makes values, each expression once."""

    def __init__(self) -> None:
        self._values: dict[Any, Value] = {}

    def make(self, op: str, args: tuple[Value, ...], detail: Any, shape: Shape, home: int) -> Value:
        """Return the value of this operation, which is made unless it exists."""
        key = (op, args, repr(detail), shape, home)
        if key not in self._values:
            self._values[key] = Value(self, len(self._values), op, args, detail, shape, home)
        return self._values[key]

    def of(self, x: Operand) -> Value:
        """Return a number as a constant, and a value as it is."""
        return x if isinstance(x, Value) else self.make("constant", (), float(x), Shape(), SHARED)

    def load(self, buffer: Buffer) -> Value:
        """Make the value that reads a buffer's row."""
        return self.make("load", (), buffer, buffer.shape, buffer.home)

    def uniform(self, draw: int, shape: Shape) -> Value:
        """Make the random numbers of a program's first, second or later draw."""
        return self.make("uniform", (), draw, shape, EDGE)

    def position(self, shape: Shape) -> Value:
        """Make the numbers 0, 1, 2 and so on, in this shape."""
        return self.make("position", (), None, shape, SHARED)

    def elementwise(self, op: str, *operands: Operand, detail: Any = None) -> Value:
        """Apply an operation to broadcast operands, leaving out additions of zero and products with one."""
        args = tuple(map(self.of, operands))
        first, last = args[0], args[-1]
        if op in ("add", "mul") and first.number > last.number:
            return self.elementwise(op, last, first)
        if op in ("add", "mul") and first.is_constant(op == "mul"):
            return last
        if op in ("add", "sub", "mul", "div") and last.is_constant(op in ("mul", "div")):
            return first
        if op == "div" and last.op == "constant" and abs(math.frexp(last.detail)[0]) == 0.5:  # exact, for powers of two
            return first * (1 / last.detail)
        shape = Shape(max(x.shape.heads for x in args), max(x.shape.width for x in args))
        return self.make(op, args, detail, shape, home_of(args))


def home_of(values: Iterable[Value]) -> int:
    """Return the bits for all that these values depend on."""
    return reduce(or_, (x.home for x in values), SHARED)


def ancestors(values: Iterable[Value], stop: Callable[[Value], bool] = lambda _: False) -> list[Value]:
    """List these values and all that they depend on, arguments first, without looking behind those that `stop`."""
    found, waiting = set(), list(values)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += () if stop(value) else value.args
    return sorted(found, key=lambda x: x.number)
