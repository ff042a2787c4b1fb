"""What a diagnostic is: random sources, and a small automaton that rewards the output."""

import string
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from seqgym.core.errors import UsageError
from seqgym.core.plugins import attributing_errors, explained, name_of
from seqgym.core.settings import Bounds, NonNegative, checked
from seqgym.data.examples import Corpus, CorpusSource, Example, with_columns
from seqgym.envs.diagnostics import recursion
from seqgym.envs.diagnostics.recursion import Tables

_SIZES = {"train": 512, "valid": 64, "test": 64}
_FIRST_ID = 4  # The special tokens come before it.


@dataclass(frozen=True)
class Diagnostic(CorpusSource):
    """A task with one token for each symbol of its source. A subclass defines `source` and `step`.

    Its fields are keywords of its environment.
    """

    length: Annotated[int, Bounds(8, 1024)] = 32
    """The tokens in an episode."""
    noise: NonNegative = 0.0
    """The standard deviation of the noise in a learner's return. Evaluation has none."""

    tokens: ClassVar[int] = 2
    """How many different tokens can be generated. They are shown as a, b, c and so on."""
    states: ClassVar[int] = 1
    """How many states the automaton has. It starts in state 0."""

    def source(self, random: np.random.RandomState) -> NDArray:
        """Draw one source: `length` whole numbers."""
        raise NotImplementedError("A diagnostic must define source(self, random).")

    def step(self, symbol: NDArray, time: NDArray, state: NDArray, token: NDArray) -> tuple:
        """The next state and the reward for generating `token` at `symbol`, element by element.

        The arguments are arrays of whole numbers that broadcast together.
        """
        raise NotImplementedError("A diagnostic must define step(symbol, time, state, token).")

    def paid_at(self, time: NDArray) -> Any:
        """The step at which the reward of step `time` is given, or the last if that is earlier."""
        return time

    @property
    def best_return(self) -> float:
        """The mean return of the best outputs, on the test split."""
        return float(recursion.best_values(self._test_tables)[:, 0, 0].max(axis=-1).mean())

    @property
    def random_return(self) -> float:
        """The expected return of uniformly random tokens, on the test split."""
        tables = self._test_tables
        shape = (*tables.rewards.shape[:2], self.tokens, self.tokens)
        values = recursion.action_values(tables, np.broadcast_to(1 / self.tokens, shape))
        return float(values[:, 0, 0].mean())

    @property
    def _test_tables(self) -> Tables:
        return tables_of(self, self._sources["test"])

    @cached_property
    def _sources(self) -> dict[str, NDArray]:
        random = np.random.RandomState(0)  # Unlike Generator's, its stream is frozen.
        with explained(), attributing_errors("diagnostic", name_of(self)):
            drawn = [np.asarray(self.source(random)) for _ in range(sum(_SIZES.values()))]
        if any(each.shape != (self.length,) or each.dtype.kind not in "iub" for each in drawn):
            raise UsageError(
                f"`source` of the diagnostic {name_of(self)} must return {self.length} whole "
                "numbers, one for each token of the output."
            )
        parts = np.split(np.array(drawn, np.int64), np.cumsum([*_SIZES.values()])[:-1])
        return dict(zip(_SIZES, parts, strict=True))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_sources"}

    def read(self) -> Corpus:
        """An example's reference is one of its best outputs."""
        checked(f"`tokens` of {name_of(self)}", self.tokens, Annotated[int, Bounds(2, 26)])
        checked(f"`states` of {name_of(self)}", self.states, Annotated[int, Bounds(1, 256)])
        due_times(self)
        letters, random = np.array([*string.ascii_lowercase]), np.random.RandomState(1)
        files = {}
        for split, sources in self._sources.items():
            best = letters[recursion.best_outputs(tables_of(self, sources), random)]
            files[split] = [
                with_columns(Example(" ".join(map(str, a)), (" ".join(b),)), {"diagnostic": self})
                for a, b in zip(sources.tolist(), best.tolist(), strict=True)
            ]
        corpus = Corpus.covering(files)
        every_token = Example("", (" ".join(letters[: self.tokens]),))
        return replace(corpus, held_out=(*corpus.held_out, every_token))

    def _best_returns(self, examples: Iterable[Example]) -> NDArray:
        return recursion.best_values(tables_of(self, symbols_of(examples)))[:, 0, 0].max(axis=-1)

    def _returns(self, examples: Iterable[Example], outputs: list[list[int]]) -> NDArray:
        """For the metric `return`: the reward given so far for each output or prefix of ids."""
        ids, lengths = np.zeros((len(outputs), self.length), np.int64), []
        for row, output in zip(ids, outputs, strict=True):
            lengths.append(min(len(output), self.length))
            row[: lengths[-1]] = output[: self.length]
        earned = walk(self, symbols_of(examples), choices_of(self, ids))[1]
        is_due = due_times(self) < np.array(lengths)[:, None]
        return (earned * is_due).sum(axis=1)


def symbols_of(examples: Iterable[Example]) -> NDArray[np.int64]:
    """`[examples, length]`."""
    return np.array([example.source.split() for example in examples], np.int64)


def choices_of(diagnostic: Diagnostic, ids: NDArray) -> NDArray:
    """The tokens that ids stand for. A special id, which no policy generates, acts as one."""
    return (ids - _FIRST_ID) % diagnostic.tokens


def step(diagnostic: Diagnostic, *arrays: Any) -> tuple[NDArray, NDArray]:
    """Its `step`, with both results in the shape of the arguments."""
    shape = np.broadcast(*arrays).shape
    states, rewards = np.empty(shape, np.int64), np.empty(shape)
    states[...], rewards[...] = diagnostic.step(*arrays)
    return states, rewards


def tables_of(diagnostic: Diagnostic, sources: NDArray) -> Tables:
    """Its `step` for every state and token, at each symbol of `sources [sources, length]`."""
    name = name_of(diagnostic)
    grid = np.ogrid[: diagnostic.length, : diagnostic.states, : diagnostic.tokens]
    with explained(), attributing_errors("diagnostic", name):
        given = diagnostic.step(sources[:1, :, None, None], *grid)
        states, rewards = step(diagnostic, sources[..., None, None], *grid)
    if (np.asarray(given[0]) % 1).any():
        raise UsageError(
            f"`step` of the diagnostic {name} must return a state and then a reward. Its states "
            "are not whole numbers."
        )
    if not 0 <= states.min() <= states.max() < diagnostic.states:
        raise UsageError(
            f"`step` of the diagnostic {name} must return a state and then a reward. Its states "
            f"run from {states.min()} to {states.max()}, and with states = {diagnostic.states} "
            f"they must be from 0 to {diagnostic.states - 1}."
        )
    if not np.isfinite(rewards).all():
        raise UsageError(f"`step` of the diagnostic {name} returned a reward that is not finite.")
    if (given[0] != states[:1]).any() or not np.allclose(given[1], rewards[:1]):
        raise UsageError(
            f"`step` of the diagnostic {name} must give the same result for the same arguments. "
            "For random rewards, use the keyword noise."
        )
    return Tables(states, rewards)


def walk(diagnostic: Diagnostic, sources: NDArray, tokens: NDArray) -> tuple[NDArray, NDArray]:
    """The state before each of `tokens [rows, length]`, and the reward that it earns."""
    times = np.arange(diagnostic.length)
    states = np.zeros((len(times) + 1, len(tokens)), np.int64)
    if diagnostic.states > 1:
        for time, column in enumerate(zip(sources.T, times[:, None], tokens.T, strict=True)):
            states[time + 1] = diagnostic.step(*column[:2], states[time], column[2])[0]
    return states[:-1].T, step(diagnostic, sources, times, states[:-1].T, tokens)[1]


def due_times(diagnostic: Diagnostic) -> NDArray[np.int64]:
    """`[length]`: when each step's reward is given."""
    times, name = np.arange(diagnostic.length), name_of(diagnostic)
    with explained(), attributing_errors("diagnostic", name):
        due = np.broadcast_to(diagnostic.paid_at(times), times.shape)
    if due.dtype.kind not in "iu" or (due < times).any():
        raise UsageError(f"`paid_at` of the diagnostic {name} must give that step or a later one.")
    return due.clip(max=times[-1])
