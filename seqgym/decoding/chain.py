"""Exact sums, maxima and draws over all the outputs of a linear-chain model."""

from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.core.compiling import kernel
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


class ChainWriter:
    """Writes what a `Tree` does, but all at once, from tables and with no pass for a token."""

    def __init__(
        self,
        policy: Policy,
        sources: Sources,
        owners: Tensor,
        given: Tensor,
        given_lengths: Tensor,
        is_greedy: bool,
    ) -> None:
        chain = Chain.of(policy, sources)
        local, lengths = chain.local(policy.temperature), chain.lengths[owners]
        shape = (len(owners), int(lengths.max()))
        points = torch.zeros(0, 0) if is_greedy else torch.rand(shape[::-1], device="cpu")
        tags, log_probs = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        given = torch.searchsorted(chain.ids, given.contiguous()).clamp(max=len(chain.ids) - 1)
        arrays = (local, local.exp(), points, owners, given, given_lengths)
        _write(*(each.contiguous().numpy() for each in arrays), tags, log_probs)
        outputs = Outputs(chain.ids[torch.from_numpy(tags)], lengths, torch.from_numpy(log_probs))
        self._outputs = outputs.trimmed(policy.tokenizer.pad_id)

    def has_finished(self) -> bool:
        return True

    def step(self) -> None:
        """No output goes on."""

    def outputs(self) -> Outputs:
        return self._outputs


@kernel
def _write(
    local: NDArray,
    chances: NDArray,
    points: NDArray,
    owners: NDArray,
    given: NDArray,
    given_lengths: NDArray,
    tags: NDArray,
    log_probs: NDArray,
) -> None:
    """With no `points` it takes the likeliest tags. Otherwise it inverts the cumulative sums."""
    for row, source in enumerate(owners):
        before = 0
        for time in range(tags.shape[1]):
            own, tag = chances[source, time, before], 0
            if time < given_lengths[row]:
                tag = given[row, time]
            else:
                left = 1.0 - points[time, row] if len(points) else 1.0
                for other in range(len(own)):
                    is_taken = left > 0 and own[other] > 0 if len(points) else own[other] > own[tag]
                    tag, left = other if is_taken else tag, left - own[other]
                log_probs[row, time] = local[source, time, before, tag]
            tags[row, time] = before = tag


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
