"""REINFORCE, and its control with a constant reward."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from seqgym.agents import credit
from seqgym.agents.base import Agent, Loss, episode_mean
from seqgym.agents.rollouts import Batch, Rollout, World
from seqgym.decoding.policy import Policy, Scored
from seqgym.decoding.sampling import sample
from seqgym.errors import UsageError
from seqgym.settings import Count, Positive, Share


@dataclass(frozen=True)
class SamplingSettings:
    samples: Count = 8
    """Episodes for each source."""
    temperature: Positive = 1.0
    """Of the policy, both when it samples and when it is scored."""


class SamplingAgent(Agent):
    """An agent that learns from its own samples, with dropout off."""

    def __init__(self, settings: SamplingSettings, policy: Policy, world: World) -> None:
        super().__init__(settings, replace(policy, temperature=settings.temperature), world)

    def collect(self, batch: Batch) -> Rollout:
        return self.world.play(batch, sample(self.policy, batch.sources, self.settings.samples))

    def score(self, rollout: Rollout) -> Scored:
        return self.policy.score(rollout.batch.sources, rollout.tokens, rollout.mask)


class Reinforce(SamplingAgent):
    """Williams 1992: each token's log-probability, weighted by its return less a baseline."""

    @dataclass(frozen=True)
    class Settings(SamplingSettings):
        baseline: Literal["none", "batch-mean", "leave-one-out", "sentence", "state"] = (
            "leave-one-out"
        )
        credit: Literal["sequence", "to-go"] = "sequence"
        gamma: Share = 1.0
        """The discount of `to-go`. Below 1 the gradient is biased."""

        def __post_init__(self) -> None:
            if self.baseline == "leave-one-out" and self.samples < 2:
                raise UsageError(
                    "baseline=leave-one-out compares the samples of a source, so it needs "
                    "samples=2 or more. With one sample, use baseline=batch-mean."
                )
            if self.credit == "sequence" and self.gamma != 1:
                raise UsageError("credit=sequence has no discount: gamma needs credit=to-go.")

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        if settings.baseline in ("sentence", "state"):
            self.critic = value_head(policy.model.width)

    def loss(self, rollout: Rollout) -> Loss:
        scored, logs = self.score(rollout), episode_logs(rollout)
        if self.settings.credit == "sequence":
            returns = credit.whole_return(rollout.rewards)
        else:
            returns = credit.rewards_to_go(rollout.rewards, self.settings.gamma)
        baseline = self._baseline(returns, scored)
        advantages = (returns - baseline).detach()
        loss = -episode_mean(advantages * scored.log_probs, rollout.mask)
        if hasattr(self, "critic"):
            logs["critic_loss"] = episode_mean((baseline - returns).square(), rollout.mask)
            loss = loss + logs["critic_loss"]
        return Loss(loss, logs)

    def _baseline(self, returns: Tensor, scored: Scored) -> Tensor:
        if self.settings.baseline == "none":
            return torch.zeros_like(returns)
        if self.settings.baseline == "batch-mean":
            return credit.batch_mean(returns)
        if self.settings.baseline == "leave-one-out":
            return credit.leave_one_out(returns)
        # A hidden state has not seen the token that it weights, and the first only the source.
        values = scored.padded(self.critic(scored.hidden.detach())[:, 0])
        return values if self.settings.baseline == "state" else values[..., :1].expand_as(values)


class ConstantReward(SamplingAgent):
    """The control of Choshen et al. 2020: REINFORCE with every return 1 and no baseline.

    Its expected gradient is 0, so what it gains is not due to the reward, which it only logs.
    """

    Settings = SamplingSettings

    def loss(self, rollout: Rollout) -> Loss:
        loss = -episode_mean(self.score(rollout).log_probs, rollout.mask)
        return Loss(loss, episode_logs(rollout))


def value_head(width: int) -> nn.Module:
    """From a hidden state to a predicted return, which starts at 0."""
    output = nn.Linear(width, 1)
    nn.init.zeros_(output.weight)
    nn.init.zeros_(output.bias)
    return nn.Sequential(nn.Linear(width, width), nn.Tanh(), output)


def episode_logs(rollout: Rollout) -> dict[str, Tensor]:
    return {
        "reward": episode_mean(rollout.rewards, rollout.mask),
        "length": rollout.mask.sum(dim=-1).float().mean(),
    }
