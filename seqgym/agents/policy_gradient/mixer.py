"""MIXER: from teacher forcing to REINFORCE, starting at the end of the sentence."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from seqgym.agents.advantages.estimator import AdvantageKeys
from seqgym.agents.base import Loss
from seqgym.agents.losses import episode_mean
from seqgym.agents.policy_gradient.agent import PolicyGradient
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.statistics import token_mean
from seqgym.core.settings import NonNegative, Share
from seqgym.decoding.sampling import Prefixes
from seqgym.decoding.scored import Scored


class Mixer(PolicyGradient):
    """Ranzato et al. 2016: cross-entropy on a shrinking gold prefix, REINFORCE on the rest."""

    @dataclass(frozen=True)
    class Settings(AdvantageKeys, PolicyGradient.Settings):
        baseline: Any = "state"
        gold_share: Share = 1.0
        """The share of each reference that is forced at first. Its last token never is."""
        anneal: Share = 0.5
        """The share of the updates over which that falls to 0."""
        gold_weight: NonNegative = 1.0
        """The weight of the forced tokens' cross-entropy."""

        def __post_init__(self) -> None:
            self.check_parts(self.samples)

    reads_references = True
    capturable = shares_logits = enumerable = True
    unsupported_keys: ClassVar = {
        "replay": "an old episode's gold prefix would be off its schedule"
    }

    def _draw(self, batch: Batch) -> Rollout:
        return self.sample(batch, self.settings.samples, self._gold_prefixes(batch))

    def regularizers(self, rollout: Rollout, scored: Scored, weights: Tensor | int = 1) -> Loss:
        """With the cross-entropy of the forced tokens."""
        gold = rollout.mask & ~rollout.sampled
        imitation = -self.settings.gold_weight * episode_mean(scored.log_probs, gold)
        loss = Loss(imitation, {"forced": token_mean(gold, rollout.mask)})
        return loss.plus(super().regularizers(rollout, scored, weights))

    @property
    def gold_share(self) -> float:
        """The share of a reference that is forced at this update. At the last one it is 0."""
        return self.settings.gold_share * (1 - self.progress(self.settings.anneal))

    def _gold_prefixes(self, batch: Batch) -> Prefixes:
        """An unlabelled example has none, and the last token of an episode is never forced."""
        if not self.gold_share:
            lengths = torch.zeros_like(batch.sources.lengths)
            return Prefixes(lengths.new_zeros(len(lengths), 0), lengths)
        gold = self.world.known_references(batch)
        whole = gold.lengths[:, 0]
        lengths = (self.gold_share * whole).long().minimum(whole - 1).clamp(min=0)
        return Prefixes(gold.tokens[:, 0], lengths)
