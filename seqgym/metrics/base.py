"""The interface of metrics, and the default way to score prefixes."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

References = Sequence[Sequence[str]]
"""For each example, its references."""


class CorpusScore(NamedTuple):
    value: float
    signature: str


class Detokenizer(Protocol):
    """What metrics need of a tokenizer."""

    @property
    def surfaces(self) -> Sequence[str] | None:
        """The text that each id adds, if that is fixed. A loose byte is an escaped surrogate."""

    def decode(self, ids: Iterable[int]) -> str:
        """The surfaces joined, read as UTF-8 and stripped. Runs of spaces may be shortened."""


@dataclass(frozen=True)
class Metric(ABC):
    """A score for text against references. A subclass's fields are its options."""

    name: ClassVar[str]
    corpus_sign: ClassVar[int] = 1
    """-1 where the corpus score is by custom an error rate."""
    corpus_scale: ClassVar[int] = 100
    """The corpus score that stands for a reward of 1."""
    needs_references: ClassVar[bool] = True
    reads_columns: ClassVar[bool] = False
    """Whether it is given the other columns of a user's data."""

    @property
    def display_name(self) -> str:
        """For messages."""
        return self.name

    @property
    def signature(self) -> str:
        """Its name and options, as reported beside a corpus score."""
        options = (f"{key}:{value}" for key, value in asdict(self).items() if key != "device")
        return "|".join([self.name, *options])

    @property
    def parts(self) -> tuple["Metric", ...]:
        """The metrics that it is made of."""
        return (self,)

    @property
    def resources(self) -> tuple[str, ...]:
        """The optional installed data, such as WordNet, that changes its scores."""
        return ()

    @abstractmethod
    def score(self, hypothesis: str, references: Sequence[str]) -> float:
        """The reward for one output; higher is better."""

    def corpus_score(self, hypotheses: Sequence[str], references: References) -> CorpusScore:
        """The score to report for a whole split. By default the mean of the examples' scores."""
        scores = [self.score(*pair) for pair in zip(hypotheses, references, strict=True)]
        return CorpusScore(self.corpus_scale * statistics.fmean(scores), self.signature)

    def resampled(
        self, hypotheses: Sequence[str], references: References, counts: NDArray
    ) -> NDArray:
        """A corpus score for each row of `counts`, which says how often each example is in it.

        Here it is the mean of the examples' scores. A metric that sums other counts overrides it.
        """
        scores = [self.score(*pair) for pair in zip(hypotheses, references, strict=True)]
        return self.corpus_scale * (counts @ scores) / counts.sum(axis=1)

    def prefix_scorer(self, references: References, tokenizer: Detokenizer) -> "PrefixScorer":
        return PrefixScorer(self, references, tokenizer)


class PrefixScorer:
    """Scores the growing prefixes of a batch of rows by decoding each and calling the metric.

    A subclass may keep state for each row to do so faster, but must give the same values.
    """

    sees_every_step = False
    """Whether it must be asked after each token, whenever the reward is given."""

    def __init__(self, metric: Metric, references: References, tokenizer: Detokenizer) -> None:
        self._metric = metric
        self._references = references
        self._tokenizer = tokenizer

    def with_rows(self, count: int) -> Self:
        """A scorer for `count` rows that shares this one's tables but not its state."""
        return self

    def restart(self, rows: NDArray) -> None:
        """Forget the prefixes of `rows`. Between restarts a row's prefix may only grow."""

    def prefetch(self, examples: NDArray, tokens: NDArray, lengths: NDArray) -> None:
        """Receive in advance the episodes `tokens[row, :lengths[row]]` that the rows will play."""

    def scores(
        self, rows: NDArray, examples: NDArray, prefixes: NDArray, lengths: NDArray
    ) -> NDArray[np.float64]:
        """For each of `rows`, the score of `prefixes[row, :lengths[row]]` on `examples[row]`."""
        scores = np.empty(len(rows))
        for place, row in enumerate(rows):
            text = self._tokenizer.decode(prefixes[row, : lengths[row]].tolist())
            scores[place] = self._score(text, examples[row])
        return scores

    def _score(self, text: str, index: int) -> float:
        return self._metric.score(text, self._references[index])
