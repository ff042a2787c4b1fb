"""Choosing a device and how to compute on it, and seeding it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from seqgym.config.options import Precision, TrainOptions
from seqgym.core.distributed import ALONE, Ranks
from seqgym.core.errors import UsageError, unknown


@dataclass(frozen=True)
class Machine:
    """What may change a run's speed and rounding, but not what it computes."""

    device: torch.device
    precision: Precision = "float32"
    cuda_graph: bool = False
    ranks: Ranks = ALONE

    @classmethod
    def of(cls, options: TrainOptions, ranks: Ranks = ALONE) -> "Machine":
        device = choose_device(options.device, ranks)
        if options.cuda_graph and device.type != "cuda":
            raise UsageError("--cuda-graph needs a CUDA device, and this run is on the CPU.")
        if options.precision == "bf16" and device.type == "cuda":
            with torch.cuda.device(device):
                if not torch.cuda.is_bf16_supported(including_emulation=False):
                    raise UsageError(f"{device} has no bfloat16: leave out --precision.")
        return cls(device, options.precision or "float32", options.cuda_graph, ranks)

    def to_table(self) -> dict[str, object]:
        return {
            "device": str(self.device),
            "threads": torch.get_num_threads(),
            "processes": self.ranks.world_size,
            "precision": self.precision,
            "cuda_graph": self.cuda_graph,
        }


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
