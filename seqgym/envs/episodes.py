"""The episode engine, which makes transitions and gives rewards.

The loops over rows are compiled: as numpy calls they would cost more than BLEU does.
"""

import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import ArrayLike, NDArray

from seqgym.core.compiling import helper, kernel
from seqgym.core.errors import UsageError
from seqgym.envs.diagnostics.scorer import DiagnosticScorer
from seqgym.envs.mdp import MDP

_DONE, _NO_SUCH_ACTION, _WAS_OVER = range(3)


class Episodes:
    """A batch of episodes in arrays, one to a row. A row is over until it is reset."""

    def __init__(self, mdp: MDP, count: int) -> None:
        self.mdp = mdp
        self._tokenizer = mdp.task.target_tokenizer
        self._scorer = mdp.scorer.with_rows(count)
        shape = (count, mdp.task.max_length)
        self.indices = np.zeros(count, np.int64)
        """Each row's example."""
        self.prefixes = np.full(shape, self._tokenizer.pad_id, np.int32)
        self.lengths = np.zeros(count, np.int64)
        self.rewards = np.zeros(shape)
        """The reward of each token of the prefix. Past its end lie earlier episodes' rewards."""
        self.scores = np.zeros(count)
        """The last score taken: at the end of an episode, that of its output."""
        self.over = np.ones(count, bool)
        self._is_stop = mdp.task.is_stop
        self._actions = len(self._tokenizer)
        self._scores_every_step = self._scorer.sees_every_step or mdp.reward == "delta"
        caps = np.zeros(count, np.int64)
        self._arrays = (caps, self.prefixes, self.lengths, self.over)

    def reset(self, rows: NDArray[np.int64], indices: ArrayLike) -> None:
        """Start `rows` on the examples `indices`."""
        limits, pad_id = self.mdp.limits, self._tokenizer.pad_id
        examples = integers(indices, len(limits), "index", len(rows))
        if not _begin(rows, examples, limits, pad_id, self.indices, self.scores, *self._arrays):
            raise out_of_range(indices, len(limits), "index")
        self._scorer.restart(rows)

    def step(self, rows: NDArray[np.int64], actions: ArrayLike) -> NDArray[np.float64]:
        """Append a token to each of `rows` and return their rewards. An error changes nothing."""
        tokens = integers(actions, self._actions, "action", len(rows))
        outcome = _append(rows, tokens, self._actions, self._is_stop, *self._arrays)
        if outcome == _NO_SUCH_ACTION:
            raise out_of_range(actions, self._actions, "action")
        if outcome == _WAS_OVER:
            raise ResetNeeded("The episode has ended, or not begun: call reset() before step().")
        scored = rows if self._scores_every_step else rows[self.over[rows]]
        try:
            scores = self._scorer.scores(scored, self.indices, self.prefixes, self.lengths)
        except BaseException:  # A user's metric may raise.
            self.lengths[rows] -= 1
            self.prefixes[rows, self.lengths[rows]] = self._tokenizer.pad_id
            self.over[rows] = False
            self._scorer.restart(rows)
            raise
        if not self._scorer.sees_every_step:
            self.mdp.ledger.scored += len(scored)
        rewards = np.empty(len(rows))
        _assign_rewards(rows, scored, scores, rewards, self.lengths, self.rewards, self.scores)
        return rewards


def compute_rewards(
    mdp: MDP, indices: NDArray, tokens: NDArray, lengths: NDArray
) -> NDArray[np.float64]:
    """The rewards `[batch, time]` of whole episodes `tokens[row, :lengths[row]]`; 0 after each."""
    if isinstance(scorer := mdp.scorer, DiagnosticScorer) and _are_whole(mdp, tokens, lengths):
        mdp.ledger.scored += tokens.size if mdp.reward == "delta" else len(tokens)
        return scorer.as_rewards(scorer.walk(indices, tokens)[1])
    episodes = Episodes(mdp, len(indices))
    episodes.reset(np.arange(len(indices)), indices)
    episodes._scorer.prefetch(indices, tokens, lengths)
    rewards = np.zeros(tokens.shape)
    for time in range(lengths.max(initial=0)):
        rows = np.flatnonzero(lengths > time)
        rewards[rows, time] = episodes.step(rows, tokens[rows, time])
    if not episodes.over.all():
        raise UsageError(
            "A whole episode must stop at end-of-sequence, the length cap or the last word to tag."
        )
    return rewards


def _are_whole(mdp: MDP, tokens: NDArray, lengths: NDArray) -> bool:
    """Whether a diagnostic's episodes can be scored at once. Stepping says what is wrong if not."""
    is_full = tokens.shape[1] == mdp.limits[0] and (lengths == mdp.limits[0]).all()
    return bool(is_full and ((tokens >= 0) & (tokens < len(mdp.task.target_tokenizer))).all())


@helper
def _all_below(values: NDArray, limit: int) -> bool:
    within = True
    for place in range(len(values)):
        within &= (values[place] >= 0) & (values[place] < limit)
    return within


@kernel
def _begin(
    rows: NDArray,
    examples: NDArray,
    limits: NDArray,
    pad_id: int,
    indices: NDArray,
    scores: NDArray,
    caps: NDArray,
    prefixes: NDArray,
    lengths: NDArray,
    over: NDArray,
) -> bool:
    """False, with nothing done, if there is no such example. No later kernel checks bounds."""
    if not _all_below(examples, len(limits)):
        return False
    for place, row in enumerate(rows):
        for time in range(prefixes.shape[1]):
            prefixes[row, time] = pad_id
        indices[row], caps[row] = examples[place], limits[examples[place]]
        lengths[row], scores[row], over[row] = 0, 0, False
    return True


@kernel
def _append(
    rows: NDArray,
    tokens: NDArray,
    actions: int,
    is_stop: NDArray,
    caps: NDArray,
    prefixes: NDArray,
    lengths: NDArray,
    over: NDArray,
) -> int:
    """The transition, and the stopping rule by its tables. Anything but _DONE changed nothing."""
    if not _all_below(tokens, actions):
        return _NO_SUCH_ACTION
    for row in rows:
        if over[row]:
            return _WAS_OVER
    for place, row in enumerate(rows):
        prefixes[row, lengths[row]] = tokens[place]
        lengths[row] += 1
        over[row] = is_stop[tokens[place]] | (lengths[row] == caps[row])
    return _DONE


@kernel
def _assign_rewards(
    rows: NDArray,
    scored: NDArray,
    new_scores: NDArray,
    rewards: NDArray,
    lengths: NDArray,
    history: NDArray,
    scores: NDArray,
) -> None:
    """The reward: the change since the last score taken. `scored` are some of `rows`, in order."""
    taken = 0
    for place, row in enumerate(rows):
        rewards[place] = 0
        if taken < len(scored) and scored[taken] == row:
            rewards[place], scores[row] = new_scores[taken] - scores[row], new_scores[taken]
            taken += 1
        history[row, lengths[row] - 1] = rewards[place]


def integers(values: ArrayLike, limit: int, what: str, count: int) -> NDArray[np.int64]:
    array = np.asarray(values).ravel()
    if len(array) != count:
        raise UsageError(f"Expected one {what} for each of {count} episodes, not {len(array)}.")
    if array.dtype.kind not in "iu" and count:
        raise UsageError(
            f"An {what} must be an integer from 0 to {limit - 1}, not {array.tolist()[0]!r}."
        )
    return array.astype(np.int64, copy=False)


def out_of_range(values: ArrayLike, limit: int, what: str) -> UsageError:
    wrong = next(value for value in np.ravel(values).tolist() if not 0 <= value < limit)
    return UsageError(f"The {what} {wrong} is out of range: it must be from 0 to {limit - 1}.")
