"""REINFORCE, its form with a critic, and its control with a constant reward."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor

from seqgym.agents.advantages.estimator import AdvantageKeys
from seqgym.agents.base import Loss
from seqgym.agents.losses import episode_mean, importance_weights
from seqgym.agents.policy_gradient.agent import PolicyGradient, Surrogate
from seqgym.agents.policy_gradient.replay import ReplayBuffer, ReplayKeys
from seqgym.agents.policy_gradient.sampling import SamplingAgent, SamplingSettings
from seqgym.agents.rollouts import CreditedRollout, Rollout
from seqgym.agents.world import World
from seqgym.core.settings import Positive, require_default
from seqgym.decoding.policy import Policy
from seqgym.decoding.scored import Scored


class Reinforce(PolicyGradient):
    """Williams 1992: each token's log-probability, weighted by its credit less a baseline."""

    @dataclass(frozen=True)
    class Settings(ReplayKeys, AdvantageKeys, PolicyGradient.Settings):
        importance: Literal["truncated", "none"] = "truncated"
        """A replayed episode is weighted by its present probability over its original one. `none`
        treats it as fresh, which is biased and can be unstable."""
        importance_cap: Positive = 2.0
        """The largest importance weight."""

        def __post_init__(self) -> None:
            self.check_parts(self.samples)
            self.check_replay()
            if not self.replay:
                require_default(self, "importance", "replay=1 or more")
            if not self.replay or self.importance == "none":
                require_default(self, "importance_cap", "replay with importance=truncated")

    capturable = shares_logits = enumerable = True

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        self.buffer = ReplayBuffer(settings, world)

    def steps(self, rollout: CreditedRollout) -> Iterator[CreditedRollout]:
        yield from super().steps(rollout)
        yield from map(self.assign_credit, self.buffer.draw())
        self.buffer.add(rollout)

    def surrogate(self, rollout: CreditedRollout, scored: Scored) -> Surrogate:
        if not rollout.age or self.settings.importance == "none":
            return super().surrogate(rollout, scored)
        cap = self.settings.importance_cap
        weights = importance_weights(scored.log_probs, rollout.log_probs, cap)
        log_probs, _, advantages = self.actions(rollout, scored)
        logs = {"importance_weight": weights.mean()}
        return Surrogate(weights * advantages * log_probs, weights, logs)


class A2c(Reinforce):
    """Advantage actor-critic (Mnih et al. 2016): a state-value critic, with GAE."""

    @dataclass(frozen=True)
    class Settings(Reinforce.Settings):
        baseline: Any = "state"
        credit: Any = "gae"

    capturable = shares_logits = enumerable = True


class ConstantReward(SamplingAgent):
    """The control of Choshen et al. 2020: REINFORCE with every return 1 and no baseline.

    Its expected gradient is 0, so what it gains is not due to the reward, which it only logs.
    """

    Settings = SamplingSettings
    capturable = shares_logits = enumerable = True
    unsupported_keys: ClassVar = dict.fromkeys(
        ["baseline", "credit", "gamma", "replay"], "it is a control that gives every token 1"
    )

    def advantages(self, rollout: Rollout) -> Tensor:
        return rollout.mask.to(rollout.rewards)

    def loss(self, rollout: Rollout) -> Loss:
        scored = self.score(rollout)
        objective = episode_mean(self.checked_advantages(rollout) * scored.log_probs, rollout.mask)
        return Loss(-objective).plus(self.regularizers(rollout, scored))
