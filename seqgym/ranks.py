"""The processes that train one run together, as `torchrun` starts them.

Every method but `shard` waits for all the processes, so all must make the same calls in the same
order. In a run of one process each gives its argument back.
"""

import atexit
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor, distributed

from seqgym.errors import PeerLostError, UsageError

T = TypeVar("T")
_PATIENCE = timedelta(hours=2)  # The others wait while the writer scores the test split.


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1
    local: int = 0
    """This process's number on its machine."""

    @classmethod
    def from_environment(cls) -> "Ranks":
        """Other launchers set WORLD_SIZE too, but only one of torch's kind sets RANK with it."""
        if os.environ.get("WORLD_SIZE", "1") == "1" or "RANK" not in os.environ:
            return cls()
        texts = [os.environ.get(name, "0") for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")]
        if not all(text.isdecimal() for text in texts) or int(texts[0]) >= int(texts[1]):
            raise UsageError(
                f"RANK, WORLD_SIZE and LOCAL_RANK are {', '.join(texts)}, which names no process. "
                "Start the run with torchrun, or unset them."
            )
        return cls(*map(int, texts))

    def connect(self, device: torch.device) -> None:
        """Join the program's process group, or make one that lasts until it exits."""
        if self.count == 1:
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if distributed.is_initialized():
            return
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        try:
            distributed.init_process_group(backend, timeout=_PATIENCE)
        except (RuntimeError, ValueError) as error:
            raise UsageError(
                f"WORLD_SIZE is {self.count}, but the processes cannot meet: {_first_line(error)} "
                "Start the run with torchrun, or unset RANK and WORLD_SIZE."
            ) from error
        atexit.register(_disconnect)

    @property
    def is_writer(self) -> bool:
        """True for the one process that has the run folder, the cache and the terminal."""
        return self.own == 0

    def shard(self, indices: NDArray) -> NDArray:
        """This process's part. A batch is sorted by length, so the parts are equally costly."""
        return indices[self.own :: self.count]

    def exchange(self, value: T) -> list[T]:
        """Every process's value, in their order. It is pickled, so it holds no GPU tensor."""
        values = [value] * self.count
        if self.count > 1:
            with _reaching_peers():
                distributed.all_gather_object(values, value)
        return values

    def writers(self, value: T) -> T:
        """The writer's value."""
        box = [value]
        if self.count > 1:
            with _reaching_peers():
                distributed.broadcast_object_list(box, 0)
        return box[0]

    def copy_writers(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite each tensor with the writer's."""
        for tensor in tensors if self.count > 1 else ():
            with _reaching_peers():
                distributed.broadcast(tensor.detach(), 0)

    def add_up(self, tensor: Tensor) -> Tensor:
        """Overwrite it with the sum over the processes."""
        if self.count > 1:
            with _reaching_peers():
                distributed.all_reduce(tensor)
        return tensor

    def gathered(self, tensor: Tensor) -> Tensor:
        """The rows of every process's tensor. Their other dimensions are padded with 0."""
        if self.count == 1:
            return tensor
        rows, *others = zip(*self.exchange(tuple(tensor.shape)), strict=True)
        whole = tensor.new_zeros(sum(rows), *map(max, others))
        own: Any = (slice(None), *map(slice, tensor.shape[1:]))
        whole.split(rows)[self.own][own] = tensor.detach()
        return self.add_up(whole)


ALONE = Ranks()


@contextmanager
def _reaching_peers() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # gloo has no narrower class for a closed connection.
        raise PeerLostError(
            f"Lost touch with another process of this run, whose own message says why: "
            f"{_first_line(error)}"
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


def _disconnect() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
