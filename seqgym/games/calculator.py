"""Multiplication that a small model cannot do without a tool."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import gymnasium as gym

from seqgym.core.settings import Bounds
from seqgym.games.source import GameSource
from seqgym.games.transcripts import Exchange

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_EXPRESSION = re.compile(r"([0-9]{1,30})([-+*])([0-9]{1,30})=?")
_TURNS = 3


@dataclass(frozen=True)
class Calculator(GameSource):
    """An expression gets its value as the reply. Anything else is the answer, which is paid."""

    digits: Annotated[int, Bounds(1, 6)] = 3
    """Of each of the two factors."""
    tool: bool = True
    """Without it, the first turn is the answer."""
    transcripts: Annotated[int, Bounds(0, 1_000_000)] = 128
    """How many of the training seeds come with the right play, for the warm start."""

    best_return, random_return = 1.0, 0.0

    def make(self, is_pretrained: bool) -> Any:
        return _Game(self.digits, self.tool, is_pretrained)

    def vocabulary(self) -> Sequence[str]:
        return [*"0123456789", *_OPERATORS]

    def turns_of(self, game: Any) -> int:
        return self.max_turns or _TURNS

    def demonstrations(self, seeds: range, is_pretrained: bool) -> list[Exchange]:
        game = self.make(is_pretrained)
        found: list[Exchange] = []
        for seed in seeds[: self.transcripts]:
            question, call, answer = game.reset(seed=seed)[0], game.question, game.answer
            found.append(
                [(question, call), (answer, answer)] if self.tool else [(question, answer)]
            )
        return found


class _Game(gym.Env):
    """White space does not count, so that a model of words can have a token for each digit."""

    def __init__(self, digits: int, has_tool: bool, in_sentences: bool) -> None:
        self._digits, self._has_tool, self._in_sentences = digits, has_tool, in_sentences

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[str, dict]:
        super().reset(seed=seed)
        a, b = self.np_random.integers(10 ** (self._digits - 1), 10**self._digits, 2).tolist()
        self.question, self.answer = self._spelt(f"{a}*{b}"), self._spelt(str(a * b))
        if not self._in_sentences:
            return self.question, {}
        offer = "Write only an expression, such as 12*34, and I will reply with its value. "
        return f"What is {self.question}? {offer * self._has_tool}Answer with only the number.", {}

    def step(self, action: str) -> tuple[str, float, bool, bool, dict]:
        text = "".join(action.split())
        if self._has_tool and (found := _EXPRESSION.fullmatch(text)):
            value = _OPERATORS[found[2]](int(found[1]), int(found[3]))
            return self._spelt(str(value)), 0.0, False, False, {}
        is_right = self._spelt(text) == self.answer
        return "right" if is_right else "wrong", float(is_right), True, False, {}

    def _spelt(self, text: str) -> str:
        return text if self._in_sentences else " ".join(text)
