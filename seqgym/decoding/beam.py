"""Beam search, and the choice between it and an exact search."""

import torch
from torch import Tensor

from seqgym.core.devices import always_syncs, should_sync
from seqgym.decoding.chain import viterbi
from seqgym.decoding.policy import Bonus, Outputs, Policy, Sources
from seqgym.models.crf import ChainModel


def is_exact(policy: Policy) -> bool:
    """Whether `search` finds the very best outputs, whatever their number."""
    return (
        bool(policy.global_scores) and policy.sums_scores and isinstance(policy.model, ChainModel)
    )


def search_name(policy: Policy, beam: int | None = None) -> str:
    """How texts are decoded with that beam, by default the policy's."""
    beam = beam or policy.beam
    return "Viterbi" if is_exact(policy) else "greedy" if beam == 1 else f"beam {beam}"


def search(policy: Policy, sources: Sources, count: int, bonus: Bonus | None = None) -> Outputs:
    """The `count` best outputs under the scores that the policy was trained on."""
    policy.require_no_turns()
    if is_exact(policy):
        return viterbi(policy, sources, count, bonus)
    return beam_search(policy, sources, count, 0.0 if policy.global_scores else 1.0, bonus)


@torch.no_grad()
def beam_search(
    policy: Policy,
    sources: Sources,
    beam: int,
    length_penalty: float = 1.0,
    bonus: Bonus | None = None,
) -> Outputs:
    """`beam` outputs for each source, best first by score / length ** length_penalty.

    A finished output keeps its place in the beam and the rest compete for the others, so a beam
    of 1 is greedy decoding. Where fewer outputs exist than places, the last have length 0. The
    `log_probs` are each token's score, without its bonus.
    """
    policy.use_dropout(False)
    model, device = policy.model, sources.tokens.device
    start = model.start_shared if policy.takes_shortcuts else model.start
    hidden, cache = start(model.encode(*sources))
    shape = (len(hidden), beam)
    totals = torch.zeros(shape, device=device)
    lengths = torch.zeros(shape, dtype=torch.int64, device=device)
    tokens, log_probs = lengths.new_zeros(*shape, 0), totals.new_zeros(*shape, 0)
    finished = torch.zeros(shape, dtype=torch.bool, device=device)
    live = (torch.arange(beam, device=device) == 0).expand(shape)
    limits = policy.limits(sources)[:, None]
    # The places, counted through all beams, that the rows of the model's batch stand for.
    held = torch.arange(len(hidden), device=device) * beam

    for time in range(1, policy.max_length + 1):
        scores = policy.step_scores(hidden)
        merits = scores + bonus(time - 1)[held // beam] if bonus else scores
        best, best_tokens = merits.topk(min(beam, scores.shape[1]), dim=-1)
        offers = totals.new_zeros(*shape, best.shape[1])  # [sources, beam, offers]
        offers.flatten(0, 1).index_copy_(0, held, best)
        offers = (totals[..., None] * policy.sums_scores + offers).where(
            live[..., None], -torch.inf
        )
        offers[..., 0].masked_fill_(finished, torch.inf)
        taken, choices = offers.flatten(1).topk(beam, dim=-1)
        parents, ranks = choices // best.shape[1], choices % best.shape[1]

        # The row of the model's batch that each choice extends, where it extends one.
        grows = taken.isfinite()
        rows = held.new_zeros(shape)
        rows.view(-1).index_copy_(0, held, torch.arange(len(held), device=device))
        rows = rows.gather(1, parents)
        chosen = best_tokens[rows, ranks].where(grows, policy.tokenizer.pad_id)
        tokens = _extend(tokens, parents, chosen)
        log_probs = _extend(log_probs, parents, scores[rows, chosen].where(grows, 0))
        totals = taken.where(grows, totals.gather(1, parents))
        lengths = (lengths.gather(1, parents) * taken.isposinf()).masked_fill(grows, time)

        live = grows & ~policy.stopping.has_ended(chosen, time, limits)
        finished = (lengths > 0) & ~live
        if time == 1 or should_sync(time, device):
            held = _to_hold(live)
        if time == policy.max_length or not len(held):
            break
        cache = model.select(cache, rows.flatten()[held])
        hidden, cache = model.step(cache, chosen.flatten()[held])

    merits = (totals / lengths**length_penalty).masked_fill(lengths == 0, -torch.inf)
    order = merits.argsort(dim=1, descending=True, stable=True)
    outputs = Outputs(_reorder(tokens, order), lengths.gather(1, order), _reorder(log_probs, order))
    return outputs.trimmed(policy.tokenizer.pad_id)


def _to_hold(live: Tensor) -> Tensor:
    """Every place that can be live before the next sync. Outputs change places within a beam."""
    wanted = live if always_syncs(live.device) else live.any(dim=1, keepdim=True).expand_as(live)
    return wanted.flatten().nonzero()[:, 0]


def _reorder(history: Tensor, places: Tensor) -> Tensor:
    return history.take_along_dim(places[..., None], dim=1)


def _extend(history: Tensor, parents: Tensor, values: Tensor) -> Tensor:
    return torch.cat([_reorder(history, parents), values[..., None]], dim=-1)
