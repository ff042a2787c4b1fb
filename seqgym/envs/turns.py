"""Episodes of a game, as the Gymnasium and Stable-Baselines3 environments step them."""

from typing import Any, cast

import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import ArrayLike, NDArray

from seqgym.core.errors import UsageError
from seqgym.core.printing import visible
from seqgym.envs.episodes import integers, out_of_range
from seqgym.envs.mdp import MDP
from seqgym.envs.views import ObservedEpisodes
from seqgym.games.match import Match
from seqgym.games.task import GameTask

_REPLY = 256


def observed_episodes(mdp: MDP, count: int) -> ObservedEpisodes:
    return (GameEpisodes if mdp.game else ObservedEpisodes)(mdp, count)


class GameEpisodes(ObservedEpisodes):
    """The prefix holds the replies too, so it grows by more than one id when a turn ends."""

    def __init__(self, mdp: MDP, count: int) -> None:
        self.mdp, self._task = mdp, cast(GameTask, mdp.task)
        rules, is_one_token = self._task.rules, self._task.language.has_one_token_replies
        reply = rules.source.max_reply or (1 if is_one_token else _REPLY)
        room = self._task.max_length + (rules.max_turns - 1) * reply
        self.prefixes = np.full((count, room), self._task.target_tokenizer.pad_id, np.int32)
        self.indices, self.lengths = np.zeros(count, np.int64), np.zeros(count, np.int64)
        self.scores, self.over = np.zeros(count), np.ones(count, bool)
        self._matches: list[Match | Any] = [None] * count
        self._keep_sources(count)
        self._noise_streams = [np.random.default_rng() for _ in range(count)]

    def reset(self, rows: NDArray[np.int64], indices: ArrayLike) -> None:
        examples = _below(indices, len(self.mdp.examples), "index", len(rows))
        lucks = [int(self._noise_streams[row].integers(2**62)) for row in rows]
        for row, match in zip(rows, self._task.begin(self.mdp.split, examples, lucks), strict=True):
            self._matches[row] = match
        self.indices[rows], self.prefixes[rows] = examples, self._task.target_tokenizer.pad_id
        self.lengths[rows], self.scores[rows], self.over[rows] = 0, 0, False
        self._fill_sources(rows)

    def step(self, rows: NDArray[np.int64], actions: ArrayLike) -> NDArray[np.float64]:
        tokens = _below(actions, len(self._task.target_tokenizer), "action", len(rows))
        if self.over[rows].any():
            raise ResetNeeded("The episode has ended, or not begun: call reset() before step().")
        self.mdp.ledger.scored += len(rows)
        with self._task.rules.isolated():
            return np.array(
                [self._write(*each) for each in zip(rows.tolist(), tokens, strict=True)]
            )

    def _write(self, row: int, token: int) -> float:
        match, self.over[row] = self._matches[row], True  # It stays so if the game fails.
        reward = match.write(token)
        if len(match.read) > self.prefixes.shape[1]:
            raise UsageError(
                f"The episode with seed {match.seed} has {len(match.read):,} tokens, and an "
                f"observation has room for {self.prefixes.shape[1]:,}. Raise max_reply."
            )
        self.prefixes[row, self.lengths[row] : len(match.read)] = match.read[self.lengths[row] :]
        self.lengths[row], self.over[row] = len(match.read), match.is_over
        self.scores[row] += reward
        return reward

    def _text(self, row: int) -> str:
        if (match := self._matches[row]) is None:
            return ""
        lines, begun = [*match.transcript.lines()], match.open_turn
        lines += [f"agent   {self._task.target_tokenizer.decode(begun)}"] * bool(begun)
        lines.append(f"return  {self.scores[row]:.4f}")
        return "".join(f"{visible(line)}\n" for line in lines)


def _below(values: ArrayLike, limit: int, what: str, count: int) -> list[int]:
    found = integers(values, limit, what, count).tolist()
    if not all(0 <= each < limit for each in found):
        raise out_of_range(values, limit, what)
    return found
