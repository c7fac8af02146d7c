"""What the tests of written scores share: small graphs, and a reference that uses none of the package's code."""

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
NODES = 9


def graph(edges=30, hub=0):
    """Nodes 0 and 8 have no edges. There are loops and repeated edges, and node 3 may be a hub both ways."""
    generator = torch.Generator().manual_seed(edges)
    ends = torch.randint(1, NODES - 1, (2, edges + 2 * hub), generator=generator)
    ends[0, :hub], ends[1, hub : 2 * hub] = 3, 3
    ends[:, -2:] = 2
    return ends.to(DEVICE)


def tensors(*shapes, dtype=torch.float32, device=DEVICE):
    return [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes]


def features(edges, heads=2, width=4, dtype=torch.float32):
    """q, k, v and e."""
    shapes = [(rows, heads, width) for rows in (NODES, NODES, NODES, edges.shape[1])]
    return tensors(*shapes, dtype=dtype, device=edges.device)


def node_by_node(edges, q, k, v, *, score, message=None, edge_feat=None, activation=torch.sigmoid, reduce="sum"):
    src, dst = edges
    scores, messages = score(q[dst], k[src], edge_feat), v[src] if message is None else message(v[src], edge_feat)
    scores, rows = scores if scores.dim() == 3 else scores[..., None], []
    for node in range(len(q)):
        own = scores[dst == node]
        terms = (own.softmax(0) if activation == "softmax" else activation(own)) * messages[dst == node]
        rows.append(getattr(terms, {"max": "amax", "min": "amin"}.get(reduce, reduce) if len(own) else "sum")(0))
    return torch.stack(rows)


def with_grads(results, inputs):
    """The results, and the gradients of a fixed mix of them."""
    results = [results] if isinstance(results, torch.Tensor) else list(results)
    mixed = sum((x * torch.arange(x.numel(), device=x.device).cos().view(x.shape)).sum() for x in results)
    grads = torch.autograd.grad(mixed, inputs, allow_unused=True)
    return [*results, *(torch.zeros_like(x) if grad is None else grad for x, grad in zip(inputs, grads, strict=True))]


def assert_same(found, expected, inputs, tolerance=1e-4):
    """Both have the same values, and the same gradients."""
    pairs = zip(with_grads(found, inputs), with_grads(expected, inputs), strict=True)
    for index, (x, y) in enumerate(pairs):
        scale = max(1.0, float(y.detach().abs().nan_to_num(0, 0, 0).max())) if y.numel() else 1
        torch.testing.assert_close(
            x, y, rtol=tolerance, atol=tolerance * scale, msg=lambda text, i=index: f"{i}: {text}"
        )
