"""All-pairs attention in plain PyTorch. Graphs of one size share a batched product, so nothing is padded."""

from collections import Counter
from contextlib import nullcontext

import torch
from torch import Tensor

from egt_dgl.attention.activations import ELEMENTWISE
from egt_dgl.attention.all_pairs.pairs import Pairs
from egt_dgl.attention.dropout import dropout_factors
from egt_dgl.attention.spec import Variant, sum_type
from egt_dgl.native import dispatch


def attend(
    pairs: Pairs, variant: Variant, seed: Tensor | None, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None
) -> Tensor:
    """Compute attention over all pairs in plain PyTorch, on padded groups of graphs of similar size."""
    pairs, dtype, heads = pairs.read(), sum_type(q.dtype), q.shape[1]
    of_queries, of_keys, of_pairs = _groups(pairs)
    absent = [None] * len(of_pairs)
    groups = zip(
        *(_take(x.transpose(0, 1).to(dtype), ids) for x, ids in ((q, of_queries), (k, of_keys), (v, of_keys))),
        absent if bias is None else _take(bias.to(dtype), of_pairs),
        absent if seed is None else _take(
            dropout_factors(seed, variant.dropout, sum(x.numel() for x in of_pairs), heads, dtype).T, of_pairs
        ),
        strict=True,
    )  # fmt: skip
    parts = []
    with torch.autocast(q.device.type, enabled=False) if dispatch.autocast_enabled(q) else nullcontext():
        for query, key, value, shift, kept in groups:
            scores = (query * variant.scale) @ key.mT
            weights = _activate(scores if shift is None else scores + shift, str(variant.activation))
            parts.append(((weights if kept is None else weights * kept) @ value).flatten(1, 2))
    return q.new_zeros(q.shape, dtype=dtype).index_copy(0, _joined(of_queries), torch.cat(parts, 1).transpose(0, 1))


def _groups(pairs: Pairs) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
    """Return the rows of the queries, the rows of the keys and the pairs' numbers, for the graphs of each size."""
    counts = dict(sorted(Counter(pairs.sizes).items())) or {(0, 0): 0}
    order = (pairs.q_ptr.diff() * 2**31 + pairs.ptr.diff()).argsort(stable=True)
    starts = torch.stack([pairs.q_ptr[:-1], pairs.ptr[:-1], pairs.first_pairs()]).index_select(1, order)
    of_queries, of_keys, of_pairs = [], [], []
    for (queries, keys), start in zip(counts, starts[:, :, None].split(list(counts.values()), 1), strict=True):
        of_queries.append(start[0] + torch.arange(queries, device=order.device))
        of_keys.append(start[1] + torch.arange(keys, device=order.device))
        of_pairs.append((start[2] + torch.arange(queries * keys, device=order.device)).unflatten(1, (queries, keys)))
    return of_queries, of_keys, of_pairs


def _joined(ids: list[Tensor]) -> Tensor:
    return torch.cat([x.flatten() for x in ids])


def _take(x: Tensor, ids: list[Tensor]) -> list[Tensor]:
    """Return `x[:, i]` for each i by one selection, as going backward each selection fills a tensor as large as `x`."""
    parts = x.index_select(1, _joined(ids)).split([i.numel() for i in ids], 1)
    return [part.unflatten(1, i.shape) for part, i in zip(parts, ids, strict=True)]


def _activate(scores: Tensor, activation: str) -> Tensor:
    if activation in ELEMENTWISE:
        return ELEMENTWISE[activation](scores)
    if activation == "softmax_plus_one":
        return torch.nn.functional.pad(scores, (0, 1)).softmax(-1)[..., :-1]
    is_masked = scores.isneginf().all(-1, keepdim=True)  # such a row gets zeros, as a node without edges does
    return scores.masked_fill(is_masked, 0).softmax(-1).masked_fill(is_masked, 0)
