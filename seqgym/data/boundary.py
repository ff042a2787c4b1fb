"""Encoding an output so that it continues a causal model's prompt, as in the joined text.

On its own a text may be encoded otherwise: SentencePiece begins each with a space.
"""

from collections.abc import Callable
from typing import NamedTuple

from seqgym.core.errors import UsageError

Encode = Callable[[str], list[int]]
_BREAKS = ("\n", "\ue000")  # No merge goes across one. The second is for private use.


class Boundary(NamedTuple):
    gap: str = ""
    """The white space between the prompt and the output, which is part of the output."""
    context: str = ""
    """A text that replaces the prompt while an output is encoded."""

    def encode(self, text: str, encode: Encode) -> list[int]:
        before = encode(self.context) if self.context else []
        whole = encode(self.context + self.gap + text) if text else before
        return whole[len(before) :] if whole[: len(before)] == before else encode(self.gap + text)


def find_boundary(
    default: Boundary,
    prompt: str,
    gap: str,
    word: str,
    encode: Encode,
    decode: Callable[[list[int]], str],
) -> Boundary:
    """The first boundary under which `prompt` and `word` get the ids of the joined text.

    Where a token of that text spans the boundary, it is enough that they decode alike.
    """

    def fit(boundary: Boundary) -> tuple[bool, bool]:
        try:
            joined, separate = encode(prompt + gap + word), encode(prompt)
            separate += boundary.encode(word, encode)
        except UsageError:  # The vocabulary cannot encode it.
            return False, False
        return separate == joined, decode(separate) == decode(joined)

    return max([default, Boundary(gap), *(Boundary(gap, word + mark) for mark in _BREAKS)], key=fit)
