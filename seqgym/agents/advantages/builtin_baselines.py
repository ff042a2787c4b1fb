"""The built-in baselines. `seqgym.agents.baselines` has their equations as pure functions."""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from seqgym.agents import baselines as equations
from seqgym.agents.advantages.base import Baseline, Enumerated
from seqgym.agents.advantages.builtin_schemes import LinearCredit
from seqgym.agents.advantages.critics import value_head
from seqgym.agents.advantages.privileged import PrivilegedCritic
from seqgym.agents.advantages.turn_schemes import SameState
from seqgym.agents.rollouts import CreditedRollout, Rollout
from seqgym.agents.world import World
from seqgym.core.errors import InapplicableError
from seqgym.core.settings import Bounds
from seqgym.decoding.policy import Policy


class _Unbiased(Baseline):
    def _own_share(self, episodes: int) -> float:
        return 0


class _IgnoresOtherSamples(_Unbiased):
    """Its values are the same whatever else was sampled."""

    def expected(self, credit: Tensor, episodes: Enumerated) -> Tensor:
        return self(credit, episodes.rollout)


class NoBaseline(_IgnoresOtherSamples):
    """Nothing is subtracted from the credit."""

    def forward(self, credit: Tensor, rollout: Rollout) -> Tensor:
        return equations.none(credit)


class BatchMean(Baseline):
    """At each position, the mean credit of the batch, the episode's own included."""

    def forward(self, credit: Tensor, rollout: Rollout) -> Tensor:
        everyones = _whole_batch(self, credit, rollout)
        return equations.batch_mean(everyones)[: len(credit), :, : credit.shape[-1]]

    def expected(self, credit: Tensor, episodes: Enumerated) -> Tensor:
        sources, samples = episodes.sources, episodes.samples
        of_source = _mean_of_source(credit, episodes)
        others = (samples - 1) * of_source + samples * (sources - 1) * of_source.mean(dim=0)
        return (credit + others) / (samples * sources)

    def _own_share(self, episodes: int) -> float:
        return 1 / episodes


class RunningMean(_IgnoresOtherSamples):
    """At each position, a weighted mean of the credit of earlier batches."""

    @dataclass(frozen=True)
    class Settings:
        momentum: Annotated[float, Bounds(0, 0.9999)] = 0.9
        """The weight of a batch against the next."""

    mean: Tensor
    """Of the rewards if the credit is linear in them, which holds at every position. Otherwise of
    the credit, which counts as 0 past the longest episode of its batch."""
    batches: Tensor

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        self.register_buffer("mean", torch.zeros(policy.max_length))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, credit: Tensor, rollout: Rollout) -> Tensor:
        scheme = self.scheme
        mean = scheme.of_rewards(self.mean) if isinstance(scheme, LinearCredit) else self.mean
        return mean[: credit.shape[-1]].expand_as(credit)

    def observe(self, rollout: CreditedRollout) -> None:
        if isinstance(self.scheme, LinearCredit):
            batch = self.world.whole_batch(rollout.rewards)
        else:
            batch = _whole_batch(self, rollout.credit, rollout)
        self.mean = equations.running_mean(self.mean, self.batches, batch, self.settings.momentum)
        self.batches += 1


class LeaveOneOut(_Unbiased):
    """Kool et al. 2019: at each position, the mean credit of the source's other samples."""

    needs_samples = 2

    def forward(self, credit: Tensor, rollout: Rollout) -> Tensor:
        return equations.leave_one_out(credit)

    def expected(self, credit: Tensor, episodes: Enumerated) -> Tensor:
        return _mean_of_source(credit, episodes)


class OptimalToken(_Unbiased):
    """Li et al. 2026: the mean credit of the source's other samples that are still running.

    Each weighs W_t, the sum so far of the squared norms of its tokens' gradients at the logits.
    """

    needs_samples, _needs = 2, "reads the policy's logits"

    def forward(self, credit: Tensor, rollout: Rollout) -> Tensor:
        scored = self.score(rollout)

        def squared_norm(logits: Tensor, tokens: Tensor) -> Tensor:
            """1 - 2 p(y) + the sum of p squared, in a form that cannot round below 0."""
            chances = logits.softmax(dim=-1)
            minus_one = chances.new_full((len(tokens), 1), -1)
            return chances.scatter_add_(1, tokens[:, None], minus_one).square_().sum(dim=-1)

        weights = scored.padded(scored.reduced(squared_norm, scored.tokens)).cumsum(dim=-1)
        return equations._weighted_others(credit, weights * rollout.mask)


class Greedy(_IgnoresOtherSamples):
    """Rennie et al. 2017: the credit of the source's greedy output."""

    _needs = "decodes a greedy output"

    def forward(self, credit: Tensor, rollout: Rollout) -> Tensor:
        best = self.world.play(self.policy, rollout.batch, 1, rollout.prefixes, is_greedy=True)
        return equations.greedy(credit, self.scheme(best.padded_to(credit.shape[-1])))


class StateValue(_IgnoresOtherSamples):
    """A critic's value of the decoder's state before each token."""

    capturable, _needs = True, "trains a critic"

    def __init__(self, settings: Any, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        self.critic = value_head(policy.model.width, policy.model.critic_width)

    def forward(self, credit: Tensor, rollout: Rollout) -> Tensor:
        scored = self.score(rollout)
        return equations.state(scored.padded(self.critic(scored.hidden)[:, 0]))


class SentenceValue(StateValue):
    """That critic's value of the first state, which has seen only the source."""

    capturable = True

    def forward(self, credit: Tensor, rollout: Rollout) -> Tensor:
        return equations.sentence(super().forward(credit, rollout))


class Privileged(_IgnoresOtherSamples):
    """A critic's value of each state, for which it also reads the reference."""

    _serves_as = "state"
    capturable, _needs = True, "trains a critic"

    def __init__(self, settings: Any, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        if not world.mdp.task.corpus.has_references:
            raise InapplicableError("baseline=privileged reads references, and the data has none.")
        self.critic = PrivilegedCritic(policy.model.width)

    def forward(self, credit: Tensor, rollout: Rollout) -> Tensor:
        references = self.world.references_for_critic(rollout.batch)
        return self.critic(rollout, references, self.score(rollout))


def _mean_of_source(credit: Tensor, episodes: Enumerated) -> Tensor:
    return (episodes.chances * credit).sum(dim=1, keepdim=True)


def _whole_batch(baseline: Baseline, credit: Tensor, rollout: Rollout) -> Tensor:
    """The credit of every process's episodes. It may go on past their ends, as `sequence` does."""
    world = baseline.world
    if world.ranks.world_size == 1:
        return credit
    longest = max(world.ranks.all_gather(credit.shape[-1]))
    return world.whole_batch(baseline.scheme(rollout.padded_to(longest)))


BASELINES: dict[str, type[Baseline]] = {
    "none": NoBaseline,
    "batch-mean": BatchMean,
    "running-mean": RunningMean,
    "sentence": SentenceValue,
    "state": StateValue,
    "greedy": Greedy,
    "leave-one-out": LeaveOneOut,
    "optimal-token": OptimalToken,
    "privileged": Privileged,
    "same-state": SameState,
}
