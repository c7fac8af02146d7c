"""All-pairs attention as an operator.

For each query i and head h, over the keys j of the same graph,

    out[i] = Σ activation(scale · q[i] · k[j] + bias[h, pair]) · dropout[pair, h] · v[j]

`pairs.py` numbers the pairs. Dropout takes that number for an edge's id, so the same weights are dropped as by
`edge_attention` on the pairs listed in that order. Nothing is saved: the backward pass computes the scores again.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from egt_dgl.attention.activations import ACTIVATIONS
from egt_dgl.attention.all_pairs import plain
from egt_dgl.attention.all_pairs.pairs import Pairs
from egt_dgl.attention.backends import load
from egt_dgl.attention.backends.accuracy import sample_values
from egt_dgl.attention.backends.operator import Kernels, Layout, Operator, Tensors
from egt_dgl.attention.dropout import check_seed
from egt_dgl.attention.functional import check_features
from egt_dgl.attention.scores import DOT
from egt_dgl.attention.spec import Variant, sum_type


def check_bias(bias: Tensor, q: Tensor) -> None:
    """Raise unless `bias` has a row for each head, and lies on the device of `q`."""
    if bias.dim() != 2 or bias.shape[0] != q.shape[1]:
        raise ValueError(f"bias must have shape [heads, pairs] = [{q.shape[1]}, pairs], not {list(bias.shape)}")
    if bias.device != q.device:
        raise ValueError(f"q is on {q.device}, but bias is on {bias.device}")


class Call(NamedTuple):
    """The arguments of one use. `operator.Call` says what each member is for."""

    q: Tensor
    k: Tensor
    v: Tensor
    bias: Tensor | None  # never in half precision
    seed: Tensor | None  # an int64 scalar, if there is dropout
    q_ptr: Tensor
    ptr: Tensor
    activation: str
    scale: float
    dropout: float
    backend: str

    @classmethod
    def of(cls, tensors: Tensors, constants: Sequence[Any]) -> Self:
        """Build the call that has these tensors and constants."""
        return cls._make([*tensors, *constants])

    @property
    def tensors(self) -> Tensors:
        """The inputs, followed by the tensors that have no gradient."""
        return self[:7]

    @property
    def constants(self) -> Sequence[Any]:
        """The numbers and strings of the operator's schema."""
        return self[7:]

    @property
    def num_inputs(self) -> int:
        """The number of tensors that can have gradients."""
        return 4

    @property
    def num_results(self) -> int:
        """The number of outputs that go to the caller."""
        return 1

    @property
    def has_small_graphs(self) -> bool:
        """Whether the graphs have fewer than 64 keys on average, and so suit smaller tiles."""
        return self.k.shape[0] < 64 * (self.ptr.shape[0] - 1)

    def check(self) -> None:
        """Raise unless the arguments fit each other. The kernels check the offsets' values."""
        q, device = self.q, self.q.device
        check_features(q, self.k, self.v)
        check_seed(self.seed, self.dropout, device)
        if self.activation not in ACTIVATIONS:
            raise ValueError(f"egt_dgl::all_pairs has no activation {self.activation!r}")
        if self.bias is not None:
            check_bias(self.bias, q)
            if self.bias.dtype != sum_type(q.dtype):
                raise TypeError(f"bias must be {sum_type(q.dtype)}, not {self.bias.dtype}")
        for x in (self.q_ptr, self.ptr):
            if (x.shape, x.dtype, x.device) != ((max(1, self.ptr.numel()),), torch.int64, device):
                raise ValueError(f"q_ptr and ptr must be int64 tensors of shape [graphs + 1] on {device}")

    def output_layouts(self) -> Sequence[Layout | None]:
        """Return each output's shape and type, or None for one that this call lacks."""
        return [(tuple(self.q.shape), self.q.dtype)]

    def kernels(self, backend: str) -> Kernels:
        """Return the code of the backend "cpu" or "triton"."""
        return load(backend, "all_pairs")

    def formula(self) -> Callable[..., Tensors]:
        """Return the outputs as a function of the inputs, in plain PyTorch."""
        pairs = Pairs(self.q_ptr, self.ptr).read()
        variant = Variant(DOT, self.activation, self.scale, dropout=self.dropout)
        return lambda *inputs: (plain.attend(pairs, variant, self.seed, *inputs),)

    def case(self, upstream: Tensors | None, grads: Tensors | None) -> "Case":
        """Return the case that must pass its check before Triton may run this call."""
        return Case(
            activation=self.activation,
            bias=self.bias is not None,
            dropout=self.seed is not None,
            dtype=self.q.dtype,
            heads=self.q.shape[1],
            width=self.q.shape[2],
            small_graphs=self.has_small_graphs,
            backward=grads is not None,
            bias_grad=grads is not None and grads[3] is not None,
        )


all_pairs = Operator(
    "all_pairs",
    Call,
    "Tensor q, Tensor k, Tensor v, Tensor? bias, Tensor? seed, Tensor q_ptr, Tensor ptr",
    "str activation, float scale, float dropout, str backend",
    outputs=1,
    always_wanted=range(3),
    strided_dims=(2, 3),
)


class Case(NamedTuple):
    """All that tells one compiled kernel from another, for `accuracy.measure`."""

    activation: str
    bias: bool = False
    dropout: bool = False
    dtype: torch.dtype = torch.float32
    heads: int = 4
    width: int = 16
    small_graphs: bool = True
    backward: bool = True
    bias_grad: bool = True

    @property
    def name(self) -> str:
        """The name under which `egt check` and warnings list the case."""
        return " +".join([f"all pairs {self.activation}", *["bias"] * self.bias, *["dropout"] * self.dropout])

    def run(self, device: torch.device, backend: str, dtype: torch.dtype) -> tuple[list[Tensor], list[Tensor]]:
        """Return the results and the gradients on inputs that depend on the case alone."""
        generator, sizes = (
            torch.Generator().manual_seed(0),
            torch.tensor([0, 3, 0, 40] if self.small_graphs else [0, 3, 130]),
        )
        ptr, nodes = sizes.cumsum(0).to(device), int(sizes.sum())
        q, k, v, d_out = (sample_values((nodes, self.heads, self.width), generator, device, dtype) for _ in range(4))
        bias = sample_values((self.heads, int(sizes.square().sum())), generator, device, sum_type(dtype))
        seed = torch.tensor(2**40 + 1, device=device) if self.dropout else None
        scale = 2.0 ** -(self.width.bit_length() // 2)  # exact, so that no rounding crosses the kink of a ReLU
        constants = self.activation, scale, 0.25 * self.dropout, backend
        call = Call(q, k, v, bias if self.bias else None, seed, ptr, ptr, *constants)
        return all_pairs.trial(call, [d_out] if self.backward else None, [True, True, True, self.bias_grad])


CASES = [*map(Case, ACTIVATIONS), Case("softmax", bias=True, dropout=True, width=20, small_graphs=False)]
"""What `egt check` runs: each activation bare, and one with everything."""
