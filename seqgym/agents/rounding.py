"""Telling a difference between returns from the rounding of their sums.

Adam ignores a gradient's scale, so it would take a whole step along a residue of 1e-8.
"""

import torch
from torch import Tensor

_RESIDUE = 4 * torch.finfo(torch.float32).eps


def size_of(rewards: Tensor) -> Tensor:
    """`[sources, samples, 1]`: what the rounding of each episode's return grows with."""
    return rewards.abs().sum(dim=-1, keepdim=True)


def differ(gaps: Tensor, sizes: Tensor) -> Tensor:
    """`[sources, 1, 1]`: whether any of a source's `gaps` is more than rounding at those `sizes`.

    A source is judged whole, since dropping only its small gaps would bias its gradient.
    """
    largest, size = (each.abs().amax(dim=(1, 2), keepdim=True) for each in (gaps, sizes))
    return ~(largest <= _RESIDUE * size)


def gaps_to_first(rewards: Tensor) -> Tensor:
    """`[sources, samples, 1]`: each return less the source's first, and just 0 if all are equal."""
    returns = rewards.sum(dim=-1, keepdim=True)
    gaps = returns - returns[:, :1]
    return gaps * differ(gaps, size_of(rewards))


def gap_between(first: Tensor, second: Tensor) -> Tensor:
    """Of single returns, one of which may be a score and the other a sum of rounded rewards."""
    return (first - second).where(~first.isclose(second, rtol=1e-6, atol=1e-7), 0)
