"""From bytes to text, and from text to lines."""

import codecs
import io
import json
import re
import warnings
from pathlib import Path
from typing import IO, NamedTuple

import regex

from seqgym.core.errors import UsageError
from seqgym.data.reading.packing import decompressed, decompressing, head_of, reading
from seqgym.data.reading.rules import LATEST, Rules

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
_LEAST_CONFIDENCE = 0.04
"""On small tables, chardet's wrong answers were mostly below this, and its right ones above."""
_EXCLUDED = (
    "shift_jis_2004 mac-iceland mac-latin2 mac-turkish "
    "cp437 cp775 cp852 cp857 cp858 cp860 cp861 cp863 cp865"
)
"""The first reads a backslash as a yen sign. The others are rare, and can displace cp1252."""
_UTF8_LINE = re.compile(r"[a-zA-Z][À-ÿ]|[À-ÿ][a-zA-Z]|[‐-™🌀-🫿]|[^\0-\x7f]{6}")
"""What a whole line in a code page does not decode to by chance."""
_UTF8_AMID_LATIN = re.compile(
    r"(?<!\ufffd)([\xa0-ÿ‐-™🌀-🫿]|[a-z][Ā-ſ]|[Ā-ſ][a-z]|[^\0-\x7f\ufffd]{2}"
    r"|(?<![a-zA-Z])[℀-\ufffc])(?!\ufffd)"
)
"""The same for any part of a line, if the code page is one for the Latin script."""
_NAME_IT = "Save it as UTF-8, or name its encoding, as in encoding=cp1251 (--encoding)."


class Text(NamedTuple):
    name: str
    lines: list[str]
    """Without their ends."""
    encoding: str


def read_text(path: Path, encoding: str | None = None, rules: Rules = LATEST) -> Text:
    with reading(path), path.open("rb") as file:
        return decode(file, str(path), encoding, rules)


def peek(path: Path) -> Text:
    """The first lines, roughly decoded: enough to tell a file's kind, and no more."""
    encoding = json.detect_encoding(head := head_of(path))
    return Text(str(path), re.split("\r\n?|\n", head.decode(encoding, "replace")), encoding)


def decode(file: IO[bytes], name: str, encoding: str | None = None, rules: Rules = LATEST) -> Text:
    """The lines of a stream, which may be gzipped."""
    with reading(name):
        file = io.BytesIO(file.read()) if not file.seekable() or file.tell() else file
        start = decompressing(file).read(
            4 * (LONGEST_LINE + 3)
        )  # A character has up to four bytes.
        if len(start) == 4 * (LONGEST_LINE + 3) and not re.search(b"[\r\n]", start):
            raise _too_long(1, name)
        text, encoding = decoded(decompressed(file, name, rules.refusals), name, encoding, rules)
    return Text(name, lines_of(text, name), encoding)


def decoded(content: bytes, name: str, encoding: str | None, rules: Rules) -> tuple[str, str]:
    """The text, and the encoding that gave it. A byte-order mark overrules `encoding`."""
    for start, what in _NOT_TEXT.items():
        if content.startswith(start):
            raise UsageError(f"{name} is {what}, not text. Unpack it, or save it as CSV or TSV.")
    if content.startswith(_MARKS):
        encoding = json.detect_encoding(content).removesuffix("-sig")
    taken = encoding or (_detected(content, name) if rules.code_pages else _assumed(content, name))
    text = _strictly(content, name, taken).removeprefix("\ufeff")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(
            f"Line {line} of {name} holds a NUL, which is not text. If the file is UTF-16, give "
            "encoding=utf-16-le (--encoding)."
        )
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


def _detected(content: bytes, name: str) -> str:
    import chardet

    era = chardet.EncodingEra
    found = chardet.detect(
        content,
        max_bytes=len(content) + 1,
        encoding_era=era.MODERN_WEB | era.LEGACY_ISO | era.LEGACY_MAC | era.DOS,
        exclude_encodings=_EXCLUDED.split(),
        compat_names=False,
    )
    encoding = found["encoding"]
    if encoding in (None, "ascii"):  # It names none for text with control characters.
        return "utf-8"
    if not encoding.startswith("utf"):
        _refuse_damaged_utf8(content, name, encoding)
    if found["confidence"] < _LEAST_CONFIDENCE:
        raise UsageError(f"{name} is not UTF-8, and its encoding cannot be told. {_NAME_IT}")
    return encoding


def _assumed(content: bytes, name: str) -> str:
    """What the earlier versions of the readers took the encoding to be."""
    try:
        content.decode(encoding := json.detect_encoding(content))
    except UnicodeError:
        warnings.warn(f"{name} is read as Windows-1252, as when the run began.", stacklevel=2)
        return "cp1252"
    return encoding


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


def _refuse_damaged_utf8(content: bytes, name: str, encoding: str) -> None:
    """One bad byte makes chardet choose a code page, which would garble all the other lines."""
    text = content.decode(errors="replace")
    bad = text.count("\ufffd")
    good = len(text) - len(text.encode("ascii", "ignore")) - bad
    whole = (line for line in text.split("\n") if not (line.isascii() or "\ufffd" in line))
    is_latin = not regex.search(r"[^\p{Latin}\p{Common}]{2}", content.decode(encoding, "replace"))
    is_mixed = (is_latin and _UTF8_AMID_LATIN.search(text)) or any(map(_UTF8_LINE.search, whole))
    if bad and (good > bad or is_mixed):
        line = text.count("\n", 0, text.index("\ufffd")) + 1
        raise UsageError(
            f"Line {line} of {name} is not UTF-8, though other text in the file is. Mend or remove "
            "that line, or name the file's encoding with encoding= (--encoding)."
        )


def _too_long(line: int, name: str) -> UsageError:
    return UsageError(
        f"Line {line} of {name} has more than {LONGEST_LINE:,} characters, which is the limit. "
        "Write one example to a line."
    )
