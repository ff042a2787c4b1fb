"""Metrics by name, and a user's function as a metric."""

import inspect
import math
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from seqgym.core.errors import UsageError
from seqgym.core.printing import shortened
from seqgym.core.settings import build, checked, choose, parse_spec
from seqgym.metrics.base import CorpusScore, Metric, References
from seqgym.metrics.bleu import Bleu
from seqgym.metrics.costs import Costs
from seqgym.metrics.distances import CostedHamming, Distance, Edit, Exact, Hamming
from seqgym.metrics.from_nltk import Meteor, Nist
from seqgym.metrics.sacre import Chrf, Ter
from seqgym.rewards.sums import WeightedSum

MetricFunction = Callable[[str, Sequence[str]], float]
_LARGEST = 3.4e38

METRICS: dict[str, type[Metric]] = {
    "bleu": Bleu,
    "chrf": Chrf,
    "ter": Ter,
    "meteor": Meteor,
    "nist": Nist,
    "edit": Edit,
    "hamming": Hamming,
    "exact": Exact,
}


@dataclass(frozen=True)
class FunctionMetric(Metric):
    """A function of (hypothesis, references), unscaled. Its corpus score is the mean."""

    name = "function"
    corpus_scale = 1

    function: MetricFunction

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.function).bind("", ("",))
        except TypeError:
            raise UsageError(
                f"The metric {self.label} must take two arguments: (hypothesis, references)."
            ) from None
        except ValueError:  # Some built-in functions have no signature to check.
            pass

    @property
    def label(self) -> str:
        return getattr(self.function, "__qualname__", type(self.function).__qualname__)

    def score(self, hypothesis: str, references: Sequence[str]) -> float:
        value = self.function(hypothesis, references)
        try:
            is_number = math.fabs(value) <= _LARGEST
        except (OverflowError, TypeError, ValueError):
            is_number = False
        if not is_number:
            raise UsageError(
                f"The metric {self.label} returned {shortened(repr(value))}. "
                "It must return a finite number, which 32 bits can hold."
            )
        return float(value)

    def corpus_score(self, hypotheses: Sequence[str], references: References) -> CorpusScore:
        scores = [self.score(*pair) for pair in zip(hypotheses, references, strict=True)]
        return self.as_corpus_score(statistics.fmean(scores))

    def as_corpus_score(self, mean: float) -> CorpusScore:
        return CorpusScore(mean, f"mean of {self.label}")


def make_metric(
    spec: str | MetricFunction, unit: str = "word", costs: Costs | None = None
) -> Metric:
    """From `bleu:tokenize=zh`, a sum such as `0.7*bleu+0.3*chrf`, or a function.

    `unit` is the default of the distances, and `costs` are for `hamming`.
    """
    terms: list[tuple[float, Metric]]
    terms = [(1.0, FunctionMetric(spec))] if callable(spec) else _terms(spec, unit)
    if costs is not None:
        if not any(isinstance(metric, Hamming) for _, metric in terms):
            raise UsageError("costs would have no effect: they need the metric hamming.")
        if any(isinstance(metric, Hamming) and metric.unit != "word" for _, metric in terms):
            raise UsageError("costs are between tags, so hamming needs unit=word.")
        cells = tuple((right, *cell) for right, row in costs.items() for cell in row.items())
        terms = [
            (weight, CostedHamming(metric.unit, cells) if isinstance(metric, Hamming) else metric)
            for weight, metric in terms
        ]
    return terms[0][1] if len(terms) == 1 and terms[0][0] == 1 else WeightedSum(tuple(terms))


def _terms(spec: str, unit: str) -> list[tuple[float, Metric]]:
    if "++" in spec:
        raise UsageError(f"Cannot read the metric {spec!r}. For chrF++, write chrf:word_order=2.")
    terms = []
    for term in re.split(r"(?<![\d.][eE])\+", spec):
        weight, times, rest = term.rpartition("*")
        name, options = parse_spec(rest)
        if times and name not in METRICS and parse_spec(weight)[0] in METRICS:
            raise UsageError(f"Put the weight first in {term.strip()!r}, as in 0.7*bleu+0.3*chrf.")
        kind = choose("metric", name, METRICS)
        metric = build(kind, ({"unit": unit} if issubclass(kind, Distance) else {}) | options, name)
        terms.append((checked(f"The weight of {name}", weight if times else 1, float), metric))
    return terms
