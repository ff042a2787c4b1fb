"""One episode of a game, token by token."""

import math
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from seqgym.core.errors import UsageError
from seqgym.core.plugins import attribute_error
from seqgym.core.printing import shortened
from seqgym.games.chance import seed_global_generators, seed_own_generators
from seqgym.games.transcripts import Transcript, Turn, Value

if TYPE_CHECKING:
    from seqgym.games.rules import Rules
    from seqgym.games.task import GameTask

_SHOWN_TURNS = 20
_FLOAT32_MAX = 3.4e38


class Match:
    """The seed decides the first state, and `luck` all that the game draws after it.

    So the samples of a source begin alike and go on independently, and any episode can be played
    again up to a token, to branch from there.
    """

    def __init__(self, task: "GameTask", seed: int, luck: int) -> None:
        self._task, self.seed = task, seed
        self.read: list[int] = []
        """What follows the source: the agent's ids and the replies'."""
        self.places: list[int] = []
        """Where in `read` each of the agent's ids is."""
        self.rewards: list[float] = []
        self.turn_numbers: list[int] = []
        self.turns: list[Turn] = []
        self.is_over = self.is_capped = False
        self.open_turn: list[int] = []
        self._game = task.rules.borrow()
        self.observation = task.rules.reset(self._game, seed)
        self.change_luck(luck)

    def __getstate__(self) -> dict[str, Any]:
        """One that is over goes to another process without its game."""
        return vars(self) | ({"_task": None, "_game": None} if self.is_over else {})

    @property
    def rules(self) -> "Rules":
        return self._task.rules

    @property
    def observations(self) -> list[Value]:
        """Those that its turns began from."""
        return [turn.observation for turn in self.turns]

    @property
    def transcript(self) -> Transcript:
        return Transcript(self.seed, [*self.turns], self.observation)

    def change_luck(self, luck: int) -> None:
        """For the rest of the episode."""
        self.luck, self._is_seeded = luck, False

    def write(self, token: int) -> float:
        """Append one of the agent's ids. If that ends its turn, the game takes a step.

        Call it within `Rules.isolated`.
        """
        task, reward = self._task, 0.0
        self.places.append(len(self.read))
        self.read.append(token)
        self.turn_numbers.append(len(self.turns))
        self.open_turn.append(token)
        if len(self.open_turn) == task.turn_length or token in task.target_tokenizer.stop_ids:
            reward = self._take(task.language.action(self.open_turn))
            self.open_turn = []
            if self.is_over:
                task.rules.give_back(self._game)
            else:
                self.read += task.language.reply(self.observation, token)
        self.rewards.append(reward)
        return reward

    def _take(self, action: Value) -> float:
        rules = self._task.rules
        if not self._is_seeded:
            is_users = rules.source.is_users  # Ours hold one generator, and need no search.
            seed_own_generators(self._game if is_users else self._game.np_random, self.luck)
            self._is_seeded = True
        if rules.source.is_users:
            seed_global_generators(hash((self.luck, len(self.turns))))
        try:
            observation, reward, has_ended, info = _checked_step(self._game.step(action))
            if not has_ended:
                observation = rules.spaces.observation(observation, info)
        except Exception as error:
            self.is_over = True
            attribute_error(error, f"The game {rules.source.name}", self._so_far(action))
            raise
        self.turns.append(Turn(self.observation, action, reward))
        # The model never reads the last observation, so that may be anything.
        is_number = isinstance(observation, int | np.integer)
        self.observation = int(observation) if is_number else str(observation)
        self.is_capped = not has_ended and len(self.turns) == self._task.max_turns
        self.is_over = has_ended or self.is_capped
        return reward

    def _so_far(self, action: Value) -> str:
        pairs = [*(turn[:2] for turn in self.turns), (self.observation, action)]
        shown = [" -> ".join(shortened(repr(each)) for each in pair) for pair in pairs]
        shown = ["..."] * (len(shown) > _SHOWN_TURNS) + shown[-_SHOWN_TURNS:]
        return f" with seed {self.seed}, at turn {len(pairs)} of the transcript {'; '.join(shown)}"


def _checked_step(result: Any) -> tuple[Any, float, bool, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 5):
        raise UsageError(
            f"step returned {shortened(repr(result))}, and must return "
            "(observation, reward, terminated, truncated, info)."
        )
    observation, reward, terminated, truncated, info = result
    is_number = isinstance(reward, float | Real) or getattr(reward, "shape", None) == ()
    if not (is_number and math.fabs(reward) < _FLOAT32_MAX):
        raise UsageError(f"The reward {shortened(repr(reward))} is not a finite number.")
    return observation, float(reward), bool(terminated or truncated), info
