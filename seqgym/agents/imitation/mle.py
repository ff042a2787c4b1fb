"""Maximum likelihood, and the loss that its relatives share: they only change its batches."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from seqgym.agents.base import Agent, Loss
from seqgym.agents.losses import episode_mean
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.statistics import token_mean
from seqgym.agents.world import World
from seqgym.core.settings import Share
from seqgym.decoding.policy import Outputs, Policy, Sources
from seqgym.models.padding import rows_of


@dataclass(frozen=True)
class SupervisedBatch:
    """After `inputs[..., :t]`, predict `labels[..., t]`. Tensors are `[sources, samples, time]`."""

    sources: Sources
    inputs: Tensor
    labels: Tensor
    mask: Tensor
    weights: Tensor | int = 1

    @classmethod
    def of(cls, sources: Sources, outputs: Outputs | Rollout) -> "SupervisedBatch":
        """Teacher forcing."""
        return cls(sources, outputs.tokens, outputs.tokens, outputs.mask)

    def loss(self, policy: Policy, smoothing: float = 0.0) -> Loss:
        """The cross-entropy, with dropout."""
        scored = policy.score(self.sources, self.inputs, self.mask, dropout=True, reads="log_probs")
        uniform = smoothing * policy.allowed / policy.allowed.sum() if smoothing else None
        labels = rows_of(self.labels, self.mask)
        log_likelihood = scored.padded(scored.likelihood(labels, uniform))
        value = -episode_mean(self.weights * log_likelihood, self.mask)
        return Loss(value, {"token_loss": token_mean(-log_likelihood, self.mask)})


def labelled_batch(world: World, count: int) -> SupervisedBatch:
    """The references of `count` labelled examples, drawn at random."""
    places = torch.randint(len(world.labelled_rows), (count,), device="cpu").numpy()
    gold = world.references(world.batch(world.labelled_rows[places]))
    return SupervisedBatch.of(gold.batch.sources, gold)


def with_mle(loss: Loss, agent: Agent, count: int, batch: Batch | None = None) -> Loss:
    """Add the term of the key `mle_weight`: teacher forcing as in the warm start."""
    if not (weight := agent.settings.mle_weight):
        return loss
    draw = partial(labelled_batch, agent.world, count)
    gold = batch._from_host("labelled", draw) if batch else draw()
    value, logs = gold.loss(replace(agent.policy, temperature=1.0))
    return loss.plus(Loss(weight * value, logs))


class Mle(Agent):
    """Teacher forcing on each row's first reference, with label smoothing (Szegedy et al. 2016)."""

    @dataclass(frozen=True)
    class Settings:
        label_smoothing: Share = 0.0
        """The probability mass that is spread uniformly over the allowed tokens."""

    imitates = True
    capturable = True

    def collect(self, batch: Batch) -> SupervisedBatch:
        gold = self.world.references(batch)
        return SupervisedBatch.of(gold.batch.sources, gold)

    def loss(self, supervised: SupervisedBatch) -> Loss:
        return supervised.loss(self.policy, self.settings.label_smoothing)
