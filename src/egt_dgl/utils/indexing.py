"""Index arithmetic that never waits for the device: the host says how long each result is."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy a small array to the device through pinned memory, so that the copy waits for no earlier work."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


class Ranges(NamedTuple):
    """Some ranges of an array, laid end to end."""

    start: Tensor  # where each range now starts, then their total length
    owner: Tensor  # for each element, the number of its range
    position: Tensor  # for each element, where it stands in the array


def join_ranges(first: Tensor, lengths: Tensor, total: int) -> Ranges:
    """Lay end to end the ranges that begin at `first`, where `total` is the sum of `lengths`."""
    start = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    owner = torch.repeat_interleave(lengths, output_size=total)
    position = (first - start[:-1]).index_select(0, owner)
    return Ranges(start, owner, position.add_(torch.arange(total, device=first.device)))


def true_positions(mask: Tensor, count: int) -> Tensor:
    """Return the positions at which `mask` is true, of which there are `count`."""
    return torch.repeat_interleave(mask.long(), output_size=count)


def blocks_by_cost(costs: np.ndarray, most: int) -> list[slice]:
    """Cut the items into consecutive blocks, each of which costs at most `most` beyond its first item."""
    starts = np.flatnonzero(np.diff(np.cumsum(costs, dtype=np.int64) // most, prepend=-1))
    return [slice(start, end) for start, end in pairwise([*starts.tolist(), len(costs)])]
