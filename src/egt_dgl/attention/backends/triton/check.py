"""Whether the kernels take some tensors, and the check of each variant when `backend="auto"` first uses it."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

from egt_dgl.attention import family
from egt_dgl.attention.backends.triton.launch import SHORTEST_WINDOW
from egt_dgl.attention.graph.adjacency import Adjacency
from egt_dgl.attention.spec import Operands, Variant, expected_shapes
from egt_dgl.errors import InputError


def is_interpreted() -> bool:
    """Triton's interpreter runs the kernels on CPU tensors, slowly. The tests use it."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def check_fits(device: torch.device, dtype: torch.dtype) -> None:
    if device.type != "cuda" and not is_interpreted():
        raise InputError(f"backend 'triton' takes CUDA tensors, not tensors on {device}; use backend 'auto'")
    if dtype == torch.float64:
        raise InputError("backend 'triton' takes float32, bfloat16 and float16, not float64; use backend 'auto'")


def passes_check(
    device: torch.device, dtype: torch.dtype, score: str, activation: str, dropout: bool, present: tuple[str, ...]
) -> bool:
    """Whether this variant, with the operands named in `present`, gives the plain formula's values and gradients.

    If not, it warns once. The environment variable EGT_CHECK_KERNELS=0 switches the check off.
    """
    if os.environ.get("EGT_CHECK_KERNELS") == "0":
        return True
    case = (device, dtype, Variant(score, activation, scale=0.25, dropout=0.25 * dropout), present)
    if case not in _verdicts():
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return True  # a capture cannot wait for a result; the next ordinary call is checked
        # Another thread has none of the caller's modes: no autocast, tracer, fake tensors or disabled gradients.
        with ThreadPoolExecutor(1) as pool:
            error = pool.submit(_compare, *case).exception()
        _verdicts()[case] = error is None
        if error is not None:
            warnings.warn(
                f"egt_dgl's Triton kernel failed its check on {device} (score {score!r}, {activation}, {dtype}), "
                f"so the slower backend 'torch' runs: {error}",
                stacklevel=2,
            )
    return _verdicts()[case]


@cache
def _verdicts() -> dict[tuple[object, ...], bool]:
    return {}


def _compare(device: torch.device, dtype: torch.dtype, variant: Variant, present: tuple[str, ...]) -> None:
    generator, nodes, edges = torch.Generator().manual_seed(0), 8, 2 * SHORTEST_WINDOW

    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(device, dtype)

    ends = torch.randint(nodes - 1, (2, edges), generator=generator, device="cpu")
    ends[0, : SHORTEST_WINDOW + 9] = ends[1, -SHORTEST_WINDOW - 9 :] = 1  # a long row in each direction
    graph = Adjacency(ends[0].to(device), ends[1].to(device), nodes, nodes)
    sizes = Operands(v=random(nodes, 4, 16), edge_attr=random(edges, 3))
    shapes = expected_shapes(sizes, variant.score, nodes, edges)
    inputs = {name: random(*shapes[name]).requires_grad_() for name in present}
    seed = torch.full((), 2**40 + 1, device=device) if variant.dropout else None
    upstream = [random(nodes, 4, 16), random(nodes, 4, 3)]

    def values_and_grads(backend: str) -> list[torch.Tensor]:
        outputs = [x for x in family.run(graph, Operands(**inputs), variant, seed, backend) if x is not None]
        grads = torch.autograd.grad(outputs, list(inputs.values()), upstream[: len(outputs)])
        return [x.detach().float() for x in (*outputs, *grads)]

    tolerance = max(1e-3, 4 * torch.finfo(dtype).eps)
    with torch.autograd.set_multithreading_enabled(False):  # the device's autograd thread may be waiting for us
        for found, expected in zip(values_and_grads("triton"), values_and_grads("torch"), strict=True):
            torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * max(1, float(expected.abs().max())))
