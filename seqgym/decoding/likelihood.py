"""The log-probability of given tokens, with a gradient written out by hand.

`[tokens, vocabulary]` is by far the largest tensor of an update. Autograd through `log_softmax`
and `gather` makes several more of that size; this makes one.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def log_likelihood(logits: Tensor, tokens: Tensor, spread: Tensor | None = None) -> Tensor:
    """`log_softmax(logits)[i, tokens[i]]` for each row i.

    With `spread [vocabulary]`, the expectation under a target that gives those probabilities to
    every row and the rest to its token: label smoothing.
    """
    return _LogLikelihood.apply(logits, tokens[:, None], spread)


def shared_log_likelihood(logits: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
    """`log_softmax(logits)[rows[i], tokens[i]]` for each i, where several may share a row."""
    return _Shared.apply(logits, rows, tokens)


def log_likelihood_and_entropy(logits: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Also each row's entropy, whose gradient costs nothing where its weight in the loss is 0."""
    return _WithEntropy.apply(logits, tokens[:, None])


class _LogLikelihood(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, tokens: Tensor, spread: Tensor | None) -> Tensor:
        log_probs = logits.log_softmax(dim=-1)
        ctx.save_for_backward(log_probs, tokens, spread)
        chosen = log_probs.gather(1, tokens)[:, 0]
        return chosen if spread is None else (1 - spread.sum()) * chosen + log_probs @ spread

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        """The gradient is the target less the softmax."""
        log_probs, tokens, spread = ctx.saved_tensors
        excess = log_probs.softmax(dim=-1)  # Equal to exp, and on a CPU faster.
        rest = log_probs.new_ones(tokens.shape)
        if spread is not None:
            excess -= spread
            rest -= spread.sum()
        return excess.scatter_add_(1, tokens, -rest).mul_(-upstream[:, None]), None, None


class _Shared(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        log_probs = logits.log_softmax(dim=-1)
        ctx.save_for_backward(log_probs, rows, tokens)
        return log_probs[rows, tokens]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        log_probs, rows, tokens = ctx.saved_tensors
        totals = upstream.new_zeros(len(log_probs)).index_add_(0, rows, upstream)
        gradient = log_probs.softmax(dim=-1).mul_(-totals[:, None])
        gradient.view(-1).index_add_(0, rows * gradient.shape[1] + tokens, upstream)
        return gradient, None, None


class _WithEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = logits.log_softmax(dim=-1)
        entropy = -logits.softmax(dim=-1).mul_(log_probs).sum(dim=-1)
        ctx.save_for_backward(log_probs, tokens, entropy)
        return log_probs.gather(1, tokens)[:, 0], entropy

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_likelihood: Tensor, by_entropy: Tensor) -> tuple[Tensor, None]:
        """The entropy's gradient is -p (log p + entropy)."""
        log_probs, tokens, entropy = ctx.saved_tensors
        weights = -by_likelihood[:, None]
        if by_entropy.any():
            weights = (log_probs + entropy[:, None]).mul_(-by_entropy[:, None]).add_(weights)
        gradient = log_probs.softmax(dim=-1).mul_(weights)
        return gradient.scatter_add_(1, tokens, by_likelihood[:, None]), None
