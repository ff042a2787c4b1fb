"""The structured perceptron and its hinge losses, on S(y), the sum of an output's logits."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from seqgym.agents.base import Agent, Loss
from seqgym.agents.candidates import are_equal, as_outputs, chosen, filled, joined
from seqgym.agents.imitation.mle import with_mle
from seqgym.agents.losses import hinge
from seqgym.agents.rollouts import Batch
from seqgym.agents.structured.costs import HammingCost, edit_costs
from seqgym.core.settings import (
    NonNegative,
    Positive,
    Several,
)
from seqgym.decoding.beam import is_exact, search
from seqgym.decoding.policy import Outputs, Sources


@dataclass(frozen=True)
class BeamSettings:
    beam: Several = 4
    """The width of the beam, in training and in decoding. Viterbi has no use for it."""
    mle_weight: NonNegative = 0.0
    """The weight of the likelihood of as many labelled examples as the batch has sources."""


@dataclass(frozen=True)
class RivalPairs:
    sources: Sources
    outputs: Outputs
    """For each source, the reference and then its rival."""
    margins: Tensor  # [sources]


class Perceptron(Agent):
    """The structured perceptron: update against any output that scores as high as the reference."""

    @dataclass(frozen=True)
    class Settings(BeamSettings):
        pass

    imitates = is_global = True

    def collect(self, batch: Batch) -> RivalPairs:
        gold = as_outputs(self.world.references(batch))
        outputs, margins = self._candidates(batch, gold)
        is_other = ~are_equal(outputs, gold)[..., 0]
        augmented = (outputs.log_probs.sum(dim=-1) + margins).where(is_other, -torch.inf)
        rival = augmented.argmax(dim=1, keepdim=True)
        margins = (margins * is_other).gather(1, rival)[:, 0]
        return RivalPairs(batch.sources, joined(gold, chosen(outputs, rival)), margins)

    def loss(self, pairs: RivalPairs) -> Loss:
        outputs = pairs.outputs
        scored = self.policy.score(pairs.sources, outputs.tokens, outputs.mask)
        gold, rival = scored.raw_scores.sum(dim=-1).unbind(dim=1)
        losses = hinge(gold, rival, pairs.margins)
        loss = Loss(losses.mean(), {"violations": (losses > 0).float().mean()})
        return with_mle(loss, self, len(losses))

    def _candidates(self, batch: Batch, gold: Outputs) -> tuple[Outputs, Tensor]:
        """High-scoring outputs, and the margin by which each must be beaten."""
        outputs = filled(search(self.policy, batch.sources, self._beam_width))
        return outputs, torch.zeros_like(outputs.log_probs[..., 0])

    @property
    def _beam_width(self) -> int:
        """Under exact search 2 is enough: one of the best two is not the reference."""
        return 2 if is_exact(self.policy) else self.settings.beam


class Hinge(Perceptron):
    """The structured hinge loss: the reference must beat every other output by a margin."""

    @dataclass(frozen=True)
    class Settings(Perceptron.Settings):
        margin: Positive = 1.0
        """By how much the reference must win; under `cost-hinge`, for each unit of cost."""

    def _candidates(self, batch: Batch, gold: Outputs) -> tuple[Outputs, Tensor]:
        outputs, zeros = super()._candidates(batch, gold)
        return outputs, zeros + self.settings.margin


class CostHinge(Hinge):
    """The margin grows with the rival's cost."""

    @dataclass(frozen=True)
    class Settings(Hinge.Settings):
        cost: Literal["hamming", "edit", "metric", "zero-one"] = "hamming"
        """`hamming` counts the positions that differ, or sums the `costs` between tags, inside the
        search. `edit` counts edits and `metric` the reward that is lost, and both rerank the beam.
        `zero-one` gives `hinge`."""

    def _candidates(self, batch: Batch, gold: Outputs) -> tuple[Outputs, Tensor]:
        kind, scale = self.settings.cost, self.settings.margin
        if kind == "zero-one":
            return super()._candidates(batch, gold)
        if kind == "hamming":
            cost = HammingCost(self.world, gold)
            found = search(
                self.policy, batch.sources, self._beam_width, lambda t: scale * cost.at(t)
            )
            outputs = filled(found)
            return outputs, scale * cost.of(outputs)
        outputs = filled(search(self.policy, batch.sources, self.settings.beam))
        if kind == "edit":
            return outputs, scale * edit_costs(gold, outputs, self.policy.stopping)
        scores = self.world.compute_rewards(batch, joined(gold, outputs)).rewards.sum(dim=-1)
        return outputs, scale * (scores[:, :1] - scores[:, 1:]).clamp(min=0)
