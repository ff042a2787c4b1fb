"""`Chain`: it punishes penalizing the good tokens before a mistake."""

from numpy.typing import NDArray

from seqgym.envs.diagnostics.aligned import Aligned


class Chain(Aligned):
    """`Aligned`, but nothing counts after the first mistake. The state says if there was one."""

    states = 2

    def step(self, symbol: NDArray, time: NDArray, state: NDArray, token: NDArray) -> tuple:
        is_broken = (state == 1) | (token != symbol % 2)
        return is_broken, ~is_broken / self.length
