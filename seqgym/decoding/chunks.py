"""Functions of a score for every token of the vocabulary, in bounded memory."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

MOST_SCORES = 2**26  # In one `[tokens, vocabulary]` tensor: 268 MB.


def chunk_count(tokens: int, vocabulary: int) -> int:
    return -(-tokens // max(1, MOST_SCORES // vocabulary))


def in_chunks(function: Callable[..., Tensor], vocabulary: int, *tensors: Tensor) -> Tensor:
    """`function(*tensors)`, where each has a row for a token, and so has the result.

    What a chunk computes is dropped, and computed again for its gradient. The last chunk's is kept,
    since its gradient is taken first.
    """
    count = chunk_count(len(tensors[0]), vocabulary)
    if count <= 1:
        return function(*tensors)
    *earlier, last = zip(*(tensor.tensor_split(count) for tensor in tensors), strict=True)
    parts = [
        checkpoint(function, *chunk, use_reentrant=False, preserve_rng_state=False)
        if torch.is_grad_enabled()
        else function(*chunk)
        for chunk in earlier
    ]
    return torch.cat([*parts, function(*last)])
