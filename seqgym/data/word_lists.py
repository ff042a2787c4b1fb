"""Detecting whether a corpus is a list of words, from the statistics of each side."""

import statistics
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, TypeVar

import regex
from rapidfuzz.distance import LCSseq

from seqgym.data.examples import Corpus, references_of, sources_of

Side = Literal["words", "phrases", "symbols", "text"]
"""Spelt words or names; something a little longer; phones, labels and the like; anything else."""

HAN = regex.compile(r"\p{Han}")
UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Tibetan}\p{Line_Break=SA}]")
"""A character of a script that puts no spaces between words."""

_Item = TypeVar("_Item")
_FEWEST, _SAMPLE = 50, 2000
_MOST_LABELS, _MOST_SYMBOLS, _LONGEST_SYMBOL, _LONGEST_ROW = 50, 400, 4, 40
_MOST_PARTS, _MOST_LETTERS = 2, 24
_NUMBER = regex.compile(r"[^\pL\s\d]*\d[^\pL\s]*")
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}\p{P}*$")


def evenly_spaced(items: Sequence[_Item], count: int) -> Sequence[_Item]:
    """At most so many, from the whole of a sequence that may be sorted."""
    return items[:: -(-len(items) // count) or 1]


def side_of(texts: Sequence[str]) -> Side:
    texts = [*dict.fromkeys(sample := evenly_spaced(texts, _SAMPLE))]
    if len(sample) < _FEWEST or sum(bool(_SENTENCE_END.search(t)) for t in texts) > len(texts) / 4:
        return "text"
    length = statistics.median(len(text.split()) for text in texts)
    if _are_symbols([part for text in sample for part in text.split()]):
        return "symbols" if length <= _LONGEST_ROW else "text"
    letters = statistics.median(map(_letters, texts))
    if length <= _MOST_PARTS and letters <= _MOST_LETTERS:
        return "words"
    return "phrases" if letters <= 2 * _MOST_LETTERS else "text"


def _are_symbols(parts: Sequence[str]) -> bool:
    """They recur, and are few or short. The lemmas of a table of inflections only recur."""
    kinds = set(parts)
    if not 0 < len(kinds) <= min(_MOST_SYMBOLS, len(parts) / 4):
        return False
    return len(kinds) <= _MOST_LABELS or statistics.median(map(len, kinds)) <= _LONGEST_SYMBOL


def is_unspaced(texts: Sequence[str]) -> bool:
    """Whether over a tenth of them are in a script without spaces, and not cut into words."""

    def is_uncut(text: str) -> bool:
        counts = [len(UNSPACED.findall(part)) for part in text.split()]
        longest_word = 1 if len(counts) == 1 else 3 if HAN.search(text) else 9  # On average.
        return sum(counts) > longest_word * sum(map(bool, counts))

    sample = [text[:200] for text in evenly_spaced(texts, _SAMPLE)]
    return sum(map(is_uncut, filter(UNSPACED.search, sample))) > len(sample) / 10


def is_chinese(texts: Sequence[str]) -> bool:
    """Whether their characters of scripts without spaces are nearly all Han."""
    whole = "".join(text[:200] for text in evenly_spaced(texts, _SAMPLE))
    return len(HAN.findall(whole)) > 0.95 * len(UNSPACED.findall(whole))


def are_labels(texts: Sequence[str]) -> bool:
    """Whether a few of them recur."""
    sample = evenly_spaced(texts, _SAMPLE)
    return len({*sample}) <= min(_MOST_SYMBOLS, len(sample) / 2)


def are_numbers(texts: Sequence[str]) -> bool:
    """Whether most of them are, such as `-3`, `1/2` or `$1,000`."""
    sample = evenly_spaced(texts, _SAMPLE)
    return sum(bool(_NUMBER.fullmatch(text)) for text in sample) > len(sample) / 2


def are_single_words(texts: Sequence[str]) -> bool:
    """Whether most are one word to BLEU's usual tokenizer, however long, and are no labels."""
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

    tokenized = [*map(Tokenizer13a(), (text[:1000] for text in evenly_spaced(texts, _SAMPLE)))]
    counts = (sum(any(map(str.isalnum, word)) for word in text.split()) for text in tokenized)
    return sum(count == 1 for count in counts) > len(tokenized) / 2 and not are_labels(texts)


def _letters(text: str) -> int:
    """Without spaces only its length marks a sentence, so such characters weigh more."""
    return len(text) + len(UNSPACED.findall(text)) + 2 * len(HAN.findall(text))


@lru_cache(maxsize=8)
def word_list_sides(corpus: Corpus) -> tuple[Side, Side] | None:
    """What the sources and the references are, if one side is words and neither is text.

    Phrases count as words if they spell the other side, as a lemma with its tags does a form.
    """
    labelled = [example for example in corpus.splits["train"] if example.references]
    examples = evenly_spaced(labelled or corpus.splits["train"], _SAMPLE)
    sides = side_of(sources_of(examples)), side_of(references_of(examples))
    if "words" not in sides or "text" in sides:
        return None
    if "phrases" not in sides:
        return sides
    pairs = [(example.source, example.references[0]) for example in examples]
    shared = [LCSseq.similarity(*pair) / min(map(len, pair)) for pair in pairs]
    return ("words", "words") if statistics.median(shared) > 2 / 3 else None
