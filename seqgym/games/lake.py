"""Gymnasium's FrozenLake, whose table of transitions gives exact values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from gymnasium.envs.toy_text.frozen_lake import MAPS, FrozenLakeEnv, generate_random_map
from numpy.typing import NDArray

from seqgym.core.settings import Bounds
from seqgym.games.source import GameSource

_TURNS = 64


@dataclass(frozen=True)
class Lake(GameSource):
    """A move may slip to either side, so credit must tell skill from luck."""

    size: Annotated[int, Bounds(2, 16)] = 4
    """The side of the lake. 4 and 8 have Gymnasium's own maps."""
    slippery: bool = True
    """Whether a move may slip to either side."""

    def make(self, is_pretrained: bool) -> Any:
        squares = MAPS.get(f"{self.size}x{self.size}") or generate_random_map(self.size, seed=0)
        return FrozenLakeEnv(desc=squares, is_slippery=self.slippery)

    def turns_of(self, game: Any) -> int:
        return self.max_turns or _TURNS

    @cached_property
    def table(self) -> tuple[NDArray, NDArray]:
        """The mean rewards `[square, move]`, and the chances of going on `[square, move, next]`."""
        squares = self.make(False).P
        rewards, chances = np.zeros((len(squares), 4)), np.zeros((len(squares), 4, len(squares)))
        for square, move in np.ndindex(rewards.shape):
            for chance, following, reward, is_over in squares[square][move]:
                rewards[square, move] += chance * reward
                chances[square, move, following] += chance * (not is_over)
        return rewards, chances

    @property
    def best_return(self) -> float:
        return self._value(np.max)

    @property
    def random_return(self) -> float:
        return self._value(np.mean)

    def _value(self, over_moves: Any) -> float:
        rewards, chances = self.table
        values = np.zeros(len(rewards))
        for _ in range(self.turns_of(None)):
            values = over_moves(rewards + chances @ values, axis=1)
        return float(values[0])
