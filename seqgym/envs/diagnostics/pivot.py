"""`Pivot`: it punishes discounting, and credit that leaks onto idle tokens."""

import numpy as np
from numpy.typing import NDArray

from seqgym.envs.diagnostics.base import Diagnostic

_PIVOTS, _SYMBOLS, _MARK = 3, 32, 0


class Pivot(Diagnostic):
    """Only the three tokens that follow a mark count, and the last step rewards them.

    The right token is its symbol's parity, and no mark is in the last quarter. The same symbols
    fill the idle positions, so any credit that those get is noise in the very weights that have
    something to learn. The state says whether the last symbol was the mark.
    """

    states = 2

    def source(self, random: np.random.RandomState) -> NDArray:
        symbols = 1 + random.randint(_SYMBOLS, size=self.length)
        symbols[2 * random.permutation(3 * self.length // 8)[:_PIVOTS]] = _MARK
        return symbols

    def step(self, symbol: NDArray, time: NDArray, state: NDArray, token: NDArray) -> tuple:
        return symbol == _MARK, state * (token == symbol % 2) / _PIVOTS

    def paid_at(self, time: NDArray) -> int:
        return self.length - 1
