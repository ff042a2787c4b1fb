"""Beam search."""

import torch
from torch import Tensor

from seqgym.decoding.policy import Outputs, Policy, Sources


@torch.no_grad()
def beam_search(
    policy: Policy, sources: Sources, beam: int, length_penalty: float = 1.0
) -> Outputs:
    """`beam` outputs for each source, best first by log-probability / length ** length_penalty.

    A finished output keeps its place in the beam and the rest compete for the others, so a beam
    of 1 is greedy decoding. Where fewer outputs exist than places, the last have length 0.
    """
    policy.use_dropout(False)
    model, device = policy.model, sources.tokens.device
    hidden, cache = model.start(model.encode(*sources))
    shape = (len(hidden), beam)
    totals = torch.zeros(shape, device=device)
    lengths = torch.zeros(shape, dtype=torch.int64, device=device)
    tokens, log_probs = lengths.new_zeros(*shape, 0), totals.new_zeros(*shape, 0)
    finished = torch.zeros(shape, dtype=torch.bool, device=device)
    live = (torch.arange(beam, device=device) == 0).expand(shape)

    for time in range(1, policy.max_length + 1):
        distributions = policy.distributions(hidden).masked_fill(~policy.allowed, -torch.inf)
        best, best_tokens = distributions.topk(min(beam, distributions.shape[1]), dim=-1)
        offers = totals.new_full((*shape, best.shape[1]), -torch.inf)  # [sources, beam, offers]
        offers[live] = totals[live][:, None] + best
        offers[..., 0].masked_fill_(finished, torch.inf)
        taken, choices = offers.flatten(1).topk(beam, dim=-1)
        parents, ranks = choices // best.shape[1], choices % best.shape[1]

        # The row of the model's batch that each choice extends, where it extends one.
        grows = taken.isfinite()
        rows = (live.flatten().cumsum(0) - 1).view(shape).gather(1, parents).clamp(min=0)
        chosen = best_tokens[rows, ranks].where(grows, policy.tokenizer.pad_id)
        tokens = _extend(tokens, parents, chosen)
        log_probs = _extend(log_probs, parents, best[rows, ranks].where(grows, 0))
        totals = taken.where(grows, totals.gather(1, parents))
        lengths = (lengths.gather(1, parents) * taken.isposinf()).masked_fill(grows, time)

        live = grows & (chosen != policy.tokenizer.eos_id)
        finished = (lengths > 0) & ~live
        if time == policy.max_length or not live.any():
            break
        hidden, cache = model.step(model.select(cache, rows[live]), chosen[live])

    merits = (totals / lengths**length_penalty).masked_fill(lengths == 0, -torch.inf)
    order = merits.argsort(dim=1, descending=True, stable=True)
    lengths = lengths.gather(1, order)
    is_real = (lengths > 0)[..., None]
    tokens = _reorder(tokens, order).where(is_real, policy.tokenizer.pad_id)
    return Outputs(tokens, lengths, _reorder(log_probs, order) * is_real)


def _reorder(history: Tensor, places: Tensor) -> Tensor:
    return history.take_along_dim(places[..., None], dim=1)


def _extend(history: Tensor, parents: Tensor, values: Tensor) -> Tensor:
    return torch.cat([_reorder(history, parents), values[..., None]], dim=-1)
