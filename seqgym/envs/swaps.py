"""The returns of outputs in which one token has been swapped for another."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqgym.core.compiling import kernel
from seqgym.envs.diagnostics.base import choices_of, tables_of
from seqgym.envs.diagnostics.scorer import DiagnosticScorer
from seqgym.envs.episodes import compute_rewards
from seqgym.envs.mdp import MDP
from seqgym.metrics.compiled import CompiledScorer

_CELLS = 1 << 22  # Of the outputs that are materialized at once.


class Written(NamedTuple):
    tokens: Any  # [rows, time]
    lengths: Any  # [rows]


class Swapper:
    """Scores variants of outputs, each made of a prefix, one token, and the rest of a tail.

    A variant ends at its first end-of-sequence or at the cap. If its tail runs out before either,
    it gets an end-of-sequence.
    """

    def __init__(self, mdp: MDP, reward_fn: Callable[..., NDArray] | None = None) -> None:
        """`reward_fn` gives the rewards of whole episodes, where they are not the MDP's."""
        self._mdp, self._has_reward_fn = mdp, reward_fn is not None
        # Only a variant's return is needed, so none of its prefixes is scored.
        terminal = mdp if mdp.reward == "terminal" else replace(mdp, reward="terminal")
        self._reward_fn = reward_fn or partial(compute_rewards, terminal)

    def returns(
        self, examples: NDArray, outputs: NDArray, tails: Written, tried: NDArray, skipped: int
    ) -> NDArray[np.float64]:
        """For each of `tried [rows, time, count]` that is not -1, the return of one variant.

        It is `outputs[row, :time]`, that token, and then `tails[row, time + skipped:]`.
        A diagnostic's noise is not added.
        """
        mdp = self._mdp
        if isinstance(mdp.scorer, DiagnosticScorer) and not self._has_reward_fn:
            mdp.ledger.scored += int((tried >= 0).sum())
            found = _by_tables(mdp.scorer, examples, outputs, tails.tokens, tried)
        else:  # Identical samples are scored once.
            keys = np.column_stack([examples, outputs, *tails, tried.reshape(len(tried), -1)])
            _, rows, copies = np.unique(
                keys.view(f"V{keys[0].nbytes}")[:, 0], return_index=True, return_inverse=True
            )
            distinct = (examples[rows], outputs[rows], *(each[rows] for each in tails), tried[rows])
            found = self._by_scoring(skipped, *distinct)[copies]
        return np.where(tried >= 0, found, 0)

    def _by_scoring(
        self,
        skipped: int,
        examples: NDArray,
        outputs: NDArray,
        tails: NDArray,
        tail_lengths: NDArray,
        tried: NDArray,
    ) -> NDArray[np.float64]:
        mdp, found = self._mdp, np.zeros(tried.shape)
        rule = (mdp.limits[examples], mdp.task.is_stop, [*mdp.task.stopping.stop_ids, 0][0])
        width = min(mdp.task.max_length, max(outputs.shape[1], tails.shape[1]) + 2)

        def write(cells: NDArray, variants: NDArray, lengths: NDArray) -> None:
            _write(cells, outputs, tails, tail_lengths, tried, skipped, *rule, variants, lengths)

        if isinstance(mdp.scorer, CompiledScorer) and not self._has_reward_fn:
            mdp.ledger.scored += int((tried >= 0).sum())
            return _from_prefixes(mdp.scorer, examples, outputs, tried, write, width)
        every, size = np.argwhere(tried >= 0), max(1, _CELLS // width)
        for start in range(0, len(every), size):
            cells = np.ascontiguousarray(every[start : start + size])
            variants = np.full((len(cells), width), mdp.task.target_tokenizer.pad_id, np.int32)
            write(cells, variants, lengths := np.zeros(len(cells), np.int64))
            found[*cells.T] = self._reward_fn(examples[cells[:, 0]], variants, lengths).sum(axis=1)
        return found


def _from_prefixes(
    scorer: CompiledScorer,
    examples: NDArray,
    outputs: NDArray,
    tried: NDArray,
    write: Callable,
    width: int,
) -> NDArray[np.float64]:
    """The kernels count each prefix once, and a variant continues from a copy of those counts."""
    count, found = len(outputs), np.zeros(tried.shape)
    rows = count * (1 + tried.shape[-1])  # The outputs' own, and then those of one step's variants.
    scorer, prefixes = scorer.with_rows(rows), np.zeros((rows, width), np.int32)
    indices, lengths = np.resize(examples, rows), np.zeros(rows, np.int64)
    prefixes[:count, : outputs.shape[1]] = outputs
    scorer.restart(np.arange(rows))
    for time in np.flatnonzero((tried >= 0).any(axis=(0, 2))):
        parents, places = np.nonzero(tried[:, time] >= 0)
        children, lengths[:count] = count + np.arange(len(parents)), time
        scorer.scores(np.unique(parents), indices, prefixes, lengths)
        scorer.branch(parents, children)
        indices[children] = examples[parents]
        cells = np.column_stack([parents, np.full_like(parents, time), places])
        write(cells, prefixes[count:], lengths[count:])
        found[parents, time, places] = scorer.scores(children, indices, prefixes, lengths)
    return found


def _by_tables(
    scorer: DiagnosticScorer, examples: NDArray, outputs: NDArray, tails: NDArray, tried: NDArray
) -> NDArray[np.float64]:
    """A diagnostic's variants all at once, from each tail's return from every state."""
    diagnostic = scorer.diagnostic
    next_states, rewards = tables_of(diagnostic, scorer.symbols[examples])
    rows, times = np.arange(len(outputs))[:, None], np.arange(diagnostic.length)
    kept = (rows, times, slice(None), choices_of(diagnostic, tails))
    tail_states, tail_rewards = next_states[kept], rewards[kept]
    later = np.zeros((len(rows), len(times) + 1, diagnostic.states))
    for time in times[::-1]:
        later[:, time] = tail_rewards[:, time] + later[rows, time + 1, tail_states[:, time]]
    states, earned = scorer.walk(examples, outputs)
    rows, times = rows[..., None], times[:, None]
    swap = (rows, times, states[..., None], choices_of(diagnostic, tried))
    before = (earned.cumsum(axis=1) - earned)[..., None]
    return before + rewards[swap] + later[rows, times + 1, next_states[swap]]


@kernel
def _write(
    cells: NDArray,
    outputs: NDArray,
    tails: NDArray,
    tail_lengths: NDArray,
    tried: NDArray,
    skipped: int,
    caps: NDArray,
    is_stop: NDArray,
    stop_id: int,
    variants: NDArray,
    lengths: NDArray,
) -> None:
    """A variant for each row of `cells`, which is a place in `tried`."""
    for variant in range(len(cells)):
        row, time, place = cells[variant]
        for before in range(time):
            variants[variant, before] = outputs[row, before]
        variants[variant, time] = token = tried[row, time, place]
        length, following = time + 1, time + skipped
        while length < caps[row] and not is_stop[token]:
            token = tails[row, following] if following < tail_lengths[row] else stop_id
            variants[variant, length] = token
            length, following = length + 1, following + 1
        lengths[variant] = length
