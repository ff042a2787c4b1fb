"""pass@k: the chance that at least one of k samples is right."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from seqgym.core.errors import UsageError
from seqgym.core.settings import Few, Positive
from seqgym.data.examples import columns_of
from seqgym.metrics.base import Metric
from seqgym.rewards.batched import BatchedMetric
from seqgym.rewards.completions import Completions
from seqgym.rewards.diagnostic import Return
from seqgym.rewards.function import Function
from seqgym.rewards.models import Classifier, Embedding
from seqgym.rewards.sums import log_names

PREFIX = "pass@"
_ROUNDING = 1e-6


@dataclass(frozen=True)
class PassAt(Metric):
    """The chance that one of k samples is right. It can only be an `eval_metric`."""

    corpus_scale = 1
    needs_references = False

    k: Few
    """The number after the @, as in pass@8."""
    samples: Few | None = None
    """Drawn for each example. By default k; more make the estimate less noisy."""
    temperature: Positive = 1.0
    """Of the samples, whatever the agent's is."""
    term: str | None = None
    """Of a reward that is a sum, the term that says whether an output is right."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", f"{PREFIX}{self.k}")
        if self.count < self.k:
            raise UsageError(f"{self.name} needs at least {self.k} samples, not {self.samples}.")

    @property
    def count(self) -> int:
        return self.samples or self.k

    def score(self, hypothesis: str, references: Sequence[str]) -> NoReturn:
        raise UsageError(f"{self.name} scores a policy's samples, and not a single output.")

    def checker(self, metric: Metric) -> Metric:
        """The part of `metric` under which a right output gets full marks."""
        names = [name.removeprefix("reward_") for name in log_names(metric)]
        if names and self.term not in names:
            raise UsageError(
                "pass@k needs to know which term of the sum says that an output is right. Give "
                f"eval_metric={self.name}:term=NAME, with one of {', '.join(names)}."
            )
        if self.term and not names:
            raise UsageError(f"term={self.term} would have no effect: the reward is no sum.")
        part = metric.parts[names.index(self.term) if self.term else 0]
        if isinstance(part, Classifier | Embedding):
            raise UsageError(
                f"pass@k counts right outputs, and {part.name} calls none right. Use a metric that "
                "does, such as exact, or a function that returns 1 for those."
            )
        return part

    def signature_under(self, checker: Metric) -> str:
        drawn = f"samples:{self.count}|temperature:{self.temperature:g}"
        return f"{self.name}|{drawn}|right:full marks under {checker.display_name}"


def is_right(values: NDArray, checker: Metric | None, samples: Completions) -> NDArray[np.bool_]:
    """Which of the samples, with their `values [examples, samples]`, have full marks."""
    examples = [row.example for row in samples.rows[:: values.shape[1]]]
    if isinstance(checker, Return) and (diagnostic := columns_of(examples[0]).get("diagnostic")):
        return values >= diagnostic._best_returns(examples)[:, None] - _ROUNDING
    if checker is None or isinstance(checker, Function | BatchedMetric):
        if len(high := values[values >= 1 - _ROUNDING]) and np.ptp(high) > _ROUNDING:
            raise UsageError(
                f"pass@k takes a reward of 1 or more for full marks, but outputs got "
                f"{high.min():g} and {high.max():g}. Use a score that is 1 for right outputs alone."
            )
        return values >= 1 - _ROUNDING
    # ROUGE-2 gives a reference of one word 0, and under NIST 1 is a score like any other.
    is_reference = [*map(operator.contains, samples.references, samples.texts)]
    return np.reshape(is_reference, values.shape) | (
        np.isclose(values, 1) & (checker.name != "nist")
    )


def pass_at(right: NDArray[np.bool_], k: int) -> NDArray[np.float64]:
    """1 - C(n - c, k) / C(n, k), for each row of n samples with c right (Chen et al. 2021)."""
    left = right.shape[1] - np.arange(k)
    counts, rows = np.unique(right.sum(axis=1), return_inverse=True)
    return 1 - ((left - counts[:, None]).clip(min=0) / left).prod(axis=1)[rows]
