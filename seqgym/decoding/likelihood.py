"""The log-probability of given tokens, with a gradient written out by hand.

`[tokens, vocabulary]` is by far the largest tensor of an update. Autograd through `log_softmax`
and `gather` makes several more of that size; this makes one, or none besides the logits.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_IN_CACHE = 2**16  # So many logits stay in a core's cache while they are read several times.


def log_likelihood(logits: Tensor, tokens: Tensor, smoothing: Tensor | None = None) -> Tensor:
    """`log_softmax(logits)[i, tokens[i]]` for each row i.

    With `smoothing [vocabulary]`, the expectation under a target that gives those probabilities to
    every row and the rest to its token: label smoothing.
    """
    return _LogLikelihood.apply(logits, tokens[:, None], smoothing)


def shared_log_likelihood(logits: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
    """`log_softmax(logits)[rows[i], tokens[i]]` for each i, where several may share a row."""
    return _Shared.apply(logits, rows, tokens)


def linear_log_likelihood(
    hidden: Tensor,
    rows: Tensor,
    tokens: Tensor,
    weight: Tensor,
    bias: Tensor,
    smoothing: Tensor | None = None,
) -> Tensor:
    """`shared_log_likelihood` of the logits `linear(hidden, weight, bias)`, for a CPU.

    The logits turn into probabilities where they lie, and the gradient only multiplies by those.
    `smoothing` is as in `log_likelihood`.
    """
    return _Linear.apply(hidden, rows, tokens, weight, bias, smoothing)


def log_likelihood_and_entropy(logits: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Also each row's entropy, whose gradient costs nothing where its weight in the loss is 0."""
    return _WithEntropy.apply(logits, tokens[:, None])


class _LogLikelihood(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, tokens: Tensor, smoothing: Tensor | None) -> Tensor:
        log_probs = logits.log_softmax(dim=-1)
        ctx.save_for_backward(log_probs, tokens, smoothing)
        chosen = log_probs.gather(1, tokens)[:, 0]
        return (
            chosen if smoothing is None else (1 - smoothing.sum()) * chosen + log_probs @ smoothing
        )

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        """The gradient is the target less the softmax."""
        log_probs, tokens, smoothing = ctx.saved_tensors
        excess = log_probs.softmax(dim=-1)  # Equal to exp, and on a CPU faster.
        rest = log_probs.new_ones(tokens.shape)
        if smoothing is not None:
            excess -= smoothing
            rest -= smoothing.sum()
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


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        rows: Tensor,
        tokens: Tensor,
        weight: Tensor,
        bias: Tensor,
        smoothing: Tensor | None,
    ) -> Tensor:
        excess = hidden @ weight.T  # It ends as the softmax less `smoothing`.
        chosen = excess[rows, tokens] + bias[tokens]
        size = max(1, _IN_CACHE * torch.get_num_threads() // len(weight))
        tops, offsets = [], []
        for block in excess.split(size):
            tops.append(top := block.add_(bias).amax(dim=1))
            smoothed = 0 if smoothing is None else block @ smoothing - top * smoothing.sum()
            torch.softmax(block, 1, out=block)
            offsets.append(block.amax(dim=1).log() + smoothed)  # The top token's log-probability.
            if smoothing is not None:
                block -= smoothing
        ctx.rest = rest = 1.0 if smoothing is None else 1 - smoothing.sum()
        ctx.save_for_backward(hidden, rows, tokens, weight, excess)
        return rest * (chosen - torch.cat(tops)[rows]) + torch.cat(offsets)[rows]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        hidden, rows, tokens, weight, excess = ctx.saved_tensors
        by_row = upstream.new_zeros(len(hidden)).index_add_(0, rows, -upstream)[:, None]
        by_token = (ctx.rest * upstream)[:, None]
        slopes: list[Tensor | None] = [None] * 6
        if ctx.needs_input_grad[0]:
            slopes[0] = (by_row * (excess @ weight)).index_add_(0, rows, by_token * weight[tokens])
        if ctx.needs_input_grad[3]:
            slopes[3] = (excess.T @ (by_row * hidden)).index_add_(
                0, tokens, by_token * hidden[rows]
            )
        if ctx.needs_input_grad[4]:
            slopes[4] = (excess.T @ by_row).index_add_(0, tokens, by_token)[:, 0]
        return tuple(slopes)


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
