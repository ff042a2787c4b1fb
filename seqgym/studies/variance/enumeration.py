"""Exact gradients, where every output of every training example can be listed."""

import copy
import itertools
from dataclasses import dataclass, field, replace
from typing import cast

import torch
from torch import Tensor

from seqgym.agents.advantages.base import Enumerated
from seqgym.agents.base import Agent
from seqgym.agents.policy_gradient.sampling import SamplingAgent
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.world import World
from seqgym.core.devices import seeded
from seqgym.core.plugins import declares
from seqgym.decoding.chunks import chunk_count
from seqgym.decoding.policy import Outputs, Policy
from seqgym.studies.variance.gradients import flat_gradient, gradient_of

_MOST_EPISODES = 20_000
_CHECKS = 3  # Each episode is rewarded so many more times, to see whether its rewards are fixed.
_GROUPS, _IN_GROUP = 8, 4  # Where they are not, so many means of so many draws are taken.


def is_enumerable(agent: Agent) -> bool:
    if agent.policy.stopping.has_fixed_length or agent.policy.has_turns:
        return False
    stops = len(agent.policy.stopping.stop_ids)
    others, episodes = int(agent.policy.allowed.sum()) - stops, 0
    for length in range(agent.policy.max_length + 1):
        episodes += stops * others**length * len(agent.world.mdp.examples)
        if episodes > _MOST_EPISODES:
            return False
    # `_Weighted` must see all the logits at once.
    return chunk_count(episodes * agent.policy.max_length, len(agent.policy.tokenizer)) <= 1


class Enumeration:
    """Every episode under one agent's policy, as one rollout, each with its probability.

    Nothing is exact if the rewards are noisy, or depend on the rest of the batch.
    """

    def __init__(self, agent: Agent) -> None:
        self._agent, world = agent, agent.world
        batch = world.batch(world.mdp.task.pool)
        outputs = _every_output(agent.policy, len(batch.indices))
        with seeded([0], world.device):
            rollout = world.compute_rewards(batch, outputs)
        log_probs = agent.score(rollout).log_probs
        chances = log_probs.sum(dim=-1, keepdim=True).exp()
        draws = (_rewards_again(world, batch, outputs, seed) for seed in itertools.count(1))
        tolerance = 1e-5 * rollout.rewards.abs().max().item()  # A model rounds by its batch.
        self._is_noisy = not all(
            torch.allclose(next(draws), rollout.rewards, 0, tolerance) for _ in range(_CHECKS)
        )
        means = [rollout.rewards]
        if self._is_noisy:
            groups = ([*itertools.islice(draws, _IN_GROUP)] for _ in range(_GROUPS))
            means = [torch.stack(group).mean(dim=0) for group in groups]
        values = ((chances * each).sum() / len(each) for each in means)
        gradients = torch.stack([flat_gradient(value, agent) for value in values])
        self.true_gradient = gradients.mean(dim=0)
        """Of the expected reward, over the training examples."""
        self.squared_error = gradients.var(dim=0).sum().item() / _GROUPS if self._is_noisy else 0.0
        """The expected squared distance of `true_gradient` from the truth."""
        self._rollout = replace(rollout, log_probs=log_probs.detach())
        self._chances = chances.detach()  # [sources, outputs, 1]

    @torch.no_grad()
    def expected_gradient(self, sources: int) -> Tensor | None:
        """Of the agent's estimate from so many independent sources; None if there is no formula.

        The agent's own loss is taken on all episodes at once, each given the advantages that it
        would get on average and weighted by its probability.
        """
        if self._is_noisy or (experience := self._expected_experience(sources)) is None:
            return None
        mask, policy = self._rollout.mask, self._agent.policy
        weights = (self._chances * mask.shape[1]).expand_as(mask)[mask]
        agent = copy.copy(self._agent)
        agent.policy = _Weighted(
            policy.model, policy.tokenizer, policy.max_length, policy.temperature, weights=weights
        )
        return gradient_of(agent, experience)[0]

    def _expected_experience(self, sources: int) -> Rollout | None:
        """`mle_weight` draws examples of its own."""
        agent, settings = cast(SamplingAgent, self._agent), self._agent.settings
        if not declares(agent, "enumerable") or settings.mle_weight:
            return None
        episodes = Enumerated(self._rollout, self._chances, sources, settings.samples)
        return agent.expected_experience(episodes)


@dataclass(frozen=True)
class _Weighted(Policy):
    """Scales the gradient that comes back through each token's logits, whatever the loss."""

    shares_prefixes: bool = False
    weights: Tensor = field(kw_only=True)

    def logits(self, hidden: Tensor) -> Tensor:
        logits = super().logits(hidden)
        if logits.requires_grad:  # A critic may only read them.
            logits.register_hook(lambda gradient: gradient * self.weights[:, None])
        return logits


def _rewards_again(world: World, batch: Batch, outputs: Outputs, seed: int) -> Tensor:
    """The rewards under another seed, and with other outputs beside each in its batch."""
    rewards = torch.zeros_like(outputs.log_probs)
    with seeded([seed], world.device):
        for half in torch.randperm(rewards.shape[1], device="cpu").chunk(2):
            part = Outputs(*(each[:, half] for each in outputs))
            rewards[:, half] = world.compute_rewards(batch, part).rewards
    return rewards


def _every_output(policy: Policy, sources: int) -> Outputs:
    stops, pad, cap = policy.stopping.stop_ids, policy.tokenizer.pad_id, policy.max_length
    others = [token for token in policy.allowed.nonzero()[:, 0].tolist() if token not in stops]
    episodes = [
        (*prefix, stop)[:cap]
        for length in range(cap + 1)
        for prefix in itertools.product(others, repeat=length)
        for stop in (stops if length < cap else stops[:1])
    ]
    tokens = torch.tensor([[*e, *[pad] * (cap - len(e))] for e in episodes], device=policy.device)
    lengths = tokens.new_tensor([len(episode) for episode in episodes])
    tokens, lengths = tokens.repeat(sources, 1, 1), lengths.repeat(sources, 1)
    return Outputs(tokens, lengths, torch.zeros_like(tokens, dtype=torch.float32))
