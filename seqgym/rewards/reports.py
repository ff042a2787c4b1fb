"""The scores of a split's outputs: their rewards, and the metrics that are reported."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqgym.core.errors import UsageError
from seqgym.data.examples import Example
from seqgym.games.task import GameTask
from seqgym.metrics.base import CorpusScore, Metric, References
from seqgym.metrics.bleu import Bleu
from seqgym.rewards.batched import BatchedMetric, nothing_applies
from seqgym.rewards.completions import Completions
from seqgym.rewards.function import Function, score_example
from seqgym.rewards.models import on_device
from seqgym.rewards.pass_at import PassAt, is_right, pass_at
from seqgym.rewards.sums import WeightedSum, log_names, terms_of, with_parts

PAID, EVAL_MEAN = "reward", "eval_mean"
"""The names of the mean score of single outputs, under the reward and under `eval_metric`."""


@dataclass(frozen=True)
class _Precomputed(Metric):
    """Stands for a term that may be slow. Its corpus score is the mean of `values`."""

    of: Metric
    values: NDArray = field(compare=False)

    def __post_init__(self) -> None:
        for name in ("name", "corpus_scale"):
            object.__setattr__(self, name, getattr(self.of, name))

    def score(self, hypothesis: str, references: Sequence[str]) -> float:
        return self.of.score(hypothesis, references)

    def corpus_score(self, hypotheses: Sequence[str], references: References) -> CorpusScore:
        return CorpusScore(self.corpus_scale * statistics.fmean(self.values), self.of.signature)

    def resampled(
        self, hypotheses: Sequence[str], references: References, counts: NDArray
    ) -> NDArray:
        return self.corpus_scale * _means(self.values, counts)


class Report:
    """Each user's function and each model is called once."""

    def __init__(self, judge: "Judge", outputs: Completions, right: NDArray | None = None) -> None:
        """`right` is that of `Judge.right`. Without it, pass@k is left out."""
        self.outputs, self.hypotheses = outputs, outputs.texts
        self._metrics: dict[str, Metric] = {"bleu": judge.bleu} if all(outputs.references) else {}
        self._values: dict[str, NDArray] = {}
        terms = self._score(judge.metric, PAID)
        if judge.environment:
            self._values[PAID] = judge.environment(outputs)
        if not isinstance(passing := judge.eval_metric, PassAt):
            if judge.eval_metric:
                self._score(judge.eval_metric, EVAL_MEAN)
        elif right is not None:
            self._values[EVAL_MEAN] = self._values[passing.name] = pass_at(right, passing.k)
        self.scores: dict[str, Any] = {}
        """Each corpus score with its signature, the means, and how many `examples` there were."""
        for name, metric in self._metrics.items():
            value, signature = metric.corpus_score(self.hypotheses, outputs.references)
            self.scores |= {name: value, f"{name}_signature": signature}
        self.scores |= {name: statistics.fmean(values) for name, values in self._values.items()}
        if isinstance(passing, PassAt) and right is not None:
            signature = passing.signature_under(judge.checker(passing))
            self.scores[f"{passing.name}_signature"] = signature
        for name, values in zip(log_names(judge.metric), terms, strict=False):
            if len(given := values[~np.isnan(values)]):
                self.scores[name] = statistics.fmean(given)
        if not judge.knows_reward:
            self.scores = {k: v for k, v in self.scores.items() if not k.startswith(PAID)}
        self.scores["examples"] = len(outputs)

    def resampled(self, name: str, counts: NDArray) -> NDArray:
        """One of the scores for each row of `counts`, which says how often it has each example."""
        if name in self._values:
            return _means(self._values[name], counts)
        return self._metrics[name].resampled(self.hypotheses, self.outputs.references, counts)

    def _score(self, metric: Metric, mean: str) -> NDArray:
        """Returns `[terms, outputs]`, with NaN where a term does not apply."""
        terms = np.array([values_of(part, self.outputs) for part in metric.parts])
        for place in np.flatnonzero(np.isnan(terms).all(axis=0)).tolist():
            raise nothing_applies(self.outputs.describe(place), metric)
        rewards = np.nan_to_num(terms)
        weighted = [
            weight * row for (weight, _), row in zip(terms_of(metric), rewards, strict=True)
        ]
        self._values[mean] = np.sum(weighted, axis=0)
        parts = [
            _Precomputed(part, values) if isinstance(part, Function | BatchedMetric) else part
            for part, values in zip(metric.parts, rewards, strict=True)
        ]
        self._metrics[metric.name] = with_parts(metric, parts)
        return terms


@dataclass(frozen=True)
class Judge:
    """How a split's outputs are scored."""

    metric: Metric
    eval_metric: Metric | None = None
    environment: Callable[[Completions], NDArray] | None = None
    """The returns of a user's environment, whose rewards replace those of `metric`."""
    knows_reward: bool = True
    """False where such an environment pays, and cannot be asked. No reward is then reported."""
    bleu: Bleu = field(default_factory=Bleu)
    """It is reported beside any other metric."""
    game: GameTask | None = None
    """If there is one, outputs are its transcripts, and come from playing it."""

    def __post_init__(self) -> None:
        others = self.metric.parts if isinstance(self.eval_metric, PassAt) else self.parts
        if wrong := next((part for part in others if isinstance(part, PassAt)), None):
            raise UsageError(f"{wrong.name} scores many samples: give it alone, as eval_metric.")
        if isinstance(self.eval_metric, PassAt):
            self.checker(self.eval_metric)

    @property
    def scores_without_reward(self) -> bool:
        """Whether `eval_metric` can score outputs where the reward is not known."""
        return not (self.eval_metric is None or isinstance(self.eval_metric, PassAt))

    @property
    def reported(self) -> Metric:
        return self.eval_metric or self.metric

    @property
    def parts(self) -> tuple[Metric, ...]:
        return (*self.metric.parts, *(self.eval_metric.parts if self.eval_metric else ()))

    def on(self, device: object) -> "Judge":
        """With its models on that device."""
        other = self.eval_metric and on_device(self.eval_metric, device)
        return replace(self, metric=on_device(self.metric, device), eval_metric=other)

    def require_references(self, scored: Sequence[Example], paid: Sequence[Example] = ()) -> None:
        """Both metrics see the examples that are `scored`, and only the reward those `paid`."""
        for parts, examples in [(self.parts, scored), (self.metric.parts, paid)]:
            name = next((part.name for part in parts if part.needs_references), None)
            if not name or not (lacking := sum(not each.references for each in examples)):
                continue
            if lacking < len(examples):
                raise UsageError(
                    f"The metric {name} needs references, and {lacking:,} of {len(examples):,} "
                    "examples have none. A new run leaves such rows out with unlabelled=drop."
                )
            raise UsageError(
                f"The metric {name} needs references, and the data has none. Use one that does "
                "not, such as your own function or classifier:model=NAME,label=LABEL, with "
                "metric= (--metric)."
            )

    def prepare(self) -> None:
        for part in self.parts:
            if isinstance(part, BatchedMetric):
                part.prepare()

    def checker(self, passing: PassAt) -> Metric:
        return passing.checker(self.reported if self.scores_without_reward else self.metric)

    def right(self, samples: Completions, passing: PassAt) -> NDArray[np.bool_]:
        """`[examples, samples]`: which of each example's samples, in turn, have full marks."""
        if self.environment and not (self.scores_without_reward or passing.term):
            return is_right(self.environment(samples).reshape(-1, passing.count), None, samples)
        checker = self.checker(passing)
        return is_right(values_of(checker, samples).reshape(-1, passing.count), checker, samples)

    def __call__(self, outputs: Completions, right: NDArray | None = None) -> Report:
        return Report(self, outputs, right)


def values_of(metric: Metric, outputs: Completions) -> NDArray[np.float64]:
    """Each output's whole reward, or NaN where a function says that it does not apply."""
    if isinstance(metric, BatchedMetric):
        return np.array(
            [np.nan if each is None else np.sum(each) for each in metric.values(outputs)]
        )
    if isinstance(metric, WeightedSum):
        return np.sum([weight * values_of(part, outputs) for weight, part in metric.terms], axis=0)
    rows = zip(outputs.texts, outputs.rows, strict=True)
    return np.array([score_example(metric, text, *row[:2], outputs.split) for text, row in rows])


def _means(values: NDArray, counts: NDArray) -> NDArray:
    return counts @ values / counts.sum(axis=1)
