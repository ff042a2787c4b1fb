"""Metrics by name, and a user's function as a metric."""

import inspect
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from seqgym.errors import UsageError
from seqgym.metrics.base import CorpusScore, Metric, References
from seqgym.metrics.bleu import Bleu
from seqgym.metrics.distances import Edit, Exact, Hamming
from seqgym.metrics.sacre import Chrf, Ter
from seqgym.settings import build, choose, parse_spec

MetricFunction = Callable[[str, Sequence[str]], float]

METRICS: dict[str, type[Metric]] = {
    "bleu": Bleu,
    "chrf": Chrf,
    "ter": Ter,
    "edit": Edit,
    "hamming": Hamming,
    "exact": Exact,
}


@dataclass(frozen=True)
class FunctionMetric(Metric):
    """A function of (hypothesis, references), unscaled. Its corpus score is the mean."""

    name = "function"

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
            is_number = math.isfinite(value)
        except TypeError:
            is_number = False
        if not is_number:
            raise UsageError(
                f"The metric {self.label} returned {value!r} for the output {hypothesis!r} and "
                f"the references {references!r}. It must return a finite number."
            )
        return float(value)

    def corpus_score(self, hypotheses: Sequence[str], references: References) -> CorpusScore:
        scores = [self.score(*pair) for pair in zip(hypotheses, references, strict=True)]
        return CorpusScore(statistics.fmean(scores), f"mean of {self.label}")


def make_metric(spec: str | MetricFunction) -> Metric:
    """A metric from a name, a name with options such as `bleu:tokenize=zh`, or a function."""
    if callable(spec):
        return FunctionMetric(spec)
    name, options = parse_spec(spec)
    return build(choose("metric", name, METRICS), options, name)
