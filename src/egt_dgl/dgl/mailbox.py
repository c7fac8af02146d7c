"""A user's reduce function is followed here on all edges at once, in place of DGL's one batch for each in-degree."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from egt_dgl.attention.codegen import Edges, NotFusable

_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min", "max": "max", "min": "min"}
_OPERATORS = ("add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "rtruediv", "neg")
_ELEMENTWISE = {*_OPERATORS, "div", "exp", "sigmoid", "tanh", "relu", "leaky_relu", "dropout"}
_REFUSAL = "its reduce function does more than weigh the messages and take their sum, mean, max or min"


class Reduced(NamedTuple):
    """The messages of which a reduce function has asked for the sum, mean, max or min."""

    messages: Tensor
    how: str


class _Opaque:
    """Stand for a value that is not known while a reduce function is followed, and refuse every use."""

    def __init__(self, value: object = None) -> None:
        self._value = value

    def __getattr__(self, name: str) -> Any:
        raise NotFusable(_REFUSAL)


class _Extremes(_Opaque):
    """Stand for the values and indices that `torch.max` gives, of which only the values are known."""

    @property
    def values(self) -> object:
        return self._value

    def __iter__(self) -> Any:
        return iter((self._value, _Opaque()))

    def __getitem__(self, position: int) -> object:
        return (self._value, _Opaque())[position]


class _Mail:
    """Stand for a mailbox `[nodes, degree, ...]`, and hold the same messages as `[edges, ...]`."""

    def __init__(self, edges: Edges, rows: Tensor) -> None:
        self.edges, self.rows = edges, rows

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, arguments: Any = (), named: Any = None) -> Any:
        return _apply(function, arguments, named or {})

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in (*_ELEMENTWISE, *_REDUCTIONS, "softmax", "unsqueeze"):
            raise NotFusable(_REFUSAL)
        return _method(name).__get__(self)


def _method(name: str) -> Any:
    return lambda *arguments, **named: _apply(getattr(Tensor, name), arguments, named, name)


for _name in _OPERATORS:
    setattr(_Mail, f"__{_name}__", _method(f"__{_name}__"))


class _Nodes(_Opaque):
    """Stand for DGL's `NodeBatch`, of which only the mailbox is known."""

    @property
    def mailbox(self) -> object:
        return self._value


def follow(function: Callable[[Any], Any], edges: Edges, messages: Mapping[str, Tensor]) -> dict[str, Reduced]:
    """Return what a reduce function asks for under each of its results' names.

    Raises:
        NotFusable: If the function does anything else with the messages, or with their reductions.
    """
    try:
        results = function(_Nodes({name: _Mail(edges, rows) for name, rows in messages.items()}))
    except TypeError:  # a stand-in was used as a tensor
        raise NotFusable(_REFUSAL) from None
    if not all(type(x) is _Opaque and isinstance(x._value, Reduced) for x in results.values()):
        raise NotFusable(_REFUSAL)
    return {name: x._value for name, x in results.items()}


def _apply(function: Any, arguments: Any, named: dict[str, Any], name: str | None = None) -> Any:
    name, mail = (name or function.__name__).removeprefix("__").removesuffix("__"), arguments[0]
    if name in _ELEMENTWISE and not named.get("inplace"):
        return _elementwise(function, arguments, named)
    options = {key: x for key, x in named.items() if x is not None and key != "_stacklevel"}
    dims = [*arguments[1:], *options.values()]
    if not isinstance(mail, _Mail) or len(dims) != 1 or type(dims[0]) is not int or options.keys() - {"dim", "axis"}:
        raise NotFusable(_REFUSAL)
    dim = dims[0] % (mail.rows.dim() + 1 + (name == "unsqueeze"))
    if name == "unsqueeze" and dim > 1:
        return _Mail(mail.edges, mail.rows.unsqueeze(dim - 1))
    if name == "softmax" and dim == 1:
        return _Mail(mail.edges, mail.edges.softmax(mail.rows))
    if name in _REDUCTIONS and dim == 1:
        result = _Opaque(Reduced(mail.rows, _REDUCTIONS[name]))
        return _Extremes(result) if name in ("max", "min") else result
    raise NotFusable(_REFUSAL)


def _elementwise(function: Any, arguments: Any, named: dict[str, Any]) -> _Mail:
    """Apply the function to the edges' rows, provided that it would broadcast over a mailbox in the same way."""
    mails = [x for x in arguments if isinstance(x, _Mail)]
    if not mails or any(isinstance(x, _Mail | _Opaque | torch.Tensor) for x in named.values()):
        raise NotFusable(_REFUSAL)
    dims = mails[0].rows.dim()
    if any(x.rows.dim() != dims for x in mails) or any(isinstance(x, Tensor) and x.dim() >= dims for x in arguments):
        raise NotFusable(_REFUSAL)
    return _Mail(mails[0].edges, function(*(x.rows if isinstance(x, _Mail) else x for x in arguments), **named))
