"""Learning from sources alone, with a model's own outputs as labels."""

from dataclasses import dataclass, replace
from typing import Literal, cast

import torch
from torch import Tensor

from seqgym.agents.base import Agent, Loss
from seqgym.agents.candidates import are_equal
from seqgym.agents.imitation import corruption
from seqgym.agents.imitation.mle import Mle, SupervisedBatch, labelled_batch
from seqgym.agents.rollouts import Batch
from seqgym.agents.world import World
from seqgym.core.settings import (
    NonNegative,
    Share,
    Width,
)
from seqgym.decoding.policy import Policy
from seqgym.decoding.sampling import greedy, sample
from seqgym.models.base import DropoutRate
from seqgym.models.registry import Architecture


class SelfTraining(Mle):
    """Imitate the model's own outputs, from a noisy source if asked (He et al. 2020)."""

    @dataclass(frozen=True)
    class Settings(Mle.Settings):
        choice: Literal["greedy", "sample"] = "greedy"
        """How the labels are generated."""
        teacher: Literal["current", "warm-start"] = "current"
        """The model that generates the labels. The current one can drift into nonsense."""
        noise: Share = 0.0
        """The probability that a source token is masked for the student. Half of those are dropped
        and half replaced by the unknown token; in tagging, all are replaced."""

    imitates = False
    capturable = True

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        self._teacher = self.policy if settings.teacher == "current" else self.policy.frozen()

    def collect(self, batch: Batch) -> SupervisedBatch:
        generate = greedy if self.settings.choice == "greedy" else sample
        supervised = SupervisedBatch.of(batch.sources, generate(self._teacher, batch.sources))
        if not (rate := self.settings.noise):
            return supervised
        random, drops = corruption.new_generator(), not self.policy.stopping.has_fixed_length
        blank_id = self.world.mdp.task.source_tokenizer.blank_id
        sources = self.world.altered_sources(
            batch, lambda tokens: corruption.noised(tokens, rate, blank_id, drops, random)
        )
        return replace(supervised, sources=sources)


@dataclass(frozen=True)
class Agreement:
    gold: SupervisedBatch
    agreed: SupervisedBatch | None
    """Weighted 1 where the two models agree, else 0. None while only the peer learns."""


class CoTraining(Agent):
    """Two models, which both imitate the outputs that they agree on (Blum and Mitchell 1998)."""

    @dataclass(frozen=True)
    class Settings(Mle.Settings):
        peer: Literal["lstm", "conv", "transformer", "crf"] = "lstm"
        """The second model. The less it is like the first, the more their agreement says."""
        peer_width: Width = 128
        """The peer's embedding dimension."""
        peer_dropout: DropoutRate = 0.2
        """The peer's dropout rate."""
        pretrain: Share = 0.5
        """The first share of the updates, in which only the peer learns, from the labels."""
        mle_weight: NonNegative = 1.0
        """The weight of the labelled examples after that."""

    reads_references = True

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        table = {"name": settings.peer, "width": settings.peer_width}
        architecture = Architecture.from_table(table | {"dropout": settings.peer_dropout})
        self.peer = architecture.make(world.mdp.task.source_tokenizer, policy.tokenizer)
        self._peer_policy = replace(self.policy, model=self.peer)

    def collect(self, batch: Batch) -> Agreement:
        gold = labelled_batch(self.world, len(batch.indices))
        if self.progress(self.settings.pretrain) < 1:
            return Agreement(gold, None)
        own, peers = greedy(self.policy, batch.sources), greedy(self._peer_policy, batch.sources)
        weights = are_equal(own, peers).float()
        return Agreement(gold, replace(SupervisedBatch.of(batch.sources, own), weights=weights))

    def loss(self, experience: Agreement) -> Loss:
        gold, agreed, smoothing = experience.gold, experience.agreed, self.settings.label_smoothing
        if agreed is None:
            return Loss(gold.loss(self._peer_policy, smoothing).value)
        batches = [(1.0, agreed), (self.settings.mle_weight, gold)]
        terms = [
            weight * supervised.loss(policy, smoothing).value
            for policy in (self.policy, self._peer_policy)
            for weight, supervised in batches
            if weight
        ]
        return Loss(torch.stack(terms).sum(), {"agreed": cast(Tensor, agreed.weights).mean()})
