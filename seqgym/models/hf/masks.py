"""4D attention masks. To build its own, the library synchronizes with the GPU."""

import torch
from torch import Tensor


def causal(is_real: Tensor, queries: int) -> Tensor:
    """`[rows, 1, queries, keys]` for the last `queries` of the keys `is_real [rows, keys]`.

    Padding sees itself, so that no query is left with nothing to attend to.
    """
    if queries == 1:
        return is_real[:, None, None]
    keys = torch.arange(is_real.shape[1], device=is_real.device)
    own = keys[-queries:, None]
    return is_real[:, None, None] & (keys < own) | (keys == own)


def full(is_real: Tensor, queries: int) -> Tensor:
    """The same, where each query sees every real key."""
    return is_real[:, None, None].expand(-1, -1, queries, -1)
