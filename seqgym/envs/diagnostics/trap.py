"""`Trap`: it punishes myopic credit."""

from numpy.typing import NDArray

from seqgym.envs.diagnostics.aligned import Aligned

_ROUND = 8


class Trap(Aligned):
    """At each symbol one token is a bait, whose reward is 1 now and -2 at the end of its round.

    A round is seven such choices and then the penalty, whose own token is not read. The state
    counts the round's baits. Rewards are divided by the number of choices. The best return is 0.
    """

    states = _ROUND

    def step(self, symbol: NDArray, time: NDArray, state: NDArray, token: NDArray) -> tuple:
        choices = self.length - -(-self.length // _ROUND)
        is_penalty = (time % _ROUND == _ROUND - 1) | (time == self.length - 1)
        is_bait = (token != symbol % 2) & ~is_penalty
        baits = (state + is_bait) * ~is_penalty % _ROUND
        return baits, (is_bait - 2 * state * is_penalty) / choices
