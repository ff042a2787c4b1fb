"""The one policy gradient. Its variants differ in their `surrogate` and their `steps`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Annotated, Any, NamedTuple

import torch
from torch import Tensor

from seqgym.agents.advantages.base import Enumerated
from seqgym.agents.advantages.estimator import AdvantageEstimator
from seqgym.agents.base import Loss, require_samples
from seqgym.agents.losses import episode_mean, per_length
from seqgym.agents.policy_gradient.dynamic_sampling import informative
from seqgym.agents.policy_gradient.idle import skipping_idle_sources
from seqgym.agents.policy_gradient.sampling import SamplingAgent, SamplingSettings
from seqgym.agents.rollouts import Batch, CreditedRollout, Rollout
from seqgym.agents.world import World
from seqgym.core.parts import Part
from seqgym.core.settings import Bounds, Few
from seqgym.decoding.policy import Policy
from seqgym.decoding.scored import Scored

_ROUNDS = 9


class Actions(NamedTuple):
    """The tokens that get credit at each state: `[count, sources, samples, time]`.

    `count` is 1, for the token that was sampled, unless the scheme credits its alternatives.
    """

    log_probs: Tensor
    old_log_probs: Tensor
    advantages: Tensor


class Surrogate(NamedTuple):
    objective: Tensor
    """What is maximized, shaped like the `Actions`."""
    importance: Tensor | int = 1
    """Each episode's weight within `objective`, which the loss's other terms take too."""
    logs: Mapping[str, Any] = MappingProxyType({})


class PolicyGradient(SamplingAgent):
    """Raises each token's log-probability by its advantage: its credit less a baseline."""

    @dataclass(frozen=True)
    class Settings(SamplingSettings):
        entropy_quantile: Annotated[float, Bounds(0, 1, low_included=False)] | None = None
        """Learn only from this share of a batch's tokens: those of highest entropy (Wang et al.
        2025). It is biased. Critics and regularizers still use every token."""
        length_norm: bool = False
        """Divide each episode's advantages by its length. This changes the gradient's direction."""
        dynamic_sampling: bool | Few | None = None
        """Replace the sources whose samples all have one return (DAPO, Yu et al. 2025), from at
        most so many further batches. `true` is 9. Dropped samples count as episodes."""

    def __init__(self, settings: Any, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        if settings.dynamic_sampling:
            require_samples("dynamic_sampling", settings.samples)
        self.estimator = AdvantageEstimator(*self._credit_and_baseline(), self.policy, world)

    def _credit_and_baseline(self) -> tuple[Part, Part]:
        return self.settings.credit, self.settings.baseline

    def collect(self, batch: Batch) -> CreditedRollout:
        if rounds := self.settings.dynamic_sampling:
            rounds = _ROUNDS if rounds is True else rounds
            return self.assign_credit(informative(self._draw, batch, self.world, self.pool, rounds))
        return self.assign_credit(self._draw(batch))

    def _draw(self, batch: Batch) -> Rollout:
        return self.sample(batch, self.settings.samples)

    def assign_credit(self, rollout: Rollout) -> CreditedRollout:
        """All that needs the whole batch. The loss may then see any of its sources."""
        return replace(self.estimator.estimate(rollout), selected=self._most_uncertain(rollout))

    def steps(self, rollout: CreditedRollout) -> Iterator[CreditedRollout]:
        yield rollout
        self.estimator.observe(rollout)

    @skipping_idle_sources
    def loss(self, rollout: CreditedRollout) -> Loss:
        scored, mask, scale = self.score(rollout), rollout.sampled, 1 / rollout.divisor
        rollout = self.estimator.subtract_baseline(rollout.with_scores(scored))
        objective, importance, logs = self.surrogate(rollout, scored)
        loss = Loss(-episode_mean(scale * objective.sum(dim=0), mask), logs)
        loss = loss.plus(self.estimator.loss(rollout, importance))
        return loss.plus(self.regularizers(rollout, scored, scale * importance * mask))

    def surrogate(self, rollout: CreditedRollout, scored: Scored) -> Surrogate:
        """Williams 1992: A log p, whose gradient is the policy gradient."""
        log_probs, _, advantages = self.actions(rollout, scored)
        return Surrogate(advantages * log_probs)

    def actions(self, rollout: CreditedRollout, scored: Scored) -> Actions:
        if type(self).advantages is not PolicyGradient.advantages:
            advantages = self.checked_advantages(rollout)
        elif rollout.alternatives is None:
            advantages = self.advantages(rollout)
        else:
            tokens, *rest = rollout.alternatives
            now, old, advantages = (x.movedim(-1, 0) for x in (scored.log_probs_of(tokens), *rest))
            return Actions(now, old, self._scaled(advantages, rollout))
        return Actions(scored.log_probs[None], rollout.log_probs[None], advantages[None])

    def advantages(self, rollout: CreditedRollout) -> Tensor:
        return self._scaled(self.estimator.subtract_baseline(rollout).advantages, rollout)

    def expected_experience(self, episodes: Enumerated) -> CreditedRollout | None:
        depends_on_batch = self.settings.entropy_quantile or self.settings.dynamic_sampling
        return None if depends_on_batch else self.estimator.expected(episodes)

    def _scaled(self, advantages: Tensor, rollout: CreditedRollout) -> Tensor:
        if rollout.selected is not None:
            advantages = advantages * rollout.selected
        return per_length(advantages, rollout.sampled) if self.settings.length_norm else advantages

    @torch.no_grad()
    def _most_uncertain(self, rollout: Rollout) -> Tensor | None:
        """The tokens of `entropy_quantile` (Wang et al. 2025). Ties are all kept."""
        if (share := self.settings.entropy_quantile) is None:
            return None
        scored, whole_batch = self.score(rollout), self.world.whole_batch
        entropies = scored.padded(scored.entropy())
        pooled = whole_batch(entropies)[whole_batch(rollout.sampled.int()) > 0]
        return entropies >= pooled.topk(math.ceil(round(share * len(pooled), 6))).values[-1]
