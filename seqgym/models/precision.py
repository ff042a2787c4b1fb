"""Running the body of a model in bfloat16.

Only `encode`, `step` and `states` take part. Weights and hidden states stay in float32, and so do
the output layer, log-probabilities, critics and losses: a logit near 100 has steps of 0.5 in
bfloat16.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

import torch

_BF16_ENABLED: ContextVar[bool] = ContextVar("bf16_enabled", default=False)


@contextmanager
def bfloat16(is_on: bool = True) -> Iterator[None]:
    """For every model that is called in the block, an agent's frozen copies included."""
    before, had_cudnn = _BF16_ENABLED.set(is_on), torch.backends.cuda.cudnn_sdp_enabled()
    # In half precision torch may prefer cuDNN's attention, which plans anew for every shape.
    torch.backends.cuda.enable_cudnn_sdp(had_cudnn and not is_on)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(had_cudnn)
        _BF16_ENABLED.reset(before)


def bf16_enabled() -> bool:
    return _BF16_ENABLED.get()


def autocast(device: torch.device) -> AbstractContextManager:
    """What a model puts around its body."""
    return torch.autocast(device.type, torch.bfloat16) if bf16_enabled() else nullcontext()


def without_autocast(device: torch.device) -> AbstractContextManager:
    """Inside `autocast`, for a part that needs float32.

    Around it, torch keeps the trainable weights that it has cast until this block ends.
    """
    return torch.autocast(device.type, enabled=False) if bf16_enabled() else nullcontext()
