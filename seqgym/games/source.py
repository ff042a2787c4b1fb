"""The keywords that name a game, and making one."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import gymnasium as gym

from seqgym.core.errors import UsageError
from seqgym.core.plugins import attributing_errors, find, import_from_here, is_path, name_of
from seqgym.core.settings import Bounds, Length
from seqgym.data.examples import Corpus, CorpusSource
from seqgym.data.reading.chats import MESSAGES
from seqgym.data.reading.memory import InMemory
from seqgym.data.user_data import UserData
from seqgym.games.transcripts import Exchange, Transcript, exchange_in

TurnCount = Annotated[int, Bounds(1, 10_000)]
_USUAL_TURNS = 100


@dataclass(frozen=True)
class GameSource(CorpusSource):
    """The keywords of every environment with turns."""

    max_turns: TurnCount | None = None
    """The most turns in an episode. By default the game's own time limit, or else 100."""
    max_reply: Length | None = None
    """The tokens for each reply that the observation space has room for. By default 256."""
    seeds: Annotated[int, Bounds(1, 1_000_000)] = 4096
    """How many seeds the training split has."""

    is_users: ClassVar[bool] = False
    """If so, it may draw from the global generators, which are then seeded for it."""
    length_key: ClassVar[str] = "max_turns"
    """The keyword that a scorecard's length sets."""

    @property
    def name(self) -> str:
        return type(self).__name__

    def make(self, is_pretrained: bool) -> Any:
        """A new game. One of ours explains itself in sentences to a pretrained model."""
        raise NotImplementedError

    def vocabulary(self) -> Sequence[str]:
        """The words of a model that is not pretrained."""
        return ()

    def demonstrations(self, seeds: range, is_pretrained: bool) -> list[Exchange]:
        """The transcripts to imitate. `seeds` are the training split's."""
        return []

    def turns_of(self, game: Any) -> int:
        limit = getattr(getattr(game, "spec", None), "max_episode_steps", None)
        return self.max_turns or limit or _USUAL_TURNS

    def read(self) -> Corpus:
        raise UsageError("A game has no fixed outputs to read or to score. Evaluate a run on it.")


@dataclass(frozen=True)
class Turns(GameSource):
    """A user's game."""

    game: str | Callable | None = None
    """A Gymnasium id, a class, a function that makes one, or a dotted path."""
    words: str | Sequence | None = None
    """The vocabulary of a model that is not pretrained, with spaces between the words. Any other
    word reads as `<unk>`, unless only its capitals or the punctuation around it differ. By default
    that of the transcripts."""
    data: str | os.PathLike | Iterable | None = None
    """Transcripts to imitate: chats, in which the game is the user, or those of `run.play`."""

    is_users = True

    def __post_init__(self) -> None:
        if not isinstance(self.words, str | None):
            object.__setattr__(self, "words", " ".join(map(str, self.words)))
        if isinstance(self.data, str | os.PathLike):
            object.__setattr__(self, "data", str(Path(self.data).expanduser().absolute()))
        elif not isinstance(self.data, InMemory | None):
            rows = (each.messages if isinstance(each, Transcript) else each for each in self.data)
            object.__setattr__(self, "data", InMemory.of(rows))

    @property
    def name(self) -> str:
        return self.game if isinstance(self.game, str) else name_of(self.game)

    @property
    def code(self) -> Any:
        """The user's class or function. None for an id."""
        if not isinstance(self.game, str):
            return self.game
        is_id = ":" in self.game or self.game in gym.registry or not is_path(self.game)
        return None if is_id else find("game", self.game, {})[1]

    def make(self, is_pretrained: bool) -> Any:
        if self.game is None:
            raise UsageError(
                "This environment needs game=: a Gymnasium id, a class, a function that makes one, "
                "or a dotted path."
            )
        if code := self.code:
            with attributing_errors("game", self.name):
                game = code()
        else:
            import_from_here()
            try:
                game = gym.make(self.name, disable_env_checker=True)
            except (gym.error.Error, ModuleNotFoundError) as error:
                raise UsageError(
                    f"Gymnasium cannot make the game {self.name}: {error} For another library's "
                    "game, give a function that makes it."
                ) from error
        if not _is_game(game):
            raise UsageError(f"The game {self.name} needs the methods reset and step.")
        return game

    def vocabulary(self) -> Sequence[str]:
        return str(self.words or "").split()

    def demonstrations(self, seeds: range, is_pretrained: bool) -> list[Exchange]:
        chats = UserData(data=self.data, source=MESSAGES, group=False, keep_overlap=True)
        return [*map(exchange_in, chats.read().splits["all"])] if self.data else []


def names_code(game: object) -> bool:
    """Whether making the game of that name would import something."""
    return isinstance(game, str) and game not in gym.registry and (is_path(game) or ":" in game)


def imported_game(name: str) -> type | None:
    """The class that a folder names, if this process has imported it and it is a game."""
    module, _, attribute = name.rpartition(".")
    found = vars(sys.modules[module]).get(attribute) if module in sys.modules else None
    return found if isinstance(found, type) and _is_game(found) else None


def _is_game(thing: object) -> bool:
    return all(callable(getattr(thing, method, None)) for method in ("reset", "step"))
