"""Token sequences of different lengths in one flat array."""

from array import array
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from seqgym.core.compiling import kernel


class Ragged:
    """Many sequences of ids, stored without padding."""

    def __init__(self, sequences: Iterable[Iterable[int]]) -> None:
        ids, starts = array("i"), array("q", [0])  # A list would take 36 bytes for each id.
        for sequence in sequences:
            ids.extend(sequence)
            starts.append(len(ids))
        self._ids = np.array(ids, np.int32)
        self._starts = np.array(starts, np.int64)
        self.lengths = np.diff(self._starts)

    def __getitem__(self, index: int) -> NDArray[np.int32]:
        return self._ids[self._starts[index] : self._starts[index + 1]].copy()

    def padded(self, indices: NDArray, pad_id: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """The chosen sequences as `[len(indices), the longest]`, and their lengths."""
        ids = np.empty((len(indices), self.lengths[indices].max()), np.int32)
        lengths = np.empty(len(indices), np.int32)
        self.fill(ids, lengths, np.arange(len(indices)), indices, pad_id)
        return ids, lengths

    def fill(
        self, ids: NDArray, lengths: NDArray, rows: NDArray, indices: NDArray, pad_id: int
    ) -> None:
        """Write sequence `indices[row]` to `ids[row]` and `lengths[row]`. Nothing is checked."""
        _fill(ids, lengths, rows, indices, pad_id, self._ids, self._starts)


@kernel
def _fill(
    ids: NDArray,
    lengths: NDArray,
    rows: NDArray,
    indices: NDArray,
    pad_id: int,
    flat: NDArray,
    starts: NDArray,
) -> None:
    for row in rows:
        sequence = flat[starts[indices[row]] : starts[indices[row] + 1]]
        lengths[row] = len(sequence)
        for column in range(ids.shape[1]):
            ids[row, column] = pad_id
        for column in range(min(len(sequence), ids.shape[1])):
            ids[row, column] = sequence[column]
