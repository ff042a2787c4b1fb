"""The likelihood of globally normalized models: P(y) = exp S(y) / Z, with S the sum of logits."""

from dataclasses import dataclass

import torch

from seqgym.agents.base import Agent, Loss
from seqgym.agents.candidates import (
    CandidateSettings,
    as_outputs,
    first_occurrences,
    joined,
    propose,
)
from seqgym.agents.imitation.mle import with_mle
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.world import World
from seqgym.core.errors import UsageError
from seqgym.core.settings import Few
from seqgym.decoding.chain import Chain
from seqgym.decoding.policy import Outputs, Policy, Sources
from seqgym.models.crf import ChainModel


class SequenceNll(Agent):
    """A globally normalized model, with Z summed over the reference and a few candidates."""

    @dataclass(frozen=True)
    class Settings(CandidateSettings):
        beam: Few = 4
        """The width of the beam, which is used only to decode."""

    imitates = is_global = True

    def collect(self, batch: Batch) -> tuple[Sources, Outputs]:
        """The reference comes first, and a repeat has length 0."""
        gold = as_outputs(self.world.references(batch))
        outputs = joined(gold, propose(self.policy, batch.sources, self.settings))
        return batch.sources, outputs._replace(lengths=outputs.lengths * first_occurrences(outputs))

    def loss(self, experience: tuple[Sources, Outputs]) -> Loss:
        sources, outputs = experience
        scores = self.policy.score(sources, outputs.tokens, outputs.mask).raw_scores.sum(dim=-1)
        unique = outputs.lengths > 0
        log_partition = scores.masked_fill(~unique, -torch.inf).logsumexp(dim=1)
        logs = {"distinct": unique.sum(dim=1).float().mean()}
        return with_mle(Loss((log_partition - scores[:, 0]).mean(), logs), self, len(scores))


class CrfLikelihood(Agent):
    """A conditional random field for tagging, with the exact Z."""

    imitates = is_global = True

    def __init__(self, settings: object, policy: Policy, world: World) -> None:
        if not policy.stopping.has_fixed_length:
            raise UsageError(
                "crf sums over all outputs, which it can do only where there is one tag for each "
                "word, as in seqgym/PosTagging-v0. Here outputs are free in length: use "
                "sequence-nll, which sums over a few candidates."
            )
        if not isinstance(policy.model, ChainModel):
            raise UsageError(
                "crf needs a model whose scores depend on the last tag alone: use --model crf, "
                "or the agent sequence-nll."
            )
        super().__init__(settings, policy, world)

    def collect(self, batch: Batch) -> Rollout:
        return self.world.references(batch)

    def loss(self, gold: Rollout) -> Loss:
        chain = Chain.of(self.policy, gold.batch.sources, dropout=True)
        return Loss((chain.log_partition() - chain.step_scores(gold.tokens).sum(dim=(1, 2))).mean())
