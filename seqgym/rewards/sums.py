"""Weighted sums of metrics."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqgym.metrics.base import CorpusScore, Metric, References
from seqgym.rewards.function import Function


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


def terms_of(metric: Metric) -> tuple[tuple[float, Metric], ...]:
    """Each weight and metric, also of one that is no sum."""
    return metric.terms if isinstance(metric, WeightedSum) else ((1.0, metric),)


def summed(terms: Sequence[tuple[float, Metric]]) -> Metric:
    return terms[0][1] if len(terms) == 1 and terms[0][0] == 1 else WeightedSum(tuple(terms))


def with_parts(metric: Metric, parts: Iterable[Metric]) -> Metric:
    """The same weights on other metrics."""
    return summed(
        [(weight, part) for (weight, _), part in zip(terms_of(metric), parts, strict=True)]
    )


def log_names(metric: Metric) -> list[str]:
    """Under which the terms of a sum are logged, such as `reward_bleu`. A single term has none."""
    names: list[str] = []
    for part in metric.parts:
        stem = "reward_" + re.sub(
            r"\W+", "_", part.own_name if isinstance(part, Function) else part.name
        )
        numbered = (f"{stem}_{number}" for number in count(2))
        names.append(next(name for name in chain([stem], numbered) if name not in names))
    return names if len(names) > 1 else []
