"""A differentiable beam search, for tagging."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from seqgym.agents.base import Agent, Loss
from seqgym.agents.candidates import as_outputs
from seqgym.agents.imitation.mle import with_mle
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.structured.costs import HammingCost
from seqgym.agents.structured.margins import BeamSettings
from seqgym.agents.world import World
from seqgym.core.errors import UsageError
from seqgym.core.settings import Positive
from seqgym.decoding.policy import Bonus, Policy, Sources
from seqgym.models.stateful import StatefulModel

_EMPTY = -1e4  # The score of an empty place in the beam. Its square must stay finite.


class SoftBeam(Agent):
    """Goyal et al. 2018: the Hamming cost of a beam search whose choices are peaked softmaxes."""

    @dataclass(frozen=True)
    class Settings(BeamSettings):
        sharpness: Positive = 1.0
        """The inverse temperature of the soft top-k at first. From random weights, lower it."""
        final_sharpness: Positive = 10.0
        """The same at the last update. It moves there geometrically."""

    imitates = is_global = True

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        if not policy.stopping.has_fixed_length:
            raise UsageError(
                "soft-beam mixes hypotheses, so they must all have the same length, as in "
                "seqgym/PosTagging-v0. Here outputs are free in length: use bso."
            )
        if not isinstance(policy.model, StatefulModel):
            raise UsageError(
                "soft-beam mixes the decoder's states, so they must have a fixed size: use "
                "--model lstm, conv or crf."
            )
        super().__init__(settings, policy, world)

    @property
    def sharpness(self) -> float:
        first, last = self.settings.sharpness, self.settings.final_sharpness
        return first * (last / first) ** self.progress(1)

    def collect(self, batch: Batch) -> Rollout:
        return self.world.references(batch)

    def loss(self, gold: Rollout) -> Loss:
        cost, sharpness = HammingCost(self.world, as_outputs(gold)).at, self.sharpness
        scores, costs = soft_beam(
            self.policy, gold.batch.sources, cost, self.settings.beam, sharpness
        )
        expected = ((sharpness * scores).softmax(dim=1) * costs).sum(dim=1).mean()
        return with_mle(Loss(expected, {"cost": expected}), self, len(costs))


def soft_beam(
    policy: Policy, sources: Sources, cost: Bonus, width: int, sharpness: float
) -> tuple[Tensor, Tensor]:
    """The last beam's scores, less the best, and its costs. Both are `[sources, width]`."""
    policy.use_dropout(False)
    model, limits = cast(StatefulModel, policy.model), policy.limits(sources)[:, None]
    hidden, cache = model.start(model.encode(*sources))
    rows = torch.arange(len(hidden), device=hidden.device).repeat_interleave(width)
    hidden, cache = hidden[rows], model.select(cache, rows)
    costs = hidden.new_zeros(len(limits), width)
    scores = torch.nn.functional.pad(costs[:, :1], (0, width - 1), value=_EMPTY)
    for time in range(steps := int(limits.max())):
        candidates = (scores[..., None] + policy.logits(hidden).unflatten(0, costs.shape)).flatten(
            1
        )
        candidates = (candidates - candidates.amax(dim=1, keepdim=True)).clamp(min=_EMPTY)
        gaps = candidates[:, None] - candidates.topk(width).values[..., None]
        picks = (-sharpness * gaps.square()).softmax(dim=-1)  # [sources, new place, candidate]
        by_parent = picks.unflatten(-1, (width, -1))
        parents, tokens = by_parent.sum(dim=-1), by_parent.sum(dim=-2)
        new_costs = parents @ costs[..., None] + tokens @ cost(time)[..., None]
        costs = new_costs[..., 0].where(time < limits, costs)
        scores = (picks @ candidates[..., None])[..., 0].where(time < limits, scores)
        if time + 1 < steps:
            hidden, cache = model.step(model.blend(cache, parents), tokens.flatten(0, 1))
    return scores, costs
