"""What a policy makes of given sequences."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, Self

from torch import Tensor

from seqgym.decoding.chunks import chunk_count, in_chunks
from seqgym.decoding.likelihood import log_likelihood
from seqgym.models.padding import keeps_padding, rows_of

if TYPE_CHECKING:
    from seqgym.decoding.policy import Policy

Reads = Literal["states", "logits", "log_probs"]
"""What a caller takes from the scores, and so how much work a CPU may share.

With `states`, the gradient passes through each token's own row of `hidden` and `logits`. With
`logits` it may go round them. With `log_probs`, the logits need not even be kept.
"""


@dataclass(frozen=True)
class Scored:
    """Its tensors have the `rows_of` the mask: the real tokens only, unless padding is kept."""

    tokens: Tensor  # [tokens]
    hidden: Tensor  # [tokens, width]
    mask: Tensor  # [sources, samples, time]
    policy: "Policy"

    @cached_property
    def logits(self) -> Tensor:
        """The policy's: `[tokens, vocabulary]`. Not computed if only `hidden` is read."""
        return self.policy.logits(self.hidden)

    @cached_property
    def distributions(self) -> Tensor:
        """Log-probabilities `[tokens, vocabulary]`."""
        return self.logits.log_softmax(dim=-1)

    def reduced(self, function: Callable[..., Tensor], *others: Tensor) -> Tensor:
        """`function(logits, *others)`, without ever holding the logits of too many tokens.

        `others` and the result have a row for each token, which depends on no other row.
        """
        vocabulary = len(self.policy.tokenizer)
        if chunk_count(len(self.hidden), vocabulary) <= 1:
            return function(self.logits, *others)

        def from_hidden(hidden: Tensor, *rest: Tensor) -> Tensor:
            return function(policy.logits(hidden), *rest)

        policy = self.policy  # Autograd keeps the function, and must not keep this object.
        return in_chunks(from_hidden, vocabulary, self.hidden, *others)

    def of_states(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """`reduced`, for a function of the logits alone."""
        return self.reduced(function)

    def detached(self) -> Self:
        """The same, but no gradient passes from it into the model."""
        policy = replace(self.policy, is_detached=True)
        return replace(self, hidden=self.hidden.detach(), policy=policy)

    def padded(self, values: Tensor) -> Tensor:
        """`[tokens, ...]` to `[sources, samples, time, ...]`, with 0 after the end."""
        mask = self.mask[(..., *[None] * (values.dim() - 1))]
        if keeps_padding():
            return values.unflatten(0, self.mask.shape).where(mask, 0)
        return values.new_zeros(*self.mask.shape, *values.shape[1:]).masked_scatter(mask, values)

    @cached_property
    def log_probs(self) -> Tensor:
        """Of the given tokens: `[sources, samples, time]`."""
        return self.padded(self.likelihood(self.tokens))

    def likelihood(self, labels: Tensor, smoothing: Tensor | None = None) -> Tensor:
        """The `log_likelihood` of `labels [tokens]`, one at each state."""
        return self.reduced(partial(log_likelihood, smoothing=smoothing), labels)

    @cached_property
    def raw_scores(self) -> Tensor:
        """The logits of the given tokens, not normalized: `[sources, samples, time]`."""
        return self.padded(self.reduced(of_tokens, self.tokens))

    def log_probs_of(self, ids: Tensor) -> Tensor:
        """Of several tokens at each state: `[sources, samples, time, count]`, like `ids`."""
        ids = rows_of(ids, self.mask)
        return self.padded(
            self.reduced(lambda logits, own: logits.log_softmax(dim=-1).gather(1, own), ids)
        )

    def entropy(self) -> Tensor:
        """`[tokens]`, in nats."""

        def of(logits: Tensor) -> Tensor:
            log_probs = logits.log_softmax(dim=-1)
            return -(log_probs.exp() * log_probs).sum(dim=-1)

        return self.of_states(of)

    def divergence_from(self, other: "Scored") -> Tensor:
        """KL(this || other) at each token, in nats. Both are of the same sequences."""
        reference = other.policy

        def of(logits: Tensor, hidden: Tensor) -> Tensor:
            log_probs = logits.log_softmax(dim=-1)
            return (log_probs.exp() * (log_probs - reference.distributions(hidden))).sum(dim=-1)

        return self.reduced(of, other.hidden)


def of_tokens(scores: Tensor, tokens: Tensor) -> Tensor:
    """From `[rows, vocabulary]`, each row's score for its token."""
    return scores.gather(1, tokens[:, None])[:, 0]
