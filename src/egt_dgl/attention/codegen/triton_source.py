"""Write a sweep as a Triton kernel, on the functions of `triton_parts`."""

import math
from collections.abc import Iterable
from textwrap import indent

from egt_dgl.attention.codegen.ir import WITHIN_AN_EDGE, Buffer, Shape, Value, ancestors
from egt_dgl.attention.codegen.program import EDGE, SHARED
from egt_dgl.attention.codegen.schedule import Pass, Sweep, is_reduction

_KERNEL = """import triton
import triton.language as tl

from egt_dgl.attention.codegen import triton_parts as parts


@triton.jit(do_not_specialize=["indptr", "indices", "edge", "seeds", "rows", "edges", "window", "windows", "phase"])
def sweep(indptr, indices, edge, seeds, partial, {buffers}, rows, edges, window, windows, phase, BLOCK_E: tl.constexpr):
    row, first, end, is_whole, is_window, low, high = parts.find_edges(indptr, rows, edges, window, windows)
{body}
"""
_PASS = """at = first
stop = tl.where(is_whole | (phase == {number}), end, first)
while at < stop:
    place = at + tl.arange(0, BLOCK_E)[:, None, None]
    live = place < stop
    other = tl.load(indices + place, live, 0).to(tl.int64)
    ids = tl.load(edge + place, live, 0).to(tl.int64)
{body}
    at += BLOCK_E"""
_FORMS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "tl.math.div_rn({}, {})",
    "max": "parts.maximum({}, {})",
    "neg": "{} * -1.0",
    "expand": "{}",
    "sqrt": "tl.math.sqrt_rn({})",
    "expm1": "parts.expm1({})",
    **{op: f"tl.math.{op}({{}})" for op in ("abs", "floor", "exp", "log", "sin", "cos", "erf")},
}


def source(sweep: Sweep) -> str:
    """Write a module with the kernel `sweep`. A shared buffer that it writes gets a row for each node."""
    return _KERNEL.format(buffers=", ".join(x.name for x in sweep.buffers), body=indent(_Writer(sweep).body(), "    "))


def phases(sweep: Sweep) -> int:
    """Count the launches that a hub takes: one for each pass, and one to add up the last one's windows."""
    return len(sweep.passes) + bool(sweep.passes[-1].reductions)


def partial_size(sweep: Sweep) -> int:
    """Count the numbers that each window stores."""
    return sum(math.prod(x.shape) for one in sweep.passes for x in one.reductions)


def padded(size: int) -> int:
    """Round up to a power of two, as each size of a tile must be."""
    return 1 << (size - 1).bit_length()


class _Writer:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.partial_offset = sweep, 0
        self.known: set[Value] = set()  # outside the loops

    def body(self) -> str:
        sweep, lines = self.sweep, []
        for shape in sorted({x.shape for x in sweep.values}):
            head, column = (f"tl.arange(0, {padded(size)})" for size in shape)
            head, column = f"{head}[None, :, None]", f"{column}[None, None, :]"
            lines.append(f"{_offsets(shape)} = {head} * {shape.width} + {column}")
            lines.append(f"{_inside(shape)} = ({head} < {shape.heads}) & ({column} < {shape.width})")
        for number, one in enumerate(sweep.passes):
            lines += self.one_pass(number, one)
        if sweep.results:
            lines += self.of_node(sweep.results.values())
            lines.append(f"if is_whole | (is_window & (phase == {phases(sweep) - 1}) & (tl.program_id(0) == low)):")
            lines += (f"    {self.store(buffer, x)}" for buffer, x in sweep.results.items())
        return "\n".join(lines)

    def of_node(self, targets: Iterable[Value]) -> list[str]:
        values = [x for x in ancestors(targets, is_reduction) if self.sweep.is_of_node(x) and x not in self.known]
        self.known.update(values)
        return [f"v{x.number} = {self.expression(x)}" for x in values]

    def one_pass(self, number: int, one: Pass) -> list[str]:
        lines = self.of_node(one.values)
        loop = [
            f"v{x.number} = {self.expression(x)}" for x in ancestors(one.values, is_reduction) if x not in self.known
        ]
        after = []
        for x, term in one.reductions.items():
            is_max, total, tile = x.op == "row_max", f"total{x.number}", ", ".join(str(padded(n)) for n in x.shape)
            lines.append(f"{total} = tl.full([BLOCK_E, {tile}], {_neutral(is_max)}, tl.float32)")
            masked = f"tl.where(live, v{term.number}, {_neutral(is_max)})"
            loop.append(f"{total} = parts.maximum({total}, {masked})" if is_max else f"{total} += {masked}")
            after.append(
                f"v{x.number} = parts.finish({total}, partial + {self.partial_offset} + {_offsets(x.shape)}, "
                f"{_inside(x.shape)}, is_window, low, high, phase - {number}, {partial_size(self.sweep)}, {is_max}, "
                "BLOCK_E)"
            )
            self.partial_offset += math.prod(x.shape)
        self.known.update(one.reductions)
        loop += (self.store(buffer, x) for buffer, x in one.stores.items())
        if one.stores and one is not self.sweep.passes[-1]:  # other threads read these in the next pass
            after.append("tl.debug_barrier()")
        return [*lines, _PASS.format(number=number, body=indent("\n".join(loop), "    ")), *after]

    def store(self, buffer: Buffer, x: Value) -> str:
        pointers, mask = self.address(buffer._replace(home=self.sweep.by) if buffer.home == SHARED else buffer)
        return f"tl.store({pointers}, v{x.number}.to({buffer.name}.dtype.element_ty), {mask})"

    def address(self, buffer: Buffer) -> tuple[str, str]:
        row = {SHARED: "0", self.sweep.by: "row", EDGE: "ids"}.get(buffer.home, "other")
        pointers = f"{buffer.name} + {row} * {math.prod(buffer.shape)} + {_offsets(buffer.shape)}"
        return pointers, f"live & {_inside(buffer.shape)}" if row in ("ids", "other") else _inside(buffer.shape)

    def expression(self, x: Value) -> str:
        args = [f"v{y.number}" for y in x.args]
        if x.op == "constant":
            return f"tl.full([1, 1, 1], {_literal(x.detail)}, tl.float32)"
        if x.op == "load":
            return "tl.load({}, {}, 0).to(tl.float32)".format(*self.address(x.detail))
        if x.op == "position":
            return f"{_offsets(x.shape)}.to(tl.float32)"
        if x.op == "uniform":
            return f"parts.uniform(seeds + {x.detail}, ids * {math.prod(x.shape)} + {_offsets(x.shape)})"
        if x.op == "select":
            return f"tl.where({args[0]} {x.detail} {args[1]}, {args[2]}, {args[3]})"
        if x.op in WITHIN_AN_EDGE:
            is_max, axis = x.op.startswith("max"), 1 if x.op.endswith("heads") else 2
            return (
                f"parts.reduce(tl.where({_inside(x.args[0].shape)}, {args[0]}, {_neutral(is_max)}), {axis}, {is_max})"
            )
        return _FORMS[x.op].format(*args)


def _offsets(shape: Shape) -> str:
    return f"offsets{shape.heads}x{shape.width}"


def _inside(shape: Shape) -> str:
    return f"inside{shape.heads}x{shape.width}"


def _neutral(is_max: bool) -> str:
    return _literal(-math.inf if is_max else 0.0)


def _literal(number: float) -> str:
    return repr(number) if math.isfinite(number) else f'float("{number}")'
