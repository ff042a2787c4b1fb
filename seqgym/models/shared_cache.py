"""A transformer's keys and values on the CPU, each stored once however many rows attend to it.

A row is a list of places in a store that only grows. So choosing, repeating or extending rows
copies no key, and attention is a kernel that reads the keys where they lie.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.core.compiling import float_kernel


class Store:
    """For each layer, the keys and values of every token that has been read."""

    def __init__(self, layers: int, width: int) -> None:
        self.entries, self._used = np.empty((layers, 0, 2 * width), np.float32), 0

    def reserve(self, count: int) -> slice:
        places = slice(self._used, self._used + count)
        if places.stop > self.entries.shape[1]:
            old, (layers, _, size) = self.entries, self.entries.shape
            self.entries = np.empty((layers, max(2 * places.stop, 16 * count), size), np.float32)
            self.entries[:, : self._used] = old[:, : self._used]
        self._used = places.stop
        return places


class Keys(NamedTuple):
    """Which entries each row attends to: the first `counts[row]` of `places[row]`."""

    places: NDArray[np.int32]
    counts: NDArray[np.int64]

    def attend(self, queries: Tensor, entries: NDArray, heads: int) -> Tensor:
        """`queries [rows, width]` over `entries [any, 2 * width]`, which are keys, then values."""
        mixed = np.zeros(queries.shape, np.float32)
        weights = np.empty((heads, self.places.shape[1]), np.float32)
        _attend(queries.contiguous().numpy(), entries, *self, weights, mixed)
        return torch.from_numpy(mixed)


class SharedCache(NamedTuple):
    memory: NDArray[np.float32]  # [layers, sources * source time, 2 * width]
    source_keys: Keys
    store: Store
    places: NDArray[np.int32]  # [rows, time]

    @classmethod
    def of(cls, keys_values: list[Tensor], mask: Tensor) -> "SharedCache":
        """With a row for each source, which has read nothing yet."""
        sources, time, size = keys_values[0].shape
        memory = torch.stack(keys_values).flatten(1, 2).numpy()
        places = np.arange(sources * time, dtype=np.int32).reshape(sources, time)
        source_keys = Keys(places, mask.flatten(1).sum(dim=1).numpy())
        return cls(memory, source_keys, Store(len(keys_values), size // 2), places[:, :0])

    def select(self, rows: NDArray) -> "SharedCache":
        source_keys = Keys(*(each[rows] for each in self.source_keys))
        return self._replace(source_keys=source_keys, places=self.places[rows])

    def extended(self) -> tuple["SharedCache", slice]:
        """With one more place in each row, and where in the store those are."""
        new = self.store.reserve(len(self.places))
        column = np.arange(new.start, new.stop, dtype=np.int32)[:, None]
        return self._replace(places=np.hstack([self.places, column])), new


@float_kernel
def _attend(
    queries: NDArray,
    entries: NDArray,
    places: NDArray,
    counts: NDArray,
    weights: NDArray,
    mixed: NDArray,
) -> None:
    heads, width = len(weights), queries.shape[1]
    size = width // heads
    scale = np.float32(size**-0.5)
    for row in range(len(queries)):
        count = counts[row]
        for head in range(heads):
            start, scores = head * size, weights[head]
            query, out = queries[row, start : start + size], mixed[row, start : start + size]
            best = np.float32(-np.inf)
            for time in range(count):
                key, score = entries[places[row, time], start : start + size], np.float32(0)
                for place in range(size):
                    score += query[place] * key[place]
                scores[time] = score * scale
                best = max(best, scores[time])
            total = np.float32(0)
            for time in range(count):
                scores[time] = math.exp(scores[time] - best)
                total += scores[time]
            for time in range(count):
                value = entries[places[row, time], width + start : width + start + size]
                weight = scores[time] / total
                for place in range(size):
                    out[place] += weight * value[place]
