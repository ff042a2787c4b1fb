"""Edit distance, Hamming distance and exact match."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Literal

from numpy.typing import NDArray
from rapidfuzz.distance import Hamming as HammingDistance
from rapidfuzz.distance import Levenshtein

from seqgym.core.storage import digest
from seqgym.metrics import score_kernels
from seqgym.metrics.base import CorpusScore, Detokenizer, Metric, PrefixScorer, References
from seqgym.metrics.compiled import CompiledScorer, KernelSpec, Tokenization


@dataclass(frozen=True)
class _Accuracy(Metric):
    """1 - errors / total, against the closest reference. A corpus sums both counts."""

    @abstractmethod
    def _count(self, hypothesis: str, reference: str) -> tuple[float, int]:
        """The errors, and the most that there could be (at least 1)."""

    def _best(self, hypothesis: str, references: Sequence[str]) -> tuple[float, int]:
        counts = (self._count(hypothesis, reference) for reference in references)
        return min(counts, key=lambda count: count[0] / count[1])

    def score(self, hypothesis: str, references: Sequence[str]) -> float:
        errors, total = self._best(hypothesis, references)
        return 1 - errors / total

    def corpus_score(self, hypotheses: Sequence[str], references: References) -> CorpusScore:
        counts = [self._best(*pair) for pair in zip(hypotheses, references, strict=True)]
        errors, total = map(sum, zip(*counts, strict=True))
        return CorpusScore(100 * (1 - errors / total), self.signature)

    def resampled(
        self, hypotheses: Sequence[str], references: References, counts: NDArray
    ) -> NDArray:
        rows = [self._best(*pair) for pair in zip(hypotheses, references, strict=True)]
        errors, total = (counts @ rows).T
        return 100 * (1 - errors / total)


@dataclass(frozen=True)
class Distance(_Accuracy):
    """1 - a distance / the longer length, over words or characters."""

    unit: Literal["word", "char"] = "word"
    """What is counted. By default the environment's `unit`."""

    @abstractmethod
    def _distance(self, first: Sequence[str], second: Sequence[str]) -> float: ...

    def _count(self, hypothesis: str, reference: str) -> tuple[float, int]:
        first, second = (t.split() if self.unit == "word" else t for t in (hypothesis, reference))
        return self._distance(first, second), max(len(first), len(second), 1)


@dataclass(frozen=True)
class Edit(Distance):
    """1 - Levenshtein distance / the longer length, over words or characters."""

    name = "edit"

    def _distance(self, first: Sequence[str], second: Sequence[str]) -> float:
        return Levenshtein.distance(first, second)

    def prefix_scorer(self, references: References, tokenizer: Detokenizer) -> PrefixScorer:
        if not tokenizer.surfaces:
            return super().prefix_scorer(references, tokenizer)
        tokenization = (
            Tokenization("none") if self.unit == "word" else Tokenization("char", with_spaces=True)
        )
        kernel_spec = KernelSpec(score_kernels.edit, (), 1, 1, 2)
        return CompiledScorer(self, references, tokenizer, tokenization, kernel_spec)


@dataclass(frozen=True)
class Hamming(Distance):
    """1 - positions that differ / the longer length, over words or characters."""

    name = "hamming"

    def _distance(self, first: Sequence[str], second: Sequence[str]) -> float:
        return HammingDistance.distance(first, second, pad=True)


@dataclass(frozen=True)
class CostedHamming(Hamming):
    """The same, where some mistakes count for less than 1."""

    costs: tuple[tuple[str, str, float], ...] = ()
    """The right word, the one written, and the cost."""

    @cached_property
    def _table(self) -> dict[tuple[str, str], float]:
        return {(written, right): cost for right, written, cost in self.costs}

    def _distance(self, first: Sequence[str], second: Sequence[str]) -> float:
        return sum(self._table.get(p, 1) for p in zip_longest(first, second) if p[0] != p[1])

    @property
    def signature(self) -> str:
        return f"{self.name}|unit:{self.unit}|costs:{digest(self.costs)[:8]}"


@dataclass(frozen=True)
class Exact(_Accuracy):
    """1 if the output has the words of a reference, in order, and otherwise 0."""

    name = "exact"

    def _count(self, hypothesis: str, reference: str) -> tuple[float, int]:
        return int(hypothesis.split() != reference.split()), 1
