"""The built-in credit schemes. `seqgym.agents.credit` has their equations as pure functions."""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from seqgym.agents import credit as equations
from seqgym.agents.advantages.base import CreditScheme, Enumerated
from seqgym.agents.advantages.branches import branch_values
from seqgym.agents.rollouts import Rollout
from seqgym.agents.world import World
from seqgym.core.settings import Count, Share
from seqgym.decoding.policy import Policy


@dataclass(frozen=True)
class _Discounted:
    gamma: Share = 1.0
    """The discount. Below 1 the gradient is biased."""


class LinearCredit(CreditScheme):
    """A linear function of the episode's own rewards, so their mean gives the mean credit."""

    def of_rewards(self, rewards: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, rollout: Rollout) -> Tensor:
        return self.of_rewards(rollout.rewards)

    def expected(self, episodes: Enumerated) -> Tensor:
        return self(episodes.rollout)


class WholeReturn(LinearCredit):
    """Every token gets its episode's return."""

    def of_rewards(self, rewards: Tensor) -> Tensor:
        return equations.whole_return(rewards)


class ToGo(LinearCredit):
    """A token gets its own reward and the discounted ones that follow."""

    Settings = _Discounted

    def of_rewards(self, rewards: Tensor) -> Tensor:
        return equations.rewards_to_go(rewards, self.settings.gamma)


class Immediate(LinearCredit):
    """A token gets its own reward alone."""

    def __init__(self, settings: Any, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        terms = (getattr(part, "is_per_token", False) for part in world.mdp.metric.parts)
        may_pay_tokens = world.wrapped or any(each is not False for each in terms)
        if world.mdp.reward == "terminal" and not may_pay_tokens:
            warnings.warn(
                "With reward=terminal, credit=immediate credits only the last token of an "
                "episode. Add reward=delta to pay every token.",
                stacklevel=1,
            )

    def of_rewards(self, rewards: Tensor) -> Tensor:
        return equations.immediate(rewards)


class Gae(ToGo):
    """Schulman et al. 2016: the baseline's values stand in for part of the rewards to go."""

    @dataclass(frozen=True)
    class Settings(_Discounted):
        gae_lambda: Share = 0.95
        """1 is `to-go` less the critic's value; lower leans more on the critic."""

    needs_baseline = ("state", "is made of a critic's state values")

    def value_targets(self, credit: Tensor, values: Tensor, rollout: Rollout) -> Tensor:
        """The lambda-return."""
        values, gamma = values.where(rollout.mask, 0), self.settings.gamma
        return values + equations.generalized_advantages(
            rollout.rewards, values, gamma, self.settings.gae_lambda
        )


class MonteCarlo(CreditScheme):
    """Kazemnejad et al. 2024: r + gamma V' - V, where V is the mean return of new rollouts."""

    @dataclass(frozen=True)
    class Settings(_Discounted):
        branches: Count = 4
        """The extra rollouts from each prefix."""

    needs_baseline = ("none", "subtracts its own state values")

    def forward(self, rollout: Rollout) -> Tensor:
        gamma = self.settings.gamma
        values = branch_values(self.policy, self.world, rollout, self.settings.branches, gamma)
        return equations.value_differences(rollout.rewards, values, gamma)

    def expected(self, episodes: Enumerated) -> Tensor:
        """A prefix's true value is the mean return to go of the episodes that share it."""
        rollout, gamma = episodes.rollout, self.settings.gamma
        returns = equations.rewards_to_go(rollout.rewards, gamma)
        weighted = equations.rewards_to_go(rollout.log_probs).exp() * returns
        values = torch.zeros_like(returns)
        for time in range(returns.shape[-1]):
            prefixes = pad(rollout.tokens[0, :, :time], (1, 0))
            groups = prefixes.unique(dim=0, return_inverse=True)[1]
            sums = torch.zeros_like(values[..., 0]).index_add_(1, groups, weighted[..., time])
            values[..., time] = sums[:, groups]
        return equations.value_differences(rollout.rewards, values.where(rollout.mask, 0), gamma)


SCHEMES: dict[str, type[CreditScheme]] = {
    "sequence": WholeReturn,
    "to-go": ToGo,
    "immediate": Immediate,
    "gae": Gae,
    "monte-carlo": MonteCarlo,
}
