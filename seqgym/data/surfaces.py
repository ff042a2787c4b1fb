"""Finding the text that each token of a Hugging Face vocabulary adds.

A token may hold part of a character. Such bytes are kept as Python's `surrogateescape` keeps them.
"""

import random
import re
from collections.abc import Callable, Mapping

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
# GPT-2's alphabet: a printable byte is its Latin-1 character, and the others count up from U+0100.
_BYTES = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


def find_surfaces(
    tokens: Mapping[int, str], decode: Callable[[list[int]], str]
) -> dict[int, str] | None:
    """By the first rule under which joining all `tokens` gives what `decode` does, if any."""
    for rule in (_byte_level, _sentencepiece, _word_piece):
        surfaces = {id_: rule(token) for id_, token in tokens.items()}
        whole = [id_ for id_, text in surfaces.items() if not _ESCAPED_BYTE.search(text)]
        random.Random(0).shuffle(whole)
        if "".join(map(surfaces.__getitem__, whole)).strip() == decode(whole).strip():
            return surfaces
    return None


def decode_surrogates(text: str) -> str:
    """Joined surfaces as text. An incomplete UTF-8 sequence becomes U+FFFD."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def _byte_level(token: str) -> str:
    if not all(char in _BYTES for char in token):  # An added token is written as it is.
        return token
    return bytes(map(_BYTES.__getitem__, token)).decode("utf-8", "surrogateescape")


def _sentencepiece(token: str) -> str:
    if byte := re.fullmatch("<0x([0-9A-F]{2})>", token):
        return bytes.fromhex(byte[1]).decode("utf-8", "surrogateescape")
    return token.replace("▁", " ")


def _word_piece(token: str) -> str:
    return token[2:] if token.startswith("##") else f" {token}"
