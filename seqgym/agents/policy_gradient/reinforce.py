"""REINFORCE, its form with a critic, and its control with a constant reward."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

from torch import Tensor

from seqgym.agents.advantages.estimator import (
    AdvantageEstimator,
    Baseline,
    Credit,
    Credited,
    CreditSettings,
)
from seqgym.agents.base import Loss, require_default
from seqgym.agents.losses import episode_mean, importance_weights, per_length
from seqgym.agents.policy_gradient.replay import ReplayBuffer, ReplaySettings
from seqgym.agents.policy_gradient.sampling import SamplingAgent, SamplingSettings
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.world import World
from seqgym.core.settings import Positive
from seqgym.decoding.policy import Policy, Scored


class PolicyGradient(SamplingAgent):
    """An agent that weights each token's log-probability by its credit less a baseline."""

    def __init__(self, settings: CreditSettings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        self.estimator = AdvantageEstimator(settings, self.policy, world)

    def collect(self, batch: Batch) -> Credited:
        return self.estimator.credited(super().collect(batch))

    def steps(self, rollout: Credited) -> Iterator[Credited]:
        yield from super().steps(rollout)
        self.estimator.remember(rollout)

    def advantages(self, rollout: Credited) -> Tensor:
        values = self.estimator.values(self.score(rollout))
        return self._advantages(self.estimator.targets(rollout, values), values, rollout.mask)

    def _advantages(self, targets: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        advantages = targets - values.detach()
        return per_length(advantages, mask) if self.settings.length_norm else advantages

    def policy_gradient(
        self, rollout: Credited, scored: Scored, mask: Tensor, weights: Tensor | int = 1
    ) -> Loss:
        """The whole loss, for the tokens in `mask` and with `weights` on the episodes."""
        values = self.estimator.values(scored)
        targets = self.estimator.targets(rollout, values)
        advantages = self._advantages(targets, values, mask)
        loss = Loss(-episode_mean(weights * advantages * scored.log_probs, mask))
        loss = loss.plus(self.estimator.fit(values, targets, mask, weights))
        return loss.plus(self.regularizers(rollout, scored, weights * mask))


class Reinforce(PolicyGradient):
    """Williams 1992: each token's log-probability, weighted by its credit less a baseline."""

    @dataclass(frozen=True)
    class Settings(ReplaySettings, CreditSettings):
        importance: Literal["truncated", "none"] = "truncated"
        """How a replayed episode is weighted. `none` treats it as fresh, which is unstable."""
        importance_cap: Positive = 2.0

        def __post_init__(self) -> None:
            super().__post_init__()
            if not self.replay:
                require_default(self, "importance", "replay=1 or more")
            if not self.replay or self.importance == "none":
                require_default(self, "importance_cap", "replay with importance=truncated")

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        self.buffer = ReplayBuffer(settings, world)

    def steps(self, rollout: Credited) -> Iterator[Credited]:
        yield from super().steps(rollout)
        yield from map(self.estimator.credited, self.buffer.draw())
        self.buffer.add(rollout)

    def loss(self, rollout: Credited) -> Loss:
        scored = self.score(rollout)
        if not rollout.age or self.settings.importance == "none":
            return self.policy_gradient(rollout, scored, rollout.mask)
        cap = self.settings.importance_cap
        weights = importance_weights(scored.log_probs, rollout.log_probs, cap)
        value, logs = self.policy_gradient(rollout, scored, rollout.mask, weights)
        return Loss(value, {**logs, "importance_weight": weights.mean()})


class A2c(Reinforce):
    """Advantage actor-critic (Mnih et al. 2016): a state-value critic, with GAE."""

    @dataclass(frozen=True)
    class Settings(Reinforce.Settings):
        baseline: Baseline = "state"
        credit: Credit = "gae"


class ConstantReward(SamplingAgent):
    """The control of Choshen et al. 2020: REINFORCE with every return 1 and no baseline.

    Its expected gradient is 0, so what it gains is not due to the reward, which it only logs.
    """

    Settings = SamplingSettings
    lacks: ClassVar = dict.fromkeys(
        ["baseline", "credit", "gamma", "replay"], "it is a control that gives every token 1"
    )

    def advantages(self, rollout: Rollout) -> Tensor:
        return rollout.mask.to(rollout.rewards)

    def loss(self, rollout: Rollout) -> Loss:
        scored = self.score(rollout)
        loss = Loss(-episode_mean(scored.log_probs, rollout.mask))
        return loss.plus(self.regularizers(rollout, scored))
