"""Run a function on stand-ins, which have shapes and types but no data, and note what it does to them."""

import numbers
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

from egt_dgl.attention.codegen.edges import Edges
from egt_dgl.attention.codegen.program import DEVICE, DST, EDGE, NUM_EDGES, SHARED, SRC, NotFusable, Program, Slot, ref
from egt_dgl.attention.codegen.tape import Tape, without_numbers
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.native import dispatch

_PROPERTIES = ("device", "ndim", "layout", "is_cuda", "is_cpu", "is_sparse", "is_nested", "is_meta")
_QUESTIONS = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point, Tensor.is_complex),
    *(torch.numel, torch.is_floating_point, torch.is_complex),
}
_FACTORIES = {Tensor.new_zeros, Tensor.new_ones, Tensor.new_full, Tensor.new_empty, Tensor.new_tensor}
_NOISE = {torch.rand_like, torch.randn_like, torch.empty_like}
_CASTS = {Tensor.to, Tensor.type_as}
_RESHAPES = {Tensor.view, Tensor.reshape, Tensor.expand, Tensor.broadcast_to, torch.reshape, torch.broadcast_to}
_SPECIAL = {F.dropout, *_FACTORIES, *_NOISE, *_CASTS}
_CONSTANTS = (bool, str, type(None), type(...), torch.dtype, torch.memory_format, torch.layout)
_TAKE_TENSORS_FOR_NUMBERS = {
    *("add", "radd", "iadd", "sub", "rsub", "isub", "mul", "rmul", "imul", "div", "rdiv", "idiv", "truediv"),
    *("clamp", "clip", "clamp_min", "clamp_max", "lt", "le", "gt", "ge"),
}
_MOST_CONSTANTS = 2  # after this many different numbers in one place, the kernel takes the number as an input

_roots: dict[Any, Tape] = {}


class StandIn(Tensor):
    """A stand-in is a tensor `[edges, ...]` without data, whose operations go to a recording."""

    recording: "Recording"
    slot: int
    memory: int  # the slot whose memory it would share
    shape: Any = None  # as ordinary attributes, these two are several times as quick to read
    dtype: Any = None

    def dim(self) -> int:
        """Return the number of dimensions."""
        return len(self.shape)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func in _QUESTIONS:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        first = args[0] if args else None
        if type(first) is not StandIn:
            first = _stand_ins((*args, *(kwargs or {}).values()))[0]
        return first.recording.call(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise NotFusable(f"`{func}` is called from compiled code or from a torch.autograd.Function")


class Recording(Edges):
    """A recording follows one call of a function.

    Attributes:
        tape: the steps so far.
        tensors: the real tensor of each slot that no step writes.
    """

    def __init__(self, groups: Sequence[Mapping[str, Tensor]], graph: Adjacency) -> None:
        homed = [(home, x) for home, group in zip((DST, SRC, EDGE), groups, strict=True) for x in group.values()]
        slots = tuple([Slot(home, x.shape[1:], x.dtype) for home, x in homed])
        self.graph, self.num_edges, self.device, self._modes = graph, graph.num_edges, graph.dst.device, _modes()
        autocast = _autocast_type(graph.dst) if self._modes[1] else None
        key = slots, autocast, torch.get_default_dtype()
        self.tape = _roots.get(key) or _roots.setdefault(key, Tape(slots, autocast))
        self.tensors = {slot: x for slot, (_, x) in enumerate(homed)}
        self._versions: list[tuple[Tensor, int]] = []
        self._made: list[weakref.ref[StandIn]] = []
        self._failure, self._is_over = "", False
        numbers = iter(range(len(slots)))
        self.dst, self.src, self.data = ({name: self._stand_in(next(numbers)) for name in group} for group in groups)

    def record(self, function: Callable[[Edges], Sequence[Tensor]]) -> tuple[tuple[int, ...], list[StandIn]]:
        """Call the function, and return the slots of its results and the stand-ins that it has stored elsewhere."""
        try:
            outputs = tuple([self._result(x) for x in function(self)])
        except NotFusable:
            raise
        except Exception as error:  # if the fault is the function's own, it comes again on real tensors
            raise NotFusable(self._failure or f"it fails on tensors without data ({error})") from None
        finally:
            self._is_over, self.dst, self.src, self.data = True, {}, {}, {}
        if self._failure:  # the function has caught it
            raise NotFusable(self._failure)
        if any(x._version != version for x, version in self._versions):
            raise NotFusable("it changes a tensor that it closes over in place")
        stored = [x for made in self._made if (x := made()) is not None]
        self._made.clear()
        return outputs, stored

    def softmax(self, x: Tensor, plus_one: bool = False) -> Tensor:
        """Note a softmax over each destination's in-edges."""
        return self.call("softmax", (x, plus_one), {})

    def uniform(self, like: Tensor) -> Tensor:
        """Note a draw of random numbers."""
        return self.call("uniform", (like,), {})

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Note one call that has stand-ins among its arguments, and return stand-ins for its results."""
        if self._is_over:
            args, kwargs = tree_map_only(StandIn, _computed, (args, kwargs))
            return function(*args, **kwargs)
        try:
            if _modes() != self._modes:
                return self._call_without_gradient(function, args, kwargs)
            if function in _SPECIAL and (result := self._special_call(function, args, kwargs)) is not None:
                return result
            self._advance(function, args, kwargs)
            return self._results(args, kwargs)
        except NotFusable as error:
            self._failure = str(error)
            raise

    def _call_without_gradient(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Note a call under `torch.no_grad`. Inside an `autograd.Function`, forward differentiation is off as well."""
        if (True, _modes()[1]) != self._modes or not torch._C._is_fwd_grad_enabled():
            raise NotFusable("it uses a torch.autograd.Function, or switches gradients or autocast")
        with torch.enable_grad():
            args, kwargs = tree_map_only(Tensor, Tensor.detach, (args, kwargs))
            return self.call(function, args, kwargs)

    def _special_call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensor | None:
        if function is F.dropout:  # which passes all but its first argument by name
            if not 0 <= kwargs["p"] <= 1:
                raise ValueError(f"dropout probability has to be between 0 and 1, but got {kwargs['p']}")
            result = self.dropout(args[0], kwargs["p"] if kwargs["training"] else 0)
            return self._overwrite(args[0], result.slot) if kwargs["inplace"] else result  # type: ignore[attr-defined]
        if function in _NOISE:  # it is drawn at once, and is then edge data like any other
            return function(torch.empty(args[0].shape, dtype=args[0].dtype, device=self.device), **kwargs)
        if (type(args[0]) is StandIn) == (function in _FACTORIES):  # only a stand-in's type and device are asked for
            empty = (torch.empty(0, dtype=x.dtype, device=x.device) if type(x) is StandIn else x for x in args)
            return function(*empty, **kwargs)
        return None

    def _advance(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Move along the tape. A real tensor with a row for each edge is first tried as edge data."""
        tape, inputs = self.tape, len(self.tensors)
        try:
            self._step(function, args, kwargs, may_have_rows=True)
        except NotFusable:
            if len(self.tensors) == inputs:
                raise
            self.tape, self.tensors = tape, dict(list(self.tensors.items())[:inputs])
            self._step(function, args, kwargs, may_have_rows=False)

    def _step(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], may_have_rows: bool) -> None:
        among = (args, kwargs) if may_have_rows else None
        coded = tuple([self._encode(x, among) for x in args])
        if function in _RESHAPES and len(coded) > 1:
            coded = (coded[0], self._with_edge_count(coded[1]), *coded[2:])
        key = (function, coded, tuple([(name, self._encode(x, among)) for name, x in kwargs.items()]))
        if key not in self.tape.following and self.tape.variants[without_numbers(key)] >= _MOST_CONSTANTS:
            key = self._with_numbers_as_inputs(key, args[0])
        self.tape = self.tape.with_step(key, self.tensors)

    def _with_edge_count(self, size: Any) -> Any:
        """Let a shape that starts with this graph's number of edges serve any graph."""
        if isinstance(size, tuple) and size[0] in (tuple, list) and size[1]:
            return size[0], (self._with_edge_count(size[1][0]), *size[1][1:])
        return NUM_EDGES if size == (int, self.num_edges) else size

    def _with_numbers_as_inputs(self, key: tuple[Any, ...], first: Any) -> tuple[Any, ...]:
        """Turn the numbers of an arithmetic step into tensors, so that a schedule needs no new kernel at each call."""
        function, args, kwargs = key
        name = getattr(function, "__name__", "").strip("_")
        if name not in _TAKE_TENSORS_FOR_NUMBERS or type(first) is not StandIn or not first.is_floating_point():
            return key

        def lifted(x: Any) -> Any:
            if not isinstance(x, tuple) or x[0] not in (int, float):
                return x
            dtype = torch.promote_types(first.dtype, torch.float32)
            number = float.fromhex(x[1]) if x[0] is float else x[1]
            return self._input(torch.full((), number, dtype=dtype, device=self.device), SHARED)

        return function, tuple(map(lifted, args)), tuple((k, x if k == "alpha" else lifted(x)) for k, x in kwargs)

    def _encode(self, x: Any, among: tuple[Sequence[Any], Mapping[str, Any]] | None) -> Any:
        """Return an argument in the form that `Step` takes. `among` has all arguments, if `x` may be edge data."""
        kind = type(x)
        if kind is StandIn:
            return ref(x.slot) if x.recording is self else self._encode(_computed(x), among)
        if kind is int or kind in _CONSTANTS:
            return kind, x
        if isinstance(x, Tensor):
            has_rows = among is not None and x.shape[:1] == (self.num_edges,)
            if among is not None and has_rows:
                has_rows = all(x.dim() >= y.dim() for y in _stand_ins((*among[0], *among[1].values())))
            return self._input(x, EDGE if has_rows else SHARED)
        if isinstance(x, numbers.Real):
            return (int, int(x)) if isinstance(x, numbers.Integral) else (float, float(x).hex())
        if isinstance(x, tuple | list):
            return list if kind is list else tuple, tuple([self._encode(y, among) for y in x])
        if kind is slice:
            bounds = (y if y is None else operator.index(y) for y in (x.start, x.stop, x.step))  # tensors too
            return slice, tuple([self._encode(y, None) for y in bounds])
        if kind is torch.device and x == self.device:
            return DEVICE
        raise NotFusable(f"it passes a {kind.__name__} to a function of PyTorch")

    def _input(self, x: Tensor, home: int) -> Any:
        if not dispatch.are_ordinary(x) or x.layout != torch.strided:
            raise NotFusable("it closes over a tensor that is sparse or of a subclass")
        if not x.is_inference():
            self._versions.append((x, x._version))
        if x.device != self.device:
            if x.dim():
                raise NotFusable(f"it closes over a tensor on {x.device}")
            x = x.to(self.device)
        for slot, known in self.tensors.items():
            if known is x and self.tape.slots[slot].home == home:
                return ref(slot)
        self.tape = self.tape.with_input(Slot(home, x.shape[1:] if home else x.shape, x.dtype))
        self.tensors[len(self.tape.slots) - 1] = x
        return ref(len(self.tape.slots) - 1)

    def _result(self, x: Tensor) -> int:
        if not isinstance(x, Tensor) or (type(x) is not StandIn and x.shape[:1] != (self.num_edges,)):
            raise NotFusable("it returns something without a row for each edge")
        return self._encode(x, ((), {})).slot

    def _results(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        outcome, writes = self.tape.outcome, self.tape.steps[-1].writes
        assert outcome is not None
        if outcome.in_place:
            return self._overwrite(args[0], writes[0])
        if outcome.is_identity and type(args[0]) is StandIn:
            return args[0]
        results = [self._stand_in(slot) for slot in writes]
        if outcome.is_view:
            base = _stand_ins((*args, *kwargs.values()))[0]
            for x in results:
                x.memory = base.memory
        return results[0] if outcome.container is None else outcome.container(results)

    def _overwrite(self, x: Any, slot: int) -> Tensor:
        """Let a stand-in take a new value, provided that no other tensor would have changed with it."""
        if type(x) is not StandIn or (x.memory in self.tensors and self.tape.slots[x.memory].home == EDGE):
            raise NotFusable("it changes a tensor of the caller's in place")
        if any((y := made()) is not None and y is not x and y.memory == x.memory for made in self._made):
            raise NotFusable("it changes a tensor in place that shares its memory with another")
        x.slot = slot
        return x

    def _stand_in(self, slot: int) -> StandIn:
        _, shape, dtype = self.tape.slots[slot]
        shape = torch.Size((self.num_edges, *shape))
        x = Tensor._make_wrapper_subclass(StandIn, shape, dtype=dtype, device=self.device)
        x.__dict__ = {"recording": self, "slot": slot, "memory": slot, "shape": shape, "dtype": dtype}
        self._made.append(weakref.ref(x))
        return x


def _computed(x: StandIn) -> Tensor:
    """Compute, in plain PyTorch, a tensor that a function stored in a call that no kernel then ran."""
    tape, tensors = x.recording.tape, x.recording.tensors
    program = Program(tape.slots, tape.steps, (x.slot,), (None,)).pruned()
    with torch.autocast(x.device.type, tape.autocast) if tape.autocast else nullcontext():
        return program.formula(x.recording.graph, [tensors[slot] for slot in program.inputs], None)[0]


def _autocast_type(x: Tensor) -> torch.dtype | None:
    """Return the type that autocast casts to on the device of `x`, or None if it is off."""
    if not dispatch.autocast_enabled(x):
        return None
    if hasattr(torch, "get_autocast_dtype"):
        return torch.get_autocast_dtype(x.device.type)
    return torch.get_autocast_cpu_dtype() if x.is_cpu else torch.get_autocast_gpu_dtype()  # torch 2.3


def _modes() -> tuple[bool, bool]:
    return torch.is_grad_enabled(), torch._C._is_any_autocast_enabled()


def _stand_ins(arguments: Sequence[Any]) -> list[StandIn]:
    found = []
    for x in arguments:
        if type(x) is StandIn:
            found.append(x)
        elif isinstance(x, tuple | list):
            found += _stand_ins(x)
    return found
