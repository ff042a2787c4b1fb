"""The one loop that writes sequences token by token."""

import torch
from torch import Tensor

from seqgym.core.devices import should_sync
from seqgym.decoding.policy import Outputs, Policy, Sources
from seqgym.decoding.rows import Chooser, FixedRows, Prefixes, Rows, Steps
from seqgym.decoding.scored import of_tokens
from seqgym.decoding.shortcuts.chain import ChainWriter
from seqgym.decoding.shortcuts.tree import Tree
from seqgym.models.markov import Markov
from seqgym.models.precision import without_autocast

Writer = Rows | FixedRows | Tree | ChainWriter
"""Each has every output's first token when it is made. `step` gives the next, `has_finished` makes
the host of a GPU wait, and `outputs` are `[rows, time]`."""


def sample(
    policy: Policy,
    sources: Sources,
    samples: int = 1,
    prefixes: Prefixes | None = None,
    owners: Tensor | None = None,
) -> Outputs:
    """Independent draws from the policy, using torch's global generator."""
    return generate(policy, sources, samples, _drawn, prefixes, owners)


def greedy(policy: Policy, sources: Sources, prefixes: Prefixes | None = None) -> Outputs:
    """The likeliest token at each step."""
    return generate(policy, sources, 1, _likeliest, prefixes)


@torch.no_grad()
def generate(
    policy: Policy,
    sources: Sources,
    samples: int,
    choose: Chooser,
    prefixes: Prefixes | None = None,
    owners: Tensor | None = None,
) -> Outputs:
    """Write `samples` outputs for each source.

    The tokens of `prefixes` are written for certain, so their log-probability is 0. With `owners`,
    there are `samples` for each of `prefixes`, and those are their sources' numbers.
    """
    policy.require_no_turns()
    policy.use_dropout(False)
    device = sources.tokens.device
    with without_autocast(device):  # So trainable weights are cast once, not for each token.
        writer = _writer(Steps(policy, samples, choose), sources, prefixes, owners)
        for time in range(1, policy.max_length + 1):
            is_due = should_sync(time, device) or time == policy.max_length
            if is_due and writer.has_finished():
                break
            writer.step()
    return Outputs(*(each.unflatten(0, (-1, samples)) for each in writer.outputs()))


def _writer(
    steps: Steps, sources: Sources, prefixes: Prefixes | None, owners: Tensor | None
) -> Writer:
    """Any other `choose` than these two may keep state, so it needs plain rows and no graph."""
    policy, samples, choose = steps
    name = _NAMES.get(choose)
    if name and policy.takes_shortcuts:
        owners = torch.arange(len(sources.lengths), device="cpu") if owners is None else owners
        prefixes = prefixes or Prefixes(owners.new_zeros(len(owners), 0), torch.zeros_like(owners))
        rows, *given = (each.repeat_interleave(samples, dim=0) for each in (owners, *prefixes))
        kind = ChainWriter if isinstance(policy.model, Markov) else Tree
        return kind(policy, sources, rows, Prefixes(*given), choose is _likeliest)
    if owners is not None:
        sources = Sources(*(each[owners] for each in sources))
    if name and policy.has_fixed_shapes:
        return FixedRows(steps, sources, prefixes, name)
    return Rows(steps, sources, prefixes)


def _drawn(distributions: Tensor, *_: object) -> Tensor:
    return draw(distributions)


def _likeliest(distributions: Tensor, *_: object) -> Tensor:
    return distributions.argmax(dim=-1)


_NAMES: dict[Chooser, str] = {_drawn: "sampling", _likeliest: "greedy decoding"}


def draw(distributions: Tensor) -> Tensor:
    """Invert the cumulative sum: one random number a row, where `multinomial` takes one a token."""
    cumulative = distributions.softmax(dim=-1).cumsum(dim=-1)
    totals = cumulative[:, -1:]
    # Points lie in (0, total], so the first sum to reach one is never that of a banned token.
    points = (1 - torch.rand_like(totals)) * totals
    drawn = torch.searchsorted(cumulative, points)[:, 0].clamp_(max=cumulative.shape[1] - 1)
    return drawn if drawn.is_cpu else _made_possible(drawn, distributions)


def _made_possible(drawn: Tensor, distributions: Tensor) -> Tensor:
    """A GPU adds in parallel, so its sums may still rise by a last bit at a banned token."""
    return drawn.where(of_tokens(distributions, drawn).exp() > 0, distributions.argmax(dim=-1))
