"""`Aligned`: it punishes giving every token the whole return."""

import numpy as np
from numpy.typing import NDArray

from seqgym.envs.diagnostics.base import Diagnostic


class Aligned(Diagnostic):
    """Each token is right or wrong for its symbol, and is rewarded at once.

    Position t has the symbols 2t and 2t + 1, and the right token is a symbol's parity. A policy
    must learn each symbol by itself, so a longer episode holds no more lessons about any one.
    """

    def source(self, random: np.random.RandomState) -> NDArray:
        return 2 * np.arange(self.length) + random.randint(2, size=self.length)

    def step(self, symbol: NDArray, time: NDArray, state: NDArray, token: NDArray) -> tuple:
        return state, (token == symbol % 2) / self.length
