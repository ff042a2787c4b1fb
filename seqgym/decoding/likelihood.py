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
