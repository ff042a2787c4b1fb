"""Beam search optimization."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from seqgym.agents.base import Agent, Loss
from seqgym.agents.candidates import as_outputs, chosen, joined
from seqgym.agents.imitation.mle import with_mle
from seqgym.agents.losses import hinge
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.structured.costs import bleu_costs
from seqgym.agents.structured.margins import BeamSettings
from seqgym.core.devices import should_sync
from seqgym.core.settings import Positive, Share
from seqgym.decoding.policy import GlobalScores, Outputs, Policy, Sources


class Bso(Agent):
    """Wiseman and Rush 2016: a margin loss wherever the gold prefix nearly falls off the beam.

    Their code is `scores=last`, and for translation also `cost=bleu`.
    """

    @dataclass(frozen=True)
    class Settings(BeamSettings):
        margin: Positive = 1.0
        """By how much the gold prefix must win."""
        anneal: Share = 0.5
        """The share of the updates over which the beam grows from 2."""
        scores: Literal["sum", "last"] = "sum"
        """A prefix's score: by default the sum of its tokens' logits, or that of its last alone."""
        cost: Literal["zero-one", "bleu"] = "zero-one"
        """A violation's weight: by default 1, or 1 - BLEU of the rival since the last one."""

    imitates = is_global = True

    def _global_scores(self, policy: Policy) -> GlobalScores | None:
        scores = super()._global_scores(policy)
        return scores and replace(scores, is_last_step=self.settings.scores == "last")

    @property
    def beam(self) -> int:
        return 2 + round((self.settings.beam - 2) * self.progress(self.settings.anneal))

    def collect(self, batch: Batch) -> Rollout:
        return self.world.references(batch)

    def loss(self, rollout: Rollout) -> Loss:
        sources, gold, margin = rollout.batch.sources, as_outputs(rollout), self.settings.margin
        rivals, gold_lengths = violations(self.policy, sources, gold, self.beam, margin)
        is_real = rivals.lengths > 0
        losses = hinge(*self._scores(sources, joined(gold, rivals), gold_lengths), margin) * is_real
        if self.settings.cost == "bleu":
            restarts = pad(gold_lengths[:, :-1], (1, 0))
            losses = losses * bleu_costs(gold, rivals, restarts, gold_lengths)
        loss = Loss(losses.sum(dim=1).mean(), {"violations": is_real.sum(dim=1).float().mean()})
        return with_mle(loss, self, len(losses))

    def _scores(self, sources: Sources, both: Outputs, ends: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the gold prefixes of lengths `ends`, and of the rivals that follow in `both`."""
        mask = both.mask
        if self.policy.sums_scores:  # What a rival shares with the gold prefix would cancel.
            is_same = (both.tokens == both.tokens[:, :1]) & mask & mask[:, :1]
            skipped = is_same.cummin(dim=-1).values
            starts = skipped[:, 1:].sum(dim=-1)
        else:
            skipped, starts = pad(mask[..., 1:], (0, 1)), ends - 1
        skipped[:, 0] = False
        scores = self.policy.score(sources, both.tokens, mask, wanted=mask & ~skipped).raw_scores
        totals = pad(scores[:, 0].cumsum(dim=-1), (1, 0))
        return totals.gather(1, ends) - totals.gather(1, starts), scores[:, 1:].sum(dim=-1)


class _Beam(NamedTuple):
    """Hypotheses `[sources, places]`. An empty place has a total of -inf."""

    tokens: Tensor
    lengths: Tensor
    totals: Tensor
    grows: Tensor
    parents: Tensor


@torch.no_grad()
def violations(
    policy: Policy, sources: Sources, gold: Outputs, width: int, margin: float
) -> tuple[Outputs, Tensor]:
    """The hypotheses that a gold prefix failed to beat, and the length of that prefix for each.

    The gold prefix keeps the first place of the beam. If it ends with no violation the others go
    on to their ends, and the best of them is its last rival. Padding places have length 0.
    """
    policy.use_dropout(False)
    model, limits = policy.model, policy.limits(sources)[:, None]
    hidden, cache = model.start(model.encode(*sources))
    rows, zeros = torch.arange(len(hidden), device=hidden.device), torch.zeros_like(gold.lengths)
    beam = _Beam(gold.tokens[..., :0], zeros, zeros.float(), zeros == 0, zeros)
    found, times = [], []
    for time in range(policy.max_length):
        if not policy.sums_scores:
            beam = beam._replace(totals=beam.totals.where(~beam.grows, 0))
        beam = _extended(beam, policy.step_scores(hidden), gold, width, time)
        ends = policy.stopping.has_ended(beam.tokens[..., -1], beam.lengths, limits)
        grows, totals = beam.grows & ~ends, beam.totals.clone()
        # The last of the `width` best, or the one before it where that is the gold prefix itself.
        place = width - (totals[:, 0] >= totals[:, width]).long()
        place = place.where(grows[:, 0], 1)  # The whole reference must beat the best.
        is_violated = beam.grows[:, 0] & (totals[:, 0] < totals[rows, place] + margin)
        found.append((beam.tokens[rows, place], beam.lengths[rows, place] * is_violated))
        times.append(gold.lengths.clamp(max=time + 1))
        totals[:, 1:].masked_fill_(is_violated[:, None], -torch.inf)
        beam = beam._replace(totals=totals, grows=grows & totals.isfinite())
        beam = _Beam(*(each[:, :width] for each in beam))
        if time + 1 == policy.max_length or (
            should_sync(time + 1, rows.device) and not beam.grows.any()
        ):
            break
        parents = (rows[:, None] * (len(hidden) // len(rows)) + beam.parents).flatten()
        hidden, cache = model.step(model.select(cache, parents), beam.tokens[..., -1].flatten())

    is_violated = beam.totals[:, 0] < beam.totals[:, 1] + margin
    found.append((beam.tokens[:, 1], beam.lengths[:, 1] * is_violated))
    tokens = torch.stack([pad(each, (0, len(times) - each.shape[1])) for each, _ in found], dim=1)
    lengths = torch.stack([each for _, each in found], dim=1)
    most = max(1, int((lengths > 0).sum(dim=1).max()))
    order = (lengths == 0).argsort(dim=1, stable=True)[:, :most]
    rivals = chosen(Outputs(tokens, lengths, torch.zeros_like(tokens, dtype=torch.float32)), order)
    return rivals, torch.cat([*times, gold.lengths], dim=1).gather(1, order)


def _extended(beam: _Beam, scores: Tensor, gold: Outputs, width: int, time: int) -> _Beam:
    """The gold prefix, then the `width` best others. One that has ended stays as it is."""
    size, right = scores.shape[1], gold.tokens[..., min(time, gold.tokens.shape[-1] - 1)]
    right = right * beam.grows[:, :1]
    unchanged = pad(scores.new_zeros(1), (0, size - 1), value=-torch.inf)
    scores = scores.view(*beam.totals.shape, size).where(beam.grows[..., None], unchanged)
    candidates = pad((beam.totals[..., None] + scores).flatten(1), (0, width), value=-torch.inf)
    totals, choices = candidates.scatter(1, right, -torch.inf).topk(width)
    totals = torch.cat([candidates.gather(1, right), totals], dim=1)
    choices = torch.cat([right, choices * totals[:, 1:].isfinite()], dim=1)
    parents = choices // size
    grows = beam.grows.gather(1, parents) & totals.isfinite()
    history = beam.tokens.take_along_dim(parents[..., None], dim=1)
    tokens = torch.cat([history, (choices % size)[..., None]], dim=-1)
    return _Beam(tokens, beam.lengths.gather(1, parents) + grows, totals, grows, parents)
