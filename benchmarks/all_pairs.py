"""`all_pairs_attention`, forward and backward, beside `scaled_dot_product_attention`: all-pairs.csv.

The peer "padded" pads a batch to its largest graph, as `GPSConv` does; "grouped" pads graphs of similar sizes together.
Their indices, masks and padded bias are made beforehand, outside the timing.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.gate import compare, load_batch, options_with
from benchmarks.real import table_for
from egt_dgl.attention.all_pairs import all_pairs_attention

GRAPHS = "NCI1:32,NCI1:256,PROTEINS:32,PROTEINS:256,Cora"
# Heads, head width, activation, and whether there is a learned bias.
CASES = [
    *((heads, width, "softmax", False) for heads, width in [(4, 16), (8, 8), (4, 24), (4, 64)]),
    (4, 16, "softmax", True),
    (4, 16, "sigmoid", False),
]
MOST_PADDED_PAIRS = 2**24  # past this, padding the whole batch is left out: it is far behind, and needs gigabytes


def groups_of(sizes: Tensor, growth: float) -> list[Tensor]:
    """Graphs by size. In a group, the largest is at most `growth` times the smallest, plus a few nodes."""
    ascending, order = sizes.sort()
    cuts = [0]
    for index, size in enumerate(ascending):
        if size > growth * ascending[cuts[-1]] + 3:
            cuts.append(index)
    return [order[start:end] for start, end in pairwise([*cuts, len(sizes)])]


def padded(
    sizes: Tensor, groups: list[Tensor], activation: str, bias: Tensor | None
) -> tuple[Callable[..., tuple[Tensor]], list[Tensor]]:
    """The peer, and the padded biases that it takes after q, k and v."""
    rows, masks, biases = [], [], []
    for group in groups:
        size, place = sizes[group, None], torch.arange(int(sizes[group].max()), device=sizes.device)
        is_real = place < size
        rows.append(((sizes.cumsum(0) - sizes)[group, None] + place) * is_real)
        masks.append(is_real[:, None, None])
        if bias is not None:
            pair = (((sizes**2).cumsum(0) - sizes**2)[group, None] + place * size)[:, :, None] + place
            dense = bias.detach()[:, pair * (is_real[:, :, None] & is_real[:, None])].transpose(0, 1)
            biases.append(dense.masked_fill(~masks[-1], -torch.inf).contiguous().requires_grad_())
    gathered, real = torch.cat([x.flatten() for x in rows]), torch.cat([x.flatten() for x in masks]).nonzero()[:, 0]
    back, counts, is_whole = real[gathered[real].argsort()], [x.numel() for x in rows], len(sizes) == 1

    def attend(q: Tensor, k: Tensor, v: Tensor, *biases: Tensor) -> tuple[Tensor]:
        parts, outs = [[x] if is_whole else x.index_select(0, gathered).split(counts) for x in (q, k, v)], []
        for ids, mask, *features in zip(rows, biases or masks, *parts, strict=True):
            q, k, v = (x.unflatten(0, ids.shape).transpose(1, 2) for x in features)
            if activation == "softmax":
                out = F.scaled_dot_product_attention(q, k, v, None if is_whole and not biases else mask)
            else:
                out = ((q * q.shape[3] ** -0.5) @ k.mT).sigmoid() @ (v * mask.mT)
            outs.append(out.transpose(1, 2).flatten(0, 1))
        out = outs[0] if len(outs) == 1 else torch.cat(outs)
        return (out if is_whole else out.index_select(0, back),)

    return attend, biases


def fused(ptr: Tensor, activation: str, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> tuple[Tensor]:
    return (all_pairs_attention(ptr, q, k, v, activation=activation, bias=bias),)


def main() -> None:
    options = options_with(GRAPHS)
    table, random = (
        table_for(options.out / "all-pairs.csv", options.device),
        partial(torch.randn, device=options.device, requires_grad=True),
    )
    for graph in options.graphs.split(","):
        sizes = load_batch(graph, options.device)[1]
        ptr, pairs = F.pad(sizes.cumsum(0), (1, 0)), int(sizes.square().sum())
        growths = {"padded": torch.inf} if len(sizes) * sizes.max() ** 2 <= MOST_PADDED_PAIRS else {}
        growths |= {"grouped": 1.5} if len(sizes) > 1 else {}
        for heads, width, activation, has_bias in CASES:
            features, bias = (
                [random(int(ptr[-1]), heads, width) for _ in range(3)],
                random(heads, pairs) if has_bias else None,
            )
            methods: dict[str, tuple[Callable[..., tuple[Tensor]], list[Tensor]]] = {
                "ours": (partial(fused, ptr, activation), features if bias is None else [*features, bias])
            }
            for name, growth in growths.items():
                peer, biases = padded(sizes, groups_of(sizes, growth), activation, bias)
                methods[name] = peer, [*features, *biases]
            about = {"graph": graph, "pairs": pairs, "heads": heads, "width": width, "activation": activation}
            table.add_case(
                {**about, "bias": has_bias}, compare(methods, 3 + options.rounds // (10 if pairs > 2**18 else 1))
            )


if __name__ == "__main__":
    main()
