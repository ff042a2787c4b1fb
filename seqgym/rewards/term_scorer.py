"""Scoring prefixes under a reward that is more than one built-in metric."""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from seqgym.data.examples import columns_of
from seqgym.data.task import Task
from seqgym.metrics.base import Metric, PrefixScorer
from seqgym.rewards.batched import BatchedMetric, Value, nothing_applies
from seqgym.rewards.completions import Completion, Completions
from seqgym.rewards.ledger import Ledger
from seqgym.rewards.sums import log_names, terms_of

Cell = tuple[int, int]
"""A row, and the length of one of its prefixes."""


class Setting(NamedTuple):
    """What is the same for all of a scorer's episodes."""

    task: Task
    split: str
    is_delta: bool
    """Whether the reward is `delta`."""
    ledger: Ledger

    def completions(self, cells: Sequence[Cell], examples: NDArray, tokens: NDArray) -> Completions:
        task, rows = self.task, []
        split, is_tags = task.split(self.split), task.stopping.has_fixed_length
        for row, length in cells:
            index, ids = int(examples[row]), tokens[row, :length].tolist()
            finished = (
                length == task.limits(self.split)[index] if is_tags else task.is_stop[ids[-1]]
            )
            rows.append(Completion(split[index], index, ids, bool(finished)))
        return Completions(rows, self.split, task.target_tokenizer, self.ledger)


class _BatchedTerm:
    """One batched metric's running total after each token of each row. NaN stands for None."""

    def __init__(self, metric: BatchedMetric, setting: Setting, count: int) -> None:
        self._metric, self._setting = metric, setting
        self.totals = np.zeros((count, setting.task.max_length + 1))
        self._was_per_token = np.ones(self.totals.shape, bool)
        """Whether a stepped episode's token had its reward from a list."""

    def step(
        self, rows: NDArray, ends: NDArray, examples: NDArray, prefixes: NDArray, lengths: NDArray
    ) -> int:
        """Fill in the newest token of each row. Returns how many outputs it was asked to score."""
        cells = list(zip(rows.tolist(), lengths[rows].tolist(), strict=True))
        last = [cell for cell, is_end in zip(cells, ends, strict=True) if is_end]
        kind, is_delta = self._metric.is_per_token, self._setting.is_delta
        sees_all = is_delta or kind is not False
        try:
            values, count = self._score(cells if sees_all else last, examples, prefixes)
        except Exception:
            # It was shown unfinished outputs only to learn whether it rewards single tokens.
            if is_delta or kind is not None or last == cells:
                raise
            values, count = self._score(last, examples, prefixes)
        for (row, length), is_end in zip(cells, ends, strict=True):
            value, before = values.get((row, length)), self.totals[row, length - 1]
            self._was_per_token[row, length] = isinstance(value, list)
            if isinstance(value, list):  # It makes up for any steps at which it gave no list.
                is_next = self._was_per_token[row, length - 1]
                self.totals[row, length] = before + value[-1] if is_next else sum(value)
            else:
                self._set_total(row, length, value, is_end)
        return count

    def prefetch(self, examples: NDArray, tokens: NDArray, lengths: NDArray) -> int:
        """Fill in whole episodes. Returns how many outputs it was asked to score."""

        def prefixes(cells: list[Cell]) -> list[Cell]:
            is_wanted = self._setting.is_delta
            return [(row, n) for row, length in cells if is_wanted for n in range(1, length)]

        whole = list(enumerate(lengths.tolist()))
        is_per_token = self._metric.is_per_token
        values, count = self._score(
            whole + ([] if is_per_token else prefixes(whole)), examples, tokens
        )
        if is_per_token:  # It may still give some outputs a single number.
            others = [cell for cell in whole if not isinstance(values[cell], list)]
            more, added = self._score(prefixes(others), examples, tokens)
            values, count = values | more, count + added
        for row, length in whole:
            if isinstance(each := values[row, length], list):
                self.totals[row, 1 : length + 1] = np.cumsum(each)
                continue
            for time in range(1, length + 1):
                value = values.get((row, time))
                self._set_total(
                    row, time, sum(value) if isinstance(value, list) else value, time == length
                )
        return count

    def _set_total(self, row: int, length: int, value: float | None, is_end: bool) -> None:
        """A prefix that has no score keeps that of the one before."""
        if not is_end and (value is None or not self._setting.is_delta):
            value = self.totals[row, length - 1]
        self.totals[row, length] = np.nan if value is None else value

    def _score(
        self, cells: list[Cell], examples: NDArray, tokens: NDArray
    ) -> tuple[dict[Cell, Value], int]:
        """In one call. Under `delta`, equal prefixes of one example are scored once.

        Otherwise every episode is shown, since a function may compare a source's samples.
        """
        split = self._setting.task.split(self._setting.split)

        def key(row: int, length: int) -> Hashable:
            example = split[examples[row]]
            source = examples[row] if columns_of(example) else example
            return (source, tokens[row, :length].tobytes()) if self._setting.is_delta else row

        firsts: dict[Hashable, Cell] = {}
        asked = {cell: firsts.setdefault(key(*cell), cell) for cell in cells}
        batch = self._setting.completions([*firsts.values()], examples, tokens)
        values = dict(zip(firsts.values(), self._metric.values(batch), strict=True))
        return {cell: values[first] for cell, first in asked.items()}, len(batch)


class TermScorer(PrefixScorer):
    """The running total of a weighted sum, whose terms each keep their own way of scoring.

    It logs each term of a sum. With a batched term, it times the reward and counts for itself.
    """

    def __init__(
        self, metric: Metric, setting: Setting, scorer_of: Callable[[Metric], PrefixScorer]
    ) -> None:
        """`scorer_of` is for the terms that are not batched."""
        self._metric, self._setting = metric, setting
        self._weights = [weight for weight, _ in terms_of(metric)]
        self._names = log_names(metric)
        self._unbatched = {
            place: scorer_of(part)
            for place, part in enumerate(metric.parts)
            if not isinstance(part, BatchedMetric)
        }
        self.sees_every_step = len(self._unbatched) < len(metric.parts)
        self._batched: dict[int, _BatchedTerm] = {}
        self._is_prefetched = False

    def with_rows(self, count: int) -> Self:
        scorer = copy.copy(self)
        scorer._unbatched = {
            place: each.with_rows(count) for place, each in self._unbatched.items()
        }
        scorer._batched = {
            place: _BatchedTerm(part, self._setting, count)
            for place, part in enumerate(self._metric.parts)
            if isinstance(part, BatchedMetric)
        }
        return scorer

    def restart(self, rows: NDArray) -> None:
        for scorer in self._unbatched.values():
            scorer.restart(rows)

    def prefetch(self, examples: NDArray, tokens: NDArray, lengths: NDArray) -> None:
        counts = [term.prefetch(examples, tokens, lengths) for term in self._batched.values()]
        self._setting.ledger.scored += max(counts, default=0)
        self._is_prefetched = True

    def scores(
        self, rows: NDArray, examples: NDArray, prefixes: NDArray, lengths: NDArray
    ) -> NDArray[np.float64]:
        batch = (examples, prefixes, lengths)
        if self.sees_every_step:
            values = self._with_batched(rows, *batch)
        else:
            values = [scorer.scores(rows, *batch) for scorer in self._unbatched.values()]
            if self._setting.ledger.is_read:
                self._check_and_log(np.array(values), self._ends(rows, *batch), rows, *batch)
        total = np.zeros(len(rows))
        for weight, term_values in zip(self._weights, values, strict=True):
            total += weight * term_values
        return total

    def _ends(
        self, rows: NDArray, examples: NDArray, prefixes: NDArray, lengths: NDArray
    ) -> NDArray[np.bool_]:
        task, written = self._setting.task, lengths[rows]
        limits = task.limits(self._setting.split)[examples[rows]]
        return task.stopping.has_ended(prefixes[rows, written - 1], written, limits)

    def _with_batched(
        self, rows: NDArray, examples: NDArray, prefixes: NDArray, lengths: NDArray
    ) -> list[NDArray]:
        batch = (examples, prefixes, lengths)
        ends = self._ends(rows, *batch)
        due = slice(None) if self._setting.is_delta else ends
        values, counts = np.zeros((len(self._weights), len(rows))), []
        for place, scorer in self._unbatched.items():
            values[place, due] = scorer.scores(rows[due], *batch)
        for place, term in self._batched.items():
            counts.append(0 if self._is_prefetched else term.step(rows, ends, *batch))
            values[place] = term.totals[rows, lengths[rows]]
        self._setting.ledger.scored += max(counts)
        self._check_and_log(values, ends, rows, *batch)
        return [*np.where(np.isnan(values), 0, values)]

    def _check_and_log(
        self, values: NDArray, ends: NDArray, rows: NDArray, *batch: NDArray
    ) -> None:
        """Check and log `values [terms, rows]` where an episode `ends`."""
        if not ends.any():
            return
        values, rows = values[:, ends], rows[ends]
        applies = ~np.isnan(values)
        for row in rows[~applies.any(axis=0)]:
            examples, prefixes, lengths = batch
            output = self._setting.completions([(row, lengths[row])], examples, prefixes)
            raise nothing_applies(output.describe(0), self._metric)
        for name, term_values, is_given in zip(self._names, values, applies, strict=False):
            self._setting.ledger.log(name, term_values[is_given].sum(), int(is_given.sum()))
