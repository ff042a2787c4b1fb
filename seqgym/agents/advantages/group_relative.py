"""GRPO's advantages, which are no credit less a baseline, since they are also scaled."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from seqgym.agents.advantages.base import CreditScheme, Enumerated
from seqgym.agents.baselines import group_normalized
from seqgym.agents.credit import whole_return
from seqgym.agents.rollouts import CreditedRollout, Rollout
from seqgym.agents.rounding import gaps_to_first

_MOST_GROUPS = 500_000  # Of the sets of returns that a source's samples may have, when enumerated.


class GroupRelative(CreditScheme):
    """Every token gets its episode's return, less the mean of the source's samples."""

    @dataclass(frozen=True)
    class Settings:
        is_scaled: bool = True
        """Whether that is divided by their standard deviation."""

    def _credit(self, rollout: Rollout) -> CreditedRollout:
        return _with_advantages(rollout, self._normalized(gaps_to_first(rollout.rewards)))

    def _expected_rollout(self, episodes: Enumerated) -> CreditedRollout | None:
        """Normalizing is not linear, so the mean is over every set of returns of the others."""
        rollout, samples, rows = episodes.rollout, episodes.samples, []
        for totals, chances in zip(rollout.rewards.sum(-1), episodes.chances[..., 0], strict=True):
            returns, kinds = totals.round(decimals=6).unique(return_inverse=True)
            if len(returns) * math.comb(len(returns) + samples - 2, samples - 1) > _MOST_GROUPS:
                return None
            shares = torch.zeros_like(returns).index_add_(0, kinds, chances)
            choices = itertools.combinations_with_replacement(range(len(returns)), samples - 1)
            others = kinds.new_tensor(list(choices))
            counts = one_hot(others, len(returns)).sum(dim=1)
            odds = torch.distributions.Multinomial(samples - 1, shares).log_prob(counts).exp()
            groups = (pad(returns[others], (1, 0), value=own) for own in returns.tolist())
            means = [odds @ self._normalized(group[..., None])[:, 0, 0] for group in groups]
            rows.append(torch.stack(means)[kinds])
        return _with_advantages(rollout, torch.stack(rows)[..., None])

    def _normalized(self, returns: Tensor) -> Tensor:
        if self.settings.is_scaled:
            return group_normalized(returns)
        return returns - returns.mean(dim=1, keepdim=True)


def _with_advantages(rollout: Rollout, of_episodes: Tensor) -> CreditedRollout:
    returns, advantages = whole_return(rollout.rewards), of_episodes.expand_as(rollout.rewards)
    return rollout.extended(CreditedRollout, credit=returns, advantages=advantages.contiguous())
