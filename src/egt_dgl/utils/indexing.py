"""Index arithmetic that never waits for the device: the host says how long each result is."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """A small array on `device`. A copy from pinned memory does not wait for the work before it, as others do."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


class Ranges(NamedTuple):
    """Some ranges of an array, laid end to end."""

    start: Tensor  # where each range now starts, then their total length
    owner: Tensor  # for each element, the number of its range
    position: Tensor  # for each element, where it stands in the array


def join_ranges(first: Tensor, lengths: Tensor, total: int) -> Ranges:
    """The ranges that begin at `first`. `total` is the sum of `lengths`."""
    start = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    owner = torch.repeat_interleave(lengths, output_size=total)
    position = (first - start[:-1]).index_select(0, owner)
    return Ranges(start, owner, position.add_(torch.arange(total, device=first.device)))


def true_positions(mask: Tensor, count: int) -> Tensor:
    """Where `mask` is true, which it is `count` times."""
    return torch.repeat_interleave(mask.long(), output_size=count)


def blocks_by_cost(costs: np.ndarray, most: int) -> list[slice]:
    """Runs of consecutive items. Apart from its first item, none costs more than `most`."""
    starts = np.flatnonzero(np.diff(np.cumsum(costs, dtype=np.int64) // most, prepend=-1))
    return [slice(start, end) for start, end in pairwise([*starts.tolist(), len(costs)])]
