"""Naming the example on which a user's reward function failed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from seqgym.core.errors import UsageError
from seqgym.core.printing import shortened
from seqgym.data.examples import Example
from seqgym.metrics.base import Detokenizer, Metric, PrefixScorer

_AT_FAULT = "The reward failed on "


def describe_example(example: Example, index: int, split: str) -> str:
    source, reference = shortened(example.source), shortened(example.references[0])
    return f"example {index} of the {split} split ({source!r} -> {reference!r})"


def score_example(metric: Metric, output: str, example: Example, index: int, split: str) -> float:
    """An error stays what it is, and gains a note of the example."""
    try:
        return metric.score(output, example.references)
    except Exception as error:
        where = describe_example(example, index, split)
        error.add_note(f"{_AT_FAULT}{where}, for the output {shortened(output)!r}.")
        raise


@contextmanager
def naming_the_example() -> Iterator[None]:
    """Turns such an error into one whose message has the note, and whose cause is the error."""
    try:
        yield
    except Exception as error:
        notes = [note for note in getattr(error, "__notes__", ()) if note.startswith(_AT_FAULT)]
        if not notes:
            raise
        cause = error if isinstance(error, UsageError) else f"It raised {error!r}."
        raise UsageError(f"{notes[-1]} {cause}") from error


class FunctionScorer(PrefixScorer):
    """For a metric that may fail."""

    def __init__(
        self, metric: Metric, examples: Sequence[Example], split: str, tokenizer: Detokenizer
    ) -> None:
        super().__init__(metric, (), tokenizer)
        self._examples, self._split = examples, split

    def _score(self, text: str, index: int) -> float:
        return score_example(self._metric, text, self._examples[index], index, self._split)
