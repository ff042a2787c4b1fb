"""The actor-critic of Bahdanau et al. 2016."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor, nn

from seqgym.agents.advantages.critics import Reading, ReferenceCritic
from seqgym.agents.base import Agent, Loss
from seqgym.agents.credit import one_step_returns
from seqgym.agents.losses import episode_mean, squared_deviations
from seqgym.agents.policy_gradient.replay import ReplayBuffer, ReplayKeys
from seqgym.agents.policy_gradient.sampling import SamplingAgent, SamplingSettings
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.statistics import explained_variance
from seqgym.agents.world import World
from seqgym.core.settings import (
    Bounds,
    NonNegative,
    Share,
    Width,
)
from seqgym.decoding.policy import Policy, Sources
from seqgym.decoding.scored import Scored, of_tokens

Delay = Annotated[float, Bounds(1)]


class ActorCritic(SamplingAgent):
    """Bahdanau et al. 2016: a critic reads the reference and values every token at each step."""

    @dataclass(frozen=True)
    class Settings(ReplayKeys, SamplingSettings):
        gamma: Share = 1.0
        """The discount."""
        pretrain: Annotated[float, Bounds(0, 0.99)] = 0.2
        """The first share of the updates, in which only the critic learns."""
        actor_delay: Delay = 5.0
        """After each step the actor that samples closes 1 / this of its gap to the one trained."""
        critic_delay: Delay = 5.0
        """The same for the critic that gives the targets."""
        variance_penalty: NonNegative = 1e-3
        """The weight of the squared deviations of a state's Q-values from their mean."""
        critic_width: Width = 32
        """The hidden dimension of the critic."""

        def __post_init__(self) -> None:
            self.check_replay()

    reads_references = True
    capturable = shares_logits = enumerable = True
    _reads = Agent._reads  # Its loss sums over the vocabulary.
    unsupported_keys: ClassVar = {
        **dict.fromkeys(["baseline", "credit"], "its critic gives each token's credit"),
        **dict.fromkeys(
            ["importance", "importance_cap"],
            "its targets and gradient sum over the vocabulary, and so need no importance weights",
        ),
    }

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        self.critic = ReferenceCritic(policy, settings.critic_width)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)
        self._delayed = self.policy.frozen()
        self.delayed_actor = self._delayed.model  # As a submodule it is saved.
        self.buffer = ReplayBuffer(settings, world)

    @property
    def behaviour(self) -> Policy:
        return self._delayed

    def _is_pretraining(self) -> bool:
        return self.update <= self.settings.pretrain * self.updates

    def _host_inputs(self, batch: Batch) -> dict[str, Any]:
        return super()._host_inputs(batch) | {"is_pretraining": self._is_pretraining()}

    def steps(self, rollout: Rollout) -> Iterator[Rollout]:
        for experience in chain([rollout], self.buffer.draw()):
            yield experience
            _follow(self.delayed_actor, self.policy.model, self.settings.actor_delay)
            _follow(self.target_critic, self.critic, self.settings.critic_delay)
        self.buffer.add(rollout)

    def loss(self, rollout: Rollout) -> Loss:
        references = self.world.references_for_critic(rollout.batch)
        delayed = self._delayed.score(rollout.batch.sources, rollout.tokens, rollout.mask)
        reading = self.critic(rollout, references, delayed)
        loss = self._critic_loss(reading, self._targets(rollout, references, delayed), delayed)
        if rollout.batch._from_host("is_pretraining", self._is_pretraining):
            return loss
        scored = self.score(rollout)
        if type(self).advantages is ActorCritic.advantages:
            expected = _expectation(self.critic, reading, scored)
        else:  # A subclass's advantages are of the sampled tokens alone.
            expected = self.checked_advantages(rollout) * scored.log_probs
        loss = loss.plus(Loss(-episode_mean(expected, rollout.mask)))
        return loss.plus(self.regularizers(rollout, scored))

    def advantages(self, rollout: Rollout) -> Tensor:
        """A token's Q less the mean Q. `loss` weights every token of the vocabulary so."""
        delayed = self._delayed.score(rollout.batch.sources, rollout.tokens, rollout.mask)
        reading = self.critic(rollout, self.world.references_for_critic(rollout.batch), delayed)
        chosen = delayed.padded(of_tokens(self.critic.preferences(*reading), delayed.tokens))
        return chosen - _expectation(self.critic, reading, self.score(rollout))

    @torch.no_grad()
    def _targets(self, rollout: Rollout, references: Sources, delayed: Scored) -> Tensor:
        """The reward, and then the target critic's value of the next state."""
        reading = self.target_critic(rollout, references, delayed)
        values = delayed.padded(self.target_critic.values(reading))
        return one_step_returns(rollout.rewards, values, self.settings.gamma)

    def _critic_loss(self, reading: Reading, targets: Tensor, scored: Scored) -> Loss:
        allowed, mask = self.policy.allowed, scored.mask

        def summed_up(logits: Tensor, tokens: Tensor, *rows: Tensor) -> Tensor:
            preferences = self.critic.preferences(*rows)
            mean = (logits.detach().softmax(dim=-1) * preferences).sum(dim=-1)
            advantages = of_tokens(preferences, tokens) - mean
            return torch.stack([advantages, squared_deviations(preferences, allowed)], dim=1)

        advantages, spreads = scored.reduced(summed_up, scored.tokens, *reading).unbind(dim=1)
        chosen, spreads = map(scored.padded, (self.critic.values(reading) + advantages, spreads))
        error = episode_mean((chosen - targets).square(), mask)
        penalty = episode_mean(spreads, mask)
        loss = error + self.settings.variance_penalty * penalty
        explained = explained_variance(chosen, targets, mask)
        return Loss(loss, {"critic_loss": error, "explained_variance": explained})


def _expectation(critic: ReferenceCritic, reading: Reading, scored: Scored) -> Tensor:
    """The mean preference at each step under the policy. No gradient reaches the critic."""

    def of(logits: Tensor, *rows: Tensor) -> Tensor:
        with torch.no_grad():
            preferences = critic.preferences(*rows)
        return (logits.softmax(dim=-1) * preferences).sum(dim=-1)

    return scored.padded(scored.reduced(of, *reading))


def _follow(delayed: nn.Module, trained: nn.Module, delay: float) -> None:
    torch._foreach_lerp_([*delayed.parameters()], [*trained.parameters()], 1 / delay)
