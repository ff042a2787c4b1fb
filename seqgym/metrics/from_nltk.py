"""The metrics that nltk computes: METEOR and NIST."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import sacrebleu

from seqgym.core.errors import UsageError, import_extra
from seqgym.core.settings import (
    Depth,
    NonNegative,
    Share,
)
from seqgym.metrics.base import CorpusScore, Metric, References


@dataclass(frozen=True)
class _NltkMetric(Metric):
    tokenize: Literal["13a", "intl", "zh", "char", "none"] = "13a"
    """The sacrebleu tokenizer."""

    def __post_init__(self) -> None:
        _nltk("nltk")

    def _words(self, text: str) -> list[str]:
        return _tokenizer(self.tokenize)(text).split()

    @property
    def signature(self) -> str:
        return f"{super().signature.lower()}|nltk:{_nltk('nltk').__version__}"


@dataclass(frozen=True)
class Meteor(_NltkMetric):
    """METEOR (Lavie and Agarwal 2007), by nltk: words, stems, and WordNet if it is there."""

    name = "meteor"

    wordnet: bool | None = None
    """Whether synonyms match. By default they do if nltk finds WordNet, so set it for the same
    reward on every machine. `python -m nltk.downloader wordnet` installs it."""
    alpha: Share = 0.9
    """The weight of recall against precision."""
    beta: NonNegative = 3.0
    """The exponent of the fragmentation penalty."""
    gamma: Share = 0.5
    """The weight of the fragmentation penalty."""

    def __post_init__(self) -> None:
        super().__post_init__()
        is_found = self.wordnet is not False and _has_wordnet()
        if self.wordnet and not is_found:
            raise UsageError(
                "nltk cannot find WordNet. Run `python -m nltk.downloader wordnet`, or use "
                "meteor:wordnet=false."
            )
        object.__setattr__(self, "wordnet", is_found)

    @property
    def resources(self) -> tuple[str, ...]:
        return ("wordnet",) if self.wordnet else ()

    def score(self, hypothesis: str, references: Sequence[str]) -> float:
        return _nltk("nltk.translate.meteor_score").meteor_score(
            list(map(self._words, references)),
            self._words(hypothesis),
            wordnet=_nltk("nltk.corpus").wordnet if self.wordnet else _NoSynonyms,
            alpha=self.alpha,
            beta=self.beta,
            gamma=self.gamma,
        )


@dataclass(frozen=True)
class Nist(_NltkMetric):
    """NIST (Doddington 2002), by nltk and unscaled: n-gram matches weighted by their rarity."""

    name = "nist"
    corpus_scale = 1

    max_ngram_order: Depth = 5
    """The longest n-grams."""
    lowercase: bool = False
    """Ignore case."""

    def _words(self, text: str) -> list[str]:
        return super()._words(text.lower() if self.lowercase else text)

    def score(self, hypothesis: str, references: Sequence[str]) -> float:
        return self._nist([hypothesis], [references])

    def corpus_score(self, hypotheses: Sequence[str], references: References) -> CorpusScore:
        return CorpusScore(self._nist(hypotheses, references), self.signature)

    def _nist(self, hypotheses: Sequence[str], references: References) -> float:
        outputs = list(map(self._words, hypotheses))
        answers = [list(map(self._words, texts)) for texts in references]
        # nltk divides by zero at an order that no output is long enough for.
        order = min(self.max_ngram_order, max(map(len, outputs)))
        if not (order and any(map(any, answers))):
            return 0.0
        return _nltk("nltk.translate.nist_score").corpus_nist(answers, outputs, order)


class _NoSynonyms:
    """Stands in for WordNet."""

    @staticmethod
    def synsets(word: str) -> list:
        return []


def _has_wordnet() -> bool:
    try:
        _nltk("nltk.corpus").wordnet.ensure_loaded()
    except LookupError:
        return False
    return True


@cache
def _tokenizer(name: str) -> Callable[[str], str]:
    return sacrebleu.BLEU(tokenize=name).tokenizer


def _nltk(module: str) -> Any:
    return import_extra(module, "metrics", "meteor and nist need nltk")
