"""Figures for the log that are not means over episodes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Pooled(NamedTuple):
    """A figure made from sums, so that it is the same however a batch is split."""

    sums: Tensor
    finish: Callable[..., Tensor]

    @property
    def value(self) -> Tensor:
        return self.finish(*self.sums).float()


def weighted(mean: Tensor, share: float) -> Pooled:
    """A mean over that share of a batch."""
    return Pooled(share * mean.detach().float().mean()[None], torch.clone)


def token_mean(values: Tensor, mask: Tensor) -> Pooled:
    """Over the real tokens of `[sources, samples, time]`."""
    total = values.detach().float().where(mask, 0).sum()
    return Pooled(torch.stack([total, mask.sum()]), _mean)


def mean_of_all(values: Tensor | float, device: torch.device, before: Pooled | None) -> Pooled:
    """Of those values, and any that came `before`."""
    if not isinstance(values, Tensor):
        return mean_of_all(torch.full((), float(values), device=device), device, before)
    total = values.detach().to(device).float().sum()
    sums = torch.stack([total, total.new_full((), values.numel())])
    return Pooled(sums + before.sums if before else sums, _mean)


def _mean(total: Tensor, count: Tensor) -> Tensor:
    return total / count.clamp(min=1)


def explained_variance(predictions: Tensor, targets: Tensor, mask: Tensor) -> Pooled:
    """1 - Var(targets - predictions) / Var(targets) over real tokens; 0 for equal targets."""
    pairs = (
        torch.stack([targets, targets - predictions]).detach().double().where(mask, 0).flatten(1)
    )
    return Pooled(
        torch.cat([pairs.sum(dim=1), pairs.square().sum(dim=1), mask.sum()[None]]), _ratio
    )


def _ratio(
    targets: Tensor, errors: Tensor, squares: Tensor, misses: Tensor, count: Tensor
) -> Tensor:
    total, left = squares - targets**2 / count, misses - errors**2 / count
    return (1 - left / total).where(total > 1e-10 * squares, 0)
