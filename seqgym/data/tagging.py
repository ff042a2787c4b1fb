"""The tokenizers of a task with one tag for each word."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from seqgym.core.errors import UsageError
from seqgym.core.settings import Count
from seqgym.data.examples import Corpus
from seqgym.data.tokenizers import SPACED_PLACEHOLDER, SPECIAL_TOKENS, Tokenizer, WordTokenizer

_SUFFIXES = (3, 2, 1, 0)
_FEWEST_IN_CLASS = 10


class TagTokenizer(WordTokenizer):
    """Tags between white space. An output has one for each word, and no end-of-sequence."""

    kind = "tag"
    writes_tags = True
    surfaces = None  # type: ignore[assignment]

    @property
    def allowed(self) -> NDArray[np.bool_]:
        return np.arange(len(self)) >= len(SPECIAL_TOKENS)

    def _join(self, ids: list[int]) -> str:
        """End-of-sequence adds no text, but holds its word's place once a tag follows it."""
        while ids and ids[-1] == self.eos_id:
            ids.pop()
        first = len(SPECIAL_TOKENS)
        return "".join(f" {self.tokens[i]}" if i >= first else SPACED_PLACEHOLDER for i in ids)


class WordShapeTokenizer(WordTokenizer):
    """One token for each word. A word with no id is read as its shape and its last letters."""

    kind = "word-shape"

    def _encode(self, text: str) -> list[int]:
        return [self._ids.get(word) or self._class_id(word) for word in self.units(text)]

    def _class_id(self, word: str) -> int:
        return next(filter(None, map(self._ids.get, _classes(word))), self.unknown_id)


@dataclass(frozen=True)
class Tags:
    """Every tag."""

    def learn(self, texts: Sequence[str], held_out: Sequence[str] = ()) -> Tokenizer:
        return TagTokenizer(sorted({tag for text in (*texts, *held_out) for tag in text.split()}))


@dataclass(frozen=True)
class WordShapes:
    """The frequent words, and classes of the rare ones, from which unseen words are learnt."""

    min_count: Count = 2
    """How often a word must occur to get an id of its own."""

    def learn(self, texts: Sequence[str], held_out: Sequence[str] = ()) -> Tokenizer:
        counts = Counter(word for text in texts for word in text.split())
        kept = [word for word, count in counts.items() if count >= self.min_count]
        waiting = [list(_classes(word)) for word in counts.keys() - kept]
        for level in range(len(_SUFFIXES)):
            # Only the words that no finer class took count towards a coarser one.
            sizes = Counter(classes[level] for classes in waiting)
            found = {name for name, size in sizes.items() if size >= _FEWEST_IN_CLASS}
            waiting = [classes for classes in waiting if classes[level] not in found]
            kept += found
        return WordShapeTokenizer(sorted(set(kept)))


def require_one_tag_per_word(corpus: Corpus) -> None:
    for example in corpus.splits["all"]:
        words = len(example.source.split())
        for tags in example.references:
            if len(tags.split()) != words:
                raise UsageError(
                    f"tokenizer=tag needs one tag for each word, but {example.source[:80]!r} has "
                    f"{words} words and {tags[:80]!r} has {len(tags.split())} tags."
                )


def _classes(word: str) -> Iterator[str]:
    """From fine to coarse, as in `Xx -ing`. The space keeps a class apart from every word."""
    shape = _shape(word)
    for length in _SUFFIXES:
        yield f"{shape} -{word[-length:].lower() if length else ''}"


def _shape(word: Iterable[str]) -> str:
    """`Xx` for Paris, `0.0` for 3.14, `x-x` for well-known; at most four runs."""
    kinds = (
        "X" if char.isupper() else "x" if char.isalpha() else "0" if char.isdigit() else char
        for char in word
    )
    return "".join(kind for kind, _ in groupby(kinds))[:4]
