"""Choosing a device, sending to it, waiting for it, and seeding it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.core.distributed import ALONE, Ranks
from seqgym.core.errors import UsageError, unknown

STEPS_BETWEEN_SYNCS = {"cpu": 1, "cuda": 8}
"""A decoding loop reads which rows have finished so often. On a GPU that makes the host wait."""


def choose_device(name: str, ranks: Ranks = ALONE) -> torch.device:
    """Of several processes on a machine, each takes the GPU of its number."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise unknown("device", name, ["auto", "cpu", "cuda"])
    if ranks.world_size > 1 and name.startswith("cuda"):
        if name != "cuda":
            raise UsageError(
                "Under torchrun each process needs a GPU of its own. Use --device cuda, and "
                "choose the GPUs with CUDA_VISIBLE_DEVICES."
            )
        name = f"cuda:{ranks.local_rank}"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"There is no device {name}: torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA devices. Use --device cpu, or "
            + ("--device auto." if ranks.world_size == 1 else "one process for each GPU.")
        )
    return device


def to_device(array: NDArray, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """The host does not wait for the copy, and may still change the array at once."""
    return torch.from_numpy(array).to(dtype).to(device, non_blocking=True)


def forked_generators(device: torch.device) -> AbstractContextManager:
    """After the block, torch's global generators are as they were before it."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda")


@contextmanager
def seeded(seed: Sequence[int], device: torch.device) -> Iterator[None]:
    """Seed torch's global generators for a block, and then give the caller's state back."""
    number = int(np.random.SeedSequence(seed).generate_state(1)[0])
    with forked_generators(device):
        torch.default_generator.manual_seed(number)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(number)
        yield


def should_sync(steps: int, device: torch.device) -> bool:
    """Whether a loop that has made so many steps may now read a tensor."""
    return steps % STEPS_BETWEEN_SYNCS[device.type] == 0


def always_syncs(device: torch.device) -> bool:
    return STEPS_BETWEEN_SYNCS[device.type] == 1
