"""REINFORCE, its form with a critic, and its control with a constant reward."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor

from seqgym.agents.advantages.base import Enumerated
from seqgym.agents.advantages.estimator import AdvantageEstimator, AdvantageKeys
from seqgym.agents.base import Loss, require_default
from seqgym.agents.losses import episode_mean, importance_weights
from seqgym.agents.policy_gradient.credited import CreditedAgent, CreditedSettings
from seqgym.agents.policy_gradient.replay import ReplayBuffer, ReplayKeys
from seqgym.agents.policy_gradient.sampling import SamplingAgent, SamplingSettings
from seqgym.agents.rollouts import Batch, Estimated, Rollout
from seqgym.agents.world import World
from seqgym.core.settings import Positive
from seqgym.decoding.policy import Policy, Scored


class PolicyGradient(CreditedAgent):
    """An agent that weights each token's log-probability by its credit less a baseline."""

    @dataclass(frozen=True)
    class Settings(AdvantageKeys, CreditedSettings):
        def __post_init__(self) -> None:
            self.check_parts(self.samples)

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        self.estimator = AdvantageEstimator(settings, self.policy, world)

    def collect(self, batch: Batch) -> Estimated:
        return self._estimate(super().collect(batch))

    def _estimate(self, rollout: Rollout) -> Estimated:
        return self._choosing_tokens(self.estimator.estimate(rollout))

    def expected_experience(self, episodes: Enumerated) -> Estimated | None:
        return None if self.settings.entropy_quantile else self.estimator.expected(episodes)

    def steps(self, rollout: Estimated) -> Iterator[Estimated]:
        yield rollout
        self.estimator.observe(rollout)

    def advantages(self, rollout: Estimated) -> Tensor:
        return self._scaled(self.estimator.complete(rollout).advantages, rollout)

    def policy_gradient(
        self, rollout: Estimated, scored: Scored, weights: Tensor | int = 1
    ) -> Loss:
        """The whole loss for the sampled tokens, with `weights` on the episodes."""
        rollout, mask = self.estimator.complete(rollout, scored), rollout.sampled
        log_probs, _, advantages = self._credited(rollout, scored)
        loss = Loss(-episode_mean((weights * advantages * log_probs).sum(dim=0), mask))
        loss = loss.plus(self.estimator.loss(rollout, scored, mask, weights))
        return loss.plus(self.regularizers(rollout, scored, weights * mask))


class Reinforce(PolicyGradient):
    """Williams 1992: each token's log-probability, weighted by its credit less a baseline."""

    @dataclass(frozen=True)
    class Settings(ReplayKeys, PolicyGradient.Settings):
        importance: Literal["truncated", "none"] = "truncated"
        """How a replayed episode is weighted. `none` treats it as fresh, which is unstable."""
        importance_cap: Positive = 2.0

        def __post_init__(self) -> None:
            super().__post_init__()
            self.check_replay()
            if not self.replay:
                require_default(self, "importance", "replay=1 or more")
            if not self.replay or self.importance == "none":
                require_default(self, "importance_cap", "replay with importance=truncated")

    capturable = True

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        self.buffer = ReplayBuffer(settings, world)

    def steps(self, rollout: Estimated) -> Iterator[Estimated]:
        yield from super().steps(rollout)
        yield from map(self._estimate, self.buffer.draw())
        self.buffer.add(rollout)

    def loss(self, rollout: Estimated) -> Loss:
        if not (rollout.age or self.estimator.has_loss):
            return self._without_idle_sources(self.policy_gradient, rollout)
        scored = self.score(rollout)
        if not rollout.age or self.settings.importance == "none":
            return self.policy_gradient(rollout, scored)
        cap = self.settings.importance_cap
        weights = importance_weights(scored.log_probs, rollout.log_probs, cap)
        value, logs = self.policy_gradient(rollout, scored, weights)
        return Loss(value, {**logs, "importance_weight": weights.mean()})


class A2c(Reinforce):
    """Advantage actor-critic (Mnih et al. 2016): a state-value critic, with GAE."""

    @dataclass(frozen=True)
    class Settings(Reinforce.Settings):
        baseline: Any = "state"
        credit: Any = "gae"

    capturable = True


class ConstantReward(SamplingAgent):
    """The control of Choshen et al. 2020: REINFORCE with every return 1 and no baseline.

    Its expected gradient is 0, so what it gains is not due to the reward, which it only logs.
    """

    Settings = SamplingSettings
    capturable = True
    lacks: ClassVar = dict.fromkeys(
        ["baseline", "credit", "gamma", "replay"], "it is a control that gives every token 1"
    )

    def advantages(self, rollout: Rollout) -> Tensor:
        return rollout.mask.to(rollout.rewards)

    def loss(self, rollout: Rollout) -> Loss:
        scored = self.score(rollout)
        objective = episode_mean(self.checked_advantages(rollout) * scored.log_probs, rollout.mask)
        return Loss(-objective).plus(self.regularizers(rollout, scored))
