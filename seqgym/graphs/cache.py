"""A run's CUDA graphs: when a function gets one, and when it runs eagerly after all."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor

from seqgym.core.errors import is_out_of_memory
from seqgym.core.nested import cloned, flatten, overwrite
from seqgym.graphs.card import Card
from seqgym.graphs.verifying import agree
from seqgym.models.padding import keeping_padding
from seqgym.models.precision import bf16_enabled

MOST_GRAPHS = 128
MEMORY_SHARE = 0.3
"""Of the card's memory, for the graphs and what they keep."""
_PARTS = 3  # One part may take so much less, or validation would leave nothing to the updates.
_VERIFIED = (1, 16, 256)  # These replays of a graph, of which the later are in later updates.
_COPIES_TO_VERIFY = 3  # Of the tensors that a function writes.
_MOST_SEEN = 4096


@dataclass
class _Graph:
    replay: Callable[[], None]
    arguments: Any
    result: Any
    calls: int = 0

    def __call__(self, arguments: Any) -> Any:
        """The next replay of any graph may overwrite the result."""
        overwrite(self.arguments, arguments)
        self.replay()
        return self.result


class Graphs:
    """With no device it captures nothing, and calls each function just as it otherwise would.

    A function's first call with some layout of arguments is eager, and makes whatever it makes only
    once. The second is eager and watched for waits, and is then captured. At the third, the replay
    is verified: it has other arguments than the capture had, so a baked-in number shows.
    """

    def __init__(self, device: torch.device | None = None) -> None:
        self._device = device
        self._graphs: dict[Hashable, _Graph] = {}
        self._kept: dict[Hashable, Any] = {}
        self._seen: set[int] = set()
        self._too_large: set[int] = set()
        self._refused: set[str] = set()
        self._said: set[str] = set()
        self._bytes: Counter[str] = Counter()

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._graphs)

    @cached_property
    def _card(self) -> Card:
        assert self._device
        return Card(self._device)

    def clear(self) -> None:
        """Drop all the graphs, and what they keep."""
        for each in (self._graphs, self._kept, self._seen, self._too_large, self._refused):
            each.clear()
        vars(self).pop("_card", None)
        self._bytes.clear()

    def bind(
        self, name: str, function: Callable, key: Hashable, writes: Sequence[Tensor] = ()
    ) -> Callable:
        """`function`, with padding kept, and replayed where it can be.

        Its arguments are nested tensors, and values that each get a graph of their own. `key` must
        differ whenever anything else that it reads does, the `addresses` of weights included.
        `writes` are the tensors that it changes in place. `name` is for messages.
        """
        key = self._device and (name, key, bf16_enabled(), addresses(writes))

        def call(*arguments: Any) -> Any:
            with keeping_padding():
                if self._device is None or name in self._refused:
                    return function(*arguments)
                try:
                    layout = flatten(arguments)[1]
                except TypeError as error:
                    self._refuse(name, str(error))
                    return function(*arguments)
                return self._call(name, function, (key, layout), writes, arguments)

        return call

    def kept(self, key: Hashable) -> Any:
        """What `keep` was given under that key, or None."""
        return self._kept.get(key)

    def keep(self, name: str, key: Hashable, tensors: Any) -> bool:
        """Hold nested tensors that graphs will write, if there is room for them."""
        size = sum(tensor.nbytes for tensor in flatten(tensors)[0])
        if self._device is None or name in self._refused or not self._has_room(name, size):
            return False
        self._kept[key] = tensors
        self._bytes[name] += size
        return True

    def _call(
        self, name: str, function: Callable, key: Hashable, writes: Sequence[Tensor], given: Any
    ) -> Any:
        eager = partial(function, *given)
        if graph := self._graphs.get(key):
            graph.calls += 1
            if graph.calls not in _VERIFIED or self._verify(name, graph, function, writes, given):
                return cloned(graph(given))
            return eager()
        if hash(key) in self._too_large:
            return eager()
        if hash(key) not in self._seen:
            if len(self._seen) == _MOST_SEEN:
                self._seen.clear()
            self._seen.add(hash(key))
            with self._card.on_stream():
                return eager()
        before = self._card.in_use()
        result, obstacle = self._card.rehearse(eager)
        size = self._card.reserved() - before + _COPIES_TO_VERIFY * sum(x.nbytes for x in writes)
        if obstacle:
            self._refuse(name, obstacle)
        elif self._has_room(name, size):
            self._capture(name, function, key, given)
        else:
            self._too_large.add(hash(key))
        return result

    def _capture(self, name: str, function: Callable, key: Hashable, given: Any) -> None:
        before = self._card.in_use()
        try:
            arguments = cloned(given)
            replay, result = self._card.capture(partial(function, *arguments))
        except Exception as error:  # After that, CUDA cannot be trusted with another capture.
            reason = str(error).partition("\n")[0]
            self._say(f"The run goes on without CUDA graphs, since {name} failed in one: {reason}")
            self.clear()
            self._device = None
        else:
            self._graphs[key] = _Graph(replay, arguments, result)
            self._bytes[name] += max(0, self._card.reserved() - before)

    def _verify(
        self, name: str, graph: _Graph, function: Callable, writes: Sequence[Tensor], given: Any
    ) -> bool:
        def eager() -> Any:
            with self._card.on_stream():
                return function(*cloned(given))

        assert self._device
        try:
            if agree(eager, partial(graph, given), writes, self._device):
                return True
            reason = "its replay gave another result"
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            reason = "there is no memory to verify its replay"
        self._refuse(name, reason)
        return False

    def _has_room(self, name: str, size: int) -> bool:
        most = MEMORY_SHARE * self._card.memory
        if max(len(self._graphs), len(self._kept)) >= MOST_GRAPHS:
            limit = f"a phase has at most {MOST_GRAPHS} of them"
        elif self._bytes[name] + size > most / _PARTS:
            limit = f"its own may take at most {MEMORY_SHARE / _PARTS:.0%} of the GPU's memory"
        elif self._bytes.total() + size > most:
            limit = f"they may take at most {MEMORY_SHARE:.0%} of the GPU's memory"
        else:
            return True
        self._say(f"For some shapes {name} runs without CUDA graphs, since {limit}.")
        return False

    def _refuse(self, name: str, reason: str) -> None:
        self._refused.add(name)
        self._say(f"{name.capitalize()} runs without CUDA graphs, since {reason}.")

    def _say(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            warnings.warn(line, stacklevel=1)


def addresses(tensors: Iterable[Tensor]) -> tuple[int, ...]:
    """A graph reads and writes tensors where they lay when it was captured."""
    return tuple(map(Tensor.data_ptr, tensors))
