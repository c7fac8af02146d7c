"""Attention dropout as a hash of a seed, the edge's id and the head, so that no mask is stored.

Every backend computes the same hash, in 32-bit arithmetic, and so drops the same weights:

    h = edge * heads + head + (the seed's low 32 bits)
    h = (h ^ (h >> 16)) * 0x21f0aaad + (the seed's high 32 bits)
    h = (h ^ (h >> 15)) * 0x735a2d97
    kept if (h >> 1) >= rate * 2**31, and then multiplied by 1 / (1 - rate)
"""

import torch
from torch import Tensor

_LOW_BITS = 2**32 - 1


def draw_seed(device: torch.device) -> Tensor:
    """Draw a seed on the device, so that nothing waits for it and a replayed CUDA graph gets a fresh one."""
    return torch.randint(2**62, (), device=device)


def check_seed(seed: Tensor | None, rate: float, device: torch.device) -> None:
    """Raise unless these are a seed and a rate that the kernels can take."""
    if not 0 <= rate <= 1:
        raise ValueError(f"dropout must lie between 0 and 1, not {rate}")
    if seed is not None and (seed.shape, seed.dtype, seed.device) != ((), torch.int64, device):
        raise ValueError(f"seed must be an int64 scalar on {device}")


def threshold(rate: float) -> int:
    """Return the value below which a 31-bit hash drops its edge."""
    return min(int(rate * 2**31), 2**31 - 1)


def boost(rate: float) -> float:
    """Return the factor by which the weights that are kept are scaled."""
    return 1 / (1 - rate) if rate < 1 else 0.0


def dropout_factors(seed: Tensor, rate: float, num_edges: int, heads: int, dtype: torch.dtype) -> Tensor:
    """Return the factors of the weights, `[edges, heads]`, which are zero where a weight is dropped."""
    positions = torch.arange(num_edges * heads, device=seed.device).view(num_edges, heads)
    return (hashes_at(positions, seed) >> 1 >= threshold(rate)).to(dtype) * boost(rate)


def hashes_at(positions: Tensor, seed: Tensor) -> Tensor:
    """Return the 32-bit hashes of some int64 positions, each of which is edge * heads + head."""
    h = (positions + seed) & _LOW_BITS
    h = ((h ^ (h >> 16)) * 0x21F0AAAD + (seed >> 32)) & _LOW_BITS
    return ((h ^ (h >> 15)) * 0x735A2D97) & _LOW_BITS
