"""Written scores under PyTorch's transforms, tracers and modes."""

from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from written import DEVICE, assert_same, features, graph, node_by_node

from egt_dgl import edge_attention

EDGES = graph()
WEIGHT = torch.randn(2, 4, device=DEVICE, generator=torch.Generator(DEVICE).manual_seed(0), requires_grad=True)


def score(q, k, e):
    return (q * k * WEIGHT).tanh().sum(-1)


ours = partial(edge_attention, EDGES, score=score, activation="softmax")
reference = partial(node_by_node, EDGES, score=score, activation="softmax")


@pytest.fixture
def qkv():
    return features(EDGES)[:3]


def test_second_derivatives(qkv):
    inputs = [*qkv, WEIGHT]
    grads = (torch.autograd.grad(f(*qkv).square().sum(), inputs, create_graph=True) for f in (ours, reference))
    assert_same(*grads, inputs)


def test_transforms(qkv):
    q, k, v = qkv
    for transform in (
        lambda f: torch.func.jacrev(f)(q, k, v),
        lambda f: torch.func.jvp(f, (q, k, v), (v, q, k))[1],
        lambda f: torch.vmap(f, (0, None, None))(torch.stack([q, k]), k, v),
        lambda f: torch.autograd.functional.jacobian(lambda q: f(q, k, v), q, vectorize=True),
    ):
        torch.testing.assert_close(transform(ours), transform(reference))


@pytest.mark.skipif(torch.__version__ < "2.6", reason="tracing is supported from torch 2.6")
def test_compiled_as_one_graph(qkv):
    assert_same(torch.compile(ours, backend="aot_eager", fullgraph=True)(*qkv), reference(*qkv), [*qkv, WEIGHT])


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpoint(qkv, is_reentrant):
    checkpoint(ours, *qkv, use_reentrant=is_reentrant).square().sum().backward()
    torch.testing.assert_close([x.grad for x in qkv], torch.autograd.grad(reference(*qkv).square().sum(), qkv))


def test_first_call_in_inference_mode(qkv):
    options = {"score": lambda q, k, e: (q * k).abs_().mean(-1)}
    with torch.inference_mode():
        first = edge_attention(EDGES, *qkv, **options)
    torch.testing.assert_close(first, node_by_node(EDGES, *qkv, **options))
    assert_same(edge_attention(EDGES, *qkv, **options), node_by_node(EDGES, *qkv, **options), qkv)


def test_still_fused_under_the_profiler(qkv):
    ours(*qkv).sum().backward()
    with torch.autograd.profiler.profile() as profile:
        ours(*qkv).sum().backward()
    assert "aten::index_select" not in {event.name for event in profile.function_events}


@pytest.mark.usefixtures("may_fall_back")
@pytest.mark.parametrize("last", [torch.sum, lambda x, dim: x.sort(dim).values.sum(dim)], ids=["fused", "blocks"])
def test_autocast(qkv, last):
    linear = torch.nn.Linear(4, 4).to(DEVICE)
    options = {"score": lambda q, k, e: last(q * linear(k), -1), "activation": "softmax"}
    with torch.autocast(DEVICE, torch.bfloat16):
        found = edge_attention(EDGES, *(x.bfloat16() for x in qkv), **options)
    assert found.dtype == torch.bfloat16
    assert_same(found.float(), node_by_node(EDGES, *qkv, **options), [*qkv, linear.weight], tolerance=0.05)


def test_half_precision_is_summed_in_float32():
    edges = graph(hub=3000)
    q, k, v, _ = (torch.ones_like(x, dtype=torch.float16) for x in features(edges))
    out = edge_attention(edges, q, k, v * 100, score=lambda q, k, e: (q * k).mean(-1), activation="relu", reduce="mean")
    assert out.dtype == torch.float16 and out[3].eq(100).all()


def test_maximum_in_half_precision(qkv):
    options = {"score": score, "activation": "softmax", "reduce": "max"}
    rounded = [x.bfloat16() for x in qkv]
    found = edge_attention(EDGES, *rounded, **options).float()
    assert_same(found, node_by_node(EDGES, *(x.float() for x in rounded), **options), rounded, tolerance=0.02)


def test_result_may_be_changed_in_place(qkv):
    assert_same(ours(*qkv).relu_(), reference(*qkv).relu(), qkv)


def test_data_replaced_before_the_backward_pass(qkv):
    out = ours(*qkv)
    qkv[1].data = qkv[1].data[:2].clone()
    with pytest.raises(ValueError, match="has changed since the forward pass"):
        out.sum().backward()


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_captured_in_a_cuda_graph(qkv):
    def step():
        out = ours(*qkv)
        return [out.detach(), *torch.autograd.grad(out.square().sum(), qkv)]

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        step()
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph(), stream=stream):
        found = step()
    qkv[0].data.normal_()
    captured.replay()
    out = reference(*qkv)
    torch.testing.assert_close(found, [out, *torch.autograd.grad(out.square().sum(), qkv)], rtol=1e-4, atol=1e-4)
