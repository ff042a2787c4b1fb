"""When an output ends. The environments, sampling and every search ask this one rule."""

from dataclasses import dataclass
from typing import Any, TypeVar

from seqgym.data.tokenizers import Tokenizer

Array = TypeVar("Array", bound=Any)
"""Of numpy or of torch."""


@dataclass(frozen=True)
class StoppingRule:
    """An output ends with any of `stop_ids`, or when it reaches its limit."""

    stop_ids: tuple[int, ...]
    """With none, an output has one token for each of the source's, as in tagging."""
    max_length: int

    @classmethod
    def of(cls, tokenizer: Tokenizer, max_length: int) -> "StoppingRule":
        return cls(tokenizer.stop_ids, max_length)

    @property
    def has_fixed_length(self) -> bool:
        return not self.stop_ids

    def limits(self, source_lengths: Array) -> Array:
        """The most tokens in each source's output."""
        least = None if self.has_fixed_length else self.max_length
        return source_lengths.clip(least, self.max_length)

    def is_stop(self, tokens: Any) -> Any:
        first, *others = self.stop_ids or (-1,)
        found: Any = tokens == first
        for stop_id in others:
            found |= tokens == stop_id
        return found

    def has_ended(self, last_tokens: Array, lengths: Array | int, limits: Array) -> Array:
        return self.is_stop(last_tokens) | (lengths >= limits)
