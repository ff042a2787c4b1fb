"""Whether an agent's credit finds the tokens that matter."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqgym.agents.advantages.truth import Truth, diagnostic_scorer, idle_tokens, is_exact, truth_of
from seqgym.agents.base import Agent
from seqgym.agents.rollouts import Rollout
from seqgym.core.devices import seeded

_EXACT_BATCHES = 16  # Where the truth takes rollouts, one batch is measured.


class Credited(NamedTuple):
    rollout: Rollout
    credit: Tensor
    """The weight that the agent gives each token's log-probability, on the CPU."""
    truth: Truth | None


class CreditQuality(NamedTuple):
    correlation: float | None = None
    """Pearson's, of credit with the true advantage, over all sampled tokens."""
    leakage: float | None = None
    """The share of the absolute credit that falls on idle tokens."""
    first_batch: Credited | None = None


@torch.no_grad()
def credit_quality(agent: Agent, sources: int, seed: int, rollouts: int) -> CreditQuality:
    """With no `rollouts`, there is a correlation only where the truth is exact."""
    world, scorer = agent.world, diagnostic_scorer(agent.world)
    has_formula, batches = is_exact(agent.policy, world), []
    if agent.imitates or not (scorer or has_formula or rollouts):
        return CreditQuality()
    for number in range(_EXACT_BATCHES if has_formula or not rollouts else 1):
        indices = np.random.default_rng([seed, 4, number]).choice(agent.pool, sources)
        with seeded([seed, 5, number], world.device):
            rollout = agent.collect(world.batch(indices))
            if not isinstance(rollout, Rollout) or agent.advantages(rollout) is None:
                return CreditQuality()
            credit = agent.checked_advantages(rollout).cpu().double()
            truth = (
                truth_of(agent.policy, world, rollout, rollouts)
                if has_formula or rollouts
                else None
            )
        batches.append(Credited(rollout, credit, truth))

    def pooled(tensors: list[Tensor]) -> Tensor:
        return torch.cat(
            [x[b.rollout.sampled.cpu()] for x, b in zip(tensors, batches, strict=True)]
        )

    credit, correlation, leakage = pooled([each.credit for each in batches]), None, None
    if true := [each.truth.advantages for each in batches if each.truth]:
        both = torch.stack([credit, pooled(true)])
        if len(credit) > 1 and (both.std(dim=1) > 1e-12).all():
            correlation = both.corrcoef()[0, 1].item()
    if scorer and credit.any():
        is_idle = pooled([idle_tokens(scorer, each.rollout) for each in batches])
        leakage = (credit[is_idle].abs().sum() / credit.abs().sum()).item()
    return CreditQuality(correlation, leakage, batches[0])
