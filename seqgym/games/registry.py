"""Games by the name of their corpus."""

from seqgym.games.calculator import Calculator
from seqgym.games.guess import Guess
from seqgym.games.lake import Lake
from seqgym.games.source import GameSource, Turns

GAMES: dict[str, type[GameSource]] = {
    kind.__name__.lower(): kind for kind in (Turns, Lake, Guess, Calculator)
}
GAME_KEYWORDS = {"metric": "return", "reward": "delta"}
"""What an environment with turns takes for these, and nothing else."""


def is_game(corpus: object) -> bool:
    return corpus in [*GAMES]
