"""Draw random integers that are the same on every device and at any thread count."""

import numpy as np
import torch
from torch import Tensor


def _as_int64(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


# SplitMix64's constants (Steele, Lea and Flood 2014).
_STEP = _as_int64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, _as_int64(0xBF58476D1CE4E5B9)), (27, _as_int64(0x94D049BB133111EB)))


class Draws:
    """The n-th number of this stream is a hash of the seed and n.

    Its position is a tensor on the device, so a captured CUDA graph draws new numbers at each replay.
    """

    def __init__(self, rng: np.random.Generator, device: torch.device) -> None:
        self.position = torch.full((), int(rng.integers(2**63)), device=device)

    def below(self, limits: Tensor) -> Tensor:
        """Draw a uniform integer below each of the int64 `limits`, which must lie under 2**31."""
        bits = torch.arange(limits.numel(), device=limits.device).mul_(_STEP).add_(self.position)
        self.position.add_(_as_int64(limits.numel() * _STEP))
        for shift, factor in _ROUNDS:
            bits.bitwise_xor_(_top_bits(bits, shift)).mul_(factor)
        return _top_bits(bits, 32).view(limits.shape).mul_(limits).bitwise_right_shift_(32)


def _top_bits(bits: Tensor, shift: int) -> Tensor:
    """Shift to the right without repeating the sign bit, as torch's own shift does."""
    return (bits >> shift).bitwise_and_(2 ** (64 - shift) - 1)
