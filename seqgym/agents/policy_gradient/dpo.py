"""Direct preference optimization, on pairs that the policy has just written."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch.nn.functional import softplus

from seqgym.agents.base import Loss, require_samples
from seqgym.agents.policy_gradient.sampling import SamplingAgent, SamplingSettings
from seqgym.agents.rollouts import Rollout
from seqgym.agents.rounding import gaps_to_first
from seqgym.agents.world import World
from seqgym.core.settings import Positive
from seqgym.decoding.policy import Policy


class Dpo(SamplingAgent):
    """Rafailov et al. 2023, online: each source's best sample is preferred to its worst."""

    @dataclass(frozen=True)
    class Settings(SamplingSettings):
        beta: Positive = 0.1
        """The scale of the log-ratios to the warm start. A larger one keeps the policy nearer."""

        def __post_init__(self) -> None:
            require_samples("dpo", self.samples)

    capturable = shares_logits = True
    unsupported_keys: ClassVar = dict.fromkeys(
        ["baseline", "credit", "gamma", "replay"], "it learns only which of two outputs is better"
    )

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        self._start = self.reference_policy or self.policy.frozen()

    def loss(self, rollout: Rollout) -> Loss:
        """A source whose samples all have the same return teaches nothing."""
        returns = gaps_to_first(rollout.rewards)[..., 0]
        (most, best), (least, worst) = returns.max(dim=1), returns.min(dim=1)
        pair = rollout.of_samples(torch.stack([best, worst], dim=1))
        scored = self.score(pair)
        start = self._start.score(pair.batch.sources, pair.tokens, pair.mask, reads="logits")
        chosen, rejected = (scored.log_probs - start.log_probs).sum(dim=-1).unbind(dim=1)
        value = (softplus(self.settings.beta * (rejected - chosen)) * (most != least)).mean()
        return Loss(value).plus(self.regularizers(pair, scored))
