"""Misspelt words, made from those of the CMU Pronouncing Dictionary."""

import random
from dataclasses import dataclass
from string import ascii_lowercase

from seqgym.core.settings import Share
from seqgym.data.corpora.public import Cmudict
from seqgym.data.examples import Corpus, CorpusSource, Example


@dataclass(frozen=True)
class Spelling(CorpusSource):
    """The words of the letters a to z, each once, with fixed typing errors."""

    noise: Share = 0.15
    """The probability of an error at each letter."""

    def read(self) -> Corpus:
        words = [entry.source for entry in Cmudict.entries()]
        plain = [Example(word, (word,)) for word in words if word.isascii() and word.isalpha()]
        splits = Corpus.from_files({"train": plain}).splits  # By the right spelling.
        rng = random.Random(0)  # The stream of its method `random` is frozen.
        noisy = {e: Example(self._misspelt(e.source, rng), e.references) for e in plain}
        return Corpus({name: tuple(map(noisy.__getitem__, part)) for name, part in splits.items()})

    def _misspelt(self, word: str, rng: random.Random) -> str:
        """A letter is left out, replaced, preceded by another, or swapped with the one before."""
        typed = ""
        for letter in word:
            if rng.random() >= self.noise:
                typed += letter
                continue
            other = ascii_lowercase.replace(letter, "")[int(25 * rng.random())]
            errors = (
                typed,
                typed + other,
                typed + other + letter,
                typed[:-1] + letter + typed[-1:],
            )
            typed = errors[int(len(errors) * rng.random())]
        return typed or word
