"""A user's function as a metric, and naming the example on which it fails."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from seqgym.core.errors import UsageError
from seqgym.core.plugins import blame, takes
from seqgym.core.printing import shortened
from seqgym.data.examples import Example
from seqgym.metrics.base import CorpusScore, Detokenizer, Metric, PrefixScorer, References

MetricFunction = Callable[[str, Sequence[str]], float]
_LARGEST = 3.4e38


@dataclass(frozen=True)
class FunctionMetric(Metric):
    """A function of (hypothesis, references), unscaled. Its corpus score is the mean."""

    name = "function"
    corpus_scale = 1

    function: MetricFunction

    def __post_init__(self) -> None:
        if not takes(self.function, 2):
            raise UsageError(
                f"The metric {self.label} must take two arguments: (hypothesis, references)."
            )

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


def functions_in(metric: Metric) -> list[FunctionMetric]:
    return [part for part in metric.parts if isinstance(part, FunctionMetric)]


def describe_example(example: Example, index: int, split: str) -> str:
    source, reference = shortened(example.source), shortened(example.references[0])
    return f"example {index} of the {split} split ({source!r} -> {reference!r})"


def score_example(metric: Metric, output: str, example: Example, index: int, split: str) -> float:
    """An error stays what it is, and gains a note of the example."""
    try:
        return metric.score(output, example.references)
    except Exception as error:
        where = (
            f" on {describe_example(example, index, split)}, for the output {shortened(output)!r}"
        )
        labels = " or ".join(function.label for function in functions_in(metric)) or metric.name
        blame(error, "The reward", f"{where}, in the metric {labels}")
        raise


class FunctionScorer(PrefixScorer):
    """Scores with a user's function, whose errors are given the example."""

    def __init__(
        self, metric: Metric, examples: Sequence[Example], split: str, tokenizer: Detokenizer
    ) -> None:
        super().__init__(metric, (), tokenizer)
        self._examples, self._split = examples, split

    def _score(self, text: str, index: int) -> float:
        return score_example(self._metric, text, self._examples[index], index, self._split)
