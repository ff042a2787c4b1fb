"""The built-in credit schemes. `seqgym.agents.credit` has their equations as pure functions."""

import os
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from seqgym.agents import credit as equations
from seqgym.agents.advantages.base import CreditScheme, Enumerated
from seqgym.agents.advantages.counterfactual import Counterfactual
from seqgym.agents.advantages.rudder import Rudder
from seqgym.agents.advantages.truth import Oracle
from seqgym.agents.advantages.turn_schemes import Pooled, Turn, TurnGae
from seqgym.agents.rollouts import Rollout
from seqgym.agents.world import World
from seqgym.core.errors import UsageError
from seqgym.core.settings import (
    Few,
    Positive,
    Share,
    require_default,
)
from seqgym.decoding.policy import Policy
from seqgym.models.prefix_tree import PrefixTree


@dataclass(frozen=True)
class _Discounted:
    gamma: Share = 1.0
    """The discount. Below 1 the gradient is biased."""


class LinearCredit(CreditScheme):
    """A linear function of the episode's own rewards, so their mean gives the mean credit."""

    is_in_reward_units = True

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
        if not world.may_reward_tokens:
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
        gae_lambda: Share | Literal["adaptive"] = 0.95
        """1 is `to-go` less the critic's value; lower leans more on the critic. `adaptive` follows
        the episode's length, as in VAPO (Yue et al. 2025), but in the critic's targets too."""
        gae_alpha: Positive = 0.05
        """An adaptive lambda is max(0, 1 - 1 / (alpha * length)). Raise it for short outputs."""

        def __post_init__(self) -> None:
            if self.gae_lambda != "adaptive":
                require_default(self, "gae_alpha", "gae_lambda=adaptive")

    needs_baseline = ("state", "is made of a critic's state values")
    capturable = True

    def value_targets(self, credit: Tensor, values: Tensor, rollout: Rollout) -> Tensor:
        """The lambda-return."""
        values, gamma = values.where(rollout.mask, 0), self.settings.gamma
        if (gae_lambda := self.settings.gae_lambda) == "adaptive":  # Yue et al. 2025
            lengths = rollout.mask.sum(dim=-1).to(values)
            gae_lambda = (1 - 1 / (self.settings.gae_alpha * lengths)).clamp(min=0)
        return values + equations.generalized_advantages(rollout.rewards, values, gamma, gae_lambda)


class MonteCarlo(CreditScheme):
    """Kazemnejad et al. 2024: r + gamma V' - V, where V is the mean return of new rollouts."""

    @dataclass(frozen=True)
    class Settings(_Discounted):
        branches: Few = 4
        """The extra rollouts from each prefix."""
        cut: Share | None = None
        """Branch only before tokens that are less likely than this (Guo et al. 2025)."""

    needs_baseline = ("none", "subtracts its own state values")
    is_in_reward_units, _needs = True, "samples new episodes from each prefix"

    def forward(self, rollout: Rollout) -> Tensor:
        branches, gamma = self.settings.branches, self.settings.gamma
        return self._given(self.branch(rollout, self._starts(rollout), branches, gamma), rollout)

    def expected(self, episodes: Enumerated) -> Tensor:
        rollout = episodes.rollout
        return self._given(_true_values(rollout, self.settings.gamma), rollout)

    def _starts(self, rollout: Rollout) -> Tensor:
        """The tokens that it branches before."""
        if self.settings.cut is None:
            return rollout.mask
        is_unsure = rollout.log_probs.exp() < self.settings.cut
        return rollout.mask & pad(is_unsure[..., 1:], (1, 0), value=True)

    def _given(self, values: Tensor, rollout: Rollout) -> Tensor:
        starts, gamma = self._starts(rollout), self.settings.gamma
        values = values.where(starts, 0)
        if self.settings.cut is None:
            return equations.value_differences(rollout.rewards, values, gamma)
        return equations._segment_advantages(rollout.rewards, values, starts, gamma) * rollout.mask


class Tree(CreditScheme):
    """r + gamma V' - V, where V is the mean return to go of the samples that share the prefix.

    An episode is among those of its own prefixes, so credit shrinks where few others are.
    """

    Settings = _Discounted
    needs_baseline = ("none", "subtracts its own state values")
    needs_samples, is_in_reward_units = 2, True

    def forward(self, rollout: Rollout) -> Tensor:
        """On the host, in double precision: a prefix that no other sample has must get just 0."""
        mask, rewards, gamma = (
            rollout.mask.cpu(),
            rollout.rewards.cpu().double(),
            self.settings.gamma,
        )
        tokens = rollout.tokens.cpu()
        if self.policy.has_turns:  # A prefix includes the replies to it.
            replies = pad(rollout.states.cpu()[..., 1:], (0, 1)).unique(return_inverse=True)[1]
            tokens = tokens + len(self.policy.tokenizer) * replies
        nodes = PrefixTree.of(tokens, mask).nodes[mask]
        returns = equations.rewards_to_go(rewards, gamma)
        means = nodes.bincount(returns[mask]) / nodes.bincount()
        gaps = torch.zeros_like(returns).masked_scatter(mask, returns[mask] - means[nodes])
        return self._of_gaps(gaps).to(rollout.rewards)

    def expected(self, episodes: Enumerated) -> Tensor:
        """With k others at a prefix, the episode's own return weighs 1 / (1 + k) in its value."""
        rollout, gamma, count = episodes.rollout, self.settings.gamma, episodes.samples
        reached = pad(rollout.log_probs[..., :-1], (1, 0)).cumsum(dim=-1).exp()
        own_weight = sum((1 - reached) ** power for power in range(count)) / count
        gaps = equations.rewards_to_go(rollout.rewards, gamma) - _true_values(rollout, gamma)
        return self._of_gaps((1 - own_weight) * gaps * rollout.mask)

    def _of_gaps(self, gaps: Tensor) -> Tensor:
        """From G - V at each token, since r = G - gamma G'."""
        return gaps - self.settings.gamma * pad(gaps[..., 1:], (0, 1))


class Teacher(CreditScheme):
    """On-policy distillation: the teacher's log-probability of a token, less the policy's.

    Its gradient is that of KL(policy || teacher) at each visited state. It reads no reward.
    """

    @dataclass(frozen=True)
    class Settings:
        teacher: str | os.PathLike | None = None
        """A run folder, or hf:NAME, with the policy's vocabulary."""

        def __post_init__(self) -> None:
            if self.teacher is not None:
                object.__setattr__(self, "teacher", os.fspath(self.teacher))

    _default_baseline, _needs = "none", "scores the rollout under another model"

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        if not settings.teacher:
            raise UsageError("credit=teacher needs teacher=RUN, a run folder, or teacher=hf:NAME.")
        self._other(settings.teacher)  # So that a wrong one is refused before any training.

    def forward(self, rollout: Rollout) -> Tensor:
        own = self.score(rollout).log_probs if rollout.age else rollout.log_probs
        credit = (self.score(rollout, self.settings.teacher).log_probs - own) * rollout.sampled
        self.log("teacher_kl", -credit.sum() / rollout.sampled.sum())
        return credit

    def expected(self, episodes: Enumerated) -> Tensor:
        return self(episodes.rollout)


def _true_values(every: Rollout, gamma: float) -> Tensor:
    """From every possible episode: the mean return to go of those that share each prefix."""
    returns = equations.rewards_to_go(every.rewards, gamma)
    weighted = equations.rewards_to_go(every.log_probs).exp() * returns
    values = torch.zeros_like(returns)
    for time in range(returns.shape[-1]):
        prefixes = pad(every.tokens[0, :, :time], (1, 0))
        groups = prefixes.unique(dim=0, return_inverse=True)[1]
        sums = torch.zeros_like(values[..., 0]).index_add_(1, groups, weighted[..., time])
        values[..., time] = sums[:, groups]
    return values


SCHEMES: dict[str, type[CreditScheme]] = {
    "sequence": WholeReturn,
    "to-go": ToGo,
    "immediate": Immediate,
    "gae": Gae,
    "monte-carlo": MonteCarlo,
    "tree": Tree,
    "rudder": Rudder,
    "counterfactual": Counterfactual,
    "turn": Turn,
    "turn-gae": TurnGae,
    "pooled": Pooled,
    "oracle": Oracle,
    "teacher": Teacher,
}
