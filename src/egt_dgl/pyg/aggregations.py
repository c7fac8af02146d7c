"""PyG's aggregations are written here as sums, means and extremes over the edges, which one kernel takes together."""

import math
from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch_geometric.nn import aggr

from egt_dgl.attention.codegen import Edges
from egt_dgl.nn.stock import is_plain

_LEAST_VARIANCE = 1e-5  # as in PyG's StdAggregation
_SIMPLE = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "max",
    aggr.MinAggregation: "min",
}


class Reduction(NamedTuple):
    """An aggregation in three steps: terms for each edge, a reduction of each term, and the work on the results."""

    reduce: tuple[str | None, ...]
    terms: Callable[[Edges, Tensor], tuple[Tensor, ...]] = lambda _, messages: (messages,)
    finish: Callable[[Iterator[Tensor], Tensor], Tensor] = lambda results, _: next(results)
    """It takes its own results from the iterator, and is also given each edge's destination."""


PER_EDGE = Reduction((None,))


def as_reduction(module: Any) -> Reduction | None:
    """Return the steps that compute what the aggregation module does, or None if there are none."""
    kind = type(module)
    if not is_plain(module, kind):
        return None
    if kind in _SIMPLE:
        return Reduction((_SIMPLE[kind],))
    return _COMPOSITE[kind](module) if kind in _COMPOSITE else None


def _variance(module: aggr.VarAggregation) -> Reduction | None:
    def finish(results: Iterator[Tensor], _: Tensor) -> Tensor:
        mean, mean_square = next(results), next(results)
        return mean_square - mean * mean

    return None if module.semi_grad else Reduction(("mean", "mean"), lambda _, x: (x, x * x), finish)


def _deviation(module: aggr.StdAggregation) -> Reduction | None:
    def finish(variance: Tensor, _: Tensor) -> Tensor:
        deviation = variance.clamp(min=_LEAST_VARIANCE).sqrt()
        return deviation.masked_fill(deviation <= math.sqrt(_LEAST_VARIANCE), 0.0)

    return _followed_by(as_reduction(module.var_aggr), finish)


def _softmax(module: aggr.SoftmaxAggregation) -> Reduction | None:
    if module.semi_grad or module.channels != 1:
        return None
    return Reduction(("sum",), lambda edges, x: (x * edges.softmax(x * module.t),))


def _several(module: aggr.MultiAggregation) -> Reduction | None:
    parts = [part for part in map(as_reduction, module.aggrs) if part is not None]
    if len(parts) < len(module.aggrs):
        return None
    return Reduction(
        tuple(name for part in parts for name in part.reduce),
        lambda edges, x: tuple(term for part in parts for term in part.terms(edges, x)),
        lambda results, index: module.combine([part.finish(results, index) for part in parts]),
    )


def _scaled_by_degree(module: aggr.DegreeScalerAggregation) -> Reduction | None:
    def finish(aggregated: Tensor, index: Tensor) -> Tensor:
        scaler: nn.Module = copy(module)  # PyG's own scalers run, on a copy whose inner aggregation is already done
        scaler.__dict__["aggr"] = lambda *_: aggregated
        return scaler.forward(None, index, None, len(aggregated), 0)

    return _followed_by(as_reduction(module.aggr), finish)


def _followed_by(inner: Reduction | None, step: Callable[[Tensor, Tensor], Tensor]) -> Reduction | None:
    return inner and inner._replace(finish=lambda results, index: step(inner.finish(results, index), index))


_COMPOSITE: dict[type, Callable[[Any], Reduction | None]] = {
    aggr.VarAggregation: _variance,
    aggr.StdAggregation: _deviation,
    aggr.SoftmaxAggregation: _softmax,
    aggr.MultiAggregation: _several,
    aggr.DegreeScalerAggregation: _scaled_by_degree,
}
