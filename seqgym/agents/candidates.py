"""Sets of whole outputs for each source, over which a loss sums or chooses."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from seqgym.agents.rollouts import Rollout
from seqgym.core.settings import (
    Few,
    NonNegative,
)
from seqgym.decoding.beam import search
from seqgym.decoding.policy import Outputs, Policy, Sources
from seqgym.decoding.sampling import sample


@dataclass(frozen=True)
class CandidateSettings:
    candidates: Literal["sample", "beam"] = "sample"
    """Whether the candidates are sampled at temperature 1, or taken from a beam."""
    samples: Few = 8
    """How many candidates are drawn, or the width of their beam."""
    mle_weight: NonNegative = 0.0
    """The weight of the likelihood of as many labelled examples as the batch has sources."""


def propose(policy: Policy, sources: Sources, settings: CandidateSettings) -> Outputs:
    if settings.candidates == "sample":
        return sample(policy, sources, settings.samples)
    return filled(search(policy, sources, settings.samples))


def as_outputs(rollout: Rollout) -> Outputs:
    return Outputs(rollout.tokens, rollout.mask.sum(dim=-1), rollout.log_probs)


def filled(outputs: Outputs) -> Outputs:
    """Each place of length 0 repeats the source's first output, so that all are episodes."""
    places = torch.arange(outputs.lengths.shape[1], device=outputs.lengths.device)
    return chosen(outputs, places * (outputs.lengths > 0))


def chosen(outputs: Outputs, places: Tensor) -> Outputs:
    """For each source, the outputs numbered `places [sources, any]`."""
    rows = torch.arange(len(places), device=places.device)[:, None]
    return Outputs(*(each[rows, places] for each in outputs))


def joined(first: Outputs, second: Outputs) -> Outputs:
    """For each source, the outputs of both."""
    time = max(first.tokens.shape[-1], second.tokens.shape[-1])

    def both(*parts: Tensor) -> Tensor:
        return torch.cat([pad(part, (0, time - part.shape[-1])) for part in parts], dim=1)

    lengths = torch.cat([first.lengths, second.lengths], dim=1)
    return Outputs(
        both(first.tokens, second.tokens), lengths, both(first.log_probs, second.log_probs)
    )


def are_equal(first: Outputs, second: Outputs) -> Tensor:
    """`[sources, first's, second's]`: whether two outputs have the same tokens."""
    both = joined(first, second)
    ones, others = both.tokens.where(both.mask, -1).tensor_split([first.tokens.shape[1]], dim=1)
    return (ones[:, :, None] == others[:, None]).all(dim=-1)


def first_occurrences(outputs: Outputs) -> Tensor:
    """`[sources, candidates]`: false for each repeat of an earlier output."""
    return ~are_equal(outputs, outputs).tril(-1).any(dim=-1)
