"""The metrics that sacrebleu computes: the common part, chrF and TER."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import sacrebleu
from numpy.typing import NDArray

from seqgym.core.settings import Count, Natural
from seqgym.metrics import score_kernels
from seqgym.metrics.base import CorpusScore, Detokenizer, Metric, PrefixScorer, References
from seqgym.metrics.compiled import CompiledScorer, KernelSpec, Tokenization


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
        return self._new_scorer(corpus=True)  # Kept, since it remembers the references' words.

    def __getstate__(self) -> dict[str, Any]:
        return asdict(self)  # Some of sacrebleu's tokenizers cannot be pickled.

    def _percent(self, hypothesis: str, references: Sequence[str]) -> float:
        # The same sum as `sentence_score`, which logs advice at each call under some options.
        return self._scorer.corpus_score([hypothesis], [[text] for text in references]).score

    def score(self, hypothesis: str, references: Sequence[str]) -> float:
        return min(1.0, self._percent(hypothesis, references) / 100)  # It rounds to above 100.

    def corpus_score(self, hypotheses: Sequence[str], references: References) -> CorpusScore:
        if len(hypotheses) != len(references):
            raise ValueError(f"{len(hypotheses)} outputs for {len(references)} examples.")
        # sacrebleu wants [reference][sentence], with None where one is missing: "" would count.
        streams = list(zip_longest(*references))
        value = self._corpus_scorer.corpus_score(hypotheses, streams).score
        return CorpusScore(value, str(self._corpus_scorer.get_signature()))

    def resampled(
        self, hypotheses: Sequence[str], references: References, counts: NDArray
    ) -> NDArray:
        """By the two methods that sacrebleu's own significance tests use."""
        scorer = self._corpus_scorer
        rows = scorer._extract_corpus_statistics(hypotheses, list(zip_longest(*references)))
        sums = (counts @ np.array(rows, float)).tolist()
        return np.array([scorer._compute_score_from_stats(each).score for each in sums])


@dataclass(frozen=True)
class Chrf(SacreMetric):
    """Character n-gram F-score (Popović 2015), equal to sacrebleu's and compiled."""

    name = "chrf"

    char_order: Count = 6
    word_order: Natural = 0
    beta: Natural = 2
    lowercase: bool = False
    whitespace: bool = False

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
    """Translation edit rate (Snover et al. 2006), by sacrebleu; paid as max(0, 1 - TER/100)."""

    name = "ter"
    corpus_sign = -1

    normalized: bool = False
    no_punct: bool = False
    asian_support: bool = False
    case_sensitive: bool = False

    def _new_scorer(self, *, corpus: bool) -> Any:
        return sacrebleu.TER(**asdict(self))

    def score(self, hypothesis: str, references: Sequence[str]) -> float:
        return max(0.0, 1 - self._percent(hypothesis, references) / 100)
