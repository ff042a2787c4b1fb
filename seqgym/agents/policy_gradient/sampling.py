"""The keys and regularizers of the agents that learn from their own samples."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from seqgym.agents import losses
from seqgym.agents.advantages.base import Enumerated
from seqgym.agents.advantages.critics import ReferenceCritic
from seqgym.agents.advantages.privileged import PrivilegedCritic
from seqgym.agents.base import Agent, Loss
from seqgym.agents.imitation.mle import labelled_batch, with_mle
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.world import World
from seqgym.core.settings import (
    Few,
    NonNegative,
    Positive,
)
from seqgym.decoding.policy import Policy
from seqgym.decoding.scored import Reads, Scored


@dataclass(frozen=True)
class SamplingSettings:
    samples: Few = 8
    """Episodes for each source."""
    temperature: Positive = 1.0
    """Divides the policy's logits, both when it samples and when it is scored."""
    entropy: NonNegative = 0.0
    """The weight of a bonus for the policy's entropy at each visited state."""
    kl: NonNegative = 0.0
    """The weight of a penalty on KL(policy || warm start) at each visited state."""
    mle_weight: NonNegative = 0.0
    """The weight of the likelihood of as many labelled examples as the batch has sources."""

    def __post_init__(self) -> None:
        """A subclass refuses here the keys that make no sense together."""


class SamplingAgent(Agent):
    """An agent that learns from its own samples, with dropout off."""

    def __init__(self, settings: SamplingSettings, policy: Policy, world: World) -> None:
        super().__init__(settings, replace(policy, temperature=settings.temperature), world)
        self.reference_policy = self.policy.frozen() if settings.kl else None
        """The warm start, from which `kl` measures the divergence."""

    def collect(self, batch: Batch) -> Rollout:
        return self.sample(batch, self.settings.samples)

    def expected_experience(self, episodes: Enumerated) -> Rollout | None:
        """Every possible episode, as `collect` would give it on average; None if not known."""
        return episodes.rollout

    @property
    def _reads(self) -> Reads:
        has_regularizer = self.settings.entropy or self.settings.kl
        return "log_probs" if super()._reads == "logits" and not has_regularizer else super()._reads

    def _host_inputs(self, batch: Batch) -> dict[str, Any]:
        inputs: dict[str, Any] = {}
        if any(isinstance(each, ReferenceCritic | PrivilegedCritic) for each in self.modules()):
            inputs["references"] = self.world.references_for_critic(batch)
        if self.settings.mle_weight:
            inputs["labelled"] = labelled_batch(self.world, len(batch.indices))
        return inputs

    def regularizers(self, rollout: Rollout, scored: Scored, weights: Tensor | int = 1) -> Loss:
        """The terms of `entropy`, `kl` and `mle_weight`. `weights` scale the first two."""
        settings, loss = self.settings, Loss(scored.hidden.new_zeros(()))
        penalties = []
        if settings.entropy:
            penalties.append(-settings.entropy * scored.entropy())
        if self.reference_policy:
            start = self.reference_policy.score(
                rollout.batch.sources, rollout.tokens, rollout.mask, reads="logits"
            )
            penalties.append(settings.kl * scored.divergence_from(start))
        for penalty in penalties:
            loss = loss.plus(
                Loss(losses.episode_mean(weights * scored.padded(penalty), scored.mask))
            )
        return with_mle(loss, self, len(rollout.tokens), rollout.batch)
