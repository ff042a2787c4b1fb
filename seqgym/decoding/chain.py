"""Exact sums and maxima over all the outputs of a linear-chain model."""

from typing import NamedTuple, cast

import torch
from torch import Tensor

from seqgym.decoding.policy import Bonus, Outputs, Policy, Sources
from seqgym.models.crf import ChainModel
from seqgym.models.layers import length_mask


class Chain(NamedTuple):
    """The scores of a batch, over the tags that may be written."""

    emissions: Tensor  # [sources, time, tags], at first with the transition from the start
    transitions: Tensor  # [tag before, tag]
    lengths: Tensor  # [sources]
    ids: Tensor  # [tags]

    @classmethod
    def of(cls, policy: Policy, sources: Sources, dropout: bool = False) -> "Chain":
        policy.use_dropout(dropout)
        model, ids = cast(ChainModel, policy.model), policy.allowed.nonzero()[:, 0]
        emissions = model.emissions(model.encode(*sources))[:, : policy.max_length, ids]
        transitions = model.transitions[:, ids]
        first = emissions[:, :1] + transitions[policy.tokenizer.start_id]
        emissions = torch.cat([first, emissions[:, 1:]], dim=1)
        return cls(emissions, transitions[ids], policy.limits(sources), ids)

    def step_scores(self, tokens: Tensor) -> Tensor:
        """Of the ids `[sources, samples, time]`, with 0 after the last word."""
        tags = torch.searchsorted(self.ids, tokens.contiguous())
        emitted = self.emissions.gather(2, tags.mT).mT
        moved = torch.nn.functional.pad(self.transitions[tags[..., :-1], tags[..., 1:]], (1, 0))
        return (emitted + moved).where(length_mask(self.lengths[:, None], tags.shape[-1]), 0)

    def local(self, temperature: float) -> Tensor:
        """The log-probabilities of each step: `[sources, time, tag before, tag]`."""
        has_before = torch.arange(self.emissions.shape[1], device=self.ids.device) > 0
        logits = self.emissions[:, :, None] + has_before[:, None, None] * self.transitions
        return (logits / temperature).log_softmax(dim=-1)

    def log_partition(self) -> Tensor:
        """`[sources]`, by the forward algorithm."""
        first, *later = self.emissions.unbind(dim=1)
        totals = first
        for time, emitted in enumerate(later, 1):
            longer = (totals[:, :, None] + self.transitions).logsumexp(dim=1) + emitted
            totals = longer.where(time < self.lengths[:, None], totals)
        return totals.logsumexp(dim=-1)


@torch.no_grad()
def viterbi(policy: Policy, sources: Sources, count: int, bonus: Bonus | None = None) -> Outputs:
    """The `count` best outputs, laid out as beam search gives them."""
    chain = Chain.of(policy, sources)
    emissions = chain.emissions
    rows, times, tags = emissions.shape
    if bonus:
        emissions = emissions + torch.stack(
            [bonus(time)[:, chain.ids] for time in range(times)], dim=1
        )
    # A place is a last tag, and a rank among the best prefixes that end in it.
    totals = emissions.new_full((rows, tags, count), -torch.inf)
    totals[..., 0] = emissions[:, 0]
    totals, stay = totals.flatten(1), torch.arange(tags * count, device=totals.device)
    arrivals = chain.transitions.repeat_interleave(count, dim=0).T  # [tag, place before]
    parents = []
    for time in range(1, times):
        offers = totals[:, None] + arrivals
        best, places = offers.topk(count) if count > 1 else offers.max(dim=-1, keepdim=True)
        goes_on = time < chain.lengths[:, None]
        totals = (best + emissions[:, time, :, None]).flatten(1).where(goes_on, totals)
        parents.append(places.flatten(1).where(goes_on, stay))

    best, place = totals.topk(count)
    path = [place]
    for places in reversed(parents):
        path.append(places.gather(1, path[-1]))
    tokens = chain.ids[torch.stack(path[::-1], dim=-1) // count]
    lengths = chain.lengths[:, None] * best.isfinite()
    mask = length_mask(lengths, times)
    scores = chain.step_scores(tokens).where(mask, 0)
    return Outputs(tokens.where(mask, policy.tokenizer.pad_id), lengths, scores)
