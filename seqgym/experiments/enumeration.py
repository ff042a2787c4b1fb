"""Exact gradients, where every output of every training example can be listed."""

import copy
import itertools
import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from seqgym.agents import baselines, credit
from seqgym.agents.advantages.estimator import AdvantageEstimator, Credited
from seqgym.agents.base import Agent
from seqgym.agents.policy_gradient.mixer import Mixed, Mixer
from seqgym.agents.policy_gradient.ppo import Grpo, Ppo
from seqgym.agents.policy_gradient.reinforce import PolicyGradient
from seqgym.agents.policy_gradient.sampling import SamplingAgent
from seqgym.agents.registry import is_built_in
from seqgym.agents.rollouts import Rollout
from seqgym.decoding.chunks import chunk_count
from seqgym.decoding.policy import Outputs, Policy
from seqgym.experiments.gradients import gradient_of
from seqgym.training.learner import trainable

_MOST_EPISODES = 20_000
_MOST_GROUPS = 500_000  # Of returns that a source's samples may have together.


def is_enumerable(agent: Agent) -> bool:
    if agent.policy.tokenizer.writes_tags:
        return False
    others, episodes = int(agent.policy.allowed.sum()) - 1, 0
    for length in range(agent.policy.max_length + 1):
        episodes += others**length * len(agent.world.mdp.examples)
        if episodes > _MOST_EPISODES:
            return False
    # `_Weighted` must see all the logits at once.
    return chunk_count(episodes * agent.policy.max_length, len(agent.policy.tokenizer)) <= 1


class Enumeration:
    """Every episode under one agent's policy, as one rollout, each with its probability."""

    def __init__(self, agent: Agent) -> None:
        self._agent, world = agent, agent.world
        batch = world.batch(world.mdp.task.labelled("all"))
        rollout = world.compute_rewards(batch, _every_output(agent.policy, len(batch.indices)))
        log_probs = agent.score(rollout).log_probs
        chances = log_probs.sum(dim=-1, keepdim=True).exp()
        expected_reward = (chances * rollout.rewards).sum() / len(chances)
        parts = torch.autograd.grad(
            expected_reward, trainable(agent.policy.model), materialize_grads=True
        )
        self.true_gradient = nn.utils.parameters_to_vector(parts).double()
        """Of the expected reward, over the training examples."""
        self._rollout = replace(rollout, log_probs=log_probs.detach())
        self._chances = chances.detach()  # [sources, outputs, 1]

    @torch.no_grad()
    def expected_gradient(self, sources: int) -> Tensor | None:
        """Of the agent's estimate from so many independent sources; None if there is no formula.

        The agent's own loss is taken on all episodes at once, each given the credit that it would
        get on average and weighted by its probability.
        """
        if (experience := self._expected_experience(sources)) is None:
            return None
        mask, policy = self._rollout.mask, self._agent.policy
        weights = (self._chances * mask.shape[1]).expand_as(mask)[mask]
        agent = copy.copy(self._agent)
        agent.policy = _Weighted(
            policy.model, policy.tokenizer, policy.max_length, policy.temperature, weights=weights
        )
        return gradient_of(agent, experience)[0]

    def _expected_experience(self, sources: int) -> Rollout | None:
        agent, rollout = self._agent, self._rollout
        if (
            not (is_built_in(agent) and isinstance(agent, SamplingAgent))
            or agent.settings.mle_weight
        ):
            return None
        if isinstance(agent, Grpo):
            return self._group_normalized(agent.settings.samples)
        if not isinstance(agent, PolicyGradient):
            return rollout
        credited = self._credited(agent.estimator, sources)
        if isinstance(agent, Mixer):
            return credited.extended(Mixed, gold=torch.zeros_like(rollout.mask))
        return agent.valued(credited) if isinstance(agent, Ppo) else credited

    def _credited(self, estimator: AdvantageEstimator, sources: int) -> Credited:
        """These credits are linear in what other episodes are paid, so its mean can stand in."""
        rollout, settings = self._rollout, estimator.settings
        returns = estimator.returns(rollout.rewards)
        of_source = (self._chances * returns).sum(dim=1, keepdim=True)
        if settings.credit == "monte-carlo":
            values = self._state_values(returns)
            expected = credit.value_differences(rollout.rewards, values, settings.gamma)
        elif settings.baseline == "leave-one-out":
            expected = returns - of_source
        elif settings.baseline == "batch-mean":
            samples = settings.samples
            others = (samples - 1) * of_source + samples * (sources - 1) * of_source.mean(dim=0)
            expected = returns - (returns + others) / (samples * sources)
        else:
            return estimator.credited(rollout)
        return rollout.extended(Credited, credit=expected)

    def _state_values(self, returns: Tensor) -> Tensor:
        """The mean of `returns` over the outputs that share each prefix."""
        rollout, values = self._rollout, torch.zeros_like(returns)
        log_probs_to_go = credit.rewards_to_go(rollout.log_probs)
        weighted = log_probs_to_go.exp() * returns
        for time in range(returns.shape[-1]):
            prefixes = nn.functional.pad(rollout.tokens[0, :, :time], (1, 0))
            groups = prefixes.unique(dim=0, return_inverse=True)[1]
            sums = torch.zeros_like(values[..., 0]).index_add_(1, groups, weighted[..., time])
            values[..., time] = sums[:, groups]
        return values.where(rollout.mask, 0)

    def _group_normalized(self, samples: int) -> Credited | None:
        """Not linear, so the mean is taken over every set of returns that the others may have."""
        rollout, rows = self._rollout, []
        for totals, chances in zip(rollout.rewards.sum(dim=-1), self._chances[..., 0], strict=True):
            returns, kinds = totals.round(decimals=6).unique(return_inverse=True)
            if len(returns) * math.comb(len(returns) + samples - 2, samples - 1) > _MOST_GROUPS:
                return None
            shares = torch.zeros_like(returns).index_add_(0, kinds, chances)
            choices = itertools.combinations_with_replacement(range(len(returns)), samples - 1)
            others = kinds.new_tensor(list(choices))
            counts = nn.functional.one_hot(others, len(returns)).sum(dim=1)
            odds = torch.distributions.Multinomial(samples - 1, shares).log_prob(counts).exp()
            groups = (nn.functional.pad(returns[others], (1, 0), value=r) for r in returns.tolist())
            means = [odds @ baselines.group_normalized(g[..., None])[:, 0, 0] for g in groups]
            rows.append(torch.stack(means)[kinds])
        advantages = torch.stack(rows)[..., None].expand_as(rollout.rewards)
        return rollout.extended(Credited, credit=advantages)


@dataclass(frozen=True)
class _Weighted(Policy):
    """Scales the gradient that comes back through each token's logits, whatever the loss."""

    weights: Tensor = field(kw_only=True)

    def logits(self, hidden: Tensor) -> Tensor:
        logits = super().logits(hidden)
        logits.register_hook(lambda gradient: gradient * self.weights[:, None])
        return logits


def _every_output(policy: Policy, sources: int) -> Outputs:
    eos, pad, cap = policy.tokenizer.eos_id, policy.tokenizer.pad_id, policy.max_length
    others = [token for token in policy.allowed.nonzero()[:, 0].tolist() if token != eos]
    episodes = [
        (*prefix, eos)[:cap]
        for length in range(cap + 1)
        for prefix in itertools.product(others, repeat=length)
    ]
    tokens = torch.tensor([[*e, *[pad] * (cap - len(e))] for e in episodes], device=policy.device)
    lengths = tokens.new_tensor([len(episode) for episode in episodes])
    tokens, lengths = tokens.repeat(sources, 1, 1), lengths.repeat(sources, 1)
    return Outputs(tokens, lengths, torch.zeros_like(tokens, dtype=torch.float32))
