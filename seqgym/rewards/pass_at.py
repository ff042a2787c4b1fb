"""pass@k: the chance that at least one of k samples is right."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from seqgym.core.errors import UsageError
from seqgym.core.settings import Few, Positive
from seqgym.data.examples import Example, columns_of
from seqgym.metrics.base import Metric
from seqgym.rewards.batched import BatchedMetric
from seqgym.rewards.diagnostic import Return
from seqgym.rewards.function import Function
from seqgym.rewards.models import Classifier, Embedding
from seqgym.rewards.sums import log_names

PREFIX = "pass@"
_ROUNDING = 1e-6


@dataclass(frozen=True)
class PassAt(Metric):
    """It is estimated from samples of a policy, so it can only be an `eval_metric`."""

    corpus_scale = 1
    needs_references = False

    k: Few
    samples: Few | None = None
    """Drawn for each example. By default k; more make the estimate less noisy."""
    temperature: Positive = 1.0
    term: str | None = None
    """Of a reward that is a sum, the term that says whether an output is right."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", f"{PREFIX}{self.k}")
        object.__setattr__(self, "samples", self.samples or self.k)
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
        drawn = f"samples:{self.samples}|temperature:{self.temperature:g}"
        return f"{self.name}|{drawn}|right:full marks under {checker.display_name}"


def is_right(values: NDArray, checker: Metric | None, examples: Sequence[Example]) -> NDArray:
    """Which `values [examples, samples]` are the best that there is, or 1 if that is unknown."""
    diagnostic = columns_of(examples[0]).get("diagnostic")
    if isinstance(checker, Return) and diagnostic:
        best = diagnostic._best_returns(examples)
    elif checker is None or isinstance(checker, Function | BatchedMetric):
        best = np.ones(len(examples))
    else:
        best = [min(checker.score(text, texts) for text in texts) for _, texts in examples]
    return values >= np.asarray(best)[:, None] - _ROUNDING


def pass_at(right: NDArray[np.bool_], k: int) -> NDArray[np.float64]:
    """1 - C(n - c, k) / C(n, k), for each row of n samples with c right (Chen et al. 2021)."""
    left = right.shape[1] - np.arange(k)
    counts, rows = np.unique(right.sum(axis=1), return_inverse=True)
    return 1 - ((left - counts[:, None]).clip(min=0) / left).prod(axis=1)[rows]
