"""Credit and baselines, as pure functions. All tensors are `[sources, samples, time]`."""

import torch
from torch import Tensor


def whole_return(rewards: Tensor) -> Tensor:
    """The episode's return at every position, those after its end included."""
    return rewards.sum(dim=-1, keepdim=True).expand_as(rewards)


def rewards_to_go(rewards: Tensor, gamma: float = 1.0) -> Tensor:
    """G_t = r_t + gamma * G_(t+1), which is 0 after the end."""
    if gamma == 1:
        return rewards.flip(-1).cumsum(dim=-1).flip(-1)
    returns = [torch.zeros_like(rewards[..., 0])]
    for reward in reversed(rewards.unbind(dim=-1)):
        returns.append(reward + gamma * returns[-1])
    return torch.stack(returns[:0:-1], dim=-1)


def batch_mean(returns: Tensor) -> Tensor:
    """At each position, the mean over all episodes.

    Each episode is part of its own baseline, so over n independent episodes the expected gradient
    is scaled by (n - 1) / n.
    """
    return returns.mean(dim=(0, 1), keepdim=True).expand_as(returns)


def leave_one_out(returns: Tensor) -> Tensor:
    """At each position, the mean over the source's other samples (Kool et al. 2019). Unbiased."""
    return (returns.sum(dim=1, keepdim=True) - returns) / (returns.shape[1] - 1)
