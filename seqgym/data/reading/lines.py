"""From bytes to text, and from text to lines."""

import codecs
import io
import json
import math
import re
import warnings
from pathlib import Path
from typing import IO, NamedTuple

from seqgym.core.errors import UsageError
from seqgym.data.reading.packing import decompressed, decompressing, head_of, reading

LONGEST_LINE = 1_000_000
"""In characters."""

_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook in the old format, or one with a password",
    b"PAR1\x15": "a Parquet file",
    b"\xfd7zXZ": "an xz archive",
    b"BZh91AY&": "a bzip2 archive",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive",
}
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_WESTERN = "cp1252"
_UTF8_PUNCTUATION_OR_ACCENT = re.compile(rb"\xc2[\xa0-\xbf]|\xc3[\x80-\xbf]|\xe2\x80[\x90-\xbf]")
_NAME_IT = "Save it as UTF-8, or name its encoding, as in encoding=cp1251 (--encoding)."


class Text(NamedTuple):
    name: str
    lines: list[str]
    """Without their ends."""
    encoding: str


def read_text(path: Path, encoding: str | None = None, is_limited: bool = True) -> Text:
    """`is_limited` is about its decompressed size."""
    with reading(path), path.open("rb") as file:
        return decode(file, str(path), encoding, is_limited)


def peek(path: Path) -> Text:
    """The first lines, roughly decoded: enough to tell a file's kind, and no more."""
    encoding = json.detect_encoding(head := head_of(path))
    return Text(str(path), re.split("\r\n?|\n", head.decode(encoding, "replace")), encoding)


def decode(
    file: IO[bytes], name: str, encoding: str | None = None, is_limited: bool = True
) -> Text:
    """The lines of a stream, which may be gzipped."""
    with reading(name):
        file = io.BytesIO(file.read()) if not file.seekable() or file.tell() else file
        start = decompressing(file).read(
            4 * (LONGEST_LINE + 3)
        )  # A character has up to four bytes.
        if len(start) == 4 * (LONGEST_LINE + 3) and not re.search(b"[\r\n]", start):
            raise _too_long(1, name)
        text, encoding = decoded(decompressed(file, name, is_limited), name, encoding)
    return Text(name, lines_of(text, name), encoding)


def decoded(content: bytes, name: str, encoding: str | None) -> tuple[str, str]:
    """The text, and the encoding that gave it. A byte-order mark overrules `encoding`."""
    for start, what in _NOT_TEXT.items():
        if content.startswith(start):
            raise UsageError(f"{name} is {what}, not text. Unpack it, or save it as CSV or TSV.")
    if content.startswith(_MARKS):
        encoding = json.detect_encoding(content).removesuffix("-sig")
    taken = encoding or _detected(content)
    text = _strictly(content, name, taken).removeprefix("\ufeff")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(
            f"Line {line} of {name} holds a NUL, which is not text. If the file is UTF-16, give "
            "encoding=utf-16-le (--encoding)."
        )
    if taken == _WESTERN and not encoding:
        _warn_of_western(content, text, name)
    return text, taken


def lines_of(text: str, name: str) -> list[str]:
    """Only `\\n` and `\\r\\n` end a line, and `\\r` in a file with no `\\n`.

    `str.splitlines` also splits on characters that occur inside sentences, which would shift
    every later pair.
    """
    lines = text.split("\n" if "\n" in text[: LONGEST_LINE + 3] else "\r")
    if not lines[-1]:
        lines.pop()
    for place, line in enumerate(lines):
        lines[place] = line.removesuffix("\r").removeprefix("\ufeff")
        if len(lines[place]) > LONGEST_LINE:
            raise _too_long(place + 1, name)
    return lines


def _detected(content: bytes) -> str:
    """Unicode, in the form that its first bytes show, or else Windows-1252.

    With more candidates, charset-normalizer takes short French files for cp1250. With a threshold,
    it rejects text that is rich in symbols, and may prefer Windows-1252 to valid UTF-8.
    """
    from charset_normalizer import from_bytes

    candidates = [json.detect_encoding(content), _WESTERN]
    matches = from_bytes(
        content,
        steps=1,
        chunk_size=64,
        threshold=math.inf,
        cp_isolation=candidates,
        preemptive_behaviour=False,
    )
    return _WESTERN if [match.encoding for match in matches] == [_WESTERN] else candidates[0]


def _strictly(content: bytes, name: str, encoding: str) -> str:
    try:
        return content.decode(encoding)
    except LookupError:
        raise UsageError(f"Unknown encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UsageError(
            f"Line {line} of {name} is not {encoding}, or is cut short. {_NAME_IT}"
        ) from None


def _warn_of_western(content: bytes, text: str, name: str) -> None:
    """One bad byte must not garble a whole file of UTF-8, so that is refused."""
    place = 0  # Of the first byte that is not UTF-8, and so of its character in `text`.
    try:
        content.decode()
    except UnicodeDecodeError as error:
        place = error.start
    where = f"Line {text.count(chr(10), 0, place) + 1} of {name} is not UTF-8"
    accented = [line for line in content.decode(errors="replace").split("\n") if not line.isascii()]
    is_mostly_utf8 = len(accented) > 2 * sum("\ufffd" in line for line in accented)
    if is_mostly_utf8 or _UTF8_PUNCTUATION_OR_ACCENT.search(content):
        raise UsageError(
            f"{where}, though other text in the file is. Mend or remove that line, or name the "
            "file's encoding with encoding= (--encoding)."
        )
    before, after = (re.split(r"[\s,;]", part) for part in (text[:place][-20:], text[place:][:20]))
    warnings.warn(
        f"{where}, so the file is read as Windows-1252, which gives {before[-1] + after[0]!r}. If "
        "that is wrong, name the encoding with encoding= (--encoding).",
        stacklevel=2,
    )


def _too_long(line: int, name: str) -> UsageError:
    return UsageError(
        f"Line {line} of {name} has more than {LONGEST_LINE:,} characters, which is the limit. "
        "Write one example to a line."
    )
