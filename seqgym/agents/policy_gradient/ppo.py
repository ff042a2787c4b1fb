"""Several passes over each batch, with clipped ratios: PPO and GRPO."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from seqgym.agents import baselines, credit
from seqgym.agents.advantages.estimator import Baseline, Credit, Credited, CreditSettings
from seqgym.agents.base import Loss
from seqgym.agents.losses import clipped_objective, episode_mean, per_length
from seqgym.agents.policy_gradient.reinforce import PolicyGradient
from seqgym.agents.policy_gradient.sampling import SamplingAgent, SamplingSettings
from seqgym.agents.rollouts import Batch
from seqgym.agents.splitting import take
from seqgym.agents.statistics import token_mean
from seqgym.core.errors import UsageError
from seqgym.core.settings import Count, Positive
from seqgym.decoding.policy import Scored

_NO_REPLAY = {"replay": "it reuses each batch for several passes instead"}


@dataclass(frozen=True)
class ClipSettings(SamplingSettings):
    passes: Count = 2
    """How often each episode is learnt from."""
    minibatches: Count = 2
    """Steps in a pass, each on a share of the sources."""
    clip_range: Positive = 0.2
    """How far from 1 a token's ratio may move with profit."""
    length_norm: bool = False
    """Divide each episode's advantages by its length."""


class Clipped(SamplingAgent):
    """Its rollouts' `credit` is the whole advantage, and stays fixed through the passes."""

    def steps(self, rollout: Credited) -> Iterator[Credited]:
        sources = len(rollout.tokens)
        minibatches = min(self.settings.minibatches, *self.world.ranks.all_gather(sources))
        for _ in range(self.settings.passes):
            order = torch.randperm(sources, device="cpu")
            for rows in order.tensor_split(minibatches):
                yield take(rollout, rows.numpy())

    def advantages(self, rollout: Credited) -> Tensor:
        is_normed = self.settings.length_norm
        return per_length(rollout.credit, rollout.mask) if is_normed else rollout.credit

    def surrogate(self, rollout: Credited, scored: Scored) -> Loss:
        mask, clip_range = rollout.mask, self.settings.clip_range
        ratios = (scored.log_probs - rollout.log_probs).exp()
        advantages = self.advantages(rollout)
        objective = episode_mean(clipped_objective(ratios, advantages, clip_range), mask)
        clipped = token_mean((ratios - 1).abs() > clip_range, mask)
        return Loss(-objective, {"clipped": clipped}).plus(self.regularizers(rollout, scored))


@dataclass(frozen=True)
class Valued(Credited):
    targets: Tensor
    """For the critic."""


class Ppo(PolicyGradient, Clipped):
    """Schulman et al. 2017: clipped ratios over several passes, with a critic and GAE."""

    @dataclass(frozen=True)
    class Settings(ClipSettings, CreditSettings):
        baseline: Baseline = "state"
        credit: Credit = "gae"

    lacks: ClassVar = _NO_REPLAY

    def advantages(self, rollout: Credited) -> Tensor:
        return Clipped.advantages(self, rollout)

    def collect(self, batch: Batch) -> Valued:
        return self.valued(super().collect(batch))

    def valued(self, rollout: Credited) -> Valued:
        """Fix the advantages and the targets, by the critic as it is before the passes."""
        values = torch.zeros_like(rollout.credit)
        if self.estimator.critic is not None:
            values = self.estimator.values(self.score(rollout))
        targets = self.estimator.targets(rollout, values)
        return replace(rollout, credit=targets - values).extended(Valued, targets=targets)

    def loss(self, rollout: Valued) -> Loss:
        scored = self.score(rollout)
        fit = self.estimator.fit(self.estimator.values(scored), rollout.targets, rollout.mask)
        return self.surrogate(rollout, scored).plus(fit)


class Grpo(Clipped):
    """Shao et al. 2024: clipped ratios, with returns normalized among a source's samples."""

    @dataclass(frozen=True)
    class Settings(ClipSettings):
        def __post_init__(self) -> None:
            super().__post_init__()
            if self.samples < 2:
                raise UsageError(
                    "grpo compares the samples of a source, so it needs samples=2 or more."
                )

    lacks: ClassVar = _NO_REPLAY | dict.fromkeys(
        ["baseline", "credit", "gamma"],
        "every token gets its episode's normalized return. ppo clips any credit and baseline",
    )

    def collect(self, batch: Batch) -> Credited:
        rollout = super().collect(batch)
        advantages = baselines.group_normalized(credit.whole_return(rollout.rewards))
        return rollout.extended(Credited, credit=advantages)

    def loss(self, rollout: Credited) -> Loss:
        return self.surrogate(rollout, self.score(rollout))
