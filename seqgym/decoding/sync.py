"""How often a decoding loop synchronizes, to read which rows have finished.

On a GPU, that makes the host wait for the device, and a finished row costs next to nothing.
"""

import torch

STEPS_BETWEEN_SYNCS = {"cpu": 1, "cuda": 8}


def should_sync(steps: int, device: torch.device) -> bool:
    """Whether a loop that has made so many steps may now read a tensor."""
    return steps % STEPS_BETWEEN_SYNCS[device.type] == 0


def always_syncs(device: torch.device) -> bool:
    return STEPS_BETWEEN_SYNCS[device.type] == 1
