"""Remedies for exposure bias that change the decoder's inputs during training."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from seqgym.agents.imitation.mle import Mle, SupervisedBatch
from seqgym.agents.imitation.oracle import DeviceOracle
from seqgym.agents.rollouts import Batch
from seqgym.agents.world import World
from seqgym.core.settings import Share
from seqgym.decoding.policy import Policy
from seqgym.decoding.sampling import draw, generate
from seqgym.envs.oracles import Distance, Oracle, chosen_distance


class WordDropout(Mle):
    """Teacher forcing with some of the decoder's inputs hidden (Gal and Ghahramani 2015)."""

    @dataclass(frozen=True)
    class Settings(Mle.Settings):
        rate: Share = 0.1
        """The probability that an input is replaced by the unknown token."""

    capturable = True

    def collect(self, batch: Batch) -> SupervisedBatch:
        gold = super().collect(batch)
        if not self.settings.rate:
            return gold
        is_masked = _bernoulli(gold.inputs, self.settings.rate)
        return replace(
            gold, inputs=gold.inputs.masked_fill(is_masked, self.policy.tokenizer.blank_id)
        )


class _RollIn(Mle):
    """At each position, a coin decides whether the policy or the teacher gives the next input."""

    @dataclass(frozen=True)
    class Settings(Mle.Settings):
        rate: Share = 0.25
        """The probability that the policy generates a token, once it has risen from 0."""
        anneal: Share = 0.5
        """The share of the updates over which `rate` rises from 0."""
        choice: Literal["sample", "greedy"] = "sample"
        """How the policy generates its own tokens."""

    @property
    def rate(self) -> float:
        return self.settings.rate * self.progress(self.settings.anneal)

    def _mixed(self, log_probs: Tensor, teachers: Tensor) -> Tensor:
        own = draw(log_probs) if self.settings.choice == "sample" else log_probs.argmax(dim=-1)
        return own.where(_bernoulli(own, self.rate), teachers)


class ScheduledSampling(_RollIn):
    """Some inputs are the policy's own tokens, and the labels stay gold."""

    capturable = True

    def collect(self, batch: Batch) -> SupervisedBatch:
        gold = super().collect(batch)
        if not self.rate:
            return gold
        stopping, last = self.policy.stopping, gold.labels.shape[-1] - 1

        def choose(log_probs: Tensor, rows: Tensor, time: int) -> Tensor:
            """Only the reference ends an episode, so that each of its labels gets an input."""
            labels, log_probs = gold.labels[rows, 0, min(time, last)], log_probs.clone()
            for stop_id in stopping.stop_ids:
                log_probs[:, stop_id] = -torch.inf
            return self._mixed(log_probs, labels).where(~stopping.is_stop(labels), labels)

        return replace(gold, inputs=generate(self.policy, batch.sources, 1, choose).tokens)


class Dagger(_RollIn):
    """Ross et al. 2010: a dynamic oracle labels the prefixes that were really visited."""

    @dataclass(frozen=True)
    class Settings(_RollIn.Settings):
        rate: Share = 1.0
        distance: Distance | None = None
        """What the oracle minimizes. By default as the environment's."""

    capturable = True

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        self._distance = chosen_distance(world.mdp, settings.distance)

    def collect(self, batch: Batch) -> SupervisedBatch:
        if not self.rate:
            return super().collect(batch)
        start = Oracle(self.world.labels(batch), self.policy.tokenizer.last_id, self._distance)
        oracle = DeviceOracle(start, self.world.device)
        columns = []

        def choose(log_probs: Tensor, live: Tensor, time: int) -> Tensor:
            """One of the best tokens is the label: on average, all of them are."""
            is_best = oracle.best(live)
            places = (is_best * (1 + torch.rand(is_best.shape, device=live.device))).argmax(dim=1)
            labels = oracle.tokens[live, places]
            columns.append(torch.zeros_like(batch.sources.lengths).index_copy(0, live, labels))
            chosen = self._mixed(log_probs, labels)
            oracle.advance(live, chosen)
            return chosen

        visited = generate(self.policy, batch.sources, 1, choose)
        labels = torch.stack(columns[: visited.tokens.shape[-1]], dim=1)[:, None]
        return SupervisedBatch(batch.sources, visited.tokens, labels, visited.mask)


def _bernoulli(like: Tensor, probability: float) -> Tensor:
    return torch.rand(like.shape, device=like.device) < probability
