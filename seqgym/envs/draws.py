"""Which example each row of a vector environment gets next."""

import numpy as np
from gymnasium.utils import seeding
from numpy.typing import NDArray

from seqgym.core.compiling import kernel

_AHEAD = 256


class ExampleDraws:
    """For each row, the stream that a single environment with its seed would draw.

    Indices are drawn many at a time, since one call to a generator costs as much as ten steps.
    """

    def __init__(self, rows: int, examples: int) -> None:
        self._examples = examples
        self._generators = [seeding.np_random()[0] for _ in range(rows)]
        self._ahead = np.zeros((rows, _AHEAD), np.int64)
        self._left = np.zeros(rows, np.int64)

    def seed(self, row: int, seed: int) -> None:
        self._generators[row] = seeding.np_random(seed)[0]
        self._left[row] = 0

    def draw(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        indices = np.empty(len(rows), np.int64)
        while not _take(self._ahead, self._left, rows, indices):
            for row in rows[self._left[rows] == 0].tolist():
                self._ahead[row] = self._generators[row].integers(self._examples, size=_AHEAD)
                self._left[row] = _AHEAD
        return indices


@kernel
def _take(ahead: NDArray, left: NDArray, rows: NDArray, indices: NDArray) -> bool:
    """False, with nothing taken, if one of the rows has run out."""
    for row in rows:
        if left[row] == 0:
            return False
    for place, row in enumerate(rows):
        indices[place] = ahead[row, -left[row]]
        left[row] -= 1
    return True
