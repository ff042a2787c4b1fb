"""Cutting an agent's experience by source, for minibatches and gradient accumulation.

Experience is arrays with a row for each source, held in dataclasses, tuples, lists or dictionaries.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.core.devices import to_device
from seqgym.core.errors import UsageError
from seqgym.core.nested import map_arrays
from seqgym.models.padding import padded_to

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


def joined(experiences: Sequence[T]) -> T:
    """The sources of them all, padded with 0. Whatever is no array is that of the first."""
    columns = zip(*map(_arrays_in, experiences), strict=True)
    return map_arrays(experiences[0], lambda _: _concatenated(next(columns)))


def _concatenated(arrays: Sequence[Any]) -> Any:
    if not isinstance(arrays[0], Tensor):
        return np.concatenate(arrays)
    for axis in range(1, arrays[0].dim()):
        size = max(each.shape[axis] for each in arrays)
        arrays = [padded_to(each, axis, size) for each in arrays]
    return torch.cat([*arrays])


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
    return {len(array) for array in _arrays_in(experience) if array.ndim}


def _arrays_in(experience: Any) -> list[Any]:
    arrays: list[Any] = []

    def note(array: Any) -> Any:
        arrays.append(array)
        return array

    map_arrays(experience, note)
    return arrays
