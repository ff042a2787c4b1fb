"""Finding a number from `higher` and `lower`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import gymnasium as gym

from seqgym.core.settings import Bounds
from seqgym.games.source import GameSource, TurnCount


@dataclass(frozen=True)
class Guess(GameSource):
    """A reply says only whether the number is higher or lower, so the policy must remember."""

    numbers: Annotated[int, Bounds(2, 65_536)] = 15
    """The secret is from 1 to this."""
    turns: TurnCount = 4
    """How many guesses an episode allows."""

    length_key = "turns"

    def make(self, is_pretrained: bool) -> Any:
        return _Game(self.numbers, self.turns_of(None), is_pretrained)

    def vocabulary(self) -> Sequence[str]:
        return ("guess", "higher", "lower")

    def turns_of(self, game: Any) -> int:
        return min(self.turns, self.max_turns or self.turns)

    @property
    def best_return(self) -> float:
        """That of bisection."""
        return min(self.numbers, 2 ** self.turns_of(None) - 1) / self.numbers

    @property
    def random_return(self) -> float:
        return 1 - (1 - 1 / self.numbers) ** self.turns_of(None)


class _Game(gym.Env):
    def __init__(self, numbers: int, turns: int, in_sentences: bool) -> None:
        self._numbers, self._turns, self._opening = numbers, turns, "guess"
        if in_sentences:
            self._opening = (
                f"Guess my number from 1 to {numbers} in {turns} tries. I will say whether it is "
                "higher or lower. Reply with one number."
            )
        else:
            self.action_space = gym.spaces.Discrete(numbers, start=1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[str, dict]:
        super().reset(seed=seed)
        self._secret, self._left = 1 + int(self.np_random.integers(self._numbers)), self._turns
        return self._opening, {}

    def step(self, action: int | str) -> tuple[str, float, bool, bool, dict]:
        """In text, the guess is the last number."""
        self._left -= 1
        guess = [None, *map(int, re.findall(r"[0-9]{1,9}", str(action)))][-1]
        if guess == self._secret:
            return "right", 1.0, True, False, {}
        reply = "higher" if guess is None or guess < self._secret else "lower"
        return "Reply with one number." if guess is None else reply, 0.0, not self._left, False, {}
