"""ROUGE, as Google's `rouge-score` package computes it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import pairwise
from typing import Literal

from rapidfuzz.distance import LCSseq

from seqgym.core.errors import import_extra
from seqgym.metrics.base import Metric

_WORD = re.compile("[a-z0-9]+")
_LONGEST_UNSTEMMED = 3


@dataclass(frozen=True)
class Rouge(Metric):
    """The F1 of ROUGE-1, ROUGE-2 or ROUGE-L (Lin 2004), equal to rouge-score's.

    As there, text is lower-cased, and anything but the letters a to z and digits is a space.
    """

    name = "rouge"

    variant: Literal["1", "2", "L"] = "L"
    """Unigrams, bigrams, or the longest common subsequence."""
    use_stemmer: bool = False
    """Apply the Porter stemmer, which needs the extra `metrics`."""

    def __post_init__(self) -> None:
        if self.use_stemmer:
            _stemmer()

    def score(self, hypothesis: str, references: Sequence[str]) -> float:
        output = self._ngrams(hypothesis)
        return max(self._f1(output, self._ngrams(text)) for text in references)

    def _ngrams(self, text: str) -> list:
        words = _WORD.findall(text.lower())
        if self.use_stemmer:
            words = [_stemmer()(word) if len(word) > _LONGEST_UNSTEMMED else word for word in words]
        return list(pairwise(words)) if self.variant == "2" else words

    def _f1(self, output: list, reference: list) -> float:
        if self.variant == "L":
            overlap = LCSseq.similarity(output, reference)
        else:
            overlap = (Counter(output) & Counter(reference)).total()
        return 2 * overlap / (len(output) + len(reference)) if overlap else 0.0


@cache
def _stemmer() -> Callable[[str], str]:
    porter = import_extra("nltk.stem.porter", "metrics", "rouge:use_stemmer=true needs nltk")
    return lru_cache(maxsize=100_000)(porter.PorterStemmer().stem)
