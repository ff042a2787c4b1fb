"""Terms of losses, as pure functions.

Tensors are `[sources, samples, time]`, but for Q-values: `[tokens, vocabulary]`.
"""

import torch
from torch import Tensor


def episode_mean(per_token: Tensor, mask: Tensor) -> Tensor:
    """Sum over each episode's tokens, then average over episodes: how every loss is reduced."""
    return per_token.where(mask, 0).sum(dim=-1).mean()


def per_length(weights: Tensor, mask: Tensor) -> Tensor:
    """Divide by each episode's length, which turns the expected gradient to another direction."""
    return weights / mask.sum(dim=-1, keepdim=True)


def clipped_objective(
    ratios: Tensor, advantages: Tensor, clip_range: float, clip_high: float | None = None
) -> Tensor:
    """PPO's surrogate (Schulman et al. 2017): no gain from moving a ratio past the range."""
    clipped = ratios.clamp(1 - clip_range, 1 + (clip_high or clip_range))
    return torch.minimum(ratios * advantages, clipped * advantages)


def sequence_ratios(log_ratios: Tensor, mask: Tensor) -> Tensor:
    """GSPO's ratio exp(mean of log rho) at each token, whose gradient is that token's own.

    With equal advantages, their mean over an episode has the gradient of the one ratio.
    """
    mean = per_length(log_ratios.where(mask, 0).sum(dim=-1, keepdim=True), mask)
    return ((mean - log_ratios).detach() + log_ratios).exp()


def importance_weights(log_probs: Tensor, behaviour: Tensor, cap: float) -> Tensor:
    """How much likelier each whole episode is now than when it was written, up to `cap`.

    Both log-probabilities are 0 after the end. The result is `[sources, samples, 1]`, detached.
    """
    return (log_probs.detach() - behaviour).sum(dim=-1, keepdim=True).exp().clamp(max=cap)


def expected_risk(log_probs: Tensor, costs: Tensor, unique: Tensor, temperature: float) -> Tensor:
    """The mean cost under P^(1/temperature), renormalized over the `unique` candidates.

    All tensors are `[sources, candidates]`. The gradient passes through the normalizer.
    """
    log_weights = torch.where(unique, log_probs / temperature, -torch.inf)
    return torch.linalg.vecdot(log_weights.softmax(dim=1), costs).mean()


def hinge(gold: Tensor, rival: Tensor, margin: Tensor | float) -> Tensor:
    """max(0, margin + rival - gold), of any shape. A tie has a gradient, as in the perceptron."""
    excess = margin + rival - gold
    return excess.where(excess >= 0, 0)


def squared_deviations(values: Tensor, allowed: Tensor) -> Tensor:
    """Each row's sum of squared deviations from its mean, over the `allowed` tokens."""
    mean = values @ (allowed / allowed.sum())
    return (values - mean[:, None]).square() @ allowed.to(values.dtype)


def has_any(advantages: Tensor, mask: Tensor) -> Tensor:
    """`[sources]`: whether any real token of a source has an advantage other than 0."""
    return ((advantages != 0) & mask).flatten(1).any(dim=1)
