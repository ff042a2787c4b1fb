"""The instances of one game, which episodes borrow."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.core.plugins import attribute_error
from seqgym.core.printing import shortened
from seqgym.games.chance import keeping_global_generators, seed_global_generators
from seqgym.games.language import Spaces
from seqgym.games.source import GameSource
from seqgym.games.transcripts import Value


class Rules:
    def __init__(self, source: GameSource, is_pretrained: bool) -> None:
        self.source, self._is_pretrained = source, is_pretrained
        self._idle = [first := source.make(is_pretrained)]
        self.spaces, self.max_turns = Spaces.of(first, source.name), source.turns_of(first)
        if source.is_users and (second := source.make(is_pretrained)) is first:
            raise UsageError(
                f"The game {source.name} gives the same object each time. Episodes are played "
                "side by side, so it must make a new one."
            )
        self._idle += [second] if source.is_users else []
        self._first: dict[int, Value] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy makes instances of its own."""
        return Rules, (self.source, self._is_pretrained)

    def isolated(self) -> AbstractContextManager:
        """A block in which the game runs. Whatever it seeds or draws, no one else is affected."""
        return keeping_global_generators() if self.source.is_users else nullcontext()

    def borrow(self) -> Any:
        return self._idle.pop() if self._idle else self.source.make(self._is_pretrained)

    def give_back(self, game: Any) -> None:
        self._idle.append(game)

    def reset(self, game: Any, seed: int) -> Value:
        """The first observation. It is an example's source, so the seed must decide it."""
        if self.source.is_users:
            seed_global_generators(seed)
        try:
            result = game.reset(seed=seed)
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise UsageError(
                    f"reset returned {shortened(repr(result))}, and must return "
                    "(observation, info)."
                )
            observation = self.spaces.observation(*result)
            if (first := self._first.setdefault(seed, observation)) != observation:
                raise UsageError(
                    f"reset gave {shortened(repr(first))} and then {shortened(repr(observation))}, "
                    "and the seed must decide that. Call super().reset(seed=seed), and draw from "
                    "self.np_random."
                )
        except Exception as error:
            attribute_error(error, f"The game {self.source.name}", f" with seed {seed}, at reset")
            raise
        return observation
