"""A batch of outputs, with all that a reward may want to know of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from seqgym.core.printing import shortened
from seqgym.data.examples import Example
from seqgym.data.selection import Selection
from seqgym.data.tokenizers import Tokenizer
from seqgym.rewards.ledger import Ledger


class Completion(NamedTuple):
    example: Example
    place: int
    """Of the example in its split."""
    ids: list[int]
    """With the id that ended it, if one did."""
    finished: bool
    """False for a prefix, and for an output truncated at `max_length`."""
    text: str | None = None
    """Given where the ids were made from it."""
    paid: float | None = None
    """The return, where a game has paid it."""


@dataclass(frozen=True)
class Completions:
    rows: Sequence[Completion]
    split: str
    tokenizer: Tokenizer | None
    """None if every row has its text."""
    ledger: Ledger = field(default_factory=Ledger)

    @classmethod
    def of(
        cls, chosen: Selection, outputs: Sequence[list[int]], tokenizer: Tokenizer
    ) -> "Completions":
        """Whole outputs, one for each of those examples."""
        rows = [
            Completion(example, place, ids, tokenizer.writes_tags or ids[-1] in tokenizer.stop_ids)
            for place, example, ids in zip(chosen.places, chosen.examples, outputs, strict=True)
        ]
        return cls(rows, chosen.split, tokenizer)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice) -> "Completions":
        return replace(self, rows=self.rows[rows])

    @cached_property
    def texts(self) -> list[str]:
        """As the metrics score them."""
        return self._decoded(lambda tokenizer: tokenizer.decode)

    @property
    def raw_texts(self) -> list[str]:
        """As TRL would hand them to a function."""
        return self._decoded(lambda tokenizer: tokenizer.completion)

    def _decoded(self, method: Callable[[Tokenizer], Callable[[list[int]], str]]) -> list[str]:
        decode = method(self.tokenizer) if self.tokenizer is not None else str
        return [decode(row.ids) if row.text is None else row.text for row in self.rows]

    @property
    def references(self) -> list[tuple[str, ...]]:
        return [row.example.references for row in self.rows]

    def describe(self, place: int) -> str:
        row = self.rows[place]
        return describe_output(self[place : place + 1].texts[0], row.example, row.place, self.split)


def describe_example(example: Example, index: int, split: str) -> str:
    texts = " -> ".join(repr(shortened(text)) for text in (example.source, *example.references[:1]))
    return f"example {index} of the {split} split ({texts})"


def describe_output(output: str, example: Example, index: int, split: str) -> str:
    return f"{describe_example(example, index, split)}, for the output {shortened(output)!r}"
