"""Weighted sums of metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from seqgym.metrics.base import CorpusScore, Detokenizer, Metric, PrefixScorer, References


@dataclass(frozen=True)
class WeightedSum(Metric):
    """The weights are used as given. The corpus score is on 100 times the scale of the reward."""

    name = "sum"

    terms: tuple[tuple[float, Metric], ...]

    @property
    def parts(self) -> tuple[Metric, ...]:
        return tuple(metric for _, metric in self.terms)

    @property
    def resources(self) -> tuple[str, ...]:
        return tuple(name for metric in self.parts for name in metric.resources)

    def score(self, hypothesis: str, references: Sequence[str]) -> float:
        return sum(weight * metric.score(hypothesis, references) for weight, metric in self.terms)

    def corpus_score(self, hypotheses: Sequence[str], references: References) -> CorpusScore:
        total, signatures = 0.0, []
        for weight, metric in self.terms:
            value, signature = metric.corpus_score(hypotheses, references)
            total += weight * self._rescaled(value, metric)
            signatures.append(
                f"{weight:g}*{metric.name}({signature.removeprefix(metric.name + '|')})"
            )
        return CorpusScore(total, " + ".join(signatures))

    def resampled(
        self, hypotheses: Sequence[str], references: References, counts: NDArray
    ) -> NDArray:
        terms = [
            weight * self._rescaled(metric.resampled(hypotheses, references, counts), metric)
            for weight, metric in self.terms
        ]
        return np.sum(terms, axis=0)

    def _rescaled(self, value: Any, metric: Metric) -> Any:
        """A term's corpus score on the sum's scale, where more is better."""
        value = value * (self.corpus_scale / metric.corpus_scale)
        return value if metric.corpus_sign > 0 else self.corpus_scale - value

    def prefix_scorer(self, references: References, tokenizer: Detokenizer) -> PrefixScorer:
        return _SumScorer([(w, m.prefix_scorer(references, tokenizer)) for w, m in self.terms])


class _SumScorer(PrefixScorer):
    """Each term keeps its own scorer, so BLEU stays compiled."""

    def __init__(self, terms: list[tuple[float, PrefixScorer]]) -> None:
        self._terms = terms

    def with_rows(self, count: int) -> Self:
        return type(self)([(weight, scorer.with_rows(count)) for weight, scorer in self._terms])

    def restart(self, rows: NDArray) -> None:
        for _, scorer in self._terms:
            scorer.restart(rows)

    def scores(
        self, rows: NDArray, examples: NDArray, prefixes: NDArray, lengths: NDArray
    ) -> NDArray[np.float64]:
        total = np.zeros(len(rows))
        for weight, scorer in self._terms:
            total += weight * scorer.scores(rows, examples, prefixes, lengths)
        return total
