"""The processes that train one run together, as `torchrun` starts them.

Every method but `shard` waits for all the processes, so all must make the same calls in the same
order. In a run of one process each gives its argument back.
"""

import atexit
import importlib
import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor, distributed

from seqgym.core.errors import PeerLostError, UsageError

T = TypeVar("T")
_PATIENCE = timedelta(hours=2)  # The others wait while the writer scores the test split.
_PATIENCE_TO_MEET = timedelta(minutes=15)


class _PeersMistake(UsageError):
    pass


@dataclass(frozen=True)
class Ranks:
    """This process's place among them, and the messages between them."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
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

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block that all leave at once. A UsageError of one is raised in the others too.

        So a program that catches it can go on. Every message follows an `all_gather`, which is
        where the others hear of it.
        """
        try:
            yield
        except _PeersMistake:
            raise
        except UsageError as error:
            with suppress(PeerLostError, _PeersMistake):
                self.all_gather(_PeersMistake(f"Process {self.rank} has stopped: {error}"))
            raise
        self.all_gather(None)

    def connect(self, device: torch.device) -> None:
        """Join the program's process group, or make one that lasts until it exits."""
        if self.world_size == 1:
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if distributed.is_initialized():
            return
        # The first optimizer imports this module, whose default arguments would then keep the group
        # alive past its end. Its threads could abort the process while Python exits.
        importlib.import_module("torch.distributed.nn")
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        try:
            store = next(distributed.rendezvous("env://", timeout=_PATIENCE_TO_MEET))[0]
            store = distributed.PrefixStore(self._name_this_attempt(store), store)
            place: Any = {"store": store, "rank": self.rank, "world_size": self.world_size}
            distributed.init_process_group(backend, timeout=_PATIENCE, **place)
        except (RuntimeError, ValueError) as error:
            raise UsageError(
                f"WORLD_SIZE is {self.world_size}, but the processes cannot meet: "
                f"{_first_sentence(error)} "
                "If torchrun did not start this run, unset RANK and WORLD_SIZE."
            ) from error
        atexit.register(_disconnect)

    def _name_this_attempt(self, store: distributed.Store) -> str:
        """A new name that all agree on.

        After a restart, torchrun's store still holds the addresses of the dead processes, and its
        count of restarts differs between machines. So the writer answers each greeting by name.
        """
        own, deadline = uuid.uuid4().hex, time.monotonic() + _PATIENCE_TO_MEET.total_seconds()
        if not self.is_writer:
            store.set(f"seqgym/greeting/{self.rank}", own)
            name = store.get(f"seqgym/answer/{own}").decode()
            store.add(f"seqgym/arrived/{name}", 1)
            return name
        while store.add(f"seqgym/arrived/{own}", 0) < self.world_size - 1:
            if time.monotonic() > deadline:
                raise RuntimeError("some have not arrived.")
            for rank in range(1, self.world_size):
                store.set(f"seqgym/answer/{store.get(f'seqgym/greeting/{rank}').decode()}", own)
            time.sleep(0.02)
        return own

    @property
    def is_writer(self) -> bool:
        """True for the one process that has the run folder, the cache and the terminal."""
        return self.rank == 0

    def shard(self, indices: NDArray) -> NDArray:
        """This process's part. A batch is sorted by length, so the parts are equally costly."""
        return indices[self.rank :: self.world_size]

    def all_gather(self, value: T) -> list[T]:
        """Every process's value, in their order. It is pickled, so it holds no GPU tensor."""
        values = [value] * self.world_size
        if self.world_size > 1:
            with _reaching_peers():
                distributed.all_gather_object(values, value)
        for each in values:
            if isinstance(each, _PeersMistake):
                raise each
        return values

    def broadcast(self, value: T) -> T:
        """The value of the writer, which is the process of rank 0."""
        box = [value]
        self.all_gather(None)
        if self.world_size > 1:
            with _reaching_peers():
                distributed.broadcast_object_list(box, 0)
        return box[0]

    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite each tensor with the writer's."""
        self.all_gather(None)
        for tensor in tensors if self.world_size > 1 else ():
            with _reaching_peers():
                distributed.broadcast(tensor.detach(), 0)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Overwrite it with the sum over the processes."""
        self.all_gather(None)
        if self.world_size > 1:
            with _reaching_peers():
                distributed.all_reduce(tensor)
        return tensor

    def gathered(self, tensor: Tensor) -> Tensor:
        """The rows of every process's tensor. Their other dimensions are padded with 0."""
        if self.world_size == 1:
            return tensor
        rows, *others = zip(*self.all_gather(tuple(tensor.shape)), strict=True)
        whole = tensor.new_zeros(sum(rows), *map(max, others))
        own: Any = (slice(None), *map(slice, tensor.shape[1:]))
        whole.split(rows)[self.rank][own] = tensor.detach()
        return self.all_reduce(whole)


ALONE = Ranks()


@contextmanager
def _reaching_peers() -> Iterator[None]:
    try:
        yield
    except (torch.OutOfMemoryError, torch.AcceleratorError):
        raise
    except RuntimeError as error:  # gloo has no narrower class for a closed connection.
        raise PeerLostError(
            f"Lost touch with another process of this run, which may have stopped: "
            f"{_first_sentence(error)}"
        ) from error


def _first_sentence(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".") + "."


def _disconnect() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
