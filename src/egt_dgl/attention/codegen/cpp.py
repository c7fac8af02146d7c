"""Write a sweep as C++, on the headers in `templates/`.

A value is an array of vectors, and a loop over that array computes one expression. The compiler unrolls short loops
and keeps their arrays in registers.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from textwrap import indent

from egt_dgl.attention.codegen.ir import WITHIN_AN_EDGE, Buffer, Shape, Value, ancestors
from egt_dgl.attention.codegen.program import EDGE, SHARED
from egt_dgl.attention.codegen.schedule import Pass, Sweep, is_reduction

_SWEEP = """
extern "C" __attribute__((visibility("default"))) void sweep{number}(const Call<{count}>* call) {{
  const int64_t* const indptr = call->indptr;
  const int32_t *const indices = call->indices, *const edge = call->edge;
  const int64_t last = indptr[call->rows] - 1;
  call->for_each_part([&](int64_t part) {{
{buffers}
    for (int64_t row = call->first_row(part), stop = call->first_row(part + 1); row < stop; row++) {{
      const int64_t begin = indptr[row], end = indptr[row + 1];
{body}
    }}
  }});
{merges}}}
"""
_PASS = """for (int64_t at = begin; at < end; at++) {{
  const int64_t other = indices[at], id = edge[at], ahead = at + {distance} < last ? at + {distance} : last;
{body}
}}"""
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_PREFETCH_DISTANCE, _MOST_UNROLLED = 8, 16


def source(sweeps: Sequence[Sweep], *, is_double: bool, lanes: int, scatters: bool) -> str:
    """Write a translation unit with the functions `sweep0`, `sweep1` and so on.

    Args:
        sweeps: what each function does. It takes `Sweep.buffers`, and then the threads' copies of `scattered` ones.
        is_double: whether to compute in float64.
        lanes: the numbers in a vector.
        scatters: whether all sweeps are by destination. Their own buffers then follow that order of the edges.
    """
    functions = (_Writer(sweep, lanes, scatters).function(number) for number, sweep in enumerate(sweeps))
    return f'using T = {"double" if is_double else "float"};\n#include "sweep.h"\n' + "".join(functions)


def scattered(sweep: Sweep) -> list[Buffer]:
    """List the buffers whose rows the sweep adds to, edge by edge."""
    return [buffer for one in sweep.passes for buffer in one.stores if buffer.home != EDGE]


class _Writer:
    def __init__(self, sweep: Sweep, lanes: int, scatters: bool) -> None:
        self.sweep, self.lanes, self.scatters = sweep, lanes, scatters
        self.unpacked = {x.shape.width for x in sweep.values if x.shape.heads == 1}
        self.lines: list[str] = []
        self.arrays: set[Value] = set()  # the values that are in scope
        self.uses = Counter[Value]()

    def function(self, number: int) -> str:
        sweep, buffers, merges = self.sweep, [], ""
        copies = {buffer: len(sweep.buffers) + index for index, buffer in enumerate(scattered(sweep))}
        for index, buffer in enumerate(sweep.buffers):
            rows = f"call->buffers[{index}]"
            if buffer in copies:
                arguments = f"{rows}, call->buffers[{copies[buffer]}], part"
                rows = f"call->cleared_copy({arguments})"
                merges += f"  call->for_each_part([&](int64_t part) {{ call->add_copies({arguments}); }});\n"
            buffers.append(f"const Rows {buffer.name} = {rows};")
        for one in sweep.passes:
            self.write_pass(one)
        self.count_uses(sweep.results.values())
        for buffer, x in sweep.results.items():
            self.store(buffer, x)
        return _SWEEP.format(
            number=number,
            count=len(sweep.buffers) + len(copies),
            buffers=indent("\n".join(buffers), "    "),
            body=indent("\n".join(self.lines), "      "),
            merges=merges,
        )

    def write_pass(self, one: Pass) -> None:
        needed = ancestors(one.values, self.sweep.is_of_node)
        of_node = [x for x in needed if self.sweep.is_of_node(x) and x.op != "constant"]
        self.count_uses(of_node)
        for x in of_node:
            self.array(x)
        for total in one.reductions:
            self.declare(total)
            self.loop(total.shape, f"v{total.number}[i] = constant({0 if total.op == 'row_sum' else '-INF'});")
        outside, in_scope, self.lines = self.lines, set(self.arrays), []
        self.count_uses(one.values)
        loaded = [x.detail for x in needed if x.op == "load" and x not in self.arrays]
        for buffer in sorted({*loaded, *one.stores}):
            if ahead := {"other": "indices[ahead]", "id": "edge[ahead]"}.get(self.index(buffer)):
                self.lines.append(f"{self.layout(buffer.shape)}::prefetch({buffer.name}[{ahead}]);")
        for total, term in one.reductions.items():
            self.accumulate(total, term)
        for buffer, x in one.stores.items():
            self.store(buffer, x)
        body = indent("\n".join(self.lines), "  ")
        self.lines = [*outside, _PASS.format(body=body, distance=_PREFETCH_DISTANCE)]
        self.arrays = in_scope

    def count_uses(self, targets: Iterable[Value]) -> None:
        targets = list(targets)
        values = ancestors(targets, lambda x: x in self.arrays or is_reduction(x))
        self.uses = Counter([*targets, *(y for x in values if x not in self.arrays for y in x.args)])

    def accumulate(self, total: Value, term: Value) -> None:
        name, shape = f"v{total.number}[i]", total.shape
        if total.op == "row_max":
            self.loop(shape, f"{name} = op_max({name}, {self.vector(term, shape)});")
        else:
            self.loop(shape, f"{name} = {self.plus(name, term)};")

    def plus(self, total: str, term: Value) -> str:
        if term.op == "mul" and term not in self.arrays and self.uses[term] == 1:
            return f"multiply_add({', '.join(self.vector(x, term.shape) for x in term.args)}, {total})"
        return f"{total} + {self.vector(term, term.shape)}"

    def store(self, buffer: Buffer, x: Value) -> None:
        layout, row = self.layout(x.shape), f"{buffer.name}[{self.index(buffer)}]"
        if buffer.home == SHARED:
            self.loop(x.shape, f"{layout}::add((double*){buffer.name}[part], i, {self.vector(x, x.shape)});")
        elif buffer.home in (EDGE, self.sweep.by):
            self.loop(x.shape, f"{layout}::write({row}, i, {self.vector(x, x.shape)});")
        else:
            self.loop(x.shape, f"{layout}::write({row}, i, {self.plus(f'{layout}::read({row}, i)', x)});")

    def array(self, x: Value) -> str:
        """Compute the whole of a value, unless it is in scope, and return its name."""
        name = f"v{x.number}"
        if x not in self.arrays and x.op in WITHIN_AN_EDGE:
            terms = self.array(x.args[0])
            self.declare(x)
            self.lines.append(f"{self.layout(x.args[0].shape)}::{x.op}({terms}, {name});")
        elif x not in self.arrays:
            expression = self.expression(x)
            self.declare(x)
            self.loop(x.shape, f"{name}[i] = {expression};")
        return name

    def vector(self, x: Value, shape: Shape) -> str:
        """Return an expression for vector `i` of a value, broadcast to this shape."""
        if x.op == "constant":
            return self.expression(x)
        if x.shape != shape:
            return f"{self.layout(shape)}::from<{self.layout(x.shape)}>({self.array(x)}, i)"
        if x in self.arrays or x.op in WITHIN_AN_EDGE or self.uses[x] > 1:
            return f"{self.array(x)}[i]"
        return self.expression(x)

    def expression(self, x: Value) -> str:
        if x.op == "constant":
            return f"constant({_literal(x.detail)})"
        if x.op == "load":
            return f"{self.layout(x.shape)}::read({x.detail.name}[{self.index(x.detail)}], i)"
        if x.op == "position":
            return f"{self.layout(x.shape)}::position(i)"
        if x.op == "uniform":
            return f"{self.layout(x.shape)}::uniform(id, i, call->seeds[{x.detail}])"
        args = [self.vector(y, x.shape) for y in x.args]
        if x.op in _SYMBOLS:
            return f"({args[0]} {_SYMBOLS[x.op]} {args[1]})"
        if x.op == "select":
            return f"({args[0]} {x.detail} {args[1]} ? {args[2]} : {args[3]})"
        return {"expand": args[0], "neg": f"(-{args[0]})"}.get(x.op, f"op_{x.op}({', '.join(args)})")

    def index(self, buffer: Buffer) -> str:
        if buffer.home == EDGE:
            return "at" if self.scatters and buffer.name.startswith(("saved", "kept")) else "id"
        return {SHARED: "0", self.sweep.by: "row"}.get(buffer.home, "other")

    def declare(self, x: Value) -> None:
        self.arrays.add(x)
        self.lines.append(f"V v{x.number}[{self.count(x.shape)}];")

    def loop(self, shape: Shape, statement: str) -> None:
        count = self.count(shape)
        self.lines.append(f"#pragma GCC unroll {count if count <= _MOST_UNROLLED else 1}")
        self.lines.append(f"for (int i = 0; i < {count}; i++) {statement}")

    def is_packed(self, shape: Shape) -> bool:
        return 1 < shape.width < self.lanes and self.lanes % shape.width == 0 and shape.width not in self.unpacked

    def count(self, shape: Shape) -> int:
        """Return the number of vectors that `Layout` gives a value."""
        if self.is_packed(shape) or shape.width == 1:
            return math.ceil(shape.heads * shape.width / self.lanes)
        return shape.heads * math.ceil(shape.width / self.lanes)

    def layout(self, shape: Shape) -> str:
        return f"Layout<{shape.heads}, {shape.width}, {int(self.is_packed(shape))}>"


def _literal(number: float) -> str:
    if math.isfinite(number):
        return f"T({number!r})"
    return "NOT_A_NUMBER" if math.isnan(number) else "INF" if number > 0 else "-INF"
