"""Scoring a diagnostic's episodes, token by token or whole."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from seqgym.data.examples import Example
from seqgym.envs.diagnostics.base import Diagnostic, choices_of, due_times, step, symbols_of, walk
from seqgym.metrics.base import PrefixScorer


class DiagnosticScorer(PrefixScorer):
    """A prefix's score is the sum of its rewards so far, without those that are still delayed."""

    def __init__(self, diagnostic: Diagnostic, examples: Sequence[Example], terminal: bool) -> None:
        self.diagnostic, self.symbols = diagnostic, symbols_of(examples)
        length = diagnostic.length
        self.due = np.full(length, length - 1) if terminal else due_times(diagnostic)

    def with_rows(self, count: int) -> Self:
        scorer = copy.copy(self)
        scorer._make_rows(count)
        return scorer

    def _make_rows(self, count: int) -> None:
        self._times, self._states = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self._pending, self._returns = np.zeros((count, len(self.due))), np.zeros(count)

    def restart(self, rows: NDArray) -> None:
        for array in (self._times, self._states, self._pending, self._returns):
            array[rows] = 0

    def scores(
        self, rows: NDArray, examples: NDArray, prefixes: NDArray, lengths: NDArray
    ) -> NDArray[np.float64]:
        while len(behind := rows[self._times[rows] < lengths[rows]]):
            times = self._times[behind]
            symbols = self.symbols[examples[behind], times]
            tokens = choices_of(self.diagnostic, prefixes[behind, times].astype(np.int64))
            states, earned = step(self.diagnostic, symbols, times, self._states[behind], tokens)
            self._pending[behind, self.due[times]] += earned
            self._returns[behind] += self._pending[behind, times]
            self._times[behind], self._states[behind] = times + 1, states
        return self._returns[rows]

    def walk(self, examples: NDArray, ids: NDArray) -> tuple[NDArray, NDArray]:
        """For whole episodes, the state before each token and the reward that it earns."""
        return walk(self.diagnostic, self.symbols[examples], choices_of(self.diagnostic, ids))

    def as_rewards(self, earned: NDArray) -> NDArray:
        """Move the rewards `earned [rows, length]` to the steps at which they are due."""
        cells = np.arange(len(earned))[:, None] * len(self.due) + self.due
        return np.bincount(cells.ravel(), earned.ravel(), earned.size).reshape(earned.shape)
