"""Cutting an agent's experience by source, for minibatches and gradient accumulation.

Experience is arrays with a row for each source, held in dataclasses, tuples, lists or dictionaries.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from seqgym.core.errors import UsageError

T = TypeVar("T")


def take(experience: T, rows: NDArray[np.int64]) -> T:
    """The experience of the sources numbered `rows`."""
    return _map_arrays(experience, lambda array: array[rows])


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
        sizes.add(len(array))
        return array

    _map_arrays(experience, note_size)
    return sizes


def _map_arrays(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Tensor | np.ndarray):
        return change(value) if value.ndim else value
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value) if field.init]
        return replace(value, **{n: _map_arrays(getattr(value, n), change) for n in names})
    if isinstance(value, dict):
        return {key: _map_arrays(item, change) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [_map_arrays(item, change) for item in value]
        return getattr(value, "_make", type(value))(items)
    return value
