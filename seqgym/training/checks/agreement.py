"""The check that sampling and scoring see one distribution.

Where they do not, every policy gradient is wrong, and nothing else would show it.
"""

import torch
from torch import Tensor

from seqgym.agents.base import Agent
from seqgym.agents.rollouts import CreditedRollout, Rollout
from seqgym.core.errors import UsageError

_SOURCES, _SAMPLES = 6, 2
_TOLERANCE = 2e-3  # In nats, at temperature 1. float32 rounding gives about 1e-5.
_ROUNDING = 25  # Times the tolerance: up to here, half precision could be the cause.


@torch.no_grad()
def check_agreement(agent: Agent, tries_collect: bool = True) -> None:
    """Sample a few episodes as the agent does, score them as it does, and compare.

    `collect` may cost as much as an update, so it is worth trying only where a user names code.
    """
    rollout = _sampled(agent, tries_collect)
    scored = _scored(agent, rollout)
    tolerance = _TOLERANCE / min(1, agent.policy.temperature)
    if not (gap := _gap(scored, rollout.log_probs)) <= tolerance:
        cause = _cause(agent, rollout, scored, tolerance)
        raise UsageError(
            f"Sampling and scoring disagree: a token's log-probability differs by {gap:.3g}, so "
            f"the gradient would be wrong. Likely cause: {cause}"
        )


def _sampled(agent: Agent, tries_collect: bool) -> Rollout:
    batch = agent.world.batch(agent.world.evenly_spaced(_SOURCES))
    experience = agent.collect(batch) if tries_collect and not agent.imitates else None
    if isinstance(experience, CreditedRollout):  # So a learned baseline has been tried too.
        agent.checked_advantages(experience)
    return experience if isinstance(experience, Rollout) else agent.sample(batch, _SAMPLES)


def _scored(agent: Agent, rollout: Rollout) -> Tensor:
    """0 for tokens that were given and not drawn, as in the rollout."""
    return agent.score(rollout).log_probs.where(rollout.log_probs != 0, 0)


def _cause(agent: Agent, rollout: Rollout, scored: Tensor, tolerance: float) -> str:
    if not (scored + rollout.log_probs).isfinite().all():
        return "the logits are not finite. Check the weights, or raise the temperature."
    if _gap(_scored(agent, rollout), scored) > tolerance:
        return "dropout or other noise is on, since scoring twice gives two results."
    if _gap(scored, rollout.log_probs) < _ROUNDING * tolerance:
        return "rounding in low precision, since the gap is small. Use float32 for the logits."
    if _gap(scored[..., 0], rollout.log_probs[..., 0]) > tolerance:
        return (
            "one of them has its own temperature, banned tokens, top-k, dropout or start token, "
            "since even the first token differs."
        )
    return (
        "the model's cache, positions or causal mask, since only the first token agrees. "
        "Its `step` and `states` must give the same hidden states."
    )


def _gap(first: Tensor, second: Tensor) -> float:
    return (first - second).abs().max().item()
