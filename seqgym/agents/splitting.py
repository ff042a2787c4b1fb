"""Cutting an agent's experience by source, for minibatches and gradient accumulation.

Experience is arrays with a row for each source, held in dataclasses, tuples, lists or dictionaries.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from seqgym.core.devices import to_device
from seqgym.core.errors import UsageError
from seqgym.core.nested import map_arrays

T = TypeVar("T")


def take(experience: T, rows: NDArray[np.int64]) -> T:
    """The experience of the sources numbered `rows`."""
    on = cache(lambda device: to_device(rows, device))

    def taken(array: Any) -> Any:
        if not array.ndim:
            return array
        is_elsewhere = isinstance(array, Tensor) and not array.is_cpu
        return array[on(array.device) if is_elsewhere else rows]

    return map_arrays(experience, taken)


def pieces(experience: T, count: int) -> Iterator[tuple[float, T]]:
    """At most `count` pieces of like size, each with its share of the sources."""
    if count == 1:
        yield 1.0, experience
        return
    if len(sizes := row_counts(experience)) != 1:
        raise UsageError(
            "accumulate splits what `collect` returns by source, so each of its tensors must have "
            f"one row for each source. Their lengths are {sorted(sizes)}."
        )
    (sources,) = sizes
    for rows in np.array_split(np.arange(sources), min(count, sources)):
        yield len(rows) / sources, take(experience, rows)


def row_counts(experience: Any) -> set[int]:
    """The lengths of its arrays. If there is only one, it is the number of sources."""
    sizes: set[int] = set()

    def note_size(array: Any) -> Any:
        sizes.update(array.shape[:1])
        return array

    map_arrays(experience, note_size)
    return sizes
