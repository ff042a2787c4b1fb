"""Generated corpora, for quick trials."""

import itertools
import string
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from seqgym.core.errors import UsageError
from seqgym.core.settings import Bounds, Count
from seqgym.data.examples import SPLITS, Corpus, CorpusSource, Example


@dataclass(frozen=True)
class Copy(CorpusSource):
    """Random strings of symbols, each its own reference. The splits are independent draws."""

    length: Annotated[int, Bounds(1, 1000)] = 8
    """The most symbols in a source."""
    min_length: Count = 1
    """The fewest symbols in a source."""
    vocabulary: Annotated[int, Bounds(1, 100_000)] = 10
    """How many different symbols there are."""

    def __post_init__(self) -> None:
        if self.min_length > self.length:
            raise UsageError(f"min_length ({self.min_length}) exceeds length ({self.length}).")

    def read(self) -> Corpus:
        random = np.random.RandomState(0)  # Unlike Generator's, its stream is frozen.
        symbols = [_symbol(number) for number in range(self.vocabulary)]
        files: dict[str, list[Example]] = {split: [] for split in SPLITS}
        for split, size in zip(SPLITS, (10_000, 500, 500), strict=True):
            lengths = random.randint(self.min_length, self.length + 1, size).tolist()
            drawn = iter(random.randint(len(symbols), size=sum(lengths)).tolist())
            for length in lengths:
                words = [symbols[number] for number in itertools.islice(drawn, length)]
                files[split].append(Example(" ".join(words), (" ".join(self._answer(words)),)))
        return Corpus.from_files(files)

    def _answer(self, words: list[str]) -> list[str]:
        return words


@dataclass(frozen=True)
class Reverse(Copy):
    """The same strings, with the reference reversed."""

    def _answer(self, words: list[str]) -> list[str]:
        return words[::-1]


@dataclass(frozen=True)
class Tiny(CorpusSource):
    """The 14 strings of one to three symbols from `a` and `b`, to be reversed, in every split."""

    def read(self) -> Corpus:
        examples = tuple(
            Example(" ".join(words), (" ".join(reversed(words)),))
            for length in (1, 2, 3)
            for words in itertools.product("ab", repeat=length)
        )
        return Corpus(dict.fromkeys([*SPLITS, "all"], examples))


def _symbol(number: int) -> str:
    """a to z, then a1 to z1, and so on."""
    turn, letter = divmod(number, 26)
    return f"{string.ascii_lowercase[letter]}{turn or ''}"
