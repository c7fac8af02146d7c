"""Write ATen's elementwise operators as the few operations of `ir`.

It lists those that PyTorch does not decompose further, or not as accurately. Each takes ATen's own arguments.
"""

import math
from collections.abc import Callable
from typing import Any

from egt_dgl.attention.codegen.ir import Value
from egt_dgl.attention.codegen.program import NotFusable


def _number(x: Value) -> float | None:
    return x.detail if x.op == "constant" else None


def _minimum(x: Value, y: Value) -> Value:
    return -(-x).apply("max", -y)


def _clamp(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    for bound, is_lower in ((min, True), (max, False)):
        if bound is not None and bound.op == "constant":  # a comparison is enough to let a NaN through
            x = (x < bound if is_lower else x > bound).choose(bound, x)
        elif bound is not None:
            x = x.apply("max", bound) if is_lower else _minimum(x, bound)
    return x


def _trunc(x: Value) -> Value:
    return (x < 0).choose(-(-x).apply("floor"), x.apply("floor"))


def _is_odd(x: Value) -> Value:
    return (x - 2 * (x / 2).apply("floor")).equals(1)


def _round(x: Value, decimals: Value | None = None) -> Value:
    if decimals is not None:
        return _round(x * 10**decimals.detail) / 10**decimals.detail
    low = x.apply("floor")
    return low + (x - low).equals(0.5).choose(_is_odd(low), x - low > 0.5)


def _divide(x: Value, y: Value, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":  # PyTorch corrects this one with an exact remainder
        raise NotFusable("the kernels lack `floor_divide`")
    return _trunc(x / y) if rounding_mode else x / y


def _power(x: Value, y: Value) -> Value:
    exponent = _number(y)
    if exponent is not None and abs(exponent) <= 16 and (2 * exponent).is_integer():
        if exponent < 0:
            return 1 / _power(x, x.builder.of(-exponent))
        if exponent <= 1:
            return {0: x.builder.of(1), 0.5: x.apply("sqrt"), 1: x}[exponent]
        half = _power(x, x.builder.of(exponent // 2))
        return half * half * _power(x, x.builder.of(exponent % 2))
    size = y.equals(0).choose(1, (y * abs(x).apply("log")).apply("exp"))
    sign = y.equals(y.apply("floor")).choose(_is_odd(y).choose(-1, 1), x.equals(-math.inf).choose(1, math.nan))
    return (x < 0).choose(sign * size, size)


def _log1p(x: Value) -> Value:
    """Correct `log(1 + x)` by the error made in rounding `1 + x`."""
    rounded = 1 + x
    logarithm = rounded.apply("log")
    return (abs(x) < 0.5).choose(logarithm - (rounded - 1 - x) / rounded, logarithm)


def _tanh(x: Value) -> Value:
    rest = (abs(x) * -2).apply("expm1")
    return (x < 0).choose(rest, -rest) / (rest + 2)


def _angle(y: Value, x: Value) -> Value:
    """Compute `atan2`, by halving an angle of the first octant twice and summing its series."""
    is_steep = abs(y) > abs(x)
    near, far = is_steep.choose(abs(x), abs(y)), is_steep.choose(abs(y), abs(x))
    tangent = (near + far).equals(0).choose(0, near.equals(far).choose(1, near / far))
    for _ in range(2):
        tangent = tangent / (1 + (1 + tangent * tangent).apply("sqrt"))
    series = x.builder.of(0)
    for term in reversed(range(11)):
        series = 4 / (2 * term + 1) - series * (tangent * tangent)
    angle = is_steep.choose(math.pi / 2 - tangent * series, tangent * series)
    angle = (x < 0).choose(math.pi - angle, angle)
    return (y < 0).choose(-angle, angle)


def _other_side(x: Value) -> Value:
    return ((1 - x) * (1 + x)).apply("sqrt")


def _hypot(x: Value, y: Value) -> Value:
    far, near = abs(x).apply("max", abs(y)), _minimum(abs(x), abs(y))
    ratio = near.equals(far).choose(1, near / far)
    return far * (1 + ratio * ratio).apply("sqrt")


def _asinh(x: Value) -> Value:
    size = _log1p(abs(x) + x * x / (1 + (1 + x * x).apply("sqrt")))
    size = (abs(x) > 1e9).choose(abs(x).apply("log") + math.log(2), size)
    return (x < 0).choose(-size, size)


def _shrink_backward(grad: Value, x: Value, threshold: Value) -> Value:
    return (abs(x) <= threshold).choose(0, grad)


def _sigmoid(x: Value) -> Value:
    return 1 / (1 + (-x).apply("exp"))


def _sign(x: Value) -> Value:
    return (x > 0).choose(1, (x < 0).choose(-1, 0))


def _not(x: Value) -> Value:
    return x.choose(0, 1)


def _primitive(op: str) -> Callable[..., Value]:
    return lambda x, *others: x.apply(op, *others)


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{op: _primitive(op) for op in ("mul", "abs", "floor", "sqrt", "exp", "expm1", "log", "sin", "cos", "erf")},
    "add": lambda x, y, alpha=1: x + y * alpha,
    "sub": lambda x, y, alpha=1: x - y * alpha,
    "rsub": lambda x, y, alpha=1: y - x * alpha,
    "div": _divide,
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "pow": _power,
    "exp2": lambda x: (x * math.log(2)).apply("exp"),
    "log2": lambda x: x.apply("log") * (1 / math.log(2)),
    "log10": lambda x: x.apply("log") * (1 / math.log(10)),
    "log1p": _log1p,
    "tan": lambda x: x.apply("sin") / x.apply("cos"),
    "sinh": lambda x: (x.apply("expm1") - (-x).apply("expm1")) / 2,
    "cosh": lambda x: (x.apply("exp") + (-x).apply("exp")) / 2,
    "tanh": _tanh,
    "atan": lambda x: _angle(x, x.builder.of(1)),
    "atan2": _angle,
    "asin": lambda x: _angle(x, _other_side(x)),
    "acos": lambda x: _angle(_other_side(x), x),
    "asinh": _asinh,
    "acosh": lambda x: _log1p(x - 1 + (x - 1).apply("sqrt") * (x + 1).apply("sqrt")),
    "atanh": lambda x: (_log1p(x) - _log1p(-x)) / 2,
    "hypot": _hypot,
    "softshrink_backward": _shrink_backward,
    "hardshrink_backward": _shrink_backward,
    "fmax": lambda x, y: x.equals(x).choose((y > x).choose(y, x), y),
    "fmin": lambda x, y: x.equals(x).choose((y < x).choose(y, x), y),
    "sigmoid": _sigmoid,
    "relu": lambda x: (x < 0).choose(0, x),
    "maximum": _primitive("max"),
    "minimum": _minimum,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "sign": _sign,
    "sgn": _sign,
    "ceil": lambda x: -(-x).apply("floor"),
    "trunc": _trunc,
    "round": _round,
    "lt": lambda x, y: x < y,
    "le": lambda x, y: x <= y,
    "gt": lambda x, y: x > y,
    "ge": lambda x, y: x >= y,
    "eq": lambda x, y: x.equals(y),
    "ne": lambda x, y: _not(x.equals(y)),
    "isnan": lambda x: _not(x.equals(x)),
    "logical_not": _not,
    "logical_and": lambda x, y: x.choose(y.choose(1, 0), 0),
    "logical_or": lambda x, y: x.choose(1, y.choose(1, 0)),
    "logical_xor": lambda x, y: x.choose(_not(y), y.choose(1, 0)),
    "where": lambda condition, x, y: condition.choose(x, y),
    "masked_fill": lambda x, mask, value: mask.choose(value, x),
}
