"""Minimum risk training."""

from dataclasses import dataclass

import torch
from torch import Tensor

from seqgym.agents.base import Agent, Loss
from seqgym.agents.candidates import (
    CandidateSettings,
    filled,
    first_occurrences,
    joined,
    propose,
)
from seqgym.agents.imitation.mle import with_mle
from seqgym.agents.losses import episode_mean, expected_risk
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.rounding import gaps_to_first
from seqgym.core.errors import UsageError
from seqgym.core.settings import Positive
from seqgym.decoding.policy import Outputs


@dataclass(frozen=True)
class Candidates(Rollout):
    unique: Tensor
    """`[sources, candidates]`: false for repeats."""


class Mrt(Agent):
    """Minimum risk (Shen et al. 2016): the expected cost over a few distinct candidates."""

    @dataclass(frozen=True)
    class Settings(CandidateSettings):
        temperature: Positive = 1.0
        """Divides the candidates' log-probabilities. They are drawn at temperature 1."""
        length_norm: bool = False
        """Take a candidate's mean log-probability, not the sum."""
        add_reference: bool = False
        """Make the reference of a labelled example one more candidate."""

        def __post_init__(self) -> None:
            if self.samples + self.add_reference < 2:
                raise UsageError("mrt weighs candidates against each other: it needs samples=2.")

    def collect(self, batch: Batch) -> Candidates:
        outputs = propose(self.policy, batch.sources, self.settings)
        if self.settings.add_reference:
            outputs = self._with_references(batch, outputs)
        unique = first_occurrences(outputs)
        return self.world.compute_rewards(batch, outputs).extended(Candidates, unique=unique)

    def loss(self, rollout: Candidates) -> Loss:
        unique, log_probs = rollout.unique, self._log_probs(rollout)
        value = risk = self._risk(rollout, log_probs)
        if type(self).advantages is not Mrt.advantages:  # Else the gradient is the risk's.
            value = -episode_mean(self.checked_advantages(rollout) * log_probs, rollout.mask)
        loss = Loss(value, {"risk": risk, "distinct": unique.sum(dim=1).float().mean()})
        return with_mle(loss, self, len(unique))

    @torch.enable_grad()
    def advantages(self, rollout: Candidates) -> Tensor:
        log_probs = self._log_probs(rollout).detach().requires_grad_()
        gradient = torch.autograd.grad(self._risk(rollout, log_probs), log_probs)[0]
        return -gradient * rollout.unique.numel()

    def _log_probs(self, rollout: Candidates) -> Tensor:
        mask = rollout.mask & rollout.unique[..., None]
        sources = rollout.batch.sources
        return self.policy.score(sources, rollout.tokens, mask, reads="log_probs").log_probs

    def _risk(self, rollout: Candidates, log_probs: Tensor) -> Tensor:
        log_probs = log_probs.sum(dim=-1)
        if self.settings.length_norm:
            log_probs = log_probs / rollout.mask.sum(dim=-1)
        # The first candidate's cost is added afterwards, so that equal costs leave no gradient.
        first, gaps = 1 - rollout.rewards[:, 0].sum(dim=-1), -gaps_to_first(rollout.rewards)[..., 0]
        return first.mean() + expected_risk(
            log_probs, gaps, rollout.unique, self.settings.temperature
        )

    def _with_references(self, batch: Batch, outputs: Outputs) -> Outputs:
        """An unlabelled example gets a repeat instead."""
        gold = self.world.known_references(batch)
        return filled(joined(outputs, gold)) if gold.lengths.any() else outputs
