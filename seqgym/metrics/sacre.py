"""The metrics that sacrebleu computes: the common part, chrF and TER."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from typing import Annotated, Any

import numpy as np
import sacrebleu
from numpy.typing import NDArray

from seqgym.core.settings import (
    Bounds,
    Depth,
    Natural,
)
from seqgym.metrics import score_kernels
from seqgym.metrics.base import CorpusScore, Detokenizer, Metric, PrefixScorer, References
from seqgym.metrics.compiled import CompiledScorer, KernelSpec, Tokenization

_CACHE_SIZE = 2**14


@dataclass(frozen=True)
class SacreMetric(Metric):
    @abstractmethod
    def _new_scorer(self, *, corpus: bool) -> Any:
        """sacrebleu's metric object, for single sentences or for a corpus."""

    @cached_property
    def _scorer(self) -> Any:
        return self._new_scorer(corpus=False)

    @cached_property
    def _corpus_scorer(self) -> Any:
        return self._new_scorer(corpus=True)  # It caches the tokenized references.

    def __getstate__(self) -> dict[str, Any]:
        return asdict(self)  # Some of sacrebleu's tokenizers cannot be pickled.

    @cached_property
    def _statistics(self) -> Callable[[Any, str, tuple[str, ...]], list[float]]:
        """One output's statistics, cached: most outputs repeat between validations."""

        def of(scorer: Any, hypothesis: str, references: tuple[str, ...]) -> list[float]:
            return scorer._extract_corpus_statistics([hypothesis], [[x] for x in references])[0]

        return lru_cache(_CACHE_SIZE)(of)

    @property
    def _counting_scorer(self) -> Any:
        """The scorer of a sentence's statistics: the corpus's, if they are the same."""
        return self._corpus_scorer

    def _corpus_statistics(
        self, hypotheses: Sequence[str], references: References
    ) -> list[list[float]]:
        pairs = zip(hypotheses, references, strict=True)
        return [self._statistics(self._corpus_scorer, text, tuple(own)) for text, own in pairs]

    def _percent(self, hypothesis: str, references: Sequence[str]) -> float:
        # The same sum as `sentence_score`, which logs advice at each call under some options.
        row = self._statistics(self._counting_scorer, hypothesis, tuple(references))
        return self._scorer._aggregate_and_compute([row]).score

    def score(self, hypothesis: str, references: Sequence[str]) -> float:
        return min(1.0, self._percent(hypothesis, references) / 100)  # It rounds to above 100.

    def corpus_score(self, hypotheses: Sequence[str], references: References) -> CorpusScore:
        if len(hypotheses) != len(references):
            raise ValueError(f"{len(hypotheses)} outputs for {len(references)} examples.")
        scorer, counts = self._corpus_scorer, {len(own) for own in references}
        value = scorer._aggregate_and_compute(self._corpus_statistics(hypotheses, references)).score
        scorer.num_refs = counts.pop() if len(counts) == 1 else -1  # -1 is written as nrefs:var.
        return CorpusScore(value, str(scorer.get_signature()))

    def resampled(
        self, hypotheses: Sequence[str], references: References, counts: NDArray
    ) -> NDArray:
        """By the two methods that sacrebleu's own significance tests use."""
        sums = (counts @ np.array(self._corpus_statistics(hypotheses, references), float)).tolist()
        return np.array([self._corpus_scorer._compute_score_from_stats(x).score for x in sums])


@dataclass(frozen=True)
class Chrf(SacreMetric):
    """Character n-gram F-score (Popović 2015), equal to sacrebleu's and compiled."""

    name = "chrf"

    char_order: Depth = 6
    """The longest character n-grams."""
    word_order: Annotated[int, Bounds(0, 256)] = 0
    """The longest word n-grams. 2 gives chrF++, which is not compiled."""
    beta: Natural = 2
    """The weight of recall against precision."""
    lowercase: bool = False
    """Ignore case."""
    whitespace: bool = False
    """Keep white space in the character n-grams."""

    def _new_scorer(self, *, corpus: bool) -> Any:
        return sacrebleu.CHRF(**asdict(self))

    def prefix_scorer(self, references: References, tokenizer: Detokenizer) -> PrefixScorer:
        order = self.char_order
        if self.word_order or order > score_kernels.MOST_ORDERS or not tokenizer.surfaces:
            return super().prefix_scorer(references, tokenizer)
        tokenization = Tokenization("char", self.lowercase, self.whitespace)
        kernel_spec = KernelSpec(
            score_kernels.chrf, (order, float(self.beta**2)), 1, order, 2 * order
        )
        return CompiledScorer(self, references, tokenizer, tokenization, kernel_spec)


@dataclass(frozen=True)
class Ter(SacreMetric):
    """Translation edit rate (Snover et al. 2006), by sacrebleu; reward max(0, 1 - TER/100)."""

    name = "ter"
    corpus_sign = -1

    normalized: bool = False
    """Apply sacrebleu's basic normalization and tokenization."""
    no_punct: bool = False
    """Remove punctuation."""
    asian_support: bool = False
    """With `normalized` or `no_punct`, also process Chinese and Japanese text."""
    case_sensitive: bool = False
    """Tell upper case from lower case."""

    def _new_scorer(self, *, corpus: bool) -> Any:
        return sacrebleu.TER(**asdict(self))

    def score(self, hypothesis: str, references: Sequence[str]) -> float:
        return max(0.0, 1 - self._percent(hypothesis, references) / 100)
