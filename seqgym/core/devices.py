"""Choosing a device, and seeding it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from seqgym.core.distributed import ALONE, Ranks
from seqgym.core.errors import UsageError, unknown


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


@contextmanager
def seeded(seed: Sequence[int], device: torch.device) -> Iterator[None]:
    """Seed torch's global generators for a block, and then give the caller's state back."""
    number = int(np.random.SeedSequence(seed).generate_state(1)[0])
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus, device_type="cuda"):
        torch.default_generator.manual_seed(number)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(number)
        yield
