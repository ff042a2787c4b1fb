"""The switch: from the keys `credit` and `baseline` to each token's advantage."""

import warnings
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from seqgym.agents import baselines, credit
from seqgym.agents.advantages.branches import branch_values
from seqgym.agents.advantages.critics import value_head
from seqgym.agents.base import Loss, require_default
from seqgym.agents.losses import episode_mean
from seqgym.agents.policy_gradient.sampling import SamplingSettings
from seqgym.agents.rollouts import Rollout
from seqgym.agents.statistics import explained_variance
from seqgym.agents.world import World
from seqgym.core.errors import UsageError
from seqgym.core.settings import Bounds, Count, Share
from seqgym.decoding.policy import Policy, Scored
from seqgym.decoding.sampling import Prefixes, greedy

Baseline = Literal[
    "none", "batch-mean", "running-mean", "sentence", "state", "greedy", "leave-one-out"
]
Credit = Literal["sequence", "to-go", "immediate", "gae", "monte-carlo"]


@dataclass(frozen=True)
class CreditSettings(SamplingSettings):
    baseline: Baseline = "leave-one-out"
    credit: Credit = "sequence"
    gamma: Share = 1.0
    """The discount. Below 1 the gradient is biased."""
    gae_lambda: Share = 0.95
    """1 is `to-go` less the critic's value; lower leans more on the critic."""
    branches: Count = 4
    """Under `monte-carlo`, the extra rollouts from each prefix."""
    momentum: Annotated[float, Bounds(0, 0.9999)] = 0.9
    """Under `running-mean`, the weight of a batch against the next."""
    length_norm: bool = False
    """Divide each episode's advantages by its length."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.credit == "gae" and self.baseline != "state":
            raise UsageError(
                "credit=gae is made of a critic's state values, so it needs baseline=state, "
                f"not {self.baseline}."
            )
        if self.credit == "monte-carlo" and self.baseline != "none":
            raise UsageError(
                "credit=monte-carlo subtracts its own state values, so it needs baseline=none, "
                f"not {self.baseline}."
            )
        if self.baseline == "leave-one-out" and self.samples < 2:
            raise UsageError(
                "baseline=leave-one-out compares the samples of a source, so it needs "
                "samples=2 or more. With one sample, use baseline=batch-mean."
            )
        if self.credit in ("sequence", "immediate"):
            require_default(self, "gamma", "credit=to-go, gae or monte-carlo")
        if self.credit != "gae":
            require_default(self, "gae_lambda", "credit=gae")
        if self.credit != "monte-carlo":
            require_default(self, "branches", "credit=monte-carlo")
        if self.baseline != "running-mean":
            require_default(self, "momentum", "baseline=running-mean")


@dataclass(frozen=True)
class Credited(Rollout):
    credit: Tensor
    """Each token's credit, less its baseline unless that is learned."""


class AdvantageEstimator(nn.Module):
    """Works in two stages, so that a batch can be split without changing its gradient.

    `credited` sees the whole batch and needs no critic. The critic reads hidden states, which
    exist only where a loss is taken: there the advantage is `targets` less `values`.
    """

    mean_rewards: Tensor
    batches: Tensor

    def __init__(self, settings: CreditSettings, policy: Policy, world: World) -> None:
        super().__init__()
        self.settings, self.policy, self.world = settings, policy, world
        is_learned = settings.baseline in ("sentence", "state")
        self.critic = value_head(policy.model.width) if is_learned else None
        if settings.baseline == "running-mean":
            # Every credit is linear in the rewards, so their mean gives the mean of any.
            self.register_buffer("mean_rewards", torch.zeros(policy.max_length))
            self.register_buffer("batches", torch.zeros(()))
        if settings.credit == "immediate" and world.mdp.reward == "terminal":
            warnings.warn(
                "With reward=terminal, credit=immediate credits only the last token of an "
                "episode. Add reward=delta to pay every token.",
                stacklevel=1,
            )

    def credited(self, rollout: Rollout, prefixes: Prefixes | None = None) -> Credited:
        """`prefixes` are those that the rollout was made to start with."""
        settings = self.settings
        if settings.credit == "monte-carlo":
            gamma = settings.gamma
            values = branch_values(self.policy, self.world, rollout, settings.branches, gamma)
            weights = credit.value_differences(rollout.rewards, values, gamma)
        else:
            returns = self.returns(rollout.rewards)
            weights = returns - self._baseline(returns, rollout, prefixes)
        return rollout.extended(Credited, credit=weights)

    def returns(self, rewards: Tensor) -> Tensor:
        """The credit before any baseline. `gae` and `monte-carlo` estimate the return to go."""
        match self.settings.credit:
            case "sequence":
                return credit.whole_return(rewards)
            case "immediate":
                return credit.immediate(rewards)
        return credit.rewards_to_go(rewards, self.settings.gamma)

    def _baseline(self, returns: Tensor, rollout: Rollout, prefixes: Prefixes | None) -> Tensor:
        time = returns.shape[-1]
        match self.settings.baseline:
            case "batch-mean":
                everyones = self.returns(self.world.whole_batch(rollout.rewards))
                if everyones[..., 0].numel() == 1:
                    warnings.warn(
                        "A batch of one episode is its own batch-mean, and teaches nothing. "
                        "Raise batch_size or samples, or use baseline=running-mean.",
                        stacklevel=1,
                    )
                return baselines.batch_mean(everyones)[: len(returns), :, :time]
            case "leave-one-out":
                return baselines.leave_one_out(returns)
            case "running-mean":
                return self.returns(self.mean_rewards)[:time].expand_as(returns)
            case "greedy":
                outputs = greedy(self.policy, rollout.batch.sources, prefixes)
                rewards = self.world.compute_rewards(rollout.batch, outputs).rewards
                rewards = pad(rewards, (0, max(0, time - rewards.shape[-1])))
                return baselines.greedy(returns, self.returns(rewards))
        return baselines.none(returns)

    def remember(self, rollout: Rollout) -> None:
        """Take a fresh rollout into the running mean, once its own credit has been given."""
        if self.settings.baseline == "running-mean":
            rewards = self.world.whole_batch(rollout.rewards)
            self.mean_rewards = baselines.running_mean(
                self.mean_rewards, self.batches, rewards, self.settings.momentum
            )
            self.batches += 1

    def values(self, scored: Scored) -> Tensor:
        """The learned baseline, or 0. No gradient passes from it into the decoder."""
        if self.critic is None:
            return scored.hidden.new_zeros(scored.mask.shape)
        values = scored.padded(self.critic(scored.hidden.detach())[:, 0])
        is_state = self.settings.baseline == "state"
        return baselines.state(values) if is_state else baselines.sentence(values)

    def targets(self, rollout: Credited, values: Tensor) -> Tensor:
        """What `values` should have been: the credit, or under `gae` the lambda-return."""
        if self.settings.credit != "gae":
            return rollout.credit
        values, gamma, gae_lambda = values.detach(), self.settings.gamma, self.settings.gae_lambda
        return values + credit.generalized_advantages(rollout.rewards, values, gamma, gae_lambda)

    def fit(self, values: Tensor, targets: Tensor, mask: Tensor, weights: Tensor | int = 1) -> Loss:
        """The critic's squared error."""
        if self.critic is None:
            return Loss(values.new_zeros(()))
        error = episode_mean(weights * (values - targets).square(), mask)
        explained = explained_variance(values, targets, mask)
        return Loss(error, {"critic_loss": error, "explained_variance": explained})
