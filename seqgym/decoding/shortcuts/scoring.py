"""Scores that equal those of `Scored`, for less work."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from seqgym.decoding.chunks import chunk_count, in_chunks
from seqgym.decoding.likelihood import linear_log_likelihood, shared_log_likelihood
from seqgym.decoding.scored import Reads, Scored
from seqgym.models.prefix_tree import PrefixTree


@dataclass(frozen=True)
class Fused(Scored):
    """Takes likelihoods straight from a linear output layer, and keeps no logits."""

    head: tuple[Tensor, Tensor] | None
    """A weight and a bias that give the policy's logits from `hidden / temperature`."""

    def likelihood(self, labels: Tensor, smoothing: Tensor | None = None) -> Tensor:
        if not (head := self.head):
            return super().likelihood(labels, smoothing)

        def of(hidden: Tensor, labels: Tensor) -> Tensor:
            rows = torch.arange(len(hidden), device=hidden.device)
            return linear_log_likelihood(hidden, rows, labels, *head, smoothing)

        return in_chunks(of, len(head[0]), self.hidden / self.policy.temperature, labels)

    def detached(self) -> Self:
        return replace(super().detached(), head=None)


@dataclass(frozen=True)
class ByPrefix(Fused):
    """Whatever depends on the state alone is computed once for each distinct prefix."""

    prefixes: Scored
    """Those, as if each were one token."""
    of_token: Tensor  # [tokens]: the row of each one's prefix

    @cached_property
    def logits(self) -> Tensor:
        return self.prefixes.logits.index_select(0, self.of_token)

    def of_states(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        return self.prefixes.reduced(function).index_select(0, self.of_token)

    def detached(self) -> Self:
        return replace(super().detached(), prefixes=self.prefixes.detached())

    @cached_property
    def log_probs(self) -> Tensor:
        given = self.of_token, self.tokens
        if not self.head:
            return self.padded(shared_log_likelihood(self.prefixes.logits, *given))
        hidden = self.prefixes.hidden / self.policy.temperature
        return self.padded(linear_log_likelihood(hidden, *given, *self.head))

    def log_probs_of(self, ids: Tensor) -> Tensor:
        return self.padded(self.prefixes.distributions[self.of_token[:, None], ids[self.mask]])

    def divergence_from(self, other: Scored) -> Tensor:
        if not isinstance(other, ByPrefix):
            return super().divergence_from(other)
        return self.prefixes.divergence_from(other.prefixes).index_select(0, self.of_token)


def fused(scored: Scored, reads: Reads) -> Fused:
    policy, head = scored.policy, None
    if reads == "log_probs" and not (policy.is_detached or torch.is_autocast_enabled("cpu")):
        head = policy.model._linear_head()
    if head is None or head[0].dtype != torch.float32:
        return Fused(**vars(scored), head=None)
    bias = policy.bans if head[1] is None else policy.bans + head[1] / policy.temperature
    return Fused(**vars(scored), head=(head[0], bias))


def by_prefix(
    policy: Any, encoded: Any, tokens: Tensor, mask: Tensor, wanted: Tensor, reads: Reads
) -> Scored:
    """The model reads each distinct prefix of a source's samples once."""
    tree = PrefixTree.of(tokens, mask)
    states, of_token = policy.model.tree_states(encoded, tokens, mask, tree), tree.nodes[wanted]
    scored = fused(Scored(tokens[wanted], states.index_select(0, of_token), wanted, policy), reads)
    if reads == "states" or chunk_count(len(states), len(policy.tokenizer)) > 1:
        return scored
    prefixes = Scored(scored.tokens[:0], states, wanted, policy)
    return ByPrefix(**vars(scored), prefixes=prefixes, of_token=of_token)
