"""What each token truly deserved: exactly on a diagnostic, and by many rollouts elsewhere."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from seqgym.agents.advantages.branches import branch_returns
from seqgym.agents.credit import value_differences
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.world import World
from seqgym.decoding.chain import Chain
from seqgym.decoding.policy import Outputs, Policy
from seqgym.envs.diagnostics.base import choices_of, tables_of
from seqgym.envs.diagnostics.recursion import Tables, action_values
from seqgym.envs.diagnostics.scorer import DiagnosticScorer
from seqgym.models.crf import ChainModel


class Truth(NamedTuple):
    """Each is `[sources, samples, time]`, in double precision on the CPU, and free of noise."""

    rewards: Tensor
    values: Tensor
    """The expected return to go before each token."""
    advantages: Tensor
    errors: Tensor
    """The standard error of each advantage."""


def diagnostic_scorer(world: World) -> DiagnosticScorer | None:
    """What rewards the episodes, if that is a diagnostic's own automaton."""
    scorer = world.mdp.scorer if world.mdp.diagnostic and not world.wrapped else None
    return scorer if isinstance(scorer, DiagnosticScorer) else None


def is_exact(policy: Policy, world: World) -> bool:
    """Whether the recursion applies: the policy sees no more of the output than its last token."""
    return bool(diagnostic_scorer(world)) and isinstance(policy.model, ChainModel)


def tables_and_chances(
    policy: Policy, scorer: DiagnosticScorer, batch: Batch
) -> tuple[Tables, Tensor]:
    """What the recursion needs. The chances have a gradient, if that is enabled."""
    local = Chain.of(policy, batch.sources).local(policy.temperature).cpu().double()
    return tables_of(scorer.diagnostic, scorer.symbols[batch.indices]), local.softmax(dim=-1)


@torch.no_grad()
def truth_of(policy: Policy, world: World, rollout: Rollout, rollouts: int) -> Truth:
    """Where values are not exact, each is the mean of so many `rollouts`."""
    if (scorer := diagnostic_scorer(world)) and is_exact(policy, world):
        rewards, values = map(torch.from_numpy, _exact(policy, scorer, rollout))
        variances = torch.zeros_like(values)
    else:
        outputs = Outputs(rollout.tokens, rollout.mask.sum(dim=-1), rollout.log_probs)
        rewards = (
            world.compute_rewards(rollout.batch, outputs, is_noisy=False).rewards.cpu().double()
        )
        returns = branch_returns(policy, world, rollout, rollout.mask, rollouts, is_noisy=False)
        variances, values = torch.var_mean(returns.cpu().double(), dim=-1)
    errors = ((variances + pad(variances[..., 1:], (0, 1))) / max(rollouts, 1)).sqrt()
    return Truth(rewards, values, value_differences(rewards, values), errors)


def idle_tokens(scorer: DiagnosticScorer, rollout: Rollout) -> Tensor:
    """`[sources, samples, time]` on the CPU: where any other token would have done the same."""
    is_idle = tables_of(scorer.diagnostic, scorer.symbols[rollout.batch.indices]).is_idle
    return torch.from_numpy(
        np.take_along_axis(is_idle[:, None], _walk(scorer, rollout)[0][..., None], -1)[..., 0]
    )


def _walk(scorer: DiagnosticScorer, rollout: Rollout) -> list[NDArray]:
    """For each token, the state before it, what it earns, and its step's reward."""
    ids = rollout.tokens.flatten(0, 1).cpu().numpy()
    states, earned = scorer.walk(rollout.batch.indices.repeat(rollout.tokens.shape[1]), ids)
    return [
        each.reshape(rollout.tokens.shape) for each in (states, earned, scorer.as_rewards(earned))
    ]


def _exact(policy: Policy, scorer: DiagnosticScorer, rollout: Rollout) -> tuple[NDArray, NDArray]:
    """The rewards and the values. A value includes what is earned and not yet rewarded."""
    tables, chances = tables_and_chances(policy, scorer, rollout.batch)
    states, earned, rewards = _walk(scorer, rollout)
    last = np.roll(choices_of(scorer.diagnostic, rollout.tokens.cpu().numpy()), 1, axis=-1)
    sources, times = np.arange(len(states))[:, None, None], np.arange(states.shape[-1])
    q_values = action_values(tables, chances.numpy())[sources, times, states]
    to_earn = (chances.numpy()[sources, times, last] * q_values).sum(axis=-1)
    return rewards, to_earn + (earned - rewards).cumsum(axis=-1) - (earned - rewards)
